"""From a request to its reply. Every upload leaves through `_upload`, and through nothing else."""

import time
from collections.abc import Callable
from typing import Any

from clients import guard, membership, training
from clients.node import Call, Refusal
from fedrec.arrays import Arrays
from fedrec.metrics import client_figures
from fedrec.privacy import participant
from fedrec.protocol import Packet, require_finite, without_empty_rows

ERRANDS: dict[str, Callable[[Call], dict[str, Any]]] = {
    "hello": membership.hello,
    "describe": membership.describe,
    "join": membership.join,
    "deliver": membership.deliver,
    "guard.begin": guard.begin,
    "guard.prepare": guard.prepare,
    "guard.deliver": guard.deliver,
    "guard.tidy": guard.tidy,
}
SUMS: dict[str, Callable[[Call], Arrays]] = {
    "counts": training.counts,
    "biases": training.biases,
    "deviation_products": training.deviation_products,
    "fedavg": training.fedavg,
    "bayes": training.bayes_sums,
    "release": training.release,
    "evaluate": training.evaluate,
    "guard.census": guard.census,
    "guard.items": guard.item_sums,
    "guard.products": guard.products,
    "guard.score": guard.score,
    "guard.test": guard.test,
}


def answer(call: Call, memory: participant.Memory) -> Packet:
    """`memory` holds the secrets of secure aggregation between its steps."""
    task, me = call["task"], str(call.node.index)
    if task in ERRANDS:
        return Packet(ERRANDS[task](call))
    if task in SUMS:
        return _upload(call, memory)
    if task == "secure.keys":
        return Packet({"keys": participant.advertise(memory, call["exchange"])})
    if task == "secure.share":
        return Packet(
            participant.share(memory, call["exchange"], me, call["keys"], call["threshold"])
        )
    if task == "secure.reveal":
        return Packet(participant.reveal(memory, call["exchange"], me, call["survivors"]))
    raise Refusal(f"it does not know the request {task!r}")


def _upload(call: Call, memory: participant.Memory) -> Packet:
    task, store, started = call["task"], call.store, time.perf_counter()
    private = store.settings.epsilon is not None
    if private and task != "release" and (task != "evaluate" or call.node.deployed):
        raise Refusal("a private run releases nothing beyond its plan")
    if store.settings.secure and "sealed" not in call.request.facts:
        raise Refusal("a secure run uploads nothing unmasked")
    upload = SUMS[task](call)
    for name, array in upload.items():
        require_finite(name, array)
    if store.settings.secure:
        me = str(call.node.index)
        masked = participant.mask(memory, call["exchange"], me, call["sealed"], upload)
        return Packet(arrays={"masked": masked})
    facts: dict[str, Any] = {} if private else {"seconds": time.perf_counter() - started}
    if task == "evaluate":
        seconds = float(store.read("evaluation.npz")["seconds"])
        facts = client_figures(upload, store.shard.scale.star) | {"test_seconds": seconds}
    return Packet(facts, without_empty_rows(upload))
