"""The server's arithmetic: from sums of co-occurrences to the parts of the item graph."""

import warnings

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import products_in_parallel

EXACT_ITEMS = 16_384  # up to here, partners are found among all items
CELL_ITEMS, SEARCHED_ITEMS = 256, 8192
BLOCK_CELLS = 2**22


def orthonormal(vectors: Array) -> Array:
    """The same span. Directions that the vectors lack become zero columns."""
    values, rotation = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    scales = np.where(values > 1e-7 * values[-1], np.maximum(values, 1e-30) ** -0.5, 0)
    return np.asarray(vectors @ (rotation * scales)[:, ::-1].astype(np.float32))


def ease_penalties(gram: Array, penalty: float) -> Array:
    """An item's penalty grows with the root of its weight in the Gram matrix, and `penalty` is
    relative to that of a typical rating's item, so one value suits data of any size."""
    weights = np.maximum(gram.diagonal(), 0).astype(np.float64)
    typical = max(float(weights @ weights / max(weights.sum(), 1e-9)), 1e-9)
    return np.asarray(penalty * np.sqrt(typical * (weights + typical / 100)))


def nearest(basis: Array, degrees: Array, count: int) -> Array:
    """[items, count]: each item's partners, by cosine times the partner's degree^0.25; -1 pads."""
    directions = basis / np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), 1e-9)
    favour = (degrees**0.25).astype(np.float32)
    partners = np.full((len(basis), count), -1, np.int32)
    groups = _searches(directions, np.flatnonzero(degrees > 0))
    directions *= favour[:, None]  # an item's own factor does not change its order of partners

    def search(rows_and_columns: tuple[Array, Array]) -> None:
        rows, columns = rows_and_columns
        scores = directions[rows] @ directions[columns].T
        scores[np.arange(len(rows)), np.searchsorted(columns, rows)] = -np.inf
        kept = min(count, len(columns) - 1)
        partners[rows, :kept] = columns[np.argpartition(scores, -kept)[:, len(columns) - kept :]]

    searches = (
        (rows[span], columns)
        for rows, columns in groups
        for span in blocks(len(rows), max(1, BLOCK_CELLS // len(columns)))
    )
    products_in_parallel(search, searches)
    return partners


def _searches(directions: Array, used: Array) -> list[tuple[Array, Array]]:
    """Groups of items, each with the sorted items among which it looks. Past a size, this is an
    inverted-file index: k-means makes cells, and an item looks in the cells nearest to its own."""
    if len(used) <= EXACT_ITEMS:
        return [(used, used)] if len(used) else []
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    count = len(used) // CELL_ITEMS
    index = KMeans(count, init="random", n_init=1, max_iter=4, random_state=0, copy_x=False)
    # It warns if some cells are empty, which does no harm.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        labels = index.fit_predict(directions[used])
    centres = index.cluster_centers_
    centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-9)
    cells = Rows.group(labels, used, used, len(centres))
    searches = []
    for cell in np.flatnonzero(cells.lengths):
        closeness = centres @ centres[cell]
        closeness[cell] = np.inf
        order = np.argsort(-closeness)
        enough = np.searchsorted(np.cumsum(cells.lengths[order]), SEARCHED_ITEMS) + 1
        searches.append((cells.of(int(cell))[0], np.sort(cells.take(order[:enough]).items)))
    return searches


def symmetric(partners: Array, values: Array) -> Rows:
    """A sparse table with each positive cell and its mirror image."""
    cells = Rows.of_table(partners, values)
    matrix = cells.where((cells.values > 1e-6) & (cells.items >= 0)).matrix(len(partners))
    matrix = matrix.maximum(matrix.T).tocsr()
    matrix.sort_indices()  # cells are looked up by bisection
    return Rows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)
