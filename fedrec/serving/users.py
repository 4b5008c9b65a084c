"""Someone to serve: the history that the model was trained on, with what has happened since."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.histories import Histories
from fedrec.serving.items import Items
from fedrec.serving.snapshot import LocalClient, Snapshot
from fedrec.store.live import Event

NONE = np.zeros(0, np.int32)


@dataclass(frozen=True)
class User:
    history: Histories  # of this one user, over the trained catalogue
    held_out: Array
    new_items: Array  # items of their history that were added since training
    client: LocalClient | None  # a newcomer counts as a user of the first
    is_known: bool

    @property
    def row(self) -> int:
        return -1 if self.history.client_rows is None else int(self.history.client_rows[0])


def home_of(snapshot: Snapshot, user: str | None) -> tuple[LocalClient | None, int]:
    for client in snapshot.clients if user is not None else ():
        if (row := client.rows.get(str(user))) is not None:
            return client, row
    return next(iter(snapshot.clients), None), -1


def find_user(
    snapshot: Snapshot, items: Items, user: str | None, events: Sequence[Event],
    home: LocalClient | None = None,
) -> User:  # fmt: skip
    client, row = (home, home.rows.get(str(user), -1)) if home else home_of(snapshot, user)
    own, values, times, held_out = NONE, np.zeros(0, np.float32), np.zeros(0), NONE
    if client and row >= 0:
        shard = client.shard
        # New events must be merged with the single rows. Without any, the merged ones will do.
        stored = Histories(shard.train, shard.times, shard.scale) if events else shard.histories
        span, held_out = slice(*stored.rows.starts[row : row + 2]), shard.test.of(row)[0]
        own, values = stored.rows.items[span], stored.rows.values[span]
        times = np.zeros(len(own)) if stored.times is None else stored.times[span]
    new = NONE
    if events:
        rows = np.array([items.catalogue.rows.get(event.item, -1) for event in events], np.int32)
        trained, new = (rows >= 0) & (rows < items.trained), rows[rows >= items.trained]
        own = np.append(own, rows[trained])
        values = np.append(values, np.array([event.value for event in events])[trained])
        times = np.append(times, np.array([event.time for event in events])[trained])
        order = np.lexsort((times, own))
        merged = Histories.of(Rows.single(own[order], values[order]), times[order], snapshot.scale)
        own, values, times = merged.rows.items, merged.rows.values, np.asarray(merged.times)
    history = Histories(Rows.single(own, values), times, snapshot.scale, np.array([row]))
    return User(history, held_out[held_out >= 0], new, client, row >= 0 or bool(events))


def together(users: Sequence[User]) -> Histories:
    if len(users) == 1:
        return users[0].history
    parts = [user.history for user in users]
    times = np.concatenate([np.zeros(0) if part.times is None else part.times for part in parts])
    rows = Rows.stacked([part.rows for part in parts])
    return Histories(rows, times, parts[0].scale, np.array([user.row for user in users]))
