"""Item-by-item tables. They cover the most rated items only, and travel as triangles."""

import ctypes
import math

import numpy as np
from numba.extending import get_cython_function_address

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel


def triangle_size(side: int) -> int:
    return side * (side + 1) // 2


def core_items(counts: Array, most: int) -> Array:
    """Catalogue rows of the most rated items, the most rated first."""
    order = np.argsort(-counts, kind="stable")
    return order[: min(most, np.count_nonzero(counts))].astype(np.int32)


def core_places(core: Array, item_count: int) -> Array:
    """For each catalogue row, its place in the core or -1."""
    places = np.full(item_count, -1, np.int32)
    places[core] = np.arange(len(core))
    return places


def within_core(rows: Rows, core: Array, item_count: int) -> Rows:
    places = core_places(core, item_count)[rows.items]
    return Rows(rows.starts, places, rows.values).where((places >= 0) & (rows.values != 0))


@kernel
def _products(by_item: Rows, by_user: Rows, first: int, last: int, triangle: Array) -> None:
    for item in range(first, last):
        line = triangle[item * (item + 1) // 2 :]
        for place in range(by_item.starts[item], by_item.starts[item + 1]):
            user, value = by_item.items[place], by_item.values[place]
            # Unsigned indices spare the check for a negative one.
            start, end = np.uint64(by_user.starts[user]), np.uint64(by_user.starts[user + 1])
            for other in range(start, end):
                partner = np.uint32(by_user.items[other])
                if partner > item:
                    break
                line[partner] += value * by_user.values[other]


def products(rows: Rows, core: Array, item_count: int) -> Array:
    """The lower triangle of X^T X, where X holds the rows' values for the core's items."""
    by_item = within_core(rows, core, item_count).by_item(len(core))
    by_user = by_item.by_item(rows.user_count)  # transposing twice sorts each user's items
    triangle = np.zeros(triangle_size(len(core)), np.float32)
    in_parallel(
        lambda span: _products(by_item, by_user, span.start, span.stop, triangle),
        blocks(len(core), 64),
    )
    return triangle


@kernel
def _copy_triangle(square: Array, triangle: Array, packing: bool) -> None:
    for row in range(len(square)):
        line, cells = triangle[row * (row + 1) // 2 :], square[row]
        source, target = (cells, line) if packing else (line, cells)
        for column in range(row + 1):
            target[column] = source[column]


@kernel
def mirror(square: Array) -> None:
    """Copy the lower triangle onto the upper one, a band of rows at a time to stay in cache."""
    for first in range(0, len(square), 32):
        last = min(first + 32, len(square))
        for column in range(last):
            for row in range(max(first, column + 1), last):
                square[column, row] = square[row, column]


def pack(square: Array) -> Array:
    triangle = np.empty(triangle_size(len(square)), np.float32)
    _copy_triangle(np.ascontiguousarray(square, np.float32), triangle, True)
    return triangle


def unpack(triangle: Array) -> Array:
    side = (math.isqrt(8 * len(triangle) + 1) - 1) // 2
    square = np.empty((side, side), np.float32)
    _copy_triangle(square, np.ascontiguousarray(triangle, np.float32), False)
    mirror(square)
    return square


def cosines(gram: Array, damping: float = 0.0) -> Array:
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0) + damping)
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-3)
    return np.asarray(gram * inverse[:, None] * inverse)


def nearest_items(
    gram: Array, core: Array, item_count: int, count: int, damping: float = 0.0
) -> tuple[Array, Array]:
    """Each item's most similar others and their similarities. `item_count` marks an empty slot."""
    similarity = cosines(gram, damping)
    np.fill_diagonal(similarity, 0)
    kept = min(count, len(core))
    nearest = np.argpartition(-similarity, kept - 1, axis=1)[:, :kept]
    found = np.take_along_axis(similarity, nearest, 1)
    neighbours = np.full((item_count, count), item_count, np.int32)
    strengths = np.zeros((item_count, count), np.float32)
    neighbours[core, :kept] = np.where(found > 0, core[nearest], item_count)
    strengths[core, :kept] = np.maximum(found, 0)
    return neighbours, strengths


def _lapack_in_place(name: str, square: Array) -> None:
    """SciPy's own wrappers hold the GIL, so that simulated clients would wait for each other."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)
    numbers = len(square), max(len(square), 1), 0
    side, stride, status = (ctypes.byref(ctypes.c_int(n)) for n in numbers)
    # LAPACK sees the transpose, so its upper triangle is our lower one.
    routine(b"U", side, square.ctypes.data, stride, status)


def ridge_inverse(gram: Array, penalty: Array | float) -> Array:
    """The inverse of `gram` with `penalty` added to its diagonal. `gram` is used up."""
    square = np.require(gram, np.float32, ["C", "W"])
    square[np.diag_indices(len(square))] += penalty
    _lapack_in_place("spotrf", square)
    _lapack_in_place("spotri", square)
    mirror(square)
    return square


def ease(inverse: Array) -> Array:
    """Each item as a ridge regression on the others (Steck 2019), made of a `ridge_inverse`."""
    inverse /= -inverse.diagonal().copy()
    np.fill_diagonal(inverse, 0)
    return inverse
