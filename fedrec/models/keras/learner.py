"""A Keras model under FedAvg, on the server: its start, its best round, and its final file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, prefixed, unprefixed
from fedrec.data.catalogue import Catalogue
from fedrec.errors import FedrecError
from fedrec.evaluation.errors import ratio, root_mean
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client
from fedrec.graph.tasks import DEGREES
from fedrec.models.keras.model import BUILT_FROM, ignores_item_features
from fedrec.models.keras.named import keras_model_named
from fedrec.models.keras.update import (
    CONSTANTS,
    ERRORS,
    KEEP,
    UPDATE,
    WEIGHTS,
    KerasTraining,
    Quality,
    engine_at,
    engine_for,
    trained_names,
)
from fedrec.models.svdpp.baseline import fit_baseline
from fedrec.models.svdpp.checks import check_model
from fedrec.settings import Options, Settings, flag
from fedrec.training.flower import FLOWERS_PART
from fedrec.training.learner import Figures, Learner
from fedrec.training.robustness import SPARE_ROWS
from fedrec.training.settings import FedAvgSettings
from fedrec.training.state import NamedArrays, State

SVDPP_ONLY = ("engine", "decay", "penalty")
BASELINE = ("scale", "mean", "baseline_bias")


def _feedback(name: str) -> str:
    return "ratings" if keras_model_named(name).examples == "ratings" else "events"


class KerasLearner(Learner):
    update = UPDATE
    local_training = KerasTraining
    errors = ERRORS
    tasks = (UPDATE, ERRORS, KEEP)
    sees_validation_rows = False
    has_personal_users = True

    @classmethod
    def own_settings(cls, model: str) -> type[Options]:
        return keras_model_named(model).Settings

    @classmethod
    def defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        kind = keras_model_named(given["model"])
        for_users = kind.user_client_defaults if given.get("user_clients") else {}
        usual = {"feedback": _feedback(kind.name), "learning_rate": None}
        defaults = usual | kind.defaults | for_users
        # These belong together, and to our own FedAvg.
        other = given.get("server_optimizer") not in (
            None,
            defaults.get("server_optimizer", "plain"),
        )
        if other or given.get("strategy", "").startswith("flower"):
            return {name: value for name, value in defaults.items() if name not in FLOWERS_PART}
        return defaults

    @classmethod
    def checked(cls, settings: Settings) -> Settings:
        own = FedAvgSettings.within(settings)
        unused = [
            name for name in SVDPP_ONLY if getattr(own, name) != getattr(FedAvgSettings(), name)
        ]
        unused += ["time_effects"] if settings.time_effects else []
        if unused:
            raise FedrecError(
                f"{flag(unused[0])} is SVD++'s, and has no effect with --model {settings.model}. "
                "Leave it out."
            )
        examples = keras_model_named(settings.model).examples
        for name, kind in (("negatives", "pairs"), ("length", "sequences")):
            if getattr(settings, name, None) and examples != kind:
                raise FedrecError(f"{flag(name)} needs a model of {kind}. Leave it out.")
        if settings.feedback != (feedback := _feedback(settings.model)):
            raise FedrecError(f"--model {settings.model} learns from {feedback}. Drop --feedback.")
        return settings

    @classmethod
    def learns_from(cls, settings: Settings) -> bool:
        return True

    @classmethod
    def check(cls, client: Client, request: Packet, known: checks.Known) -> None:
        if str(request.arrays.get("model")) == "biases":  # the baseline of a model of ratings
            check_model(request, known)
            return
        checks.require(str(request.arrays.get("model")) == known.settings.model, "model")
        checks.floats("counts", checks.ITEMS)(request, known)
        if "settings" in request.arrays:  # the final file, which holds the constants too
            layout = engine_for(known.settings, client.catalogue, request.arrays).layout
            names = layout.shared + layout.frozen
        else:
            layout = engine_at(client).layout
            names = layout.shared
        checks.require(unprefixed(WEIGHTS, request.arrays).keys() == set(names), WEIGHTS)
        for name in names:
            checks.floats(f"{WEIGHTS}/{name}", *layout.first[name].shape)(request, known)

    @classmethod
    def exported(cls, arrays: Arrays, settings: Settings, catalogue: Catalogue) -> bytes:
        return engine_for(settings, catalogue, arrays).saved(unprefixed(WEIGHTS, arrays))

    def __init__(self, *given: Any) -> None:
        """A model that does not fit is refused here, before the run has a folder."""
        super().__init__(*given)
        self.engine = engine_for(self.settings, self.catalogue, self.features)
        self.layout = self.engine.layout
        frozen = {name: self.layout.first[name] for name in self.layout.frozen}
        self.constants = self.features | prefixed(WEIGHTS, frozen)
        if self.layout.has_schedule and FedAvgSettings.within(self.settings).learning_rate:
            raise FedrecError(
                f"--model {self.settings.model} has a schedule of step sizes, which "
                "--learning-rate cannot replace. Leave it out."
            )

    def notes(self, given: Mapping[str, Any]) -> list[str]:
        name, notes = self.settings.model, []
        if self.settings.feedback == "events" and "feedback" not in given:
            notes.append("ranks items, so every row counts as an event, and no rating is read")
        if ignores_item_features(self.engine.definition):
            notes.append("does not read self.item_features, so it learns nothing from them")
        return [f"--model {name} {note}." for note in notes]

    def publish_constants(self, state: State) -> None:
        self.federation.publish(CONSTANTS, self.constants)
        # A checkpoint of format 4 holds the frozen weights too.
        arrays = state.model.arrays.items()
        state.model = NamedArrays({n: each for n, each in arrays if n not in self.constants})

    def start(self) -> State:
        items = len(self.catalogue)
        total = self.federation.sum(DEGREES, everyone=True, items=items)
        arrays = {name: total[name].round().astype(np.float32) for name in ("counts", "users")}
        if self.scale:  # the errors of a model of ratings are shown beside those of biases only
            biases = fit_baseline(self.federation, items, self.scale)
            arrays |= {name: biases[name] for name in BASELINE}
        weights = {name: self.layout.first[name] for name in self.layout.shared}
        arrays |= prefixed(WEIGHTS, weights) | {"model": np.array(self.settings.model)}
        return State(NamedArrays(arrays))

    def _item_axes(self, name: str, earlier: Arrays) -> list[int]:
        """Those that have a row for each item, here and in the earlier model."""
        shape, found = self.layout.first[name].shape, earlier.get(f"{WEIGHTS}/{name}")
        if found is not None and found.ndim == len(shape):
            growth, more = (
                np.subtract(shape, found.shape),
                len(self.catalogue) - len(earlier["counts"]),
            )
            spare = np.subtract(shape, len(self.catalogue))
            by_item = (growth == more) & (spare >= 0) & (bool(more) | (spare <= SPARE_ROWS))
            if not growth[~by_item].any():
                return list(np.flatnonzero(by_item).tolist())
        raise FedrecError(
            f"--init-from holds a model of another shape: {name} was "
            f"{getattr(found, 'shape', 'absent')}, "
            f"and is now {shape}. Give that run's settings: {earlier['settings']}."
        )

    def require_alike(self, earlier: Arrays) -> None:
        for name in self.layout.shared:
            self._item_axes(name, earlier)

    def warm_start(self, state: State, earlier: NamedArrays, rows: Array) -> None:
        """A table has an item where the inputs number it. Its other rows keep their order."""
        padded = keras_model_named(self.settings.model).examples == "sequences"
        for name in self.layout.shared:
            key = f"{WEIGHTS}/{name}"
            taken, first = earlier[key], state.model[key]
            known = np.ones(first.shape, bool)
            for axis in self._item_axes(name, earlier.arrays):
                extra = first.shape[axis] - len(rows)
                before = min(extra, int(padded))
                after = np.arange(taken.shape[axis] - extra + before, taken.shape[axis])
                places = np.r_[:before, np.where(rows < 0, -1, rows + before), after]
                taken = taken.take(places, axis)
                known.swapaxes(0, axis)[places < 0] = False
            state.model = state.model.updated(**{key: np.where(known, taken, first)})

    def trained_names(self, model: NamedArrays) -> list[str]:
        return trained_names(model.arrays)

    def has_gradient(self, name: str) -> bool:
        return name.removeprefix(f"{WEIGHTS}/") not in self.layout.without_gradient

    def require_sane(self, state: State, number: int) -> None:
        super().require_sane(state, number)
        for name in self.trained_names(state.model):
            if name.endswith("/moving_variance") and state.model[name].min() < 0:
                raise FedrecError(
                    f"In round {number}, {name} fell below zero, and that model was not saved. A "
                    "variance needs the clients' plain mean: use --strategy fedavg, which gives it "
                    "that under any --server-optimizer, without --upload-bits."
                )

    def round_config(self, number: int, state: State) -> dict[str, Any]:
        best = int(state.memory.get("best_round", 0))
        return {"best": best, "trained": "warm" in state.memory or number > 1}

    def figures(self, progress: Array) -> Figures:
        weight, loss = progress[:2]
        figures = {"loss": ratio(loss, weight)}
        for prefix, sums in zip(("validation_", ""), np.split(progress[2:], 2), strict=True):
            quality = Quality(*sums.tolist())
            figures[f"{prefix}ndcg"] = ratio(quality.ndcg, quality.users)
            figures[f"{prefix}hit_rate"] = ratio(quality.hits, quality.users)
            if self.scale:
                error = root_mean(quality.ratings, quality.squared_error, self.scale.star)
                figures[f"{prefix}rmse"] = error
        return figures

    def observe(self, number: int, state: State, progress: Array) -> None:
        """Of equally good rounds the later one is kept, and so without validation rows the last."""
        figures = self.figures(progress)
        merit = (
            -(figures["validation_rmse"] or 0) if self.scale else figures["validation_ndcg"] or 0
        )
        merit = round(merit, 6)  # so that masks, which round too, choose the same
        if merit >= state.memory.get("best_merit", -np.inf):
            state.memory |= {"best_merit": np.array(merit), "best_round": np.array(number)}
            state.memory |= prefixed("best", state.model.arrays)

    def final(self, rounds: int, state: State) -> tuple[Arrays, Figures]:
        config = self.round_config(rounds + 1, state)
        total = self.federation.sum(self.errors, state.model.arrays, round=rounds + 1, **config)
        self.observe(rounds, state, total["progress"])
        best, chosen = state.memory["best_round"], unprefixed("best", state.memory)
        # The clients' own models are of the last round. An earlier one would also hide an attack.
        if state.memory.get("personalised", [0])[0] or self.settings.attack != "none":
            best, chosen = np.array(rounds), state.model.arrays
        chosen = {name: each for name, each in chosen.items() if name not in self.constants}
        quality = Quality(*self.federation.sum(KEEP, chosen, round=int(best))["quality"].tolist())
        if self.layout.by_user or self.layout.personal:
            hits, ndcg = (ratio(each, quality.users) for each in (quality.hits, quality.ndcg))
            self.facts["without_home_fit"] = {"ndcg": ndcg, "hit_rate": hits}
        # Serving builds the model again, from what `build` may have read.
        names = {*BUILT_FROM, *self.own_settings(self.settings.model).model_fields}
        built_from = self.settings.model_dump_json(include=names)
        marks = {"round": best, "settings": np.array(built_from)}
        arrays = self.constants | chosen
        marks |= self.engine.marks(unprefixed(WEIGHTS, arrays))
        self.federation.clear_work("model")
        return arrays | marks, self.figures(total["progress"])
