"""SVD++ as a signal: the predicted rating. Scores are unclipped stars."""

from collections.abc import Callable

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, unprefixed
from fedrec.data.histories import Histories
from fedrec.data.own_items import OwnData
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.models.svdpp.distances import distances
from fedrec.models.svdpp.keras_inputs import keras_inputs
from fedrec.models.svdpp.own_items import for_own_items
from fedrec.models.svdpp.score import UserVectors, progress_sums
from fedrec.models.svdpp.shares import scores_without_each
from fedrec.models.svdpp.solve import fold_in, spreads
from fedrec.models.svdpp.time_effects import time_effects
from fedrec.models.svdpp.weights import Weights
from fedrec.signals.base import KnowsOwnItems, Signals
from fedrec.signals.scorer import NO_ENTRY, Contributions
from fedrec.signals.trained import TrainedSignal


class PredictedRating(TrainedSignal, KnowsOwnItems):
    name = "rating"
    general_reason = "Well regarded by other users"

    def __init__(self, signals: Signals) -> None:
        super().__init__(signals)
        self.model = Weights(self.tables)

    @classmethod
    def own_tables(cls, tables: Arrays, own: OwnData) -> Arrays:
        return for_own_items(Weights(tables), own).arrays

    def with_private_layers(self, kept: Callable[[str], Arrays]) -> "PredictedRating | None":
        if not (personal := unprefixed("own", kept("personal"))):
            return None
        return PredictedRating(self.signals.including({self.name: self.tables | personal}))

    @property
    def preferred(self) -> Array:
        return self.model.well_rated

    def users(self, histories: Histories) -> UserVectors:
        return histories.once((self, "users"), lambda: fold_in(self.model, histories.stars))

    def score(self, histories: Histories) -> Array:
        return self.users(histories).score_all()

    def _cited(self, history: Histories, items: Array) -> list[int]:
        """With biases alone, a rating lifts all items alike, and so explains none of them."""
        if self.model.variant.factors or self.model.variant.neighbours:
            return super()._cited(history, items)
        return [NO_ENTRY] * len(items)

    def predicted(self, histories: Histories, wanted: Rows, times: Array | None = None) -> Array:
        users = self.users(histories)
        return np.asarray(users.score(wanted) + time_effects(users, histories.times, wanted, times))

    def spreads(self, histories: Histories, wanted: Rows) -> Array | None:
        return spreads(self.model, histories.stars, wanted) if self.model.is_bayesian else None

    def errors(self, shard: Shard) -> Arrays:
        progress = progress_sums(self.users(shard.histories), shard)
        return super().errors(shard) | {"progress": progress}

    def files_at_home(self, shard: Shard) -> dict[str, Arrays]:
        vectors = self.users(shard.histories).vectors
        return {"users": {"vectors": vectors, "round": self.model["round"]}}

    def user_vectors(self, shard: Shard, read: Callable[[str], Arrays]) -> UserVectors:
        saved = read("users")
        if saved["round"] != self.model["round"] or len(saved["vectors"]) != len(shard.users):
            raise FedrecError("A client's folder is from another round. Finish it with --resume.")
        return UserVectors(self.model, shard.stars, saved["vectors"])

    def distances(self, asked: Histories, others: UserVectors) -> Array:
        """[asked, others], between rows of predicted ratings, in the data's units."""
        return np.asarray(distances(self.users(asked), others) * self.model.scale.star)

    def keras_inputs(self, history: Histories, items: Array) -> Arrays:
        return keras_inputs(self.model, history.stars, items)

    def time_effects(self, histories: Histories, wanted: Rows) -> Array:
        return time_effects(self.users(histories), histories.times, wanted)

    def with_and_without(self, history: Histories, items: Array) -> tuple[Array, Array, Array]:
        """One user's stars: as they are, without each entry, and with no history."""
        stars = self.users(history).score(Rows.of_table(items[None]))
        without = scores_without_each(self.model, history.stars, items)
        return stars, without, self.model.offsets[items]

    def contributions(self, history: Histories, items: Array) -> Contributions:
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
