"""The predicted rating. A strategy trains its tables, and scores are unclipped stars."""

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.histories import Histories
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.shares import scores_without_each
from fedrec.models.svdpp.solve import solved
from fedrec.models.svdpp.time_effects import time_effects
from fedrec.models.svdpp.weights import Weights
from fedrec.signals.base import Signal, Signals
from fedrec.signals.scorer import Contributions


class PredictedRating(Signal):
    name, title, terminal = "rating", "predicted rating", "svdpp"
    general_reason = "Well regarded by other users"
    in_stars = True

    def __init__(self, signals: Signals) -> None:
        super().__init__(signals)
        self.model = Weights(self.tables)
        self.counts = self.model["counts"]

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return cls.name in signals.tables

    @property
    def preferred(self) -> Array:
        return self.model.well_rated

    def users(self, histories: Histories) -> UserVectors:
        return histories.once((self, "users"), lambda: solved(self.model, histories.stars))

    def score(self, histories: Histories) -> Array:
        return self.users(histories).score_all()

    def time_effects(self, histories: Histories, wanted: Rows) -> Array:
        """Now. They are in a predicted rating, but have no say in the order of a list."""
        return time_effects(self.users(histories), histories.times, wanted)

    def with_and_without(self, history: Histories, items: Array) -> tuple[Array, Array, Array]:
        """One user's stars: as they are, without each entry, and with no history."""
        stars = self.users(history).score(Rows.of_table(items[None]))
        without = scores_without_each(self.model, history.stars, items)
        return stars, without, self.model.offsets[items]

    def split(self, history: Histories, items: Array) -> Contributions:
        stars, without, baseline = self.with_and_without(history, items)
        shares = stars - without
        return Contributions(baseline, shares, stars - baseline - shares.sum(0))

    def values(self, histories: Histories) -> Array:
        return self.scores(histories)

    def value_shares(self, history: Histories, items: Array) -> None:
        return None

    def similar(self, item: int) -> Array:
        factors = self.model["item_factors"]
        lengths = np.maximum(np.linalg.norm(factors, axis=1), 1e-9)
        cosines = factors @ factors[item] / (lengths * lengths[item])
        return np.asarray(cosines * np.where(self.model.well_rated, 1, 0.1))
