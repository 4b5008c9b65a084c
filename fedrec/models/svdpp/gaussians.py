"""Gaussian posteriors of users and of items; the two sides use the same kernels.

A side is described by x = [factors, 1, bias]. Its *moments* are the lower triangle of E[x x^T],
row by row. Summed over the other side's raters or rated items, they are all that a posterior
over [factors, bias] needs.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.simd import Width, load, store, width_of
from fedrec.compute.sparse import weighted_sums

BLOCK = 256


@cache
def unpacking(side: int) -> Array:
    """For each cell of a symmetric matrix, its place in the lower triangle."""
    rows, columns = np.indices((side, side))
    larger = np.maximum(rows, columns)
    return np.asarray(larger * (larger + 1) // 2 + np.minimum(rows, columns))


def described(means: Array) -> Array:
    """[factors, bias] -> E[x]."""
    return np.insert(means, -1, 1.0, axis=1).astype(np.float32)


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


class Evidence(NamedTuple):
    """For each row: its partners' summed moments and gradients, its noise precision, its prior."""

    sums: Array
    gradients: Array
    precisions: Array
    prior_means: Array


class Posterior(NamedTuple):
    means: Array
    variances: Array
    moments: Array
    squared_errors: Array  # expected, less the squares of the residuals themselves


@kernel
def _solve(evidence: Evidence, prior_precision: Array, out: Posterior, width: Width) -> None:
    sums, gradients, precisions, prior_means = evidence
    means, variances, moments, squared_errors = out
    size = means.shape[1]
    last = size * (size + 1) // 2
    covariance = np.zeros((size, len(width)))
    target, mean = np.empty(size), np.empty(size)
    for row in range(len(means)):
        total, gradient, moment, weight = sums[row], gradients[row], moments[row], precisions[row]
        for a in range(size):
            for b in range(a + 1):
                covariance[a, b] = covariance[b, a] = weight * total[a * (a + 1) // 2 + b]
            covariance[a, a] += prior_precision[a]
            target[a] = weight * (gradient[a] - total[last + a])
            target[a] += prior_precision[a] * prior_means[row, a]
        invert(covariance, width)
        squared_error = total[last + size] - 2.0 * gradient[size]
        for a in range(size):
            value = 0.0
            for b in range(size):
                value += covariance[a, b] * target[b]
            mean[a] = means[row, a] = value
            variances[row, a] = covariance[a, a]
            squared_error += 2.0 * value * (total[last + a] - gradient[a])
        for a in range(size):
            first = a * (a + 1) // 2
            written = first if a < size - 1 else last
            for b in range(a + 1):
                second = covariance[a, b] + mean[a] * mean[b]
                moment[written + b] = second
                squared_error += 2.0 * second * total[first + b]
            squared_error -= moment[written + a] * total[first + a]
        # The loop put E[bias^2] one cell early: the constant's row and column go in between.
        moment[last + size] = moment[last + size - 1]
        moment[last + size - 1] = mean[size - 1]
        moment[last - size : last - 1] = mean[: size - 1]
        moment[last - 1] = 1.0
        squared_errors[row] = squared_error


def summed(rows: Rows, weights: Array, means: Array, moments: Array) -> tuple[Array, Array]:
    """Per row, over its partners: weight * E[x x^T], and weight * residual * E[x]."""
    weight = weights[rows.items]
    return (
        weighted_sums(rows.with_values(weight), moments),
        weighted_sums(rows.with_values(weight * rows.values), described(means)),
    )


def posterior(evidence: Evidence, prior_precision: Array) -> Posterior:
    inputs = [np.ascontiguousarray(array, np.float32) for array in evidence]
    precision, means = np.array(prior_precision, np.float64), np.empty_like(inputs[3])
    out = Posterior(means, np.empty_like(means), np.empty_like(inputs[0]), np.empty(len(means)))

    def solve(span: slice) -> None:
        part = Evidence(*(array[span] for array in inputs))
        _solve(part, precision, Posterior(*(array[span] for array in out)), padded(len(precision)))

    in_parallel(solve, blocks(len(means), BLOCK))
    return out
