"""A sparse matrix times a dense one, on all cores and several times as fast as SciPy's."""

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.simd import Width, load, store, width_of, zeros

GATHERED_ROWS, SPARSE_ROWS = 1024, 64
STRIP, WIDE = 128, 1024


@kernel
def _gather(
    starts: Array, partners: Array, weights: Array, table: Array, sums: Array, strip: Width
) -> None:
    """Per row, add up its partners' rows of `table`, with one weight for each rating.

    A strip of columns at a time: its sum stays in registers, and its part of the table in cache.
    """
    columns = table.shape[1]
    # In a wide table each row's piece lies on a page of its own, so a busy strip is copied out.
    packed = columns > WIDE and starts[-1] - starts[0] > 8 * len(table)
    buffer = np.empty((len(table) if packed else 0, len(strip)), table.dtype)
    for start in range(0, columns, len(strip)):
        first = min(start, columns - len(strip))  # the last strip overlaps the one before
        source, target = table[:, first:], sums[:, first:]
        if packed:
            for row in range(len(table)):
                for column in range(len(strip)):
                    buffer[row, column] = table[row, np.uint64(first + column)]
            source = buffer[:, 0:]
        for row in range(len(starts) - 1):
            total = zeros(strip)
            for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total = total + weights[place] * load(source, partners[place], strip)
            store(target, row, total)


@kernel
def _weighted_sum(partners: Array, weights: Array, table: Array) -> Array:
    """One row of `weighted_sums`.

    A single sum reuses nothing in cache, so it reads whole rows, eight at a time.
    """
    sums, whole = np.zeros(table.shape[1], np.float32), len(partners) // 8 * 8
    for n in range(0, whole, 8):
        a, b, c = table[partners[n]], table[partners[n + 1]], table[partners[n + 2]]
        d, e, f = table[partners[n + 3]], table[partners[n + 4]], table[partners[n + 5]]
        g, h = table[partners[n + 6]], table[partners[n + 7]]
        wa, wb, wc, wd, we, wf, wg, wh = weights[n : n + 8]
        for column in range(len(sums)):
            first = wa * a[column] + wb * b[column] + wc * c[column] + wd * d[column]
            second = we * e[column] + wf * f[column] + wg * g[column] + wh * h[column]
            sums[column] += first + second
    for n in range(whole, len(partners)):
        row, weight = table[partners[n]], weights[n]
        for column in range(len(sums)):
            sums[column] += weight * row[column]
    return sums


def weighted_sums(rows: Rows, table: Array) -> Array:
    """The sparse matrix of `rows` times `table`, which may be of bytes."""
    table = np.ascontiguousarray(table, np.int8 if table.dtype == np.int8 else np.float32)
    weights = np.ascontiguousarray(rows.values, np.float32)
    if rows.user_count == 1:
        span = slice(*rows.starts)
        used = (rows.items[span] >= 0) & (weights[span] != 0)
        return _weighted_sum(rows.items[span][used], weights[span][used], table)[None]
    sums = np.empty((rows.user_count, table.shape[1]), np.float32)
    # The compiler keeps a sum in registers only if its width is a power of two.
    strip = width_of(
        min(STRIP // (1 + (table.shape[1] >= WIDE)), 1 << int(np.log2(table.shape[1])))
    )

    def add_up(span: slice) -> None:
        starts = rows.starts[span.start : span.stop + 1]
        _gather(starts, rows.items, weights, table, sums[span], strip)

    in_parallel(add_up, blocks(rows.user_count, GATHERED_ROWS))
    return sums


@kernel
def _add_product(left: Rows, right: Rows, sums: Array) -> None:
    for row in range(len(sums)):
        line = sums[row]
        for place in range(left.starts[row], left.starts[row + 1]):
            middle, weight = left.items[place], left.values[place]
            if not weight:
                continue
            for cell in range(np.uint64(right.starts[middle]), np.uint64(right.starts[middle + 1])):
                line[np.uint32(right.items[cell])] += weight * right.values[cell]


def add_sparse_product(left: Rows, right: Rows, sums: Array) -> None:
    """Add the product of two sparse matrices to a dense one."""
    if left.user_count <= SPARSE_ROWS:
        _add_product(left, right, sums)
        return
    spans = blocks(left.user_count, SPARSE_ROWS)
    in_parallel(lambda span: _add_product(left.view(span), right, sums[span]), spans)


def dense_product(left: Rows, right: Rows, width: int) -> Array:
    sums = np.zeros((left.user_count, width), np.float32)
    add_sparse_product(left, right, sums)
    return sums


@kernel
def _product_on(left: Rows, right: Rows, cells: Rows, width: int, values: Array) -> None:
    # Only the wanted cells are cleared and read. What gathers in the others does no harm.
    line = np.zeros((1, width + 1), np.float32)
    for row in range(len(cells.starts) - 1):
        first, last = cells.starts[row], cells.starts[row + 1]
        for cell in range(first, last):
            line[0, cells.items[cell]] = 0
        _add_product(Rows(left.starts[row : row + 2], left.items, left.values), right, line)
        for cell in range(first, last):
            values[cell] = line[0, cells.items[cell]]


def product_on(left: Rows, right: Rows, cells: Rows, width: int) -> Array:
    """The product of two sparse matrices, on the given cells alone. A cell of column -1 is 0."""
    values = np.zeros(len(cells.items), np.float32)
    in_parallel(
        lambda span: _product_on(left.view(span), right, cells.view(span), width, values),
        blocks(cells.user_count, GATHERED_ROWS),
    )
    return values
