"""Ratings or events in memory."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import plain
from fedrec.data.ids import ordered, positions
from fedrec.errors import FedrecError

COLUMNS = ("users", "items", "values", "times", "local", "clients", "places", "baskets", "live")
UNKNOWN = np.int32(-1)


@dataclass(frozen=True)
class Interactions:
    """Rows sorted by user and item. Every listed id is in use.

    Ratings have one row for each pair. Events may repeat a pair, and their values are weights.
    """

    user_ids: list[str]
    item_ids: list[str]
    users: Array
    items: Array
    values: Array
    times: Array | None = None
    is_events: bool = False
    local: Array | None = None  # marks the rows whose time named no zone, and was read as UTC
    no_times: str = "the data has no time column. Add one, or give --time-column."
    titles: dict[str, str] = field(default_factory=dict)
    client_names: list[str] = field(default_factory=list)
    clients: Array | None = None  # each row's place in `client_names`
    places: Array | None = None  # each row's place in its file, which settles equal times
    baskets: Array | None = None  # a user's rows with one number were bought together; -1: unknown
    live: Array | None = None  # each row's place among the live events, or -1
    notes: list[str] = field(default_factory=list)
    understanding: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def feedback(self) -> str:
        return "events" if self.is_events else "ratings"

    @property
    def pairs(self) -> Array:
        return np.asarray(self.users.astype(np.int64) * len(self.item_ids) + self.items)

    @property
    def file_order(self) -> Array:
        return np.arange(len(self)) if self.places is None else self.places

    @property
    def local_marks(self) -> Array:
        return np.zeros(len(self), bool) if self.local is None else self.local

    def required_times(self, purpose: str) -> Array:
        if self.times is None:
            raise FedrecError(f"{purpose} needs times, but {self.no_times}")
        return self.times

    def _rows(self, rows: Array) -> Interactions:
        columns = {name: getattr(self, name) for name in COLUMNS}
        return replace(self, **{n: c[rows] for n, c in columns.items() if c is not None})

    def where(self, keep: Array) -> Interactions:
        kept = self._rows(keep)
        user_ids, users = _in_use(self.user_ids, kept.users)
        item_ids, items = _in_use(self.item_ids, kept.items)
        return replace(kept, user_ids=user_ids, item_ids=item_ids, users=users, items=items)

    def marks_of(self, users: Container[str]) -> Array:
        """Marks these users' rows."""
        return np.asarray(np.array([user in users for user in self.user_ids], bool)[self.users])

    def shares_pair_with(self, other: Interactions) -> Array:
        """For each row, whether `other` has its user and item too."""
        users = positions(other.user_ids, self.user_ids)[other.users].astype(np.int64)
        items = positions(other.item_ids, self.item_ids)[other.items]
        return np.isin(
            self.pairs, (users * len(self.item_ids) + items)[(users >= 0) & (items >= 0)]
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.user_ids, self.item_ids)).encode())
        for column in (self.users, self.items, self.values):
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        rows, values = self, self.values
        if self.is_events:
            which = np.unique(self.pairs, return_inverse=True)[1]
            sums = np.bincount(which, values)
            rows, values = self.where(sums[which] > 0), sums[sums > 0]
            if not len(values):
                raise FedrecError("No user and item have weights that add up to more than zero.")
        return {
            "feedback": self.feedback,
            "ratings": len(values),
            "users": len(rows.user_ids),
            "items": len(rows.item_ids),
            "mean": float(values.mean(dtype=np.float64)),
            "lowest": plain(values.min()),
            "highest": plain(values.max()),
        } | ({"events": len(self)} if self.is_events else {})


def _in_use(ids: list[str], codes: Array) -> tuple[list[str], Array]:
    used = np.zeros(len(ids), bool)
    used[codes] = True
    return [ids[row] for row in np.flatnonzero(used)], (np.cumsum(used, dtype=np.int32) - 1)[codes]


def _last_of_equals(ascending: Array) -> Array:
    return np.append(ascending[1:] != ascending[:-1], True)


def in_order(raw: Interactions, ties_by_file: bool = True) -> Interactions:
    """Sort ids and rows, and keep the latest rating of a pair that has several.

    Of several at one time, that is the last in the file, or else the highest.
    """
    user_ids, item_ids = ordered(raw.user_ids), ordered(raw.item_ids)
    rows = replace(
        raw, user_ids=user_ids, item_ids=item_ids, values=raw.values.astype(np.float32),
        users=positions(raw.user_ids, user_ids)[raw.users],
        items=positions(raw.item_ids, item_ids)[raw.items],
    )  # fmt: skip
    if raw.places is None:
        rows = replace(rows, places=np.arange(len(raw), dtype=np.int32))
    pairs = rows.pairs
    order = np.argsort(pairs, kind="stable")
    latest = _last_of_equals(pairs[order])
    repeats, notes = len(latest) - int(latest.sum()), list(raw.notes)
    if repeats and (raw.times is not None or "time" in raw.understanding.get("columns", {})):
        ties = [] if ties_by_file or raw.is_events else [rows.values]
        order = np.lexsort((*ties, raw.required_times("Choosing among repeated ratings"), pairs))
    if repeats and not raw.is_events:
        by = "latest" if raw.times is not None else "last in the file"
        notes.append(f"{repeats:,} rating(s) repeat a user and item; the {by} was kept.")
        order = order[latest]
    del pairs
    understanding = raw.understanding | {"repeats": repeats}
    return replace(rows._rows(order), notes=notes, understanding=understanding)


def joined(parts: Sequence[Interactions]) -> Interactions:
    if len({part.is_events for part in parts}) > 1:
        raise FedrecError("Some files hold ratings and some events. Give --feedback events.")

    def renumbered(codes: str, ids: str) -> Array:
        offsets = np.cumsum([0, *(len(getattr(part, ids)) for part in parts)])
        return np.concatenate([getattr(part, codes) + offsets[n] for n, part in enumerate(parts)])

    times = [part.times for part in parts if part.times is not None]
    starts = np.cumsum([0, *(part.file_order.max(initial=0) + 1 for part in parts)])
    places = [start + part.file_order for start, part in zip(starts, parts, strict=False)]
    named = all(part.clients is not None for part in parts)

    def optional(name: str, blank: np.generic = UNKNOWN) -> Array | None:
        columns = [getattr(part, name) for part in parts]
        if all(column is None for column in columns):
            return None
        pairs = zip(parts, columns, strict=True)
        return np.concatenate([np.full(len(p), blank) if c is None else c for p, c in pairs])

    return in_order(
        Interactions(
            [text for part in parts for text in part.user_ids],
            [text for part in parts for text in part.item_ids],
            renumbered("users", "user_ids"),
            renumbered("items", "item_ids"),
            np.concatenate([part.values for part in parts]),
            np.concatenate(times) if len(times) == len(parts) else None,
            is_events=parts[0].is_events,
            local=optional("local", np.False_),
            titles={item: title for part in parts for item, title in part.titles.items()},
            client_names=[name for part in parts for name in part.client_names],
            clients=renumbered("clients", "client_names") if named else None,
            places=np.concatenate(places),
            baskets=optional("baskets"),
            live=optional("live"),
            notes=[note for part in parts for note in part.notes],
        )
    )


def warnings_about(data: Interactions, by_client: bool = False) -> list[str]:
    """For values that do not behave like ratings. Each client's may be on a scale of its own."""
    if data.is_events:
        return []
    clients = data.clients if by_client and data.clients is not None else np.zeros(len(data.values))
    found = (_warnings(data.values[clients == client]) for client in np.unique(clients))
    return list(dict.fromkeys(warning for each in found for warning in each))


def _warnings(values: Array) -> list[str]:
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) == 1:
        return [
            f"Every rating is {levels[0]:g}: the data says what was seen, not what was liked. "
            "Predicted ratings are then all alike and RMSE means nothing. Give --feedback events."
        ]
    high, middle = float(levels[-1]), float(np.median(values))
    low = max(float(levels[0]), 0.0)  # returns make some counts negative
    found = []
    if (code := _unrated_code(levels, counts)) is not None:
        found.append(
            f"{counts[levels == code][0]:,} rating(s) are {code:g}, which stands apart from the "
            f"rest. If it means 'not rated', give --unrated {code:g}."
        )
    if high > 10 and 0 < middle < low + 0.05 * (high - low) + 1 and code != high:
        found.append(
            f"Most values are near {middle:g} but they reach {high:g}: these look like counts, not "
            "ratings. If so, give --weight-column in place of --rating-column."
        )
    return found


def _unrated_code(levels: Array, counts: Array) -> float | None:
    if len(levels) < 3:
        return None
    if levels[-1] in (99, 999, 9999) and levels[-2] <= 10:
        return float(levels[-1])
    lone_negative = levels[0] < 0 <= levels[1] and levels[-1] > 2 * min(-levels[0], 1)
    usual_top = levels[-1] in (5, 10) and counts[0] > 0.01 * counts.sum()  # such scales begin at 1
    common_zero = levels[0] == 0 and (
        usual_top or counts[0] > max(1.5 * counts[1], 0.05 * counts.sum())
    )
    return float(levels[0]) if lone_negative or common_zero else None
