"""Gaussian posteriors of users and of items; the two sides use the same kernels.

A side is described by x = [factors, 1, bias]. Its *moments* are the lower triangle of E[x x^T],
row by row. Summed over the other side's raters or rated items, they are all that a posterior
over [factors, bias] needs.
"""

import numpy as np

from fedrec.arrays import Array, Rows, blocks
from fedrec.parallel import in_parallel, kernel

BLOCK = 256


def triangle_size(side: int) -> int:
    return side * (side + 1) // 2


def described(means: Array) -> Array:
    """[factors, bias] -> E[x]."""
    return np.insert(means, -1, 1.0, axis=1).astype(np.float32)


@kernel
def gather(
    starts: Array, partners: Array, residuals: Array, weights: Array,
    expected: Array, moments: Array, sums: Array, pulls: Array,
) -> None:  # fmt: skip
    """Per row, add up weight * E[x x^T] and weight * residual * E[x] over its partners."""
    for row in range(len(starts) - 1):
        total, pull = sums[row], pulls[row]
        for place in range(starts[row], starts[row + 1]):
            partner = partners[place]
            weight, moment, mean = weights[partner], moments[partner], expected[partner]
            for cell in range(len(total)):
                total[cell] += weight * moment[cell]
            weight *= residuals[place]
            for cell in range(len(pull)):
                pull[cell] += weight * mean[cell]


@kernel
def invert(matrix: Array) -> None:
    """Gauss-Jordan in place. The matrix is positive definite, so it needs no pivoting."""
    size, width = matrix.shape
    pivot_row = np.empty(width, matrix.dtype)
    for pivot in range(size):
        inverse = 1.0 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(width):
            pivot_row[column] = matrix[pivot, column] * inverse
        for row in range(size):
            line = matrix[row]
            factor = line[pivot]
            line[pivot] = 0.0
            for column in range(width):
                line[column] -= factor * pivot_row[column]
        for column in range(width):
            matrix[pivot, column] = pivot_row[column]


@kernel
def posteriors(
    sums: Array, pulls: Array, trust: Array, prior_means: Array, prior_precision: Array,
    means: Array, variances: Array, moments: Array, misfits: Array,
) -> None:  # fmt: skip
    """Solve each row. A misfit is its expected squared error, less its squared residuals."""
    size = means.shape[1]
    last = size * (size + 1) // 2
    # Rows padded to whole vectors invert about twice as fast.
    covariance = np.zeros((size, (size + 7) // 8 * 8))
    target, mean = np.empty(size), np.empty(size)
    for row in range(len(means)):
        total, pull, moment, weight = sums[row], pulls[row], moments[row], trust[row]
        for a in range(size):
            for b in range(a + 1):
                covariance[a, b] = covariance[b, a] = weight * total[a * (a + 1) // 2 + b]
            covariance[a, a] += prior_precision[a]
            target[a] = weight * (pull[a] - total[last + a])
            target[a] += prior_precision[a] * prior_means[row, a]
        invert(covariance)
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


def summed(rows: Rows, weights: Array, means: Array, moments: Array) -> tuple[Array, Array]:
    """`gather` for all rows, whose values are residuals."""
    expected = described(means)
    sums = np.zeros((rows.user_count, moments.shape[1]), np.float32)
    pulls = np.zeros((rows.user_count, expected.shape[1]), np.float32)

    def add_up(span: slice) -> None:
        starts = rows.starts[span.start : span.stop + 1]
        gather(starts, rows.items, rows.values, weights, expected, moments, sums[span], pulls[span])

    in_parallel(add_up, blocks(rows.user_count, BLOCK))
    return sums, pulls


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
            posteriors(*arguments)

        in_parallel(solve, blocks(len(sums), BLOCK))
