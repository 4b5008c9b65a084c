"""The shared weights: all that the federation knows about items. Nothing here is about one user."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Scale
from fedrec.evaluation.errors import BIAS_DAMPING, user_biases
from fedrec.models.svdpp.variants import NEIGHBOURS, Model, model_named
from fedrec.training.state import NamedArrays

FACTOR_DAMPING = 8.0
FACTOR_DAMPING_PER_RATING = 0.02
WELL_RATED = 20


class Weights(NamedArrays):
    """In stars; docs/run-folder.md lists them."""

    @classmethod
    def biases(cls, scale: Scale, mean: float, counts: Array, item_bias: Array) -> Weights:
        """The biases-only model, from which every other one starts."""
        bias = item_bias.astype(np.float32)
        return cls(
            {
                "model": np.array("biases"),
                "scale": np.array(scale, np.float64),
                "mean": np.array(mean, np.float32),
                "counts": counts.astype(np.float32),
                "baseline_bias": bias,
                "item_bias": bias[:, None].copy(),
            }
        ).with_factors("biases", np.zeros((len(bias), 0), np.float32))

    def with_factors(self, name: str, item_factors: Array) -> Weights:
        size = item_factors.shape[1]
        # A model without p_u gets a prior so tight that the taste is its history's sum.
        damping = FACTOR_DAMPING if model_named(name).personal else 1e9
        return self.updated(
            model=np.array(name),
            item_factors=item_factors.astype(np.float32),
            prior_precision=np.array([damping] * size + [BIAS_DAMPING]),
            prior_per_rating=np.array([FACTOR_DAMPING_PER_RATING] * size + [0.0]),
            noise_precision=np.array(1.0),
        )

    @cached_property
    def variant(self) -> Model:
        return model_named(str(self["model"]))

    @property
    def scale(self) -> Scale:
        return Scale(*self["scale"].tolist())

    @property
    def mean(self) -> float:
        return float(self["mean"])

    @property
    def item_count(self) -> int:
        return len(self["counts"])

    @property
    def factors(self) -> int:
        return int(self["item_factors"].shape[1])

    @property
    def is_bayesian(self) -> bool:
        return "item_moments" in self.arrays

    @cached_property
    def features(self) -> Array:
        """[q_i, 1] for each item: its product with a user's [taste, bias] is their match."""
        return np.hstack([self["item_factors"], np.ones((self.item_count, 1), np.float32)])

    @property
    def item_means(self) -> Array:
        return np.hstack([self["item_factors"], self["item_bias"]])

    @cached_property
    def offsets(self) -> Array:
        """mean + b_i: an item's score for someone of whom nothing is known."""
        return np.asarray(self["mean"] + self["item_bias"][:, 0], np.float32)

    @cached_property
    def well_rated(self) -> Array:
        """Items with enough raters to top a list; in small data, the most rated quarter."""
        counts = np.sort(self["counts"])[::-1]
        enough = min(WELL_RATED, counts[min(100, int(np.count_nonzero(counts)) // 4)])
        return np.asarray((self["counts"] >= enough) & (self["counts"] > 0))


def blank_weights(name: str, items: int, factors: int) -> Weights:
    """Zeros of the right shapes, to compile kernels with."""
    variant, zeros = model_named(name), np.zeros(items)
    table = np.zeros((items, factors * variant.factors), np.float32)
    arrays = dict.fromkeys(variant.tables, table)
    if variant.neighbours:
        near = np.zeros((items, NEIGHBOURS), np.float32)
        arrays |= {"neighbour_weights": near, "neighbour_offsets": near}
        arrays["neighbours"] = near.astype(np.int32)
    return (
        Weights.biases(Scale(1, 5), 3.0, zeros + 1, zeros)
        .with_factors(name, table)
        .updated(**arrays)
    )


def baseline_biases(model: Weights, stars: Rows) -> Array:
    """Each user's bias in the biases-only model."""
    return user_biases(model.arrays, stars)


def deviations(model: Weights, stars: Rows) -> Array:
    """Each rating less its biases-only prediction."""
    expected = model["mean"] + model["baseline_bias"][stars.items]
    expected += np.repeat(baseline_biases(model, stars), stars.lengths).astype(np.float32)
    return np.asarray(stars.values - expected, np.float32)
