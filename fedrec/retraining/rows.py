"""A run's rows, or an export's, as one table in which they can be compared."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Events
from fedrec.data.interactions import Interactions
from fedrec.data.shard import Shard
from fedrec.data.split import id_hashes
from fedrec.serving.members import Member
from fedrec.store.events import Event

ODD = np.uint64(0x9E3779B97F4A7C15)


class Keys:
    """Ids as numbers, which are the same in every table."""

    def __init__(self) -> None:
        self.ids: dict[int, str] = {}

    def _of(self, ids: Sequence[str]) -> Array:
        keys = id_hashes(ids, 0, "nights")
        self.ids.update(zip(keys.tolist(), ids, strict=True))
        return keys

    def texts(self, keys: Iterable[Any]) -> list[str]:
        return [self.ids[int(key)] for key in keys]

    def _table(
        self, users: Array, items: Array, values: Array, times: Array | None, trained: bool
    ) -> pd.DataFrame:
        """A time that is not known is NaN."""
        columns = {"user": users, "item": items, "pair": users ^ (items * ODD)}
        columns["value"] = np.asarray(values, np.float32)
        columns["time"] = np.full(len(users), np.nan) if times is None else np.asarray(times, float)
        return pd.DataFrame(columns | {"trained": np.full(len(users), trained)})

    def of_export(self, *parts: Interactions) -> pd.DataFrame:
        tables = [
            self._table(
                self._of(part.user_ids)[part.users], self._of(part.item_ids)[part.items],
                part.values, part.times, trained=True,
            )
            for part in parts
        ]  # fmt: skip
        return pd.concat(tables, ignore_index=True)

    def of_members(self, members: Iterable[Member]) -> pd.DataFrame:
        """Their training and held-out rows."""
        tables = []
        for member in members:
            shard = member.catch_up().users.shard
            users, items = self._of(shard.users), self._of(member.trained.catalogue.ids)
            held_out = shard.later or Events(shard.test, shard.test_times)
            for part in (shard.events, held_out):
                rows, times, _ = part.where(part.rows.items >= 0)
                columns = users[rows.owners], items[rows.items], rows.values, times
                tables.append(self._table(*columns, trained=part is not held_out))
        return pd.concat(tables, ignore_index=True)

    def of_training_rows(self, shard: Shard, catalogue: Catalogue) -> Array:
        """One number for each, which is the same in every run that has that row."""
        rows = shard.train
        users, items = self._of(shard.users)[rows.owners], self._of(catalogue.ids)[rows.items]
        table = self._table(users, items, rows.values, shard.times, trained=True)
        return np.asarray(pd.util.hash_pandas_object(table[["pair", "time"]], index=False))

    def of_events(self, events: Sequence[Event]) -> pd.DataFrame:
        users, items = (self._of([str(event[n]) for event in events]) for n in (1, 2))
        values, times = (np.array([event[n] for event in events], float) for n in (3, 4))
        return self._table(users, items, values, times, trained=False)
