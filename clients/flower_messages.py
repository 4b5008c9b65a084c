"""A round as Flower's own strategies and mods expect it: weights in, weights and metrics out.

A node gets the messages of all the clients that it plays in one: itself, or each of its users.
"""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.app import Context as FlowerContext
from flwr.app.message import make_message
from flwr.clientapp import mod as stock_mods

from clients.context import Context
from clients.data import release_simulation
from clients.node import Refusal, SimulatedNode, node_with
from fedrec.compute.arrays import Arrays, prefixed
from fedrec.errors import FedrecError
from fedrec.federation.bundle import bundled, unbundled
from fedrec.federation.protocol import ENVELOPE, Packet, deserialise
from fedrec.models.named import learner_of
from fedrec.training.flower import FIRST_USER, SINGLE_UPDATES, is_mod, parts_named, players
from fedrec.training.local import LocalTraining, Update

Handler = Callable[[Message, FlowerContext], Message]
Mod = Callable[[Message, FlowerContext, Handler], Message]
# Flower reads an array with Python's parser, which in 3.11 fails if two threads are in it.
_one_at_a_time = threading.Lock()


def is_plain(message: Message) -> bool:
    return ENVELOPE in message.content


def _weights(content: Any, like: Arrays, names: list[str]) -> Arrays:
    record: Any = next((each for each in content.values() if isinstance(each, ArrayRecord)), {})
    found = {name: record[name].numpy().astype(np.float32) for name in names if name in record}
    for name in names:
        if name not in found or found[name].shape != like[name].shape:
            raise FedrecError(f"the strategy must send {name}, of the shape {like[name].shape}.")
    return found


def _reply(update: Update, start: Arrays) -> RecordDict:
    trained = {}
    for name in start:  # Flower's wrappers pair arrays by their order
        weights = start[name].copy()
        weights[update.rows if weights.ndim else ...] += update.changes[name]
        trained[name] = Array(weights)
    metrics: Any = {"num-examples": int(update.examples), "train_loss": float(update.loss)}
    return RecordDict({"arrays": ArrayRecord(trained), "metrics": MetricRecord(metrics)})


class Round:
    """Of a node that is one client."""

    def __init__(self, client: Context, contents: dict[int, Any]) -> None:
        self.client, self.request, self.contents = client, client.request, contents
        self.training = learner_of(client.settings.model).local_training
        self.facts: dict[str, Any] = {}

    def start_of(self, content: Any) -> Arrays:
        return _weights(content, self.request.arrays, self.request["names"])

    def train(self, node: int, content: Any) -> RecordDict:
        start = self.start_of(content)
        request = Packet(self.request.config, self.request.arrays | start)
        local = self.training(self.client, request, np.zeros(0, int))
        self.facts["progress"] = local.progress.tolist()
        update = local.as_sent(local.train(), start)
        local.save()
        return _reply(update, start)

    def train_all(self) -> dict[int, RecordDict]:
        return {node: self.train(node, content) for node, content in self.contents.items()}

    def finish(self) -> None:
        pass

    def context_of(self, node: int, context: FlowerContext) -> FlowerContext:
        return context

    def personal(self) -> Arrays:
        own = (prefixed("own", self.start_of(content)) for content in self.contents.values())
        return next(own, {})


class RoundOfUsers(Round):
    """Of a node that plays each of its users as a client, with an id and a state of its own."""

    def __init__(self, client: Context, contents: dict[int, Any]) -> None:
        super().__init__(client, contents)
        rows, first = players(client), self.request["first node"]
        self.rows = {node: int(rows[node - first]) for node in contents}
        self.users = np.array(list(self.rows.values()), int)
        self.states: dict[int, FlowerContext] = {}

    @cached_property
    def local(self) -> LocalTraining:
        return self.training(self.client, self.request, self.users)

    def _starts(self, contents: Iterable[Any]) -> list[Arrays]:
        """Weights that several are sent are read once."""
        read: dict[tuple[int, ...], Arrays] = {}
        keys = ((tuple(map(id, each.values())), each) for each in contents)
        return [read.get(key) or read.setdefault(key, self.start_of(each)) for key, each in keys]

    def _replies(self, users: np.ndarray, starts: list[Arrays]) -> Iterator[RecordDict]:
        updates = self.local.train_each(users, starts)
        for user, start, update in zip(users.tolist(), starts, updates, strict=True):
            yield _reply(self.local.as_sent(update, start, user), start)

    def train(self, node: int, content: Any) -> RecordDict:
        return next(self._replies(np.array([self.rows[node]]), [self.start_of(content)]))

    def train_all(self) -> dict[int, RecordDict]:
        replies = self._replies(self.users, self._starts(self.contents.values()))
        return dict(zip(self.contents, replies, strict=True))

    def context_of(self, node: int, context: FlowerContext) -> FlowerContext:
        if not self.states:
            self._home, self._kept = context.state, defaultdict[str, dict[str, Any]](dict)
            for key, record in context.state.items():
                owner, _, name = key.partition("/")
                self._kept[owner][name] = record
        number = {"partition-id": node - FIRST_USER, "num-partitions": self.request["nodes"]}
        state = RecordDict(self._kept[str(node)])
        self.states[node] = FlowerContext(context.run_id, node, number, state, context.run_config)
        return self.states[node]

    def finish(self) -> None:
        self.local.save()
        for node, own in self.states.items():  # a user's state is kept in its node's
            for name in self._kept[str(node)]:
                del self._home[f"{node}/{name}"]
            self._home.update({f"{node}/{name}": record for name, record in own.state.items()})

    def personal(self) -> Arrays:
        arrays, tables = self.request.arrays, {}
        for user, content in zip(self.users, self.contents.values(), strict=True):
            for name, weights in self.start_of(content).items():
                if name not in tables:
                    tables[name] = np.repeat(arrays[name][None], len(self.client.shard.users), 0)
                tables[name][user] = weights
        return prefixed("users", tables)


def answer_plainly(message: Message, context: FlowerContext, mods: Sequence[Mod]) -> Message:
    """Through `mods`, or else through those that the run names. The first is the outermost."""
    node, started = node_with(context.node_config), time.perf_counter()
    if not isinstance(node, SimulatedNode):
        raise Refusal(SINGLE_UPDATES)
    release_simulation()
    envelope: Any = message.content[ENVELOPE]
    arrays = deserialise(envelope["layout"], envelope["payload"])
    client = Context(node, request := Packet(json.loads(envelope["config"]), arrays))
    contents = unbundled(message.content, request["index"])
    work = (RoundOfUsers if client.settings.user_clients else Round)(client, contents)
    replies: dict[int, Any] = {}
    with _one_at_a_time, np.errstate(all="ignore"):  # the mods' names need that parser too
        if request["evaluate"]:
            client.store.remove("personal")
            if personal := work.personal():
                client.store.write("personal", personal)
        else:
            if not mods and (named := getattr(client.settings, "mods", None)):
                mods = parts_named(named, vars(stock_mods), is_mod, "--mods")
            replies = _through_mods(work, mods, message, context) if mods else work.train_all()
            work.finish()
    records, index = bundled(replies)
    facts = work.facts | {"index": index, "seconds": time.perf_counter() - started}
    records[ENVELOPE] = ConfigRecord({"config": json.dumps(facts)})
    return Message(RecordDict(records), reply_to=message)


def _through_mods(
    work: Round, mods: Sequence[Mod], bundle: Message, context: FlowerContext
) -> dict[int, Any]:
    def train(node: int, message: Message, _: FlowerContext) -> Message:
        return Message(work.train(node, message.content), reply_to=message)

    replies = {}
    for node, content in work.contents.items():
        handler: Handler = partial(train, node)
        for mod in reversed(mods):
            handler = partial(_through, mod, handler)
        own = {key: type(record)(dict(record)) for key, record in content.items()}  # to change
        (metadata := copy(bundle.metadata)).dst_node_id = node
        message = make_message(metadata, RecordDict(own))  # only a server may make a new one
        reply = handler(message, work.context_of(node, context))
        if reply.has_error():
            raise FedrecError(f"a mod refused: {reply.error.reason}")
        replies[node] = reply.content
    return replies


def _through(mod: Mod, handler: Handler, message: Message, context: FlowerContext) -> Message:
    if not isinstance(reply := mod(message, context, handler), Message):
        raise FedrecError("a mod must return the reply, as `return call_next(message, context)`.")
    return reply
