"""Rounds under one of Flower's own strategies, as plain Flower messages."""

import gc
import inspect
import itertools
import logging
import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message
from flwr.clientapp import mod as stock_mods
from flwr.serverapp import strategy as stock

from fedrec.compute.arrays import Arrays
from fedrec.errors import FedrecError
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Total
from fedrec.training.flower import AS_OBJECT, Flower, is_mod, parts_named
from fedrec.training.learner import Learner
from fedrec.training.state import State
from server.federation import Aggregator
from server.played import PlayedGrid, array_bytes

CLIPPING_MODS = {
    stock.DifferentialPrivacyClientSideFixedClipping: "fixedclipping_mod",
    stock.DifferentialPrivacyClientSideAdaptiveClipping: "adaptiveclipping_mod",
}
PRIVATE = (
    *CLIPPING_MODS,
    stock.DifferentialPrivacyServerSideFixedClipping,
    stock.DifferentialPrivacyServerSideAdaptiveClipping,
)
COVERS = (
    "Flower's accountant counts the shared weights of these rounds, for one {unit}. It does not "
    "cover the starting weights, the items' counts and first biases, the lists, the figures, or "
    "the choice of the round."
)


def _is_strategy(part: Any) -> bool:
    return inspect.isclass(part) and issubclass(part, stock.Strategy)


class FlowerRounds(Flower):
    """`configure_train` and `aggregate_train` are the strategy's. Evaluation stays ours, but what
    `configure_evaluate` sends a client after the last round is that client's model."""

    resumes = False
    federation: Aggregator
    _left_some_out = False

    def __init__(self, learner: Learner, given: Any, users: int) -> None:
        super().__init__(learner)
        text = self.settings.strategy.partition(":")[2] or "FedAvg"
        self.flower, *more = (
            [given] if given else parts_named(text, vars(stock), _is_strategy, "--strategy")
        )
        if more:
            raise FedrecError("--strategy takes one strategy. For several, use `fedrec compare`.")
        if self.own.mods and AS_OBJECT not in self.own.mods:
            parts_named(self.own.mods, vars(stock_mods), is_mod, "--mods")
        self.parts = [self.flower]
        while inner := getattr(self.parts[-1], "strategy", None):  # a wrapper holds its strategy
            self.parts.append(inner)
        for part in self.parts:
            self._require_fitting(part)
        self._require_nodes(users if self.settings.user_clients else self.settings.clients)

    def _require_nodes(self, nodes: int) -> None:
        names = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")
        for part, name in itertools.product(self.parts, names):
            if (wanted := getattr(part, name, 0)) > nodes:
                raise FedrecError(
                    f"The strategy has {name}={wanted}, and would wait for ever. Lower that, or "
                    "raise --clients."
                )

    @cached_property
    def grid(self) -> PlayedGrid:
        grid = PlayedGrid(self.federation)
        self._require_nodes(len(grid.homes))
        return grid

    def _require_fitting(self, flower: Any) -> None:
        if getattr(flower, "current_arrays", None):
            raise FedrecError("This strategy object remembers an earlier run. Make a new one.")
        for wrapper, mod in CLIPPING_MODS.items():
            if isinstance(flower, wrapper) and mod not in (self.own.mods or ""):
                raise FedrecError(f"This wrapper leaves the clipping to a mod. Give --mods {mod}.")
        if (pull := getattr(flower, "proximal_mu", self.own.proximal)) != self.own.proximal:
            raise FedrecError(
                f"FedProx only tells the clients its mu. They apply it with --proximal {pull}."
            )

    @property
    def _leaves_clients_out(self) -> bool:
        return self._left_some_out or self.settings.user_clients

    @contextmanager
    def _calling_flower(self, number: int) -> Iterator[None]:
        """Flower samples with the global generator, and logs several lines in each round."""
        logger, before = logging.getLogger("flwr"), random.getstate()
        level = logger.level
        logger.setLevel(max(level, logging.WARNING))
        random.seed(f"{self.settings.seed}/{number}")
        try:
            yield
        except FedrecError:
            raise
        except Exception as error:  # the strategy's, or a result of it that Flower would not take
            last = traceback.extract_tb(error.__traceback__)[-1]
            raise FedrecError(
                f"The strategy failed in round {number}, at {last.filename}, line {last.lineno}: "
                f"{type(error).__name__}: {error}"
            ) from None
        finally:
            random.setstate(before)
            logger.setLevel(level)

    def _weights(self, state: State) -> Arrays:
        return {name: state.model[name] for name in self.learner.trained_names(state.model)}

    def _request(self, number: int, state: State, evaluate: bool) -> Packet:
        """What our clients need beside the strategy's messages."""
        config = self.learner.round_config(number, state) | {"round": number, "evaluate": evaluate}
        return Packet(config | {"names": list(self._weights(state))}, state.model.arrays)

    def round(self, number: int, state: State) -> Total:
        weights, grid = self._weights(state), self.grid
        with self._calling_flower(number):
            messages = list(
                self.flower.configure_train(number, _record(weights), ConfigRecord(), grid)
            )
            if not messages:
                raise FedrecError(
                    f"No client trained in round {number}. Let the strategy sample some."
                )
            replies, total = grid.exchange(messages, self._request(number, state, False))
            total.sums["played"] = np.array([len(replies), sum(map(array_bytes, replies))])
            sent = sum(map(array_bytes, messages)) * len(total.members) // len(messages)
            self.federation.channel.bytes_down += sent
            if any(isinstance(part, PRIVATE) for part in self.parts):
                for reply in replies:  # their noise is scaled for a mean with equal weights
                    reply.content.metric_records["metrics"]["num-examples"] = 1
            gc.freeze()  # Flower may collect after each reply, and would search all of TensorFlow
            try:
                aggregated, _ = self.flower.aggregate_train(number, replies)
            finally:
                gc.unfreeze()
        if number > 1 and self._measured_before != number and "progress" in total.sums:
            self.learner.observe(number - 1, state, total["progress"])
        self._left_some_out = len(messages) < len(grid.homes)
        if not isinstance(aggregated, ArrayRecord):
            raise FedrecError(
                f"The strategy gave no weights in round {number}: aggregate_train must return an "
                "ArrayRecord and its metrics. Its log may say why."
            )
        state.model = state.model.updated(**_like(aggregated, weights))
        self._note_privacy(state)
        if number == self.settings.rounds:
            self._personalise(number, state)
        return total

    def require_restartable(self, state: State) -> None:
        if "privacy" in state.memory:
            raise FedrecError(
                "This strategy would start at round 1, with an accountant that has not counted the "
                "earlier rounds. Train into another --out."
            )

    def _note_privacy(self, state: State) -> None:
        for part in self.parts:
            if spent := hasattr(part, "privacy_spent") and part.privacy_spent():
                state.memory["privacy"] = np.array([spent.epsilon, spent.delta])

    def _personalise(self, number: int, state: State) -> None:
        """Give each client the weights that it would be evaluated with, if they are its own."""
        record = _record(self._weights(state))
        with self._calling_flower(number):
            given = ArrayRecord(dict(record))
            sent = self.flower.configure_evaluate(number, given, ConfigRecord(), self.grid)
            own = [message for message in sent or () if _differs(message, record)]
        if own and self.settings.user_clients and not self.learner.has_personal_users:
            raise FedrecError(
                "The strategy gives each user a model of their own, which needs a Keras model. "
                "Give one as --model, or a number of --clients."
            )
        self.grid.exchange(own, self._request(number, state, True))
        state.memory["personalised"] = np.array([len(own), len(self.grid.homes)])

    def facts(self, state: State) -> dict[str, Any]:
        facts = super().facts(state)
        own, clients = state.memory.get("personalised", np.zeros(2)).tolist()
        if own:
            facts["personalised"] = {"clients": own, "of": clients}
        if "privacy" in state.memory:
            epsilon, delta = state.memory["privacy"].tolist()
            covers = COVERS.format(unit="user" if self.settings.user_clients else "client")
            facts["strategy_privacy"] = {"epsilon": epsilon, "delta": delta, "covers": covers}
        return facts


def _record(weights: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(each)) for name, each in weights.items()})


def _differs(message: Message, weights: ArrayRecord) -> bool:
    sent = next((each for each in message.content.values() if isinstance(each, ArrayRecord)), None)
    return sent is not None and any(
        n not in sent or sent[n].data != a.data for n, a in weights.items()
    )


def _like(record: ArrayRecord, weights: Arrays) -> Arrays:
    found = {name: each.numpy() for name, each in record.items()}
    for name, weight in weights.items():
        if name not in found or found[name].shape != weight.shape:
            raise FedrecError(f"The strategy must return {name}, of the shape {weight.shape}.")
    return {name: found[name].astype(weight.dtype) for name, weight in weights.items()}
