"""Deployed nodes in this process, and a way to ask one for anything."""

from clients import dispatch
from clients.app import app
from clients.context import Context, clear_caches
from clients.node import Node
from fedrec.federation.protocol import Packet
from fedrec.registry import tasks_of
from fedrec.store.run import RunFolder
from fedrec.strategies import BUILT_IN
from tests.support import train_with, unpacked

PUBLIC = {"items": "items.csv", "scale": "0.5,5", "rounds": 1, "factors": 4}
TASKS = {name: task for strategy in BUILT_IN for name, task in tasks_of(strategy).items()}


def config_of(number, **policy):
    own = {
        "partition-id": number,
        "num-partitions": 3,
        "data-path": f"{number}.csv",
        "runs-path": f"node-{number}/runs",
    }
    return own | {name.replace("_", "-"): value for name, value in policy.items()}


def nodes(sent=None, **policy):
    """Deployed nodes in this process. The first has the policy."""

    def client(message, context):
        number = context.node_config["partition-id"]
        context.node_config = config_of(number, **(policy if number == 0 else {}))
        reply = app(message, context)
        if sent is not None and number == 0 and reply.has_content() and unpacked(reply)[1]:
            sent.append(unpacked(message)[0]["task"])
        return reply

    return client


def deployed(name, policy=None, sent=None, **settings):
    return train_with(nodes(sent, **policy or {}), name, "sample", **PUBLIC | settings)


def ask(run, task, policy, memory=None, arrays=None, **config):
    clear_caches()
    header = {
        "run": str(run),
        "run_id": RunFolder(run).record()["run_id"],
        "session": "s",
        "task": task,
    }
    return dispatch.answer(
        Context(Node(config_of(0, **policy)), Packet(header | config, arrays or {})), memory or {}
    )
