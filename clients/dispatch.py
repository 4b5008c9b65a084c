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
    "match": membership.match,
    "weigh": finishing.weigh,
    "finish": finishing.finish,
    "clear": membership.clear_work,
}
CLIENT_FIGURES = ("rmse", "mae", "test_ratings", "users", "train_ratings", "baseline_rmse")


def answer(context: Context, memory: participant.Memory) -> Packet:
    """`memory` holds the secrets of secure aggregation between its steps."""
    request, me = context.request, str(context.index)
    name = request["task"]
    if name in HANDLERS:
        return Packet(HANDLERS[name](context))
    if name == "secure.keys":
        return Packet({"keys": participant.advertise(memory, request["exchange"])})
    if name == "secure.share":
        keys, threshold = request["keys"], request["threshold"]
        return Packet(participant.share(memory, request["exchange"], me, keys, threshold))
    if name == "secure.reveal":
        shares = participant.reveal(memory, request["exchange"], me, request["survivors"])
        # The next sum's keys go along, which saves it a message.
        return Packet({"shares": shares, "keys": participant.advertise(memory, request["next"])})
    if task := tasks_of(context.settings.strategy).get(name):
        return _upload(task, context, memory)
    raise Refusal(f"it does not know the request {name!r}")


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
    if task is EVALUATE and node.deployed and FROM_HOME.keys() & set(request["rankers"]):
        raise Refusal("what it gains by joining stays at home")
    if task in private.RELEASES:
        upload = _release(task, context, policy, summed_with)
    else:
        upload = task.compute(context, request)
    check_upload(upload, shapes := task.shapes(request))
    if masked:
        upload = with_empty_rows(upload, shapes)
        vector = participant.mask(
            memory, request["exchange"], str(context.index), request["sealed"], upload
        )
        reply = Packet(arrays={"masked": vector})
    else:
        report: dict[str, Any] = {} if noised else {"seconds": time.perf_counter() - started}
        if task is EVALUATE:
            own = context.store.folder.read("metrics")
            report = {key: own.get(key) for key in (*CLIENT_FIGURES, "test_seconds")}
            report["lists"] = {"ranker": (first := request["rankers"][0]), "at": settings.at} | own[
                "rankers"
            ][first]
        reply = Packet(report, without_empty_rows(upload))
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


def _release(task: SumTask, context: Context, policy: Policy, summed_with: int) -> Arrays:
    request, settings = context.request, context.settings
    planned, number = private.plan(settings), request["round"]
    if not 1 <= number <= len(planned) or context.held_out != "test":
        raise Refusal("its privacy budget is spent")
    if task is not private.task_of(planned[number - 1]):
        raise Refusal("that is not the release that its plan holds")
    upload = context.store.release(number, lambda: task.compute(context, request))
    if context.node.deployed:
        noise = planned[number - 1].noise * (summed_with / settings.clients) ** 0.5
        entry = {"run": context.store.path.name, "run_id": request["run_id"], "noise": noise}
        policy.charge(context.node, upload, entry)
    return upload
