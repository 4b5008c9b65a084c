"""A matrix of items by items, too large to hold whole.

It is the sum of up to three parts: a dense table of the most popular items, a sparse table of
each item's partners, and a low-rank product. A large part has one byte a cell, in units of 1/127
of the largest in the cell's row.
"""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.pair_tables import core_places
from fedrec.compute.parallel import kernel
from fedrec.compute.sparse import add_sparse_product, weighted_sums

EXACT_ITEMS = 512  # a table of no more takes a megabyte at most, and is not rounded
UNITS = {"dense": "units", "table": "table_units", "basis": "basis_units"}


@kernel
def _add_columns(block: Array, columns: Array, scores: Array) -> None:
    for user in range(len(scores)):
        for place in range(len(columns)):
            scores[user, np.uint32(columns[place])] += block[user, place]


@kernel
def _times_vector(table: Array, vector: Array) -> Array:
    """BLAS cannot read a table of bytes."""
    products = np.empty(len(table), np.float32)
    for row in range(len(table)):
        cells, total = table[row], np.float32(0)
        for column in range(len(vector)):
            total += np.float32(cells[column]) * vector[column]
        products[row] = total
    return products


@kernel
def _add_dense_cells(dense: Array, units: Array, rows: Array, columns: Array, found: Array) -> None:
    for n, row in enumerate(rows):
        for place in range(len(columns) if row >= 0 else 0):
            if columns[place] >= 0:
                found[n, place] += units[row] * dense[row, columns[place]]


@kernel
def _fill_cells(table: Rows, rows: Array, columns: Array, places: Array, found: Array) -> None:
    for place, column in enumerate(columns):
        places[column] = place
    for n, row in enumerate(rows):
        for cell in range(table.starts[row], table.starts[row + 1]):
            place = places[table.items[cell]]
            if place >= 0:
                found[n, place] += table.values[cell]
        for place, column in enumerate(columns):  # a column may be asked for twice
            found[n, place] = found[n, places[column]]


def sparse_cells(table: Rows, rows: Array, columns: Array) -> Array:
    """[rows, columns] of a sparse table."""
    found = np.zeros((len(rows), len(columns)), np.float32)
    _fill_cells(table, rows, columns, np.full(table.user_count, -1, np.int32), found)
    return found


def _unit_of(largest: Array) -> Array:
    return np.asarray(np.maximum(largest / 127, 1e-30), np.float32)


def rounded(name: str, table: Array) -> Arrays:
    """The arrays of the dense part or of the basis."""
    if len(table) <= EXACT_ITEMS:
        return {name: np.ascontiguousarray(table)}
    cells, units = np.empty(table.shape, np.int8), np.empty(len(table), np.float32)
    for span in blocks(len(table), 64):
        units[span] = _unit_of(np.abs(table[span]).max(1))
        cells[span] = np.rint(table[span] / units[span, None])
    return {name: cells, UNITS[name]: units}


def dense_arrays(core: Array, table: Array) -> Arrays:
    return {"core": core} | rounded("dense", table)


def sparse_arrays(table: Rows) -> Arrays:
    (starts, partners, values), items = table, table.user_count
    if items <= EXACT_ITEMS:
        return {"starts": starts, "partners": partners, "table": values}
    largest, used = np.zeros(items, np.float32), table.lengths > 0
    largest[used] = np.maximum.reduceat(np.abs(values), starts[:-1][used])
    units = _unit_of(largest)
    return {
        "starts": starts,
        "partners": partners.astype(np.uint16 if items <= 2**16 else np.int32),
        "table": np.rint(values / np.repeat(units, table.lengths)).astype(np.int8),
        UNITS["table"]: units,
    }


class ItemMatrix:
    """W. docs/run-folder.md names the arrays."""

    def __init__(self, arrays: Arrays, item_count: int) -> None:
        self.arrays, self.item_count = arrays, item_count
        ones = np.ones(item_count, np.float32)
        self._units = {part: arrays.get(name, ones) for part, name in UNITS.items()}

    @cached_property
    def _places(self) -> Array:
        return core_places(self.arrays["core"], self.item_count)

    @cached_property
    def _table(self) -> Rows:
        return Rows(self.arrays["starts"], self.arrays["partners"], self.arrays["table"])

    @cached_property
    def _basis_values(self) -> Array:
        """As floats, which only the scoring of many users at a time needs."""
        basis = self.arrays["basis"]
        return basis * self._units["basis"][:, None] if basis.dtype == np.int8 else basis

    def dense_values(self) -> Array:
        """A copy of the dense part, as floats."""
        dense = self.arrays["dense"]
        return np.asarray(dense * self._units["dense"][: len(dense), None])

    def sparse_values(self) -> Rows:
        """A copy of the sparse part, as floats."""
        starts, partners, cells = table = self._table
        values = cells * np.repeat(self._units["table"], table.lengths)
        return Rows(starts, partners.astype(np.int32), values)

    def projected(self, rows: Rows) -> Array:
        weights = rows.values * self.arrays["inward"][rows.items]
        if rows.user_count != 1:
            return weighted_sums(rows.with_values(weights), self._basis_values)
        weights *= self._units["basis"][rows.items]
        return weighted_sums(rows.with_values(weights), self.arrays["basis"])

    def _low_rank(self, rows: Rows) -> Array:
        filtered = self.projected(rows) * self.arrays["spectrum"]
        if rows.user_count != 1:
            return np.asarray(filtered @ self._basis_values.T)
        scores = _times_vector(self.arrays["basis"], filtered[0]) * self._units["basis"]
        return np.asarray(scores[None])

    def apply(self, rows: Rows, onto: Array | None = None) -> Array:
        """[users, items]: each row times W, added to `onto` if that is given."""
        arrays, several = self.arrays, rows.user_count != 1
        if "basis" in arrays:
            scores = self._low_rank(rows)
            scores = scores if onto is None else np.add(onto, scores, out=onto)
        else:
            scores = (
                np.zeros((rows.user_count, self.item_count), np.float32) if onto is None else onto
            )
        if "dense" in arrays:
            places = self._places[rows.items]
            inside = Rows(rows.starts, places, rows.values * self._units["dense"][places])
            sums = weighted_sums(inside.where(places >= 0) if several else inside, arrays["dense"])
            _add_columns(sums, arrays["core"], scores)
        if "table" in arrays:
            weights = rows.values * self._units["table"][rows.items]
            add_sparse_product(rows.with_values(weights), self._table, scores)
        return scores

    def cells(self, sources: Array, targets: Array) -> Array:
        """W[sources, targets]."""
        arrays, units = self.arrays, self._units
        found = np.zeros((len(sources), len(targets)), np.float32)
        if "basis" in arrays:
            left, right = (arrays["basis"][n] * units["basis"][n, None] for n in (sources, targets))
            found += arrays["inward"][sources, None] * (left @ (right * arrays["spectrum"]).T)
        if "dense" in arrays:
            rows, columns = self._places[sources], self._places[targets]
            _add_dense_cells(arrays["dense"], units["dense"], rows, columns, found)
        if "table" in arrays:
            found += units["table"][sources, None] * sparse_cells(self._table, sources, targets)
        return found
