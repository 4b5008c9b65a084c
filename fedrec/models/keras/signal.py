"""A trained Keras model as a signal: a ranker, a term of the blend, and a terminal of GUARD."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, unprefixed
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.evaluation.errors import user_biases
from fedrec.models.keras.examples import examples_of
from fedrec.models.keras.named import keras_models
from fedrec.models.keras.update import WEIGHTS, engine_for, with_features, with_personal
from fedrec.settings import Settings
from fedrec.signals.base import Signals, Summand, Views
from fedrec.signals.scorer import AS_A_WHOLE, POPULAR, Contributions, Reason
from fedrec.signals.trained import TrainedSignal

if TYPE_CHECKING:
    from fedrec.models.keras.engine import Engine

LOWEST, HIGHEST = -14.0, 7.0  # of a logit less the best unseen item's


class KerasSignal(TrainedSignal, Summand):
    name = "model"
    general_reason = AS_A_WHOLE

    def __init__(self, signals: Signals) -> None:
        super().__init__(signals)
        self.private: Arrays = {}  # a member's own layers
        self.features: Arrays = {}  # of its users

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return settings.model in keras_models()

    @classmethod
    def blend_views(cls, timed: bool) -> list[str]:
        return ["whole"]

    def with_private_layers(self, kept: Callable[[str], Arrays]) -> KerasSignal:
        own = copy(self)
        own.private = with_personal(kept("private"), kept("personal"))
        own.features = kept("features")
        return own

    @cached_property
    def engine(self) -> Engine:
        settings = Settings.of(json.loads(str(self.tables["settings"])))
        engine = engine_for(settings, self.signals.catalogue, self.tables)
        if not engine.made(self.tables, unprefixed(WEIGHTS, self.tables)):
            raise FedrecError(
                f"The model {settings.model!r} has other layers now than when this run was "
                "trained. Use the plug-in as it was, or train again."
            )
        return engine

    @property
    def preferred(self) -> Array:
        return np.asarray((self.counts > 0) | self.engine.described)

    def _rows(self, histories: Histories) -> Array:
        """Each user's row among the private weights, or -1 for a newcomer."""
        if histories.client_rows is None or not len(self.private.get("users/trained", ())):
            return np.full(len(histories), -1)
        rows = histories.client_rows
        return np.where((rows >= 0) & self.private["users/trained"][rows], rows, -1)

    def score(self, histories: Histories) -> Array:
        """Each user's own weights are first fitted to their history as it is now."""
        from fedrec.models.keras.engine import KNOWN_USER, NEWCOMER

        engine, rows = self.engine, self._rows(histories)
        histories = with_features(histories, self.features, self.tables)
        weights = unprefixed(WEIGHTS, self.tables) | unprefixed("own", self.private)
        if not (engine.layout.by_user or engine.layout.personal):
            return engine.scores(
                weights, engine.own_weights(self.private, rows, weights), histories
            )
        active = np.isin(
            np.arange(len(rows)), examples_of(engine.definition, histories, engine.items).owners
        )
        scores = np.empty((len(histories), len(self.counts)), np.float32)
        if len(idle := np.flatnonzero(~active)):
            first = engine.own_weights({}, np.full(len(idle), -1), {})
            scores[idle] = engine.scores(weights, first, histories.take(idle))
        for fit, chosen in ((KNOWN_USER, rows >= 0), (NEWCOMER, rows < 0)):
            if len(users := np.flatnonzero(chosen & active)):
                own = engine.own_weights(self.private, rows[users], weights)
                scores[users] = engine.fitted(weights, own, histories.take(users), fit)[0]
        return scores

    def predicted(self, histories: Histories, wanted: Rows, times: Array | None = None) -> Array:
        stars = self.tables["mean"] + user_biases(self.tables, histories.stars)[wanted.owners]
        for block in self.blocks(len(histories)):
            pairs, asked = wanted.places(block), wanted.take(block)
            scores = self.scores(
                histories if len(block) == len(histories) else histories.take(block)
            )
            known = asked.items >= 0
            stars[pairs[known]] = scores[asked.owners[known], asked.items[known]]
        return np.asarray(stars)

    def _without_each(self, history: Histories, items: Array) -> Array:
        """[entries, items]: one user's scores without each entry of their history."""

        def score() -> Array:
            count = len(history.rows.items)
            scores = np.tile(self.scores(history), (count, 1))
            # An entry that the model does not read has no share, and needs no second look.
            read = examples_of(self.engine.definition, history, self.engine.items).entries_read()
            for block in self.blocks(len(read)):
                kept = np.arange(count) != read[block, None]
                copies = history.take(np.zeros(len(block), int))
                scores[read[block]] = self.score(copies.where(kept.ravel()))
            return scores

        return np.asarray(history.once((self, "without each"), score)[:, items])

    def contributions(self, history: Histories, items: Array) -> Contributions:
        whole = self.scores(history)[0, items]
        nothing = history.where(np.zeros(len(history.rows.items), bool))
        baseline = self.score(nothing)[0, items]
        shares = whole - self._without_each(history, items)
        return Contributions(baseline, shares, whole - baseline - shares.sum(0))

    def words(self, history: Histories, entry: int, titles: Sequence[str]) -> Reason:
        return super().words(history, entry, titles) if len(history.rows.items) else Reason(POPULAR)

    def _best_unseen(self, histories: Histories) -> Array:
        scores = self.scores(histories).copy()
        scores[histories.rows.owners, histories.rows.items] = scores.min(initial=0)
        return np.asarray(scores.max(1, keepdims=True))

    def values(self, histories: Histories) -> Array:
        """The odds of each item against the user's best unseen one."""

        def odds() -> Array:
            gaps = self.scores(histories) - self._best_unseen(histories)
            return np.exp(gaps.clip(LOWEST, HIGHEST))

        return histories.once((self, "values"), odds)

    def value_shares(self, history: Histories, items: Array) -> Array:
        gaps = self._without_each(history, items) - self._best_unseen(history)
        return np.asarray(self.values(history)[0, items] - np.exp(gaps.clip(LOWEST, HIGHEST)))

    def term(self, histories: Histories, views: Views, onto: Array | None = None) -> Array:
        """Nothing for an empty history, which the blend answers with best sellers."""
        has_history = histories.rows.lengths[:, None] > 0
        term = self.values(histories) * (views[0][1] * has_history)
        return np.asarray(term if onto is None else np.add(onto, term, out=onto))

    def term_shares(self, history: Histories, views: Views, items: Array) -> Array:
        return np.asarray(views[0][1] * self.value_shares(history, items))

    def similar(self, item: int) -> Array:
        only_it = Rows.single(np.array([item]), np.array([self.scale.high if self.scale else 1]))
        return np.asarray(self.values(Histories(only_it, None, self.scale))[0])
