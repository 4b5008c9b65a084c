"""What each of a user's ratings does to a score: the score, less what it is without that rating."""

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import kernel
from fedrec.compute.simd import Width
from fedrec.models.svdpp.gaussians import invert, padded
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import fold_in
from fedrec.models.svdpp.weights import Weights

MOST_CELLS = 2**22


def scores_without_each(model: Weights, stars: Rows, items: Array) -> Array:
    """[ratings, items], for one user."""
    count = len(stars.items)
    if count and not model.is_bayesian and model.variant.name in ("biases", "svd", "svdpp"):
        return _by_downdate(model, stars, items)
    parts = [np.zeros((0, len(items)), np.float32)]
    for span in blocks(count, max(1, MOST_CELLS // max(count, 1))):
        kept = np.arange(count - 1)
        kept = kept + (kept >= np.arange(span.start, span.stop)[:, None])
        users: UserVectors = fold_in(model, Rows.of_table(stars.items[kept], stars.values[kept]))
        wanted = Rows.of_table(np.tile(items, (len(users), 1)))
        parts.append(users.score(wanted).reshape(len(users), len(items)))
    return np.concatenate(parts)


def _by_downdate(model: Weights, stars: Rows, items: Array) -> Array:
    """Leaving a rating out changes the ridge system by rank one (Sherman and Morrison)."""
    left, features = len(stars.items) - 1, model.features.take(stars.items, 0)
    prior = model["prior_precision"] + model["prior_per_rating"] * left
    terms = features * (stars.values - model.offsets.take(stars.items))[:, None]
    if model.variant.profile:
        pull = (prior[:-1] * max(left, 1) ** -0.5).astype(np.float32)
        terms[:, :-1] += pull * model["implicit"].take(stars.items, 0)
    inverse = _inverse(features.T @ features, prior, padded(len(prior)))
    vectors, directions = (terms.sum(0) - terms) @ inverse, features @ inverse
    _downdate(features, directions, vectors)
    return np.asarray(model.offsets[items] + vectors @ model.features[items].T)


@kernel
def _inverse(gram: Array, prior: Array, padding: Width) -> Array:
    matrix = np.zeros((len(prior), len(padding)))
    for row in range(len(prior)):
        for column in range(len(prior)):
            matrix[row, column] = gram[row, column]
        matrix[row, row] += prior[row]
    invert(matrix, padding)
    return matrix[:, : len(prior)].astype(np.float32)


@kernel
def _downdate(features: Array, directions: Array, vectors: Array) -> None:
    for entry in range(len(features)):
        own, direction, vector = features[entry], directions[entry], vectors[entry]
        fitted = leverage = np.float32(0)
        for cell in range(len(own)):
            fitted += own[cell] * vector[cell]
            leverage += own[cell] * direction[cell]
        length = fitted / (np.float32(1) - leverage)
        for cell in range(len(own)):
            vector[cell] += length * direction[cell]
