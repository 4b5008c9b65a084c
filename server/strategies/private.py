"""User-level differential privacy: each round is one noised release.

All that the server does with a release is post-processing, and costs no privacy.
"""

import numpy as np

from fedrec.arrays import Array
from fedrec.model.shared import SharedModel
from fedrec.privacy.differential import CLIP, plan, release_shape
from server.federation import Total
from server.strategies.base import State, Strategy

FIRST_SPREAD = 0.1
BIAS_VARIANCE = 0.15  # of item biases around the trend with popularity, in stars squared
RATING_VARIANCE = 0.1  # what one unit of weighted count adds to the variance of a bias sum
FACTOR_DAMPING = 60.0
# A user's weight on each item is about this; it turns weighted counts into rough counts.
TYPICAL_VOICE = 0.08


class Private(Strategy):
    def start(self) -> State:
        nothing = np.zeros(self.item_count)
        return State(SharedModel.biases(self.scale, 3.0, nothing, nothing))

    def finished(self, rounds_done: int, state: State) -> bool:
        return rounds_done >= len(plan(self.settings))

    def round(self, number: int, state: State) -> Total:
        release, model = plan(self.settings)[number - 1], state.model
        if release.kind == "factors" and not model.factors:
            model = self.with_random_factors(model, FIRST_SPREAD)
            heard = state.memory["weights"] > 3 * state.memory["weight_noise"]
            model = model.updated(item_factors=model["item_factors"] * heard[:, None])
        shapes = {"release": release_shape(release.kind, self.item_count, model.factors)}
        # The noise is shared out among the clients, so a sum without one of them has too little.
        total = self.federation.sum(
            "release", self.packet(model.arrays, round=number), shapes, everyone=True
        )
        released = total["release"]
        if release.kind == "mean":
            mean = np.clip(3 + 2 * released[0] / max(released[1], 1.0), 1, 5)
            model = model.updated(mean=np.array(mean, np.float32))
        elif release.kind == "counts":
            weights = np.maximum(released, 0)
            state.memory |= {"weights": weights, "weight_noise": np.array(release.noise)}
            # Only what stands clear of the noise counts toward being well rated.
            counts = np.maximum(weights - 2 * release.noise, 1e-3) / TYPICAL_VOICE
            model = model.updated(counts=counts.astype(np.float32))
        elif release.kind == "bias":
            bias = _biases(state, CLIP["bias"] * released, CLIP["bias"] * release.noise)
            model = SharedModel.biases(self.scale, model.mean, model["counts"], bias)
        else:
            factors = _factors(model, state.memory["weights"], released, release.noise)
            model = model.updated(item_factors=factors.astype(np.float32))
        state.model = model
        return total


def _biases(state: State, residuals: Array, noise: float) -> Array:
    """Shrink each noisy estimate toward the trend of bias with popularity."""
    weights = CLIP["bias"] * state.memory["weights"]  # clipping shortens most contributions
    sums = residuals + weights * state.model["baseline_bias"]
    variance = noise**2 + RATING_VARIANCE * weights
    popularity = np.log(state.memory["weights"] + state.memory["weight_noise"] + 0.5)
    design = np.column_stack([np.ones(len(weights)), popularity])
    trust = weights / (variance + BIAS_VARIANCE * weights**2)
    gram = (design * (trust * weights)[:, None]).T @ design + np.eye(2)
    trend = design @ np.linalg.solve(gram, design.T @ (trust * sums))
    precision = weights**2 / variance + 1 / BIAS_VARIANCE
    return np.asarray(trend + weights * (sums - weights * trend) / variance / precision)


def _factors(model: SharedModel, weights: Array, gradient: Array, noise: float) -> Array:
    """A Newton-like step, damped where the noise is large beside an item's weight."""
    clip, counts = CLIP["factors"], weights[:, None]
    ridge = FACTOR_DAMPING * (clip * noise) ** 2 / np.maximum(counts, 1e-3) + 0.3
    pull = model.factors * clip * gradient - ridge * model["item_factors"]
    return np.asarray(model["item_factors"] + pull / (counts + ridge))
