"""A matrix of items by items, too large to hold whole.

It is the sum of up to three parts: a dense table of the most popular items, a sparse table of
each item's partners, and a low-rank product.
"""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.pair_tables import core_places
from fedrec.compute.parallel import kernel
from fedrec.compute.sparse import add_sparse_product, weighted_sums

EXACT_ITEMS = 512  # a dense table of no more takes a megabyte, and is not rounded


@kernel
def _add_columns(block: Array, columns: Array, scores: Array) -> None:
    for user in range(len(scores)):
        for place in range(len(columns)):
            scores[user, np.uint32(columns[place])] += block[user, place]


@kernel
def _add_dense_cells(dense: Array, units: Array, rows: Array, columns: Array, found: Array) -> None:
    for n, row in enumerate(rows):
        for place in range(len(columns) if row >= 0 else 0):
            if columns[place] >= 0:
                found[n, place] += units[row] * dense[row, columns[place]]


@kernel
def sparse_cells(table: Rows, rows: Array, columns: Array) -> Array:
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


def sparse_arrays(table: Rows) -> Arrays:
    return {"starts": table.starts, "partners": table.items, "table": table.values}


def dense_arrays(core: Array, table: Array) -> Arrays:
    """A large table gets one byte a cell, in `units` of 1/127 of its row's largest."""
    if len(core) <= EXACT_ITEMS:
        return {"core": core, "dense": np.ascontiguousarray(table)}
    dense, units = np.empty(table.shape, np.int8), np.empty(len(core), np.float32)
    for span in blocks(len(core), 64):
        units[span] = np.maximum(np.abs(table[span]).max(1) / 127, 1e-30)
        dense[span] = np.rint(table[span] / units[span, None])
    return {"core": core, "dense": dense, "units": units}


class ItemMatrix:
    """W. docs/run-folder.md names the arrays."""

    def __init__(self, arrays: Arrays, item_count: int) -> None:
        self.arrays, self.item_count = arrays, item_count

    @cached_property
    def _places(self) -> Array:
        return core_places(self.arrays["core"], self.item_count)

    @cached_property
    def _units(self) -> Array:
        return self.arrays.get("units", np.ones(len(self.arrays["core"]), np.float32))

    def dense_values(self) -> Array:
        """A copy of the dense part, as floats."""
        return np.asarray(self.arrays["dense"] * self._units[:, None])

    @cached_property
    def table(self) -> Rows:
        return Rows(self.arrays["starts"], self.arrays["partners"], self.arrays["table"])

    def projected(self, rows: Rows) -> Array:
        weighted = rows.with_values(rows.values * self.arrays["inward"][rows.items])
        return weighted_sums(weighted, self.arrays["basis"])

    def apply(self, rows: Rows, onto: Array | None = None) -> Array:
        """[users, items]: each row times W, added to `onto` if that is given."""
        arrays, several = self.arrays, rows.user_count != 1
        if "basis" in arrays:
            scores: Array = (self.projected(rows) * arrays["spectrum"]) @ arrays["basis"].T
            scores = scores if onto is None else np.add(onto, scores, out=onto)
        else:
            scores = (
                np.zeros((rows.user_count, self.item_count), np.float32) if onto is None else onto
            )
        if "dense" in arrays:
            places = self._places[rows.items]
            inside = Rows(rows.starts, places, rows.values * self._units[places])
            sums = weighted_sums(inside.where(places >= 0) if several else inside, arrays["dense"])
            _add_columns(sums, arrays["core"], scores)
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
            rows, columns = self._places[sources], self._places[targets]
            _add_dense_cells(arrays["dense"], self._units, rows, columns, found)
        if "table" in arrays:
            found += sparse_cells(self.table, sources, targets)
        return found
