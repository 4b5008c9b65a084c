"""From a request to its reply. Every upload leaves through `_upload`, and through nothing else."""

import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from clients import adoption, finishing, joining, membership
from clients.budget import Budget
from clients.config import check_config
from clients.context import Context
from clients.data import release_simulation
from clients.ledger import Entry
from clients.node import Refusal
from clients.policy import Policy, hiding_failures
from fedrec.compute.arrays import Arrays
from fedrec.evaluation.task import EVALUATE
from fedrec.federation import masking
from fedrec.federation.calls import Call
from fedrec.federation.checks import check_request, checked_shapes
from fedrec.federation.packing import FixedPoint, Packing
from fedrec.federation.protocol import Packet, check_upload, with_empty_rows, without_empty_rows
from fedrec.federation.tasks import SumTask
from fedrec.models.svdpp import private
from fedrec.registry import FROM_HOME, tasks_of
from fedrec.store.run import NOISE_FORMAT

Functions = dict[str, Callable[[Context], Any]]
CLIENT_FIGURES = ("rmse", "mae", "test_ratings", "users", "train_ratings", "baseline_rmse")


def _finish_and_offer(context: Context) -> None:
    finishing.finish(context)
    adoption.offer_run(context.node, context.store.folder)


# Each call's function on a node, and in a simulation. Neither kind answers the other's.
EVERYWHERE: Functions = {
    Call.DESCRIBE: joining.describe,
    Call.JOIN: joining.join,
    Call.MATCH: membership.match,
    Call.WEIGH: finishing.weigh,
    Call.CLEAR: membership.clear_work,
}
ON_A_NODE: Functions = EVERYWHERE | {
    Call.HELLO: membership.hello_with_terms,
    Call.RECEIVE: membership.receive,
    Call.FINISH: _finish_and_offer,
}
IN_A_SIMULATION: Functions = EVERYWHERE | {
    Call.HELLO: membership.hello,
    Call.FOLLOW: joining.follow,
    Call.COPY: membership.copy,
    Call.FINISH: finishing.finish,
}
AT_HOME = (Call.MATCH, Call.WEIGH, Call.FINISH)  # their replies are empty, whatever happens


def answer(context: Context, memory: masking.Memory) -> Packet:
    """`memory` holds the node's masking key for this run."""
    name, node, calls = context.request["task"], context.node, IN_A_SIMULATION
    if node.deployed:
        check_config(node.config, "The node config")
        calls = ON_A_NODE
    if name == Call.HELLO:  # by `start`, the server can tell that a request was lost in a restart
        start = memory.setdefault("start", secrets.token_hex(8))
        return Packet(calls[name](context) | {"start": start})
    if name in calls and name not in AT_HOME:
        return Packet(calls[name](context))
    release_simulation()
    if name in AT_HOME:
        with hiding_failures(node, context.settings):
            calls[name](context)
        return Packet()
    if name == Call.MASK_KEY:
        return Packet({"announcement": masking.announce(memory, context.index, _members(context))})
    if task := tasks_of(context.settings.strategy).get(name):
        return _upload(task, context, memory)
    raise Refusal(f"it does not know the request {name!r}")


def _members(context: Context) -> masking.Members | None:
    return membership.members_of_run(context) if context.node.deployed else None


def _masked(
    task: SumTask,
    context: Context,
    memory: masking.Memory,
    members: masking.Members | None,
    compute: Callable[[], Arrays],
) -> Packet:
    request, shapes = context.request, task.shapes(context.request)
    roster = [masking.Announcement(*each) for each in request["roster"]]
    layout, vector = FixedPoint(shapes, Packing.of(request), len(roster)), None
    with hiding_failures(context.node, context.settings):
        vector = layout.encoded(with_empty_rows(compute(), shapes), context.index)
    vector = layout.spoilt() if vector is None else vector
    asked = context.asked()
    if task is EVALUATE:  # it was measured at an earlier request
        asked += str(context.kept("finishing").get("asked"))
    binding = masking.mask(vector, memory, context.index, members, roster, request["sum"], asked)
    return Packet({"binding": binding}, layout.sent(vector))


def _upload(task: SumTask, context: Context, memory: masking.Memory) -> Packet:
    request, node, settings = context.request, context.node, context.settings
    masked, noised = settings.secure, settings.epsilon is not None
    policy, started = Policy.of_node(node), time.perf_counter()
    if noised and task not in private.RELEASES and (task is not EVALUATE or node.deployed):
        raise Refusal("a private run releases nothing beyond its plan")
    policy.check_task(node, task)
    if masked and "roster" not in request.config:
        raise Refusal("a masked run uploads nothing unmasked")
    if not masked:
        policy.check_unmasked(node)
    members = _members(context) if masked else None
    summed_with = len(members.identities) if members else 1
    if task in private.RELEASES:
        _require_planned(task, context, masked)
    check_request(request, context.known, task.receives)
    shapes = checked_shapes(task.shapes, request)
    if task is EVALUATE and node.deployed and FROM_HOME.keys() & set(request["rankers"]):
        raise Refusal("what it gains by joining stays at home")

    def compute() -> Arrays:
        if task in private.RELEASES:
            upload = _release(task, context)
        else:
            upload = task.compute(context, request)
        check_upload(upload, shapes)
        return upload

    if masked:
        reply = _masked(task, context, memory, members, compute)
    else:
        upload = compute()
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
        protection = [f"masked among {summed_with}"] * masked + ["noised"] * noised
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


def _entry(context: Context) -> Entry:
    record, number = context.store.record, context.request["round"]
    return Entry(
        run=context.store.path.name,
        run_id=record["run_id"],
        noise=private.plan(context.settings)[number - 1].noise,
        since=record["window"]["since"],
        until=record["window"]["until"],
    )


def _require_planned(task: SumTask, context: Context, masked: bool) -> None:
    planned, number = private.plan(context.settings), context.request.config.get("round", 0)
    if type(number) is not int or not 0 < number <= len(planned) or context.held_out != "test":
        raise Refusal("its privacy budget is spent")
    if task is not private.task_of(planned[number - 1]):
        raise Refusal("that is not the release that its plan holds")
    if context.store.record["format_version"] < NOISE_FORMAT or not masked:
        raise Refusal("that run planned its noise in another way; begin a new one")
    if context.node.deployed:
        Budget(context.node).require_room(_entry(context), context.store.released(number))


def _release(task: SumTask, context: Context) -> Arrays:
    request = context.request
    upload = context.store.release(request["round"], lambda: task.compute(context, request))
    if context.node.deployed:
        Budget(context.node).charge(upload, _entry(context))
    return upload
