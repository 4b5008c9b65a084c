"""A round as Flower's own strategies and mods expect it: weights in, weights and metrics out."""

import json
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.app import Context as FlowerContext
from flwr.clientapp import mod as stock_mods

from clients.context import Context
from clients.dispatch import answer
from clients.node import Node, Refusal, SimulatedNode, node_with
from fedrec.errors import FedrecError
from fedrec.federation.protocol import ENVELOPE, Packet, deserialise, with_empty_rows
from fedrec.training.flower import SINGLE_UPDATES, is_mod, parts_named

Handler = Callable[[Message, FlowerContext], Message]
Mod = Callable[[Message, FlowerContext, Handler], Message]
# Flower reads an array with Python's parser, which in 3.11 fails if two threads are in it.
_one_at_a_time = threading.Lock()


def _envelope(message: Message) -> Any:
    # Flower's `config_records` is a reference cycle, which would keep a large request in memory.
    records = (each for each in message.content.values() if isinstance(each, ConfigRecord))
    return next((each[ENVELOPE] for each in records if ENVELOPE in each), None)


def is_plain(message: Message) -> bool:
    return _envelope(message) is not None


def _train(node: Node, request: Packet, message: Message, _: FlowerContext) -> Message:
    record = next(iter(message.content.array_records.values()))
    weights = {name: each.numpy() for name, each in record.items()}
    reply = answer(Context(node, Packet(request.config, request.arrays | weights)), {})
    changes = with_empty_rows(reply.arrays, {name: each.shape for name, each in weights.items()})
    examples, progress = int(reply.arrays["examples"][0]), reply.arrays["progress"].tolist()
    trained = {
        name: Array(np.asarray(each + changes[name] / np.float32(max(examples, 1))))
        for name, each in weights.items()
    }
    metrics = {"num-examples": examples, "train_loss": progress[1] / max(progress[0], 1)}
    metrics |= {"progress": progress, "seconds": reply["seconds"]}
    content = RecordDict({"arrays": ArrayRecord(trained), "metrics": MetricRecord(metrics)})
    return Message(content, reply_to=message)


def train_plainly(message: Message, context: FlowerContext, mods: Sequence[Mod]) -> Message:
    """Through `mods`, or else through those that the run names. The first is the outermost."""
    node = node_with(context.node_config)
    if not isinstance(node, SimulatedNode):
        raise Refusal(SINGLE_UPDATES)
    config, layout, payload = _envelope(message)
    request = Packet(json.loads(config), deserialise(layout, payload))
    named = getattr(Context(node, request).settings, "mods", None)
    with _one_at_a_time:  # reading the mods' names uses that parser too
        if named and not mods:
            mods = parts_named(named, vars(stock_mods), is_mod, "--mods")
        handler: Handler = partial(_train, node, request)
        for mod in reversed(mods):
            handler = partial(_through, mod, handler)
        return handler(message, context)


def _through(mod: Mod, handler: Handler, message: Message, context: FlowerContext) -> Message:
    if not isinstance(reply := mod(message, context, handler), Message):
        raise FedrecError("a mod must return the reply, as `return call_next(message, context)`.")
    return reply
