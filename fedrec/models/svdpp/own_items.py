"""SVD++ over a member's own items. A private item's bias and factors are solved at home."""

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.own_items import OwnData, OwnItems
from fedrec.evaluation.errors import BIAS_DAMPING
from fedrec.models.svdpp.bayes import point_moments
from fedrec.models.svdpp.solve import solve_users, with_ridge
from fedrec.models.svdpp.weights import Weights, deviations

BY_ITEM = ("counts", "baseline_bias", "item_bias", "item_factors", "item_moments", "period_bias")
NOISE = 0.75  # the variance of a rating around its prediction, in stars


def _linked(model: Weights, items: OwnItems) -> Weights:
    names = {*BY_ITEM, *model.variant.weight_names} & model.arrays.keys()
    arrays = {name: items.from_shared(model[name]) for name in names}
    if model.variant.neighbours:
        nobody = np.int32(len(items.links))
        own_rows = np.append(items.own_rows, nobody)
        arrays["neighbours"] = items.from_shared(own_rows[model["neighbours"]], nobody)
    return model.updated(**arrays)


def _with_private_items(model: Weights, shared: Weights, stars: Rows, private: Array) -> Weights:
    """The users are solved from the shared items, and each private item from its users."""
    rated, count = private[stars.items], model.item_count
    users, rows = solve_users(model, stars.where(~rated)), stars.where(rated)
    tastes = np.hstack([users[:, :-1], np.ones((len(users), 1), np.float32)])
    residuals = rows.with_values(rows.values - model.mean - users[rows.owners, -1])
    # A private item is believed to differ from the average as much as the shared ones do.
    spread = np.square(shared["item_factors"][shared["counts"] > 0]).mean(0)
    precision = np.append(NOISE / np.maximum(spread, 1e-6), BIAS_DAMPING)
    priors = np.array([precision, np.zeros_like(precision)])
    solved = np.zeros((count, model.factors + 1), np.float32)
    with_ridge(solved, residuals.by_item(count), tastes, priors)
    counts = rows.item_sums(None, count)
    bias = rows.item_sums(deviations(model, stars)[rated], count) / (counts + BIAS_DAMPING)
    found = {"item_factors": solved[:, :-1], "item_bias": solved[:, -1:]}
    found |= {"counts": counts, "baseline_bias": bias}
    return model.updated(**{n: model[n] + a.astype(np.float32) for n, a in found.items()})


def for_own_items(shared: Weights, own: OwnData) -> Weights:
    model, private = shared.updated(scale=np.array(own.shard.scale)), own.items.private
    if own.items.are_shared:
        return model
    model = _linked(model, own.items)
    model = _with_private_items(model, shared, own.shard.stars, private)
    if model.is_bayesian:
        model["item_moments"][private] = point_moments(model.item_means[private])
    return model
