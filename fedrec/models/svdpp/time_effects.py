"""What the time of a rating adds to its score, in stars.

A user's part is their mean residual around that time, at several scales, and is worked out at
home. An item's part is its bias in that period, which is shared.
"""

import time

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.parallel import kernel
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import fold_in

# For each scale: its seconds, the ratings' worth of evidence that damps it, and its weight.
# They were fitted on validation rows of MovieLens-1M and -100K.
SCALES = np.array([(1, 4, 0.19), (100, 8, 0.45), (1000, 15, 0.64), (30 * 86_400, 50, 0.15)])
REACH = 6  # of a scale


@kernel
def _nearby_means(
    residuals: Rows, times: Array, wanted: Rows, when: Array, scales: Array, own: bool = False
) -> Array:
    """With `own`, the wanted pairs are the ratings themselves, and each is left out of its mean."""
    effects = np.zeros(len(when), np.float32)
    for user in range(len(wanted.starts) - 1):
        span = slice(residuals.starts[user], residuals.starts[user + 1])
        order = np.argsort(times[span])
        moments, values = times[span][order], residuals.values[span][order]
        for place in range(wanted.starts[user], wanted.starts[user + 1]):
            for seconds, damping, weight in scales:
                total, evidence = (
                    (-float(residuals.values[place]), damping - 1) if own else (0.0, damping)
                )
                first = np.searchsorted(moments, when[place] - REACH * seconds)
                for other in range(first, np.searchsorted(moments, when[place] + REACH * seconds)):
                    spread = 1 + ((moments[other] - when[place]) / seconds) ** 2
                    closeness = 1 / (spread * np.sqrt(spread))
                    total, evidence = total + closeness * values[other], evidence + closeness
                effects[place] += weight * total / evidence
    return effects


def time_effects(
    users: UserVectors, times: Array | None, wanted: Rows, when: Array | None = None
) -> Array:
    """For each wanted pair, at `when` or else now. `times` are those of the users' ratings."""
    model, stars = users.model, users.stars
    if "period_bias" not in model.arrays or times is None:
        return np.zeros(len(wanted.items), np.float32)
    when = np.full(len(wanted.items), time.time()) if when is None else when
    times, when = np.array(times, float), np.array(when, float)

    def nearby(vectors: UserVectors, pairs: Rows, moments: Array, own: bool) -> Array:
        residuals = stars.with_values(stars.values - vectors.score(stars))
        return _nearby_means(residuals, times, pairs, moments, SCALES, own)

    # A mood is no taste, so the user is solved again without it.
    calm = fold_in(model, stars.with_values(stars.values - nearby(users, stars, times, True)))
    own = calm.score(wanted) - users.score(wanted) + nearby(calm, wanted, when, False)
    shared = model["period_bias"][wanted.items, np.searchsorted(model["period_ends"], when)]
    return np.asarray(own + shared * (wanted.items >= 0))
