"""Gaussian posteriors of users and of items; the two sides use the same kernels.

A side is described by x = [factors, 1, bias]. Its *moments* are the lower triangle of E[x x^T],
row by row. Summed over the other side's raters or rated items, they are all that a posterior
over [factors, bias] needs.
"""

import numpy as np

from fedrec.arrays import Array, Rows, blocks
from fedrec.parallel import in_parallel, kernel
from fedrec.vectors import Width, load, store, width_of, zeros

BLOCK = 256
GATHERED_ROWS = 1024
STRIP = 128


def triangle_size(side: int) -> int:
    return side * (side + 1) // 2


def described(means: Array) -> Array:
    """[factors, bias] -> E[x]."""
    return np.insert(means, -1, 1.0, axis=1).astype(np.float32)


@kernel
def gather(
    starts: Array, partners: Array, weights: Array, table: Array, sums: Array, strip: Width
) -> None:
    """Per row, add up its partners' rows of `table`, with one weight for each rating.

    A strip of columns at a time: its sum stays in registers, and its part of the table in cache.
    """
    columns = table.shape[1]
    for start in range(0, columns, len(strip)):
        first = min(start, columns - len(strip))  # the last strip overlaps the one before
        source, target = table[:, first:], sums[:, first:]
        for row in range(len(starts) - 1):
            total = zeros(strip)
            for place in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total = total + weights[place] * load(source, partners[place], strip)
            store(target, row, total)


def padded(size: int) -> Width:
    """Rows of whole vector registers."""
    return width_of((size + 7) // 8 * 8)


@kernel
def invert(matrix: Array, width: Width) -> None:
    """Gauss-Jordan in place. The matrix is positive definite, so it needs no pivoting."""
    for pivot in range(len(matrix)):
        inverse = 1.0 / matrix[pivot, pivot]
        # This makes the row operation leave the inverse's own entry in the pivot's column.
        matrix[pivot, pivot] += 1.0
        pivot_row = inverse * load(matrix, pivot, width)
        for row in range(len(matrix)):
            store(matrix, row, load(matrix, row, width) + -matrix[row, pivot] * pivot_row)
        store(matrix, pivot, pivot_row)
        matrix[pivot, pivot] = inverse


@kernel
def posteriors(
    width: Width, sums: Array, pulls: Array, trust: Array, prior_means: Array,
    prior_precision: Array, means: Array, variances: Array, moments: Array, misfits: Array,
) -> None:  # fmt: skip
    """Solve each row. A misfit is its expected squared error, less its squared residuals."""
    size = means.shape[1]
    last = size * (size + 1) // 2
    covariance = np.zeros((size, len(width)))
    target, mean = np.empty(size), np.empty(size)
    for row in range(len(means)):
        total, pull, moment, weight = sums[row], pulls[row], moments[row], trust[row]
        for a in range(size):
            for b in range(a + 1):
                covariance[a, b] = covariance[b, a] = weight * total[a * (a + 1) // 2 + b]
            covariance[a, a] += prior_precision[a]
            target[a] = weight * (pull[a] - total[last + a])
            target[a] += prior_precision[a] * prior_means[row, a]
        invert(covariance, width)
        misfit = total[last + size] - 2.0 * pull[size]
        for a in range(size):
            value = 0.0
            for b in range(size):
                value += covariance[a, b] * target[b]
            mean[a] = means[row, a] = value
            variances[row, a] = covariance[a, a]
            misfit += 2.0 * value * (total[last + a] - pull[a])
        for a in range(size):
            first = a * (a + 1) // 2
            written = first if a < size - 1 else last
            for b in range(a + 1):
                second = covariance[a, b] + mean[a] * mean[b]
                moment[written + b] = second
                misfit += 2.0 * second * total[first + b]
            misfit -= moment[written + a] * total[first + a]
        # The loop put E[bias^2] one cell early: the constant's row and column go in between.
        moment[last + size] = moment[last + size - 1]
        moment[last + size - 1] = mean[size - 1]
        moment[last - size : last - 1] = mean[: size - 1]
        moment[last - 1] = 1.0
        misfits[row] = misfit


def weighted_sums(rows: Rows, table: Array) -> Array:
    """The sparse matrix of `rows` times `table`."""
    table, weights = (np.ascontiguousarray(a, np.float32) for a in (table, rows.values))
    sums = np.empty((rows.user_count, table.shape[1]), np.float32)
    # The compiler keeps a sum in registers only if its width is a power of two.
    strip = width_of(min(STRIP, 1 << int(np.log2(table.shape[1]))))

    def add_up(span: slice) -> None:
        starts = rows.starts[span.start : span.stop + 1]
        gather(starts, rows.items, weights, table, sums[span], strip)

    in_parallel(add_up, blocks(rows.user_count, GATHERED_ROWS))
    return sums


def summed(rows: Rows, weights: Array, means: Array, moments: Array) -> tuple[Array, Array]:
    """Per row, over its partners: weight * E[x x^T], and weight * residual * E[x]."""
    weight = weights[rows.items]
    return (
        weighted_sums(rows.with_values(weight), moments),
        weighted_sums(rows.with_values(weight * rows.values), described(means)),
    )


class Posterior:
    """The posterior of every row, given its sums and a prior."""

    def __init__(
        self, sums: Array, pulls: Array, trust: Array, prior_means: Array, prior_precision: Array
    ) -> None:
        self.means = np.empty(prior_means.shape, np.float32)
        self.variances = np.empty_like(self.means)
        self.moments = np.empty(sums.shape, np.float32)
        self.misfits = np.empty(len(sums))
        inputs = [np.ascontiguousarray(a, np.float32) for a in (sums, pulls, trust, prior_means)]
        precision = np.array(prior_precision, np.float64)
        outputs = (self.means, self.variances, self.moments, self.misfits)

        def solve(span: slice) -> None:
            arguments = [*(a[span] for a in inputs), precision, *(a[span] for a in outputs)]
            posteriors(padded(len(precision)), *arguments)

        in_parallel(solve, blocks(len(sums), BLOCK))
