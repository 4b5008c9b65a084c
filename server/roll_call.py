"""Who takes part in a run: the nodes that are there when it begins, and later those same ones."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from fedrec.errors import FedrecError
from fedrec.federation.calls import Call
from fedrec.federation.protocol import PROTOCOL, Packet
from fedrec.store.run import RunFolder
from server.modes import Deployment, Mode, Simulation
from server.transport import LONGEST_PAUSE, Channel

log = logging.getLogger("fedrec")
Greetings = dict[int, dict[str, Any]]  # by Flower's node id
GRACE_SECONDS = 30  # for a late node, before a run goes on without it


def _greetings(channel: Channel) -> Iterator[tuple[Greetings, float]]:
    """Those who have answered so far, with the seconds since the start, until the timeout."""
    greetings: Greetings = {}
    started, failures = time.monotonic(), set()
    while True:
        waited = time.monotonic() - started
        new = sorted(channel.connected() - set(greetings))
        replies = channel.ask(Call.HELLO, ((node, Packet()) for node in new))
        for node, reply in zip(new, replies, strict=True):
            if isinstance(reply, Packet):
                greetings[node] = reply.config
            elif reply.reason not in failures:
                failures.add(reply.reason)
                log.warning("A node failed to answer: %s", reply.reason)
        yield greetings, waited
        if waited > channel.timeout:
            return
        time.sleep(LONGEST_PAUSE)


def _other_protocol(greeting: dict[str, Any]) -> str | None:
    if not greeting["deployed"] or greeting.get("protocol") == PROTOCOL:
        return None
    return (
        f"node {greeting['client']} speaks protocol {greeting.get('protocol', 0)} and the server "
        f"{PROTOCOL}, so the older needs an upgrade"
    )


def _willing(greetings: Greetings, expected: int) -> Greetings:
    """Those whose policies allow a run of so few."""
    staying = {
        n: each for n, each in greetings.items() if each.get("needs", expected) <= len(greetings)
    }
    return staying if len(staying) == len(greetings) else _willing(staying, expected)


def find_nodes(channel: Channel, admitted: int) -> tuple[list[int], type[Mode]]:
    """For a new run: node ids in client order, and the mode, which the nodes' configs decide.

    A deployment expects as many as are `admitted`, if that is given. Otherwise the nodes say how
    many they are. It goes on without some, if the policies of the others allow that.
    """
    for greetings, waited in _greetings(channel):
        deployed = {node: each for node, each in greetings.items() if each["deployed"]}
        excuses = {node: _other_protocol(each) for node, each in deployed.items()}
        expected = max((each["clients"] for each in greetings.values()), default=admitted or 1)
        expected = admitted if admitted and deployed else expected
        reasons, away = sorted(filter(None, excuses.values())), expected - len(greetings)
        if away <= 0 and not reasons:
            return _seated(channel, greetings)
        willing = _willing({n: each for n, each in deployed.items() if not excuses[n]}, expected)
        if away > 0:
            here = ", ".join(map(str, sorted(each["client"] for each in greetings.values())))
            reasons.append(f"only {len(greetings)} of {expected} nodes answered ({here or 'none'})")
        if len(willing) >= 2 and (away <= 0 or waited > min(GRACE_SECONDS, channel.timeout)):
            reasons += [
                f"node {each['client']} needs {each['needs']} members"
                for node, each in deployed.items()
                if node not in willing and not excuses[node]
            ]
            channel.absent = "; ".join(reasons)
            log.warning("The run goes on with %d nodes: %s.", len(willing), channel.absent)
            return _seated(channel, willing)
        if away <= 0:
            break
    needed = max((each.get("needs", expected) for each in deployed.values()), default=0)
    remedy = f" Start the others, or raise --timeout from {channel.timeout:g} s." * (away > 0)
    policy = f' A node needs {needed} members; "min-clients" in its node.json allows fewer.'
    raise FedrecError(
        f"The run cannot begin: {'; '.join(reasons)}.{remedy}{policy * bool(deployed)}"
    )


def find_members(channel: Channel, run: RunFolder) -> tuple[list[int], type[Mode]]:
    """For a run that has begun: its own members, and no other node."""
    count, members = run.settings().clients, run.record().get("members")
    for greetings, _ in _greetings(channel):
        if members and run.record()["deployed"]:
            greetings = {n: each for n, each in greetings.items() if each["client"] in members}
        simulated = [each["clients"] for each in greetings.values() if not each["deployed"]]
        if (found := max([len(greetings), *simulated])) > count or set(simulated) - {count}:
            raise FedrecError(f"The run has {count} clients, but there are {found} nodes.")
        if len(greetings) == count:
            return _seated(channel, greetings)
    away = set(members or ()) - {each["client"] for each in greetings.values()}
    raise FedrecError(
        f"The run needs all {count} of its nodes, and {sorted(away) or 'some'} did not answer "
        f"within {channel.timeout:g} s. Start them, or begin a new run without them if the "
        'others\' "min-clients" allow.'
    )


def _seated(channel: Channel, greetings: Greetings) -> tuple[list[int], type[Mode]]:
    nodes = sorted(greetings, key=lambda node: greetings[node]["client"])
    if len({each["client"] for each in greetings.values()}) < len(nodes):
        raise FedrecError("Two nodes have the same partition-id. Give each its own.")
    kinds = {each["deployed"] for each in greetings.values()}
    if len(kinds) > 1:
        raise FedrecError("Some nodes have a data-path in their node config and some do not.")
    for mismatch in filter(None, map(_other_protocol, greetings.values())):
        raise FedrecError(f"The run cannot go on: {mismatch}.")
    # A node that is away or revoked leaves a gap, so a run numbers its clients itself.
    channel.places = {node: {"client": place} for place, node in enumerate(nodes)}
    channel.numbers = {node: greetings[node]["client"] for node in nodes}
    if not kinds.pop():
        return nodes, Simulation
    channel.starts = {node: greetings[node]["start"] for node in nodes}
    channel.header["members"] = [greetings[node].get("identity") for node in nodes]
    return nodes, Deployment
