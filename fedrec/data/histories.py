"""A history is all that one user rated or did, with one entry for each item."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Scale

LIKED_STARS = 4.0
DISLIKED_STARS = 2.5  # a rating under this is a dislike
STRONGEST_EVENT = 2.0


@dataclass(frozen=True)
class Histories:
    """Values are ratings in the data's units or, without a scale, summed event weights."""

    rows: Rows
    times: Array | None  # of each entry's latest row
    scale: Scale | None
    client_rows: Array | None = None  # each user's row in their client's shard, or -1

    def __len__(self) -> int:
        return self.rows.user_count

    @classmethod
    def of(cls, rows: Rows, times: Array | None, scale: Scale | None) -> Histories:
        """From rows in which a user's repeats of an item stand together, oldest first.

        Events add up, and a pair that adds up to nothing goes. Of ratings, the latest stays.
        """
        last = np.ones(len(rows.items), bool)
        last[:-1] = (np.diff(rows.items) != 0) | (rows.items[1:] < 0)
        last[rows.starts[1:][rows.lengths > 0] - 1] = True
        if scale is None:
            entries = np.cumsum(last) - last
            rows = rows.with_values(np.bincount(entries, rows.values)[entries])
            last &= rows.values > 0
        whole = cls(rows, times, scale)
        return whole if last.all() else whole.where(last)

    def where(self, keep: Array) -> Histories:
        times = None if self.times is None else self.times[keep]
        return Histories(self.rows.where(keep), times, self.scale, self.client_rows)

    def take(self, users: Array) -> Histories:
        times = None if self.times is None else self.times[self.rows.places(users)]
        own = None if self.client_rows is None else self.client_rows[users]
        return Histories(self.rows.take(users), times, self.scale, own)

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
    def steps_back(self) -> Array:
        """How many of its user's entries are later than each one. Equal times share their mean."""
        rows = self.rows
        if self.times is None:
            return np.repeat((rows.lengths - 1) / 2, rows.lengths)
        owners = rows.owners
        order = np.lexsort((-self.times, owners))
        new = np.ones(len(order), bool)
        new[1:] = (np.diff(self.times[order]) != 0) | (np.diff(owners) != 0)
        groups, steps = np.cumsum(new) - 1, np.empty(len(order))
        first = np.flatnonzero(new) + (np.bincount(groups) - 1) / 2
        steps[order] = first[groups] - rows.starts[owners]
        return steps
