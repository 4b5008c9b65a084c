"""Serving solves for the user: given the shared weights, their vector is a ridge regression."""

from functools import cache, cached_property

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.model.shared import BIAS_DAMPING, SharedModel


def baseline_biases(model: SharedModel, stars: Rows) -> Array:
    """Each user's bias in the biases-only model."""
    residuals = stars.values - model["mean"] - model["baseline_bias"][stars.items]
    return np.asarray(stars.user_sums(residuals) / (stars.lengths + BIAS_DAMPING))


def deviations(model: SharedModel, stars: Rows) -> Array:
    """Each rating less its biases-only prediction."""
    expected = model["mean"] + model["baseline_bias"][stars.items]
    expected += np.repeat(baseline_biases(model, stars), stars.lengths).astype(np.float32)
    return np.asarray(stars.values - expected, np.float32)


@cache
def unpacking(side: int) -> Array:
    """For each cell of a symmetric matrix, its place in the lower triangle."""
    rows, columns = np.indices((side, side))
    larger = np.maximum(rows, columns)
    return np.asarray(larger * (larger + 1) // 2 + np.minimum(rows, columns))


class User:
    """One person's ratings, in stars, as the shared model sees them."""

    def __init__(self, model: SharedModel, items: Array, stars: Array) -> None:
        self.model, self.items, self.stars = model, items, stars

    @cached_property
    def deviations(self) -> Array:
        residuals = self.stars - self.model["mean"] - self.model["baseline_bias"][self.items]
        return np.asarray(residuals - residuals.sum() / np.float32(len(residuals) + BIAS_DAMPING))

    @cached_property
    def profiles(self) -> Array:
        """What each rating adds to the prior mean of [taste, bias]."""
        family, added = self.model.family, np.zeros((len(self.items), self.model.factors + 1))
        if family.profile and len(self.items):
            rows = {name: self.model[name][self.items] for name in family.tables}
            added[:, :-1] = family.profile(rows, self.deviations[:, None])
            added *= len(self.items) ** -0.5
        return added

    def neighbourhood(self, targets: Array) -> tuple[Array, Array]:
        """For each neighbour of each target: its place in the history or -1, and its term."""
        places = np.full(self.model.item_count + 1, -1)
        places[self.items] = np.arange(len(self.items))
        found = places[self.model["neighbours"][targets]]
        terms = np.append(self.deviations, 0)[found] * self.model["neighbour_weights"][targets]
        terms = (terms + self.model["neighbour_offsets"][targets]) * (found >= 0)
        return found, terms / np.sqrt(np.maximum((found >= 0).sum(1, keepdims=True), 1))

    def neighbour_terms(self, targets: Array) -> Array:
        if not self.model.family.neighbours:
            return np.zeros(len(targets), np.float32)
        return np.asarray(self.neighbourhood(targets)[1].sum(1))

    @cached_property
    def _system(self) -> tuple[Array, Array]:
        """The posterior precision, and each rating's part of the right-hand side."""
        model, size = self.model, self.model.factors + 1
        features = model.features[self.items].astype(np.float64)
        if model.is_bayesian:
            gram = model["item_moments"][self.items].sum(0, dtype=np.float64)[unpacking(size)]
            pulls = features * (self.stars - model.mean)[:, None]
            pulls -= model["item_moments"][self.items, -size - 1 : -1]
        else:
            gram = features.T @ features
            residuals = self.stars - model.offsets[self.items] - self.neighbour_terms(self.items)
            pulls = features * residuals[:, None]
        prior = model["prior_precision"] + model["prior_per_rating"] * len(self.items)
        noise = float(model["noise_precision"])
        return noise * gram + np.diag(prior), noise * pulls + prior * self.profiles

    @cached_property
    def vector(self) -> Array:
        """[p_u + implicit sum, b_u]."""
        precision, parts = self._system
        return np.linalg.solve(precision, parts.sum(0))

    def scores(self, targets: Array) -> Array:
        """Unclipped, in stars."""
        matches = self.model.features[targets] @ self.vector
        return np.asarray(self.model.offsets[targets] + matches + self.neighbour_terms(targets))

    def shares(self, target: int) -> Array:
        """One share for each rating. With `model.offsets[target]` they add up to the score.

        A share is what that rating alone adds to all the others (the leave-one-out formula of
        ridge regression), plus an equal part of what the ratings only say together.
        """
        precision, parts = self._system
        covariance, noise = np.linalg.inv(precision), float(self.model["noise_precision"])
        features, reach = self.model.features[self.items], covariance @ self.model.features[target]
        leverage = noise * np.sum(features @ covariance * features, axis=1)
        explained = noise * (features @ self.vector) * (features @ reach)
        shares: Array = (parts @ reach - explained) / (1 - leverage)
        shares += (parts.sum(0) @ reach - shares.sum()) / max(len(shares), 1)
        if self.model.family.neighbours:
            found, terms = self.neighbourhood(np.array([target]))
            np.add.at(shares, found[found >= 0], terms[found >= 0])
        return shares
