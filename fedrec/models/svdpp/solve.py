"""Fold-in: given the shared weights, a user's vector is a ridge regression."""

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.simd import Width, load, store, width_of, zeros
from fedrec.models.svdpp.gaussians import (
    BLOCK,
    Evidence,
    Posterior,
    invert,
    padded,
    posterior,
    summed,
    unpacking,
)
from fedrec.models.svdpp.score import UserVectors, history_vectors
from fedrec.models.svdpp.weights import Weights

# How many ratings' worth of evidence it takes to believe that a user is noisier than the rest.
NOISE_DAMPING = 15.0
POSTERIOR_USERS = 4096  # a posterior takes a few kilobytes


@kernel
def _add_ridge(
    rows: Rows, features: Array, priors: Array, vectors: Array, width: Width, padding: Width
) -> None:
    """The values of `rows` are residuals. `priors` are a flat precision and one for each rating.

    `width` leaves out the features' last column, of ones: a sum of 32 stays in registers.
    """
    (starts, items, residuals), size = rows, features.shape[1]
    sums, matrix = np.empty((size + 1, size), np.float32), np.zeros((size, len(padding)))
    for user in range(len(vectors)):
        first, last = starts[user], starts[user + 1]
        for row in range(size + 1):  # the rows of F^T F, and then F^T residuals
            line = zeros(width)
            for place in range(first, last):
                item = np.uint32(items[place])
                weight = features[item, row] if row < size else residuals[place]
                line = line + weight * load(features, item, width)
            store(sums, row, line)
        for row in range(size - 1):
            sums[row, -1] = sums[size - 1, row]
        sums[size - 1, -1], sums[size, -1] = last - first, residuals[first:last].sum()
        for row in range(size):
            for column in range(size):
                matrix[row, column] = sums[row, column]
            matrix[row, row] += priors[0, row] + priors[1, row] * (last - first)
        invert(matrix, padding)
        for row in range(size):
            change = 0.0
            for column in range(size):
                change += matrix[row, column] * sums[size, column]
            vectors[user, row] += change


def solve_users(model: Weights, stars: Rows) -> Array:
    """[taste, bias] of each user."""
    if model.is_bayesian:
        parts = [user_posteriors(model, stars.take(users))[0].means for users in _groups(stars)]
        return np.concatenate([np.zeros((0, model.factors + 1), np.float32), *parts])
    vectors = history_vectors(model, stars)
    residuals = stars.values - UserVectors(model, stars, vectors).score(stars)
    priors = np.array([model["prior_precision"], model["prior_per_rating"]])
    return with_ridge(vectors, stars.with_values(residuals), model.features, priors)


def with_ridge(vectors: Array, residuals: Rows, features: Array, priors: Array) -> Array:
    """Adds to each vector the ridge regression of its row's residuals on the `features`."""
    widths = width_of(max(features.shape[1] - 1, 1)), padded(features.shape[1])

    def solve(span: slice) -> None:
        _add_ridge(residuals.view(span), features, priors, vectors[span], *widths)

    in_parallel(solve, blocks(len(vectors), BLOCK))
    return vectors


def fold_in(model: Weights, stars: Rows) -> UserVectors:
    return UserVectors(model, stars, solve_users(model, stars))


def _groups(stars: Rows) -> list[Array]:
    return [np.arange(span.start, span.stop) for span in blocks(stars.user_count, POSTERIOR_USERS)]


def user_posteriors(model: Weights, stars: Rows) -> tuple[Posterior, Array, Array]:
    """Under a Bayesian model: the posteriors, their prior means, and expected squared errors."""
    residuals = stars.with_values(stars.values - model["mean"])
    everyone = np.ones(model.item_count, np.float32)
    sums, gradients = summed(residuals, everyone, model.item_means, model["item_moments"])
    prior_means = history_vectors(model, stars)
    noise = np.full(stars.user_count, model["noise_precision"])
    users = posterior(Evidence(sums, gradients, noise, prior_means), model["prior_precision"])
    return (
        users,
        prior_means,
        users.squared_errors + residuals.user_sums(np.square(residuals.values)),
    )


def user_precisions(model: Weights, counts: Array, squared_errors: Array) -> Array:
    """Each user's noise precision, as a multiple of the common one."""
    return np.asarray(
        (NOISE_DAMPING + counts) / (NOISE_DAMPING + model["noise_precision"] * squared_errors)
    )


def spreads(model: Weights, stars: Rows, wanted: Rows) -> Array:
    """A Bayesian model's standard deviation of each wanted rating, in stars."""
    size = model.factors
    # The score is [q, 1, b_i] . [z, b_u, 1], so the user's last two entries change places.
    swap = np.array([*range(size), size + 1, size])
    rows, columns = np.tril_indices(size + 2)
    cells, twice = unpacking(size + 2)[swap[rows], swap[columns]], 2 - (rows == columns)
    parts = [np.zeros(0)]
    for group in _groups(stars):
        own, asked = stars.take(group), wanted.take(group)
        users, _, squared_errors = user_posteriors(model, own)
        noise = 1 / (model["noise_precision"] * user_precisions(model, own.lengths, squared_errors))
        means = UserVectors(model, own, users.means).score(asked) - model.mean
        weights = np.ascontiguousarray(users.moments[:, cells] * twice, np.float32)
        variance = _paired_products(asked, weights, model["item_moments"]) - np.square(means)
        second = np.square(users.means) + users.variances
        second[:, -1] = 1
        unknown = second @ (1 / model["item_precision"]) + users.variances[:, -1]
        variance = np.where(asked.items < 0, unknown[asked.owners], np.maximum(variance, 0))
        parts.append(np.sqrt(noise[asked.owners] + variance))
    return np.concatenate(parts)


@kernel
def _paired_products(pairs: Rows, by_user: Array, by_item: Array) -> Array:
    products = np.empty(len(pairs.items))
    for user in range(len(by_user)):
        for place in range(pairs.starts[user], pairs.starts[user + 1]):
            left, right, product = by_user[user], by_item[pairs.items[place]], np.float32(0)
            for cell in range(len(left)):
                product += left[cell] * right[cell]
            products[place] = product
    return products
