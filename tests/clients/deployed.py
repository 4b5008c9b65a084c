"""Deployed nodes in this process, and a way to ask one for anything."""

import json
from pathlib import Path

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
PLAIN, NO_CONSENT = {"allow_unmasked": True}, {"allow_exact": False}


def config_of(number, **policy):
    own = {
        "partition-id": number,
        "num-partitions": 3,
        "data-path": f"{number}.csv",
        "runs-path": f"node-{number}/runs",
        "key-path": f"node-{number}/node.key",
        "allow-exact": "max_epsilon" not in policy,
    }
    return own | {name.replace("_", "-"): value for name, value in policy.items()}


def write_node_json(number, **policy):
    """For the commands, which start from the node's folder."""
    paths = {"data-path": f"../{number}.csv", "runs-path": "runs", "key-path": "node.key"}
    record = {"superlink": "127.0.0.1:1", "config": config_of(number, **policy) | paths}
    Path(f"node-{number}/node.json").write_text(json.dumps(record))
    return f"node-{number}"


def identities(*numbers):
    return [Path(f"node-{n}/node.pub").read_text() for n in numbers or range(3)]


def nodes(sent=None, others=None, **policy):
    """Deployed nodes in this process. The first has the policy, and the rest have `others`."""

    def client(message, context):
        number = context.node_config["partition-id"]
        context.node_config = config_of(number, **(policy if number == 0 else others or {}))
        reply = app(message, context)
        if sent is not None and number == 0 and reply.has_content() and unpacked(reply)[1]:
            sent.append(unpacked(message)[0]["task"])
        return reply

    return client


def deployed(name, policy=None, sent=None, others=None, **settings):
    """With exact totals, unless it is given an epsilon."""
    settings = PUBLIC | {"exact": "epsilon" not in settings} | settings
    return train_with(nodes(sent, others, **policy or {}), name, "sample", **settings)


def noised(name, policy=None, others=None, **settings):
    """With no flag, and no owner's consent to anything."""
    client = nodes(None, NO_CONSENT | (others or {}), **NO_CONSENT | (policy or {}))
    return train_with(client, name, "sample", **{"items": "items.csv"} | settings)


def unmasked(name, **settings):
    return deployed(name, PLAIN, others=PLAIN, secure=False, **settings)


def ask(run, task, policy=None, memory=None, arrays=None, node=0, **config):
    clear_caches()
    header = {
        "run": str(run),
        "run_id": RunFolder(run).record()["run_id"],
        "session": "s",
        "task": task,
        "members": identities(),
    }
    context = Context(Node(config_of(node, **policy or {})), Packet(header | config, arrays or {}))
    return dispatch.answer(context, {} if memory is None else memory)


class Exchange:
    """Masked sums among the three nodes of a run, one step at a time."""

    def __init__(self, run, **policy):
        self.run, self.policy, self.memories = run, policy, [{}, {}, {}]
        self.roster = [self.ask(n, "secure.key")["announcement"] for n in range(3)]

    def ask(self, node, task, arrays=None, **config):
        return ask(self.run, task, self.policy, self.memories[node], arrays, node, **config)

    def upload(self, node, task, arrays=None, **config):
        masks = {"roster": self.roster, "sum": 1}
        return self.ask(node, task, arrays, **masks | config).arrays["masked"]
