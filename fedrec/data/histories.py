"""A history is all that one user rated or did: as events in order, and with one entry an item."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.parallel import kernel
from fedrec.data.catalogue import Scale

LIKED_STARS = 4.0
DISLIKED_STARS = 2.5  # a rating under this is a dislike
STRONGEST_EVENT = 2.0
Value = TypeVar("Value")


class Events(NamedTuple):
    """Single rows, repeats and returns included, with their times and basket numbers."""

    rows: Rows
    times: Array | None
    baskets: Array | None = None

    def _with(self, rows: Rows, places: Array) -> Events:
        return Events(rows, *(None if each is None else each[places] for each in self[1:]))

    def where(self, keep: Array) -> Events:
        return self._with(self.rows.where(keep), keep)

    def take(self, users: Array) -> Events:
        return self._with(self.rows.take(users), self.rows.places(users))

    def sorted_by(self, *keys: Array) -> Events:
        """Each user's rows, as `np.lexsort` orders them."""
        (starts, items, values), order = self.rows, np.lexsort((*keys, self.rows.owners))
        return self._with(Rows(starts, items[order], values[order]), order)

    def as_baskets(self) -> Rows:
        """A row for each basket, with its distinct items. Without a number, a user's rows of one
        time are a basket. Its values are the basket's user."""
        keys = [each for each in (self.times, self.baskets) if each is not None]
        if len(keys) == 2:
            keys[0] = np.where(keys[1] < 0, keys[0], 0)
        rows = self.rows
        kept = np.flatnonzero((rows.values > 0) & (rows.items >= 0) & bool(keys))
        table = np.array([rows.items, *keys, rows.owners], np.float64)[:, kept]
        table = table[:, np.lexsort(table)]
        table = table[:, np.diff(table, prepend=-1).any(0)]
        starts = np.flatnonzero(np.diff(table[1:], prepend=-1).any(0))
        items, users = table[0].astype(np.int32), table[-1].astype(np.float32)
        return Rows(np.append(starts, len(items)), items, users)


@dataclass(frozen=True)
class Histories:
    """`rows` holds one entry for each of a user's items, in the catalogue's order.

    Values are ratings in the data's units or, without a scale, summed event weights.
    """

    rows: Rows
    times: Array | None  # of each entry's latest row
    scale: Scale | None
    client_rows: Array | None = None  # each user's row in their client's shard, or -1
    log: Events | None = None  # the events that the entries sum up
    unlisted: Array | None = None  # of one user who is served: held-out items, which no list shows
    features: Array | None = None  # [users, d], for a Keras model that reads them

    def __len__(self) -> int:
        return self.rows.user_count

    @classmethod
    def of(cls, log: Events, scale: Scale | None) -> Histories:
        """From rows in which a user's repeats of an item are oldest first.

        Events add up, and a pair that adds up to nothing goes. A return cancels only what came
        before it. Of ratings, the latest stays.
        """
        by_item = Events(*log[:2])
        if (np.diff(_pairs(log.rows)[log.rows.items >= 0]) < 0).any():
            by_item = by_item.sorted_by(log.rows.items)
        rows = by_item.rows
        last = np.ones(len(rows.items), bool)
        last[:-1] = (np.diff(rows.items) != 0) | (rows.items[1:] < 0)
        last[rows.starts[1:][rows.lengths > 0] - 1] = True
        if scale is None:
            entries = np.cumsum(last) - last
            rows = rows.with_values(_balances(entries, rows.values, by_item.times)[entries])
            last &= rows.values > 0
        merged = Events(rows, by_item.times)
        return cls(
            *(merged if last.all() else merged.where(last))[:2], scale, None, None if scale else log
        )

    def where(self, keep: Array) -> Histories:
        rows, times, _ = Events(self.rows, self.times).where(keep)
        log = self.log and self.log.where(self.log.rows.shares_pair_with(rows))
        return replace(self, rows=rows, times=times, log=log)

    def take(self, users: Array) -> Histories:
        own = None if self.client_rows is None else self.client_rows[users]
        rows, times, _ = Events(self.rows, self.times).take(users)
        log, features = self.log, None if self.features is None else self.features[users]
        return Histories(rows, times, self.scale, own, log and log.take(users), None, features)

    @cached_property
    def _made(self) -> dict[object, Any]:
        return {}

    def once(self, key: object, make: Callable[[], Value]) -> Value:
        """For what several signals need of these users."""
        if key not in self._made:
            self._made[key] = make()
        value: Value = self._made[key]
        return value

    @cached_property
    def events(self) -> Events:
        """Each user's rows, oldest first. Events of one time keep the order of their file."""
        log = self.log or Events(self.rows, self.times)
        return log if log.times is None else log.sorted_by(log.times)

    @cached_property
    def wanted_events(self) -> tuple[Events, Array]:
        """`events` less returns and dislikes, and the entry that each belongs to."""
        events, pairs = self.events, _pairs(self.rows)
        entries = np.searchsorted(pairs, own := _pairs(events.rows))
        kept = np.append(pairs, -1)[entries] == own
        kept[kept] = self.strengths.values[entries[kept]] > 0
        kept &= (events.rows.values > 0) | bool(self.scale)
        return events.where(kept), entries[kept]

    @cached_property
    def stars(self) -> Rows:
        """Ratings on the scale 1 to 5. An event counts as five stars."""
        values = self.rows.values
        return self.rows.with_values(
            np.full(len(values), 5) if self.scale is None else self.scale.to_stars(values)
        )

    @cached_property
    def disliked(self) -> Array:
        return np.asarray(self.stars.values < DISLIKED_STARS)

    @cached_property
    def strengths(self) -> Rows:
        """How much each entry says that its user wants such items: 0 for a dislike."""
        if self.scale is None:
            weights = self.rows.values
            damped = np.minimum(weights, 1 + np.log(np.maximum(weights, 1)) / 8)
            return self.rows.with_values(np.minimum(damped, STRONGEST_EVENT))
        return self.rows.with_values(self.stars.values / 5 * ~self.disliked)

    @cached_property
    def unweighted(self) -> Histories:
        """The same events, with a strength of 1 for each item however often it was had."""
        return replace(self, rows=self.rows.with_values(np.ones_like(self.rows.values)))

    @cached_property
    def last_times(self) -> Array:
        """Of each user's latest entry; minus infinity without one."""
        last = np.full(len(self), -np.inf)
        if self.times is not None:
            np.maximum.at(last, self.rows.owners, self.times)
        return last

    @cached_property
    def steps_back(self) -> Array:
        """How many of its user's entries are later than each one. Equal times share their mean."""
        rows = self.rows
        if self.times is None:
            return np.repeat((rows.lengths - 1) / 2, rows.lengths)
        return _steps_back(rows.starts, np.array(self.times, np.float64))


@kernel
def _steps_back(starts: Array, times: Array) -> Array:
    steps = np.empty(len(times))
    for user in range(len(starts) - 1):
        order, first = starts[user] + np.argsort(-times[starts[user] : starts[user + 1]]), 0
        for end in range(1, len(order) + 1):
            if end == len(order) or times[order[end]] != times[order[first]]:
                for place in range(first, end):
                    steps[order[place]] = (first + end - 1) / 2
                first = end
    return steps


def _pairs(rows: Rows) -> Array:
    return np.asarray((rows.owners.astype(np.int64) << 32) + rows.items)


def _balances(entries: Array, weights: Array, times: Array | None) -> Array:
    """The sum of each entry's weights, which never falls below zero on its way."""
    sums = np.bincount(entries, weights)
    if times is None or not len(returned := np.unique(entries[weights < 0])):
        return sums
    rows = np.flatnonzero(np.isin(entries, returned))
    rows = rows[np.lexsort((-weights[rows], times[rows], entries[rows]))]  # a purchase comes first
    starts = np.searchsorted(entries[rows], returned)
    running = np.cumsum(weights[rows], dtype=np.float64)
    lowest = np.minimum.reduceat(running, starts) - (running - weights[rows])[starts]
    balances = sums[returned] - np.minimum(lowest, 0)
    sums[returned] = balances.round(6)  # or rounding could leave a trace of a returned item
    return sums
