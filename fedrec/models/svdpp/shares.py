"""What each of a user's ratings does to a score: the score, less what it is without that rating."""

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import solved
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
        users: UserVectors = solved(model, Rows.of_table(stars.items[kept], stars.values[kept]))
        wanted = Rows.of_table(np.tile(items, (len(users), 1)))
        parts.append(users.score(wanted).reshape(len(users), len(items)))
    return np.concatenate(parts)


def _by_downdate(model: Weights, stars: Rows, items: Array) -> Array:
    """Leaving a rating out changes the ridge system by rank one (Sherman and Morrison)."""
    left, features = len(stars.items) - 1, model.features[stars.items].astype(np.float64)
    prior = model["prior_precision"] + model["prior_per_rating"] * left
    terms = features * (stars.values - model.offsets[stars.items])[:, None]
    if model.variant.profile:
        terms[:, :-1] += prior[:-1] * model["implicit"][stars.items] / np.sqrt(max(left, 1))
    inverse = np.linalg.inv(features.T @ features + np.diag(prior))
    vectors, directions = (terms.sum(0) - terms) @ inverse, features @ inverse
    lengths = (features * vectors).sum(1) / (1 - (features * directions).sum(1))
    vectors += directions * lengths[:, None]
    return np.asarray(model.offsets[items] + vectors @ model.features[items].T)
