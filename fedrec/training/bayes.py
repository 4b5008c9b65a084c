"""Variational Bayesian SVD++: a client's sums, and the server's answer to them.

    rating - mean ~ Normal(q_i . z_u + b_u + b_i, 1 / (noise precision * trust_u))
    [z_u, b_u]    ~ Normal([implicit sum, 0], diagonal)
    [q_i, b_i]    ~ Normal(a linear function of who rated i, diagonal)

Users and items have full Gaussian posteriors. The y_j are a point estimate whose prior is tied
to z_u's: a prior learned apart shrinks them too far on validation data.
"""

import numpy as np

from fedrec.arrays import Array, Arrays, Rows
from fedrec.model.shared import SharedModel
from fedrec.model.solve import user_posteriors, user_trust
from fedrec.training.gaussians import Posterior, described, summed, triangle_size, weighted_sums

FIRST_VARIANCE = 0.1
FIXED_PRIOR_ROUNDS = 3  # priors learned from random factors would switch them all off
IMPLICIT_PRECISION = 1 / 3  # as a multiple of z's
IMPLICIT_MOMENTUM = 0.8
AUDIENCE_DAMPING = 30.0


def upload_shapes(model: SharedModel) -> dict[str, tuple[int, ...]]:
    items, size = model.item_count, model.factors
    return {
        "moments": (items, triangle_size(size + 2)),
        "pulls": (items, size + 2),
        "implicit": (items, size),
        "spread": (size + 1,),
        "totals": (3,),
    }


def point_moments(means: Array) -> Array:
    expected = described(means)
    rows, columns = np.tril_indices(expected.shape[1])
    return np.ascontiguousarray(expected[:, rows] * expected[:, columns])


def with_first_priors(model: SharedModel) -> SharedModel:
    precision = np.full(model.factors + 1, 1 / FIRST_VARIANCE)
    return model.updated(
        item_moments=point_moments(model.item_means),
        prior_precision=precision,
        item_precision=precision,
        prior_per_rating=np.zeros_like(precision),
        noise_precision=np.array(1.2),
    )


def client_sums(model: SharedModel, stars: Rows, by_item: Rows) -> tuple[Arrays, Array]:
    """The upload, and the users' vectors, which stay behind. `by_item` is `stars` transposed."""
    counts = stars.lengths
    users, prior_means, misfits = user_posteriors(model, stars)
    # An erratic user's ratings tell less about an item.
    trust = user_trust(model, counts, misfits).astype(np.float32)
    item_residuals = by_item.with_values(by_item.values - model["mean"])
    moments, pulls = summed(item_residuals, trust, users.means, users.moments)
    surprise = users.means - prior_means
    active = counts > 0
    pushes = surprise[:, :-1] / np.sqrt(np.maximum(counts, 1), dtype=np.float32)[:, None]
    raters = by_item.with_values(np.ones(len(by_item.items), np.float32))
    upload = {
        "moments": moments,
        "pulls": pulls,
        "implicit": weighted_sums(raters, pushes),
        "spread": (np.square(surprise) + users.variances)[active].sum(0, dtype=np.float64),
        "totals": np.array([active.sum(), counts.sum(), np.sum(trust * misfits)], np.float64),
    }
    return upload, users.means


def _audience(model: SharedModel, moments: Array) -> Array:
    """What predicts an item before its ratings are read: how many rated it, and what kind."""
    size, rated = model.factors, model["counts"] > 0
    first = triangle_size(size)
    weight = moments[:, first + size, None].astype(np.float64)
    raters = np.hstack([moments[:, first : first + size], moments[:, -2:-1]]).astype(np.float64)
    unusual = (raters - weight * raters.sum(0) / weight.sum()) / (weight + AUDIENCE_DAMPING)
    popularity = np.log1p(model["counts"].astype(np.float64))
    popularity -= popularity[rated].mean()
    return np.column_stack([np.ones(len(rated)), popularity, 10 * unusual])


def server_step(
    model: SharedModel, sums: Arrays, memory: Arrays, learn_priors: bool
) -> tuple[SharedModel, Arrays]:
    """The next model, and what the server must remember: item prior means and y's velocity."""
    users, ratings, misfit = sums["totals"]
    noise = ratings / max(misfit, 1e-3 * ratings) if learn_priors else model["noise_precision"]
    prior_means = memory.get("prior_means", np.zeros((model.item_count, model.factors + 1)))
    trust = np.full(model.item_count, noise)
    items = Posterior(sums["moments"], sums["pulls"], trust, prior_means, model["item_precision"])
    # The count of raters bounds the curvature, so this step cannot overshoot.
    pull = sums["implicit"] - IMPLICIT_PRECISION * model["implicit"]
    step = pull / (model["counts"][:, None] + IMPLICIT_PRECISION)
    velocity = (IMPLICIT_MOMENTUM * memory.get("velocity", 0.0) + step).astype(np.float32)
    model = model.updated(
        item_factors=np.ascontiguousarray(items.means[:, :-1]),
        item_bias=np.ascontiguousarray(items.means[:, -1:]),
        item_moments=items.moments,
        implicit=model["implicit"] + velocity,
        noise_precision=np.array(noise),
    )
    if learn_priors:
        rated, audience = model["counts"] > 0, _audience(model, sums["moments"])
        known = audience[rated]
        gram = known.T @ known + 10 * np.eye(known.shape[1])
        prior_means = audience @ np.linalg.solve(gram, known.T @ items.means[rated])
        spread = (np.square(items.means - prior_means) + items.variances)[rated].mean(0)
        model = model.updated(item_precision=1 / spread, prior_precision=users / sums["spread"])
    return model, {"prior_means": prior_means.astype(np.float32), "velocity": velocity}
