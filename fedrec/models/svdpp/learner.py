"""SVD++ under FedAvg, on the server: its start, its step sizes, and its final file."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.data.catalogue import Catalogue
from fedrec.errors import FedrecError
from fedrec.evaluation.errors import root_mean
from fedrec.federation.checks import Known
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client
from fedrec.models.svdpp import baseline, votes
from fedrec.models.svdpp.checks import check_model
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.periods import PERIODS, with_periods
from fedrec.models.svdpp.score import history_vectors
from fedrec.models.svdpp.update import (
    DEVIATION_PRODUCTS,
    ERRORS,
    UPDATE,
    SvdppTraining,
    engine_named,
)
from fedrec.models.svdpp.variants import BUILT_IN, NEIGHBOURS, model_named
from fedrec.models.svdpp.weights import Weights, blank_weights
from fedrec.plugins import require_tensorflow
from fedrec.settings import Settings
from fedrec.training.learner import Figures, Learner
from fedrec.training.sampling import sampling_of
from fedrec.training.settings import FedAvgSettings
from fedrec.training.state import State

NEIGHBOUR_CORE = 4096
FIRST_SPREAD = 0.02  # standard deviation of the first item factors
# A warm start joins the schedule of step sizes here: its weights are past the early rounds.
WARM_ROUNDS = 30
# Small clients' changes to an item add up, as in pooled SGD, but for no more raters than this.
MOST_ADDED = {"item_bias": 100, "item_factors": 100}
MOST_ADDED_TO_HISTORY = 50  # all users move these the same way
NOT_TRAINED = (
    "This run did not train the edited formula of SVD++, so its model.keras is wrong. Train again "
    "with --engine keras."
)
NOT_MEASURED = (
    "SVD++'s formula is edited. This run trains it, and model.keras holds it. But the errors, "
    "predictions and lists apply the unedited formula to those weights, and do not measure the "
    "edit. To measure it, write it as a Keras model: docs/keras-models.md."
)


def with_random_factors(model: Weights, settings: Settings, spread: float) -> Weights:
    variant = model_named(settings.model)
    shape = (model.item_count, settings.factors * variant.factors)
    factors = np.random.default_rng(settings.seed).normal(0, spread, shape)
    model = model.with_factors(variant.name, factors * (model["counts"] > 0)[:, None])
    return model.updated(**{name: np.zeros(shape, np.float32) for name in variant.tables})


class SvdppLearner(Learner):
    update = UPDATE
    local_training = SvdppTraining
    errors = ERRORS
    tasks = (UPDATE, ERRORS, DEVIATION_PRODUCTS, votes.VOTES, PERIODS, *baseline.TASKS)
    weights_type = Weights
    largest_weight = 1e3  # a thousand stars are no less broken than a NaN, and soon are one
    sees_validation_rows = True

    @classmethod
    def checked(cls, settings: Settings) -> Settings:
        if settings.model in BUILT_IN or "engine" not in (settings.model_extra or {}):
            return settings
        return settings.changed(engine="keras")

    @classmethod
    def learns_from(cls, settings: Settings) -> bool:
        return settings.feedback == "ratings"

    @classmethod
    def check(cls, client: Client, request: Packet, known: Known) -> None:
        check_model(request, known)

    @classmethod
    def warm_up(cls, client: Client) -> None:
        settings = client.settings
        stars = Rows.single(np.arange(1), np.array([4.0]))
        model = blank_weights(settings.model, len(client.catalogue), settings.factors)
        weights = {name: aligned_copy(model[name]) for name in model.variant.weight_names}
        engine = engine_named(FedAvgSettings.within(settings).engine)
        objective = Objective(model, stars, 0, 0, 1, 1)
        engine(objective, weights, history_vectors(model, stars), np.arange(1), 0)

    @classmethod
    def exported(cls, arrays: Arrays, settings: Settings, catalogue: Catalogue) -> bytes:
        from fedrec.models.svdpp import keras_graph  # TensorFlow takes seconds to import

        if FedAvgSettings.within(settings).engine != "keras" and keras_graph.is_edited(
            settings.model
        ):
            logging.getLogger("fedrec").warning(NOT_TRAINED)
        return keras_graph.saved(Weights(arrays))

    def notes(self, given: Mapping[str, Any]) -> list[str]:
        if self._own.engine != "keras":
            return []
        require_tensorflow()
        from fedrec.models.svdpp import keras_graph

        return [NOT_MEASURED] if keras_graph.is_edited(self.settings.model) else []

    @property
    def _own(self) -> FedAvgSettings:
        return FedAvgSettings.within(self.settings)

    def start(self) -> State:
        assert self.scale
        biases = baseline.fit_baseline(self.federation, len(self.catalogue), self.scale)
        model = with_random_factors(biases, self.settings, FIRST_SPREAD)
        if model.variant.neighbours:
            model = self._with_neighbours(model)
        if self._own.aggregate != "sum" and not self.settings.user_clients:
            model = votes.with_voted_biases(self.federation, model)
        return State(model)

    def _with_neighbours(self, model: Weights) -> Weights:
        core = pair_tables.core_items(model["counts"], NEIGHBOUR_CORE)
        total = self.federation.sum(
            DEVIATION_PRODUCTS, model.arrays | {"core": core}, everyone=True
        )
        gram = pair_tables.unpack(total["products"])
        neighbours, _ = pair_tables.nearest_items(gram, core, model.item_count, NEIGHBOURS, 25)
        zeros = np.zeros(neighbours.shape, np.float32)
        return model.updated(
            neighbours=neighbours, neighbour_weights=zeros, neighbour_offsets=zeros
        )

    def require_alike(self, earlier: Arrays) -> None:
        factors = Weights(earlier).factors
        if factors not in (0, self.settings.factors):
            raise FedrecError(
                f"--init-from holds a model of another shape. Give --factors {factors}."
            )

    def warm_start(self, state: State, earlier: Weights, rows: Array) -> None:
        known = rows[:, None] >= 0
        for name in self.trained_names(state.model):
            if not name.startswith("neighbour"):  # the neighbours themselves may have changed
                taken = np.where(known, earlier[name][rows], state.model[name])
                state.model = state.model.updated(**{name: taken})

    def trained_names(self, model: Weights) -> list[str]:
        return list(model.variant.weight_names)

    def _has_small_clients(self, model: Weights) -> bool:
        averaged = self._own.server_optimizer == "adam"
        averaged |= self.settings.strategy.startswith("flower")
        return bool(sampling_of(self.settings).are_small(model["counts"].sum())) and not averaged

    def round_config(self, number: int, state: State) -> dict[str, Any]:
        own = self._own
        warm = "warm" in state.memory
        small = self._has_small_clients(state.model)
        passes = (number - 1) * (own.fraction if small or self.settings.user_clients else 1)
        rate = (own.learning_rate or 0) * own.decay ** (passes + warm * WARM_ROUNDS)
        return {"rate": rate, "trained": warm or number > 1, "small": small}

    def divisor(self, name: str, examples: float, state: State) -> Array | float:
        """A mean over many small clients would barely move an item that few of them have rated."""
        if not self._has_small_clients(state.model):
            return examples
        raters = state.model["counts"][:, None] * self._own.fraction * (1 - self._own.dropout)
        most_added = MOST_ADDED.get(name, MOST_ADDED_TO_HISTORY)
        return np.asarray(np.maximum(raters / most_added, 1))

    def figures(self, progress: Array) -> Figures:
        star = self.scale.star if self.scale else 1.0
        trained, trained_squares, held_out, held_out_squares = progress.tolist()
        return {
            "train_rmse": root_mean(trained, trained_squares, star),
            "rmse": root_mean(held_out, held_out_squares, star),
        }

    def final(self, rounds: int, state: State) -> tuple[Arrays, Figures]:
        model = state.model.updated(round=np.array(rounds))
        if self.settings.time_effects:
            model = with_periods(self.federation, model)
        return model.arrays, {}
