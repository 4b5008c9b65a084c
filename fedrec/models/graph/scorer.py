"""The item graph as a scorer. With x the strengths of a user's history,

    score = x W + a trace of popularity - a small penalty beside each disliked item

and W is the sum of up to three parts: a dense table of the most popular items, a sparse table of
each item's partners, and a low-rank product. The score is linear, so its shares are exact.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.pair_tables import core_places
from fedrec.compute.parallel import kernel
from fedrec.compute.sparse import add_sparse_product, weighted_sums
from fedrec.data.histories import Histories
from fedrec.models.scorer import Contributions, Scorer

# A good item scores about 1. Popularity orders the items of which a history says nothing, and the
# penalty keeps a disliked item's neighbours below those.
POPULARITY = 1e-3
DISLIKE = 1e-2


@kernel
def _add_columns(block: Array, columns: Array, scores: Array) -> None:
    for user in range(len(scores)):
        for place in range(len(columns)):
            scores[user, np.uint32(columns[place])] += block[user, place]


@kernel
def _cells(table: Rows, rows: Array, columns: Array) -> Array:
    """[rows, columns] of a sparse table."""
    found = np.zeros((len(rows), len(columns)), np.float32)
    places = np.full(len(table.starts) - 1, -1, np.int32)
    for place, column in enumerate(columns):
        places[column] = place
    for n, row in enumerate(rows):
        for cell in range(table.starts[row], table.starts[row + 1]):
            place = places[table.items[cell]]
            if place >= 0:
                found[n, place] += table.values[cell]
        for place, column in enumerate(columns):  # a column may be asked for twice
            found[n, place] = found[n, places[column]]
    return found


class ItemFilter:
    """A matrix W of items by items, in parts. docs/run-folder.md names the arrays."""

    def __init__(self, arrays: Arrays, item_count: int) -> None:
        self.arrays, self.item_count = arrays, item_count

    @cached_property
    def _places(self) -> Array:
        return core_places(self.arrays["core"], self.item_count)

    @cached_property
    def table(self) -> Rows:
        return Rows(self.arrays["starts"], self.arrays["partners"], self.arrays["table"])

    def projected(self, rows: Rows) -> Array:
        weighted = rows.with_values(rows.values * self.arrays["inward"][rows.items])
        return weighted_sums(weighted, self.arrays["basis"])

    def apply(self, rows: Rows) -> Array:
        """[users, items]: each row times W."""
        arrays = self.arrays
        if "basis" in arrays:
            scores: Array = (self.projected(rows) * arrays["spectrum"]) @ arrays["basis"].T
        else:
            scores = np.zeros((rows.user_count, self.item_count), np.float32)
        if "dense" in arrays:
            places = self._places[rows.items]
            inside = Rows(rows.starts, np.maximum(places, 0), rows.values * (places >= 0))
            _add_columns(weighted_sums(inside, arrays["dense"]), arrays["core"], scores)
        if "table" in arrays:
            add_sparse_product(rows, self.table, scores)
        return scores

    def cells(self, sources: Array, targets: Array) -> Array:
        """W[sources, targets]."""
        arrays, found = self.arrays, np.zeros((len(sources), len(targets)), np.float32)
        if "basis" in arrays:
            basis = arrays["basis"]
            found += arrays["inward"][sources, None] * (
                basis[sources] @ (basis[targets] * arrays["spectrum"]).T
            )
        if "dense" in arrays:
            rows, columns = self._places[sources, None], self._places[targets]
            found += arrays["dense"][rows, columns] * ((rows >= 0) & (columns >= 0))
        if "table" in arrays:
            found += _cells(self.table, sources, targets)
        return found


class ItemGraph(Scorer):
    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self.filter = arrays, ItemFilter(arrays, len(arrays["counts"]))
        self._baseline = (POPULARITY * self.counts / max(self.counts.max(), 1)).astype(np.float32)
        self._near = None
        if "near" in arrays:
            near = Rows.of_table(arrays["near"], np.full(arrays["near"].shape, -DISLIKE))
            self._near = near.where(near.items >= 0)

    @property
    def counts(self) -> Array:
        return self.arrays["counts"]

    def as_arrays(self) -> Arrays:
        return self.arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays)

    def description(self) -> dict[str, Any]:
        arrays = self.arrays
        return {
            "dense_items": len(arrays.get("core", ())),
            "sparse_cells": len(arrays.get("table", ())),
            "rank": len(arrays.get("spectrum", ())),
            "mix": dict(zip(arrays["mix_names"].tolist(), arrays["mix"].tolist(), strict=True)),
        }

    def score(self, users: Histories) -> Array:
        scores = self.filter.apply(users.strengths)
        scores += self._baseline
        return self.penalties(users, scores)

    def penalties(self, users: Histories, scores: Array | None = None) -> Array:
        """What dislikes take from their neighbours, added to `scores` if those are given."""
        if scores is None:
            scores = np.zeros((len(users), len(self.counts)), np.float32)
        if self._near and users.disliked.any():
            add_sparse_product(users.rows.with_values(users.disliked), self._near, scores)
        return scores

    def split(self, users: Histories, items: Array) -> Contributions:
        own = users.strengths
        shares = own.values[:, None] * self.filter.cells(own.items, items)
        if self._near and len(disliked := users.disliked.nonzero()[0]):
            shares[disliked] = _cells(self._near, own.items[disliked], items)
        return Contributions(self._baseline[items], shares, np.zeros(len(items)))
