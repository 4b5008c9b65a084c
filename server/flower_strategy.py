"""Rounds under one of Flower's own strategies, as plain Flower messages."""

import inspect
import json
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import mod as stock_mods
from flwr.common.constant import ErrorCode
from flwr.serverapp import strategy as stock
from flwr.serverapp.exception import AggregationError, InconsistentMessageReplies

from fedrec.compute.arrays import Arrays
from fedrec.errors import FedrecError
from fedrec.federation.protocol import ENVELOPE, serialise
from fedrec.federation.tasks import Total
from fedrec.training.flower import AS_OBJECT, Flower, is_mod, parts_named
from fedrec.training.learner import Learner
from fedrec.training.state import State
from server.federation import Aggregator

MISTAKES = (ErrorCode.CLIENT_APP_RAISED_EXCEPTION, ErrorCode.MOD_FAILED_PRECONDITION)
CLIPPING_MODS = {
    stock.DifferentialPrivacyClientSideFixedClipping: "fixedclipping_mod",
    stock.DifferentialPrivacyClientSideAdaptiveClipping: "adaptiveclipping_mod",
}


def _is_strategy(part: Any) -> bool:
    return inspect.isclass(part) and issubclass(part, stock.Strategy)


class FlowerRounds(Flower):
    """`configure_train` and `aggregate_train` are the strategy's. Evaluation stays ours."""

    resumes = False
    federation: Aggregator
    _left_some_out = False

    def __init__(self, learner: Learner, given: Any = None) -> None:
        super().__init__(learner)
        text = self.settings.strategy.partition(":")[2] or "FedAvg"
        self.flower, *more = (
            [given] if given else parts_named(text, vars(stock), _is_strategy, "--strategy")
        )
        if more:
            raise FedrecError("--strategy takes one strategy. For several, use `fedrec compare`.")
        if self.own.mods and AS_OBJECT not in self.own.mods:
            parts_named(self.own.mods, vars(stock_mods), is_mod, "--mods")
        inner = self.flower
        while inner is not None:  # a wrapper holds its strategy
            self._require_fitting(inner)
            inner = getattr(inner, "strategy", None)

    def _require_fitting(self, flower: Any) -> None:
        for name in ("min_train_nodes", "min_available_nodes"):
            if (wanted := getattr(flower, name, 0)) > self.settings.clients:
                raise FedrecError(
                    f"The strategy has {name}={wanted}, and would wait for ever. Lower that, or "
                    "raise --clients."
                )
        if getattr(flower, "current_arrays", None):
            raise FedrecError("This strategy object remembers an earlier run. Make a new one.")
        for wrapper, mod in CLIPPING_MODS.items():
            if isinstance(flower, wrapper) and not self.own.mods:
                raise FedrecError(f"This wrapper leaves the clipping to a mod. Give --mods {mod}.")
        if (pull := getattr(flower, "proximal_mu", self.own.proximal)) != self.own.proximal:
            raise FedrecError(
                f"FedProx only tells the clients its mu. They apply it with --proximal {pull}."
            )

    @property
    def _leaves_clients_out(self) -> bool:
        return self._left_some_out

    @contextmanager
    def _calling_flower(self, number: int) -> Iterator[None]:
        """Flower samples with the global generator, and logs several lines in each round."""
        logger, before = logging.getLogger("flwr"), random.getstate()
        level = logger.level
        logger.setLevel(max(level, logging.WARNING))
        random.seed(f"{self.settings.seed}/{number}")
        try:
            yield
        except (AggregationError, InconsistentMessageReplies) as error:
            raise FedrecError(f"The strategy failed in round {number}: {error}") from None
        finally:
            random.setstate(before)
            logger.setLevel(level)

    def _addressed(self, message: Message, number: int, state: State) -> Message:
        """With a copy of its records, and with what our clients need beside the weights."""
        trained = self.learner.trained_names(state.model)
        layout, rest = serialise({n: a for n, a in state.model.arrays.items() if n not in trained})
        channel = self.federation.channel
        request = channel.header | self.learner.round_config(number, state)
        request |= {"task": self.learner.update.name, "round": number}
        request |= channel.places.get(message.metadata.dst_node_id, {})
        content = message.content
        key, config = next(iter(content.config_records.items()), ("config", ConfigRecord()))
        envelope = {ENVELOPE: [json.dumps(request).encode(), layout.encode(), rest]}
        copies = {name: ArrayRecord(dict(each)) for name, each in content.array_records.items()}
        message.content = RecordDict(
            {**content, **copies, key: ConfigRecord({**config, **envelope})}
        )
        channel.bytes_down += len(rest) + sum(each.count_bytes() for each in copies.values())
        return message

    def _total(self, replies: dict[int, Message]) -> Total:
        total = Total()
        for client, reply in replies.items():
            if reply.has_error():
                if reply.error.code in MISTAKES:
                    raise FedrecError(f"Client {client} failed to train: {reply.error.reason}")
                total.dropped[client] = str(reply.error.reason)
                continue
            metrics: Any = reply.content["metrics"]
            total.sums["progress"] = total.sums.get("progress", 0) + np.array(metrics["progress"])
            total.members.append(client)
            total.reports[client] = {"seconds": metrics["seconds"]}
            records = reply.content.array_records.values()
            self.federation.channel.bytes_up += sum(each.count_bytes() for each in records)
        return total

    def round(self, number: int, state: State) -> Total:
        weights = {name: state.model[name] for name in self.learner.trained_names(state.model)}
        record = ArrayRecord({name: Array(np.asarray(each)) for name, each in weights.items()})
        grid, nodes = self.federation.channel.grid, self.federation.nodes
        with self._calling_flower(number):
            messages = self.flower.configure_train(number, record, ConfigRecord(), grid)
            messages = [self._addressed(each, number, state) for each in messages]
            received = grid.send_and_receive(messages, timeout=self.settings.timeout)
            by_client = {nodes.index(each.metadata.src_node_id): each for each in received}
            replies = dict(sorted(by_client.items()))
            total = self._total(replies)
            aggregated, _ = self.flower.aggregate_train(number, list(replies.values()))
        if not total.members:
            raise FedrecError(f"No client trained in round {number}. Let the strategy sample some.")
        if number > 1 and self._measured_before != number:
            self.learner.observe(number - 1, state, total["progress"])
        self._left_some_out = len(total.members) < len(nodes)
        if aggregated is None:
            raise FedrecError(f"The strategy gave no weights in round {number}. Its log says why.")
        state.model = state.model.updated(**_like(aggregated, weights))
        return total


def _like(record: ArrayRecord, weights: Arrays) -> Arrays:
    found = {name: each.numpy() for name, each in record.items()}
    for name, weight in weights.items():
        if name not in found or found[name].shape != weight.shape:
            raise FedrecError(f"The strategy must return {name}, of the shape {weight.shape}.")
    return {name: found[name].astype(weight.dtype) for name, weight in weights.items()}
