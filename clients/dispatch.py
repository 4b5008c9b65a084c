"""From a request to its reply. Every upload leaves through `_upload`, and through nothing else."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from clients import finishing, membership
from clients.context import Context
from clients.node import Refusal
from clients.policy import Policy
from fedrec.compute.arrays import Arrays
from fedrec.evaluation.task import EVALUATE
from fedrec.federation import participant
from fedrec.federation.checks import check_request, checked_shapes
from fedrec.federation.packing import FixedPoint, Packing
from fedrec.federation.protocol import Packet, check_upload, with_empty_rows, without_empty_rows
from fedrec.federation.tasks import SumTask
from fedrec.registry import FROM_HOME, tasks_of
from fedrec.strategies import private

HANDLERS: dict[str, Callable[[Context], dict[str, Any]]] = {
    "hello": membership.hello,
    "describe": membership.describe,
    "join": membership.join,
    "receive": membership.receive,
    "follow": membership.follow,
    "clear": membership.clear_work,
}
AT_HOME = {"match": membership.match, "weigh": finishing.weigh, "finish": finishing.finish}
CLIENT_FIGURES = ("rmse", "mae", "test_ratings", "users", "train_ratings", "baseline_rmse")


def answer(context: Context, memory: participant.Memory) -> Packet:
    """`memory` holds the secrets of secure aggregation between its steps."""
    name = context.request["task"]
    if name in HANDLERS:
        return Packet(HANDLERS[name](context))
    if name in AT_HOME:
        with Policy.of_node(context.node).hiding_failures(context.node, context.settings):
            AT_HOME[name](context)
        return Packet()
    if name.startswith("secure."):
        return Packet(_secure_step(context, memory))
    if task := tasks_of(context.settings.strategy).get(name):
        return _upload(task, context, memory)
    raise Refusal(f"it does not know the request {name!r}")


def _secure_step(context: Context, memory: participant.Memory) -> dict[str, Any]:
    request, partners = context.request, context.node.partners
    exchange, step = request["exchange"], request["task"].removeprefix("secure.")
    if step == "keys":
        return {"keys": participant.advertise(memory, exchange, partners)}
    if step == "share":
        return participant.share(
            memory, exchange, str(context.index), request["keys"], request["threshold"], partners
        )
    if step == "confirm":
        return participant.confirm(memory, exchange, request["survivors"])
    coming = memory.get("coming", {})
    shares = participant.reveal(
        memory, exchange, request["survivors"], request.config.get("confirmed", {})
    )
    memory |= coming
    if "keys" not in request.config:
        return {"shares": shares}
    own, keys = str(context.index), request["keys"]
    return {
        "shares": shares,
        "sealed": participant.share(
            memory, request["next"], own, keys, request["threshold"], partners
        ),
    }


def _masked(task: SumTask, context: Context, memory: participant.Memory, upload: Arrays) -> Packet:
    request, shapes = context.request, task.shapes(context.request)
    layout = FixedPoint(shapes, Packing.of(request), max(len(request["sealed"]), 1))
    vector, asked = layout.encoded(with_empty_rows(upload, shapes), context.index), context.asked()
    if task is EVALUATE:  # it was measured at an earlier request
        asked += str(context.kept("evaluation").get("asked"))
    binding = participant.mask(memory, request["exchange"], request["sealed"], vector, asked)
    # The next sum's keys go along, and its shares with the last step. That saves two messages.
    memory["coming"] = {}
    keys = participant.advertise(
        memory["coming"], request.config.get("next", ""), context.node.partners
    )
    return Packet({"binding": binding, "keys": keys}, layout.sent(vector))


def _upload(task: SumTask, context: Context, memory: participant.Memory) -> Packet:
    request, node, settings = context.request, context.node, context.settings
    masked, noised = "sealed" in request.config, settings.epsilon is not None
    if noised and task not in private.RELEASES and (task is not EVALUATE or node.deployed):
        raise Refusal("a private run releases nothing beyond its plan")
    if settings.secure and not masked:
        raise Refusal("a secure run uploads nothing unmasked")
    summed_with = min(memory.get("threshold", 1), node.clients) if masked else 1
    policy, started = Policy.of_node(node), time.perf_counter()
    policy.check_task(task, summed_with)
    if task in private.RELEASES:
        _require_planned(task, context, memory if masked else None)
    check_request(request, context.known, task.receives)
    shapes = checked_shapes(task.shapes, request)
    if task is EVALUATE and node.deployed and FROM_HOME.keys() & set(request["rankers"]):
        raise Refusal("what it gains by joining stays at home")
    if task in private.RELEASES:
        upload = _release(task, context, policy, summed_with)
    else:
        upload = task.compute(context, request)
    check_upload(upload, shapes)
    if masked:
        reply = _masked(task, context, memory, upload)
    else:
        report: dict[str, Any] = {} if noised else {"seconds": time.perf_counter() - started}
        if task is EVALUATE:
            own = context.store.folder.read("metrics")
            report = {key: own.get(key) for key in (*CLIENT_FIGURES, "test_seconds")}
            report["lists"] = {"ranker": (first := request["rankers"][0]), "at": settings.at} | own[
                "rankers"
            ][first]
        reply = Packet(
            report, Packing.of(request).packed(without_empty_rows(upload), context.index)
        )
    if node.deployed:
        protection = [f"masked among {summed_with} or more"] * masked + ["noised"] * noised
        node.home.record_upload(
            {
                "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
                "run": context.store.path.name,
                "task": task.name,
                "bytes": sum(array.nbytes for array in reply.arrays.values()),
                "protection": ", ".join(protection) or "none",
                "reveals": task.reveals,
            }
        )
    return reply


def _require_planned(task: SumTask, context: Context, memory: participant.Memory | None) -> None:
    planned, number = private.plan(context.settings), context.request.config.get("round", 0)
    if number not in range(1, len(planned) + 1) or context.held_out != "test":
        raise Refusal("its privacy budget is spent")
    if task is not private.task_of(planned[int(number) - 1]):
        raise Refusal("that is not the release that its plan holds")
    # A repeated release has the same noise, so two sums of different clients would give it away.
    if memory is not None and {memory.get("threshold"), len(memory.get("keys", ()))} != {
        context.settings.clients
    }:
        raise Refusal("a private run's sums must hold every client")


def _release(task: SumTask, context: Context, policy: Policy, summed_with: int) -> Arrays:
    request, settings = context.request, context.settings
    planned, number = private.plan(settings), request["round"]
    upload = context.store.release(number, lambda: task.compute(context, request))
    if context.node.deployed:
        noise = planned[number - 1].noise * (summed_with / settings.clients) ** 0.5
        entry = {"run": context.store.path.name, "run_id": request["run_id"], "noise": noise}
        policy.charge(context.node, upload, entry)
    return upload
