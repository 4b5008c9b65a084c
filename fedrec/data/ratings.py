"""Ratings in memory, and reading them, pairs and a newcomer's ratings from a table."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrec import limits
from fedrec.arrays import Array
from fedrec.data.catalogue import plain
from fedrec.data.columns import Form
from fedrec.data.ids import ordered, positions
from fedrec.data.table import Table, read_table
from fedrec.data.times import read_times
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

if TYPE_CHECKING:
    import pandas as pd

    from fedrec.data.files import File

RATINGS = Form(("user", "item", "rating"), ("time",))
NEWCOMER = Form(("item", "rating"), ("time", "user"))
PAIRS = Form(("user", "item"))


@dataclass(frozen=True)
class Ratings:
    """One rating for each pair, sorted by user and item. Every listed id is in use."""

    user_ids: list[str]
    item_ids: list[str]
    users: Array
    items: Array
    values: Array
    times: Array | None = None
    no_times: str = "the ratings have no time column. Add one, or give --time-column."
    notes: list[str] = field(default_factory=list)
    understanding: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def required_times(self, purpose: str) -> Array:
        if self.times is None:
            raise FedrecError(f"{purpose} needs times, but {self.no_times}")
        return self.times

    def where(self, keep: Array) -> Ratings:
        user_ids, users = _in_use(self.user_ids, self.users[keep])
        item_ids, items = _in_use(self.item_ids, self.items[keep])
        times = None if self.times is None else self.times[keep]
        return replace(
            self, user_ids=user_ids, item_ids=item_ids, users=users, items=items,
            values=self.values[keep], times=times,
        )  # fmt: skip

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.user_ids, self.item_ids)).encode())
        for column in (self.users, self.items, self.values):
            digest.update(column.tobytes())
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        return {
            "ratings": len(self),
            "users": len(self.user_ids),
            "items": len(self.item_ids),
            "mean": float(self.values.mean(dtype=np.float64)),
            "lowest": plain(self.values.min()),
            "highest": plain(self.values.max()),
        }


def _in_use(ids: list[str], codes: Array) -> tuple[list[str], Array]:
    used = np.zeros(len(ids), bool)
    used[codes] = True
    return [ids[row] for row in np.flatnonzero(used)], (np.cumsum(used, dtype=np.int32) - 1)[codes]


def in_order(raw: Ratings) -> Ratings:
    """Sort ids and rows, and keep the latest rating of a pair that has several."""
    user_ids, item_ids = ordered(raw.user_ids), ordered(raw.item_ids)
    users = positions(raw.user_ids, user_ids)[raw.users]
    items = positions(raw.item_ids, item_ids)[raw.items]
    pairs = users.astype(np.int64) * len(item_ids) + items
    order = np.argsort(pairs, kind="stable")
    latest = np.append(np.diff(pairs[order]) != 0, True)
    notes = list(raw.notes)
    if repeats := len(latest) - int(latest.sum()):
        if raw.times is not None or "time" in raw.understanding.get("columns", {}):
            order = np.lexsort((raw.required_times("Choosing among repeated ratings"), pairs))
        by = "latest" if raw.times is not None else "last in the file"
        notes.append(f"{repeats:,} rating(s) repeat a user and item; the {by} was kept.")
        order = order[latest]
    return replace(
        raw, user_ids=user_ids, item_ids=item_ids, users=users[order], items=items[order],
        values=raw.values[order].astype(np.float32), notes=notes,
        times=None if raw.times is None else raw.times[order],
        understanding=raw.understanding | {"repeats": repeats},
    )  # fmt: skip


def joined(parts: Sequence[Ratings]) -> Ratings:
    user_offsets = np.cumsum([0, *(len(part.user_ids) for part in parts)])
    item_offsets = np.cumsum([0, *(len(part.item_ids) for part in parts)])
    times = [part.times for part in parts if part.times is not None]
    return in_order(
        Ratings(
            [text for part in parts for text in part.user_ids],
            [text for part in parts for text in part.item_ids],
            np.concatenate([part.users + user_offsets[n] for n, part in enumerate(parts)]),
            np.concatenate([part.items + item_offsets[n] for n, part in enumerate(parts)]),
            np.concatenate([part.values for part in parts]),
            np.concatenate(times) if len(times) == len(parts) else None,
            notes=[note for part in parts for note in part.notes],
        )
    )


def _ends_with_a_total(values: Array) -> bool:
    """Read as a rating, a spreadsheet's total would stretch the scale and spoil the model."""
    others = values[:-1]
    outsized = len(others) >= 5 and values[-1] > 4 * others.max()
    return bool(outsized and np.isclose(values[-1], others.sum()))


def _from_table(table: Table, options: FileOptions) -> Ratings:
    item_ids, items = table.ids("item")
    limits.require_within(
        len(item_ids), limits.CATALOGUE_ITEMS, f"{table.source}: the number of items",
        "Check --item-column, or leave out the rarest items.",
    )  # fmt: skip
    user_ids, users = table.ids("user") if "user" in table.columns else ([""], items * 0)
    values = table.numbers("rating", options.decimal)
    if _ends_with_a_total(values):
        raise FedrecError(
            f"{table.source}: the last rating, {values[-1]:g}, is the sum of all the others. "
            "Delete that row of totals."
        )
    raw = Ratings(
        user_ids, item_ids, users, items, values,
        notes=table.notes, understanding=table.understanding(),
    )  # fmt: skip
    if "time" not in table.columns:
        return raw
    try:
        return replace(raw, times=read_times(table, options.date_format))
    except FedrecError as error:
        # Most runs never look at times, so the complaint waits until one does.
        notes = [*raw.notes, f"Times were not used: {error}"]
        return replace(raw, no_times=f"they could not be read: {error}", notes=notes)


def read_ratings(source: File | pd.DataFrame, options: FileOptions) -> Ratings:
    return in_order(_from_table(read_table(source, RATINGS, options), options))


def read_newcomer(source: File | pd.DataFrame, options: FileOptions) -> Ratings:
    table = read_table(source, NEWCOMER, options)
    if not table.layout.names and len(table.columns) > 2:
        raise FedrecError(
            f"{table.source} has more columns than item and rating. Add a header that names them."
        )
    ratings = in_order(_from_table(table, options))
    if len(ratings.user_ids) > 1:
        raise FedrecError(
            f"{table.source} holds {len(ratings.user_ids)} users' ratings, not one's."
        )
    return ratings


def read_pairs(source: File | pd.DataFrame, options: FileOptions) -> tuple[list[str], list[str]]:
    table = read_table(source, PAIRS, options)
    (user_ids, users), (item_ids, items) = table.ids("user"), table.ids("item")
    return [user_ids[code] for code in users], [item_ids[code] for code in items]


def doubts(ratings: Ratings) -> list[str]:
    """Warnings for values that do not behave like ratings."""
    values = ratings.values
    low, high = float(values.min()), float(values.max())
    if low == high:
        return [
            f"Every rating is {low:g}: the data says what was seen, not what was liked. Predicted "
            "ratings are then all alike and RMSE means nothing; `fedrec guard` can still rank."
        ]
    if low >= 0 and high > 10 and np.median(values) - low < 0.05 * (high - low):
        return [
            f"Most values are near {low:g} but they reach {high:g}: these look like counts, not "
            "ratings. A few large values will dominate the error; take logarithms or bin them."
        ]
    return []
