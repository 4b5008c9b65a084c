"""The one thing the server needs from its clients: the sum of what they upload."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fedrec import limits
from fedrec.arrays import Arrays
from fedrec.errors import RoundRefused
from fedrec.protocol import BadUpload, Packet, Shapes, add_upload, check_upload
from fedrec.settings import Settings
from server.channel import Channel
from server.secure import SecureSum

log = logging.getLogger("fedrec")
ATTEMPTS = 3


@dataclass
class Total:
    sums: Arrays
    members: list[int]
    dropped: dict[int, str]
    # What each member said beside its upload. Empty under secure aggregation.
    facts: dict[int, dict[str, float]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.sums[name]


class Federation:
    def __init__(self, channel: Channel, nodes: list[int], settings: Settings, deployed: bool):
        self.channel, self.nodes, self.settings, self.deployed = channel, nodes, settings, deployed

    @property
    def everyone(self) -> list[int]:
        return list(range(len(self.nodes)))

    def ask(
        self, task: str, requests: dict[int, Packet], dropped: dict[int, str]
    ) -> Iterator[tuple[int, Packet]]:
        """The good replies in client order. Why any other is missing goes into `dropped`."""
        addressed = ((self.nodes[client], packet) for client, packet in requests.items())
        for client, reply in zip(requests, self.channel.ask(task, addressed), strict=True):
            if isinstance(reply, Packet):
                yield client, reply
            else:
                dropped[client] = reply

    def tell(
        self, task: str, packet: Packet, clients: list[int] | None = None
    ) -> dict[int, Packet]:
        """A request that each of the clients must carry out."""
        replies: dict[int, Packet] = {}
        missing = self.everyone if clients is None else clients
        for attempt in range(ATTEMPTS):
            if attempt:
                self.channel.wait_for({self.nodes[client] for client in missing})
            dropped: dict[int, str] = {}
            replies |= self.ask(task, dict.fromkeys(missing, packet), dropped)
            if not (missing := list(dropped)):
                return dict(sorted(replies.items()))
        raise RoundRefused(f"Every client must complete the step {task!r}, but {_why(dropped)}")

    def sum(
        self, task: str, packet: Packet, shapes: Shapes, *,
        everyone: bool = False, sample: Callable[[int], list[int]] | None = None,
    ) -> Total:  # fmt: skip
        """Sum the uploads of a quorum. `sample` picks the clients of each attempt."""
        width = 8 if self.settings.secure else 4
        size = width * sum(math.prod(shape) for shape in shapes.values())
        limits.require_within(
            size, limits.MESSAGE_BYTES, "The size of a message in bytes",
            "Use fewer factors or items.",
        )  # fmt: skip
        for attempt in range(ATTEMPTS):
            clients = sample(attempt) if sample else self.everyone
            if attempt and not sample:
                self.channel.wait_for(set(self.nodes))
            needed = len(clients) if everyone else math.ceil(self.settings.quorum * len(clients))
            total = Total({}, [], {})
            if self.settings.secure:
                exchange = SecureSum(self.ask, clients, needed, total.dropped)
                total.sums, total.members = exchange.run(task, packet, shapes)
                needed = exchange.threshold
            else:
                self._plain_sum(task, dict.fromkeys(clients, packet), shapes, total)
            if len(total.members) >= needed:
                if total.dropped:
                    log.warning("Went on without some clients: %s", _why(total.dropped))
                return total
        raise RoundRefused(
            f"The step {task!r} needs {needed} of {len(clients)} clients, and was refused "
            f"{ATTEMPTS} times: {_why(total.dropped)}"
        )

    def _plain_sum(
        self, task: str, requests: dict[int, Packet], shapes: Shapes, total: Total
    ) -> None:
        for client, reply in self.ask(task, requests, total.dropped):
            try:
                check_upload(reply.arrays, shapes)
            except BadUpload as error:
                total.dropped[client] = str(error)
                continue
            add_upload(total.sums, reply.arrays, shapes)
            total.members.append(client)
            total.facts[client] = reply.facts


def _why(dropped: dict[int, str]) -> str:
    by_reason: dict[str, list[int]] = {}
    for client, reason in dropped.items():
        by_reason.setdefault(reason.rstrip("."), []).append(client)
    parts = [
        f"client {', '.join(map(str, clients[:8]))}{', ...' * (len(clients) > 8)}: {reason}"
        for reason, clients in list(by_reason.items())[:3]
    ]
    return "; ".join(parts) + "."
