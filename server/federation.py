"""The one aggregation step: send a task to the clients, and add up what they upload."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from fedrec import limits
from fedrec.compute.arrays import Arrays
from fedrec.errors import RoundRefused
from fedrec.federation.calls import Call
from fedrec.federation.packing import Packing
from fedrec.federation.protocol import (
    BadUpload,
    Packet,
    Shapes,
    add_upload,
    check_upload,
)
from fedrec.federation.tasks import SumTask, Total
from fedrec.settings import Settings
from fedrec.store.run import RunFolder
from server.secure import MaskedSums
from server.transport import Channel, Failure

log = logging.getLogger("fedrec")
ATTEMPTS = 3
LARGE_UPLOAD = 2**26  # simulated clients make uploads of this size one at a time


@dataclass
class Aggregator:
    """The `Federation` that strategies, the item graph and GUARD see.

    `server/modes.py` has its two kinds, `Simulation` and `Deployment`.
    """

    sees_all: ClassVar[bool] = True  # each client's errors in every round, and its blend's figures

    channel: Channel
    nodes: list[int]
    settings: Settings
    run: RunFolder
    held_out: str = "test"
    # Each sum that went on without some clients, as its task and why each was missing.
    incomplete: list[tuple[str, dict[int, str]]] = field(default_factory=list)
    masked: MaskedSums = field(default_factory=MaskedSums)

    def holding_out(self, rows: str) -> Self:
        return replace(self, held_out=rows)

    @property
    def everyone(self) -> list[int]:
        return list(range(len(self.nodes)))

    def ask(
        self, task: str, requests: dict[int, Packet], dropped: dict[int, str]
    ) -> Iterator[tuple[int, Packet]]:
        """The good replies in client order. Why any other is missing goes into `dropped`."""
        addressed = ((self.nodes[client], packet) for client, packet in requests.items())
        replies = self.channel.ask(task, addressed)
        for client in requests:
            reply = next(replies)
            if not isinstance(reply, Failure):
                yield client, reply
            else:
                dropped[client] = self._excuse(client, task, reply)
            del reply  # the next client's upload may be as large

    def _excuse(self, client: int, task: str, failure: Failure) -> str:
        return failure.reason

    def tell(
        self, task: Call, packet: Packet, clients: list[int] | None = None
    ) -> dict[int, Packet]:
        """A request that each of the clients must carry out."""
        replies: dict[int, Packet] = {}
        missing = self.everyone if clients is None else clients
        for attempt in range(ATTEMPTS):
            if attempt:
                self._wait_for(task, missing)
            dropped: dict[int, str] = {}
            replies |= self.ask(task, dict.fromkeys(missing, packet), dropped)
            if not (missing := list(dropped)):
                return dict(sorted(replies.items()))
        raise RoundRefused(
            f"Every client must complete the step '{task}', but {self._reasons(dropped)}"
        )

    def _wait_for(self, task: str, clients: list[int]) -> None:
        if away := self.channel.wait_for({self.nodes[client] for client in clients}):
            numbers = ", ".join(str(self.channel.numbers[node]) for node in sorted(away))
            raise RoundRefused(
                f"The step '{task}' needs node {numbers}, which did not come back within "
                f"{self.channel.timeout:g} s (--timeout). All finished rounds are saved. Start it "
                "and repeat the command with --resume, or begin a new run without it if "
                'the others\' "min-clients" allow.'
            )

    def offer(self, task: Call, packet: Packet) -> None:
        """Like `tell`, but an unmasked deployment goes on without a node that is away."""
        self.tell(task, packet)

    def _note(self, task: str, dropped: dict[int, str]) -> None:
        if dropped:
            self.incomplete.append((task, dropped))
            log.warning(
                "The step '%s' went on without some clients: %s", task, self._reasons(dropped)
            )

    def publish(self, name: str, arrays: Arrays) -> None:
        self.run.server.write(name, arrays)
        self.hand_out(name)

    def fixed_files(self) -> dict[str, Arrays]:
        """The run's tables that it cannot make again from other rows."""
        return {}

    def clear_work(self, job: str) -> None:
        self.run.server.clear_work(job)
        self.tell(Call.CLEAR, Packet({"job": job}))

    def retire(self) -> None:
        """From the next request on, clients drop what they have read or derived so far."""
        self.channel.header["publications"] += 1

    def name_files(self, *names: str) -> None:
        """Hear which files the next requests stand on."""

    def hand_out(self, name: str) -> None:
        """Give the clients a file that the server's folder holds."""
        self.retire()

    def spare_memory(self, is_large: bool) -> None:
        """Hear whether the next request needs much memory on each client."""

    def sum(
        self, task: SumTask, arrays: Arrays | None = None, *, everyone: bool = False,
        sample: Callable[[int], list[int]] | None = None, **config: Any,
    ) -> Total:  # fmt: skip
        request = Packet(config | {"held_out": self.held_out}, arrays or {})
        shapes = task.shapes(request)
        size = (8 if self.settings.secure else 4) * sum(map(math.prod, shapes.values()))
        limits.require_within(
            size,
            limits.MESSAGE_BYTES,
            "The size of a message in bytes",
            "Use fewer factors or items.",
        )
        self.spare_memory(size > LARGE_UPLOAD)
        share = 1 if everyone or self.settings.secure else self.settings.quorum
        for attempt in range(ATTEMPTS):
            clients = sample(attempt) if sample else self.everyone
            if attempt and not sample:
                self._wait_for(task.name, clients)
            needed = math.ceil(share * len(clients))
            if self.settings.secure:
                total = self.masked.sum(self.ask, clients, task.name, request, shapes)
            else:
                total = self._plain_sum(task.name, dict.fromkeys(clients, request), shapes)
            if len(total.members) >= needed:
                self.channel.sums += 1
                self._note(task.name, total.dropped)
                return total
        raise RoundRefused(
            f"The step {task.name!r} needs {needed} of {len(clients)} clients, and was refused "
            f"{ATTEMPTS} times: {self._reasons(total.dropped)}"
        )

    def _plain_sum(self, task: str, requests: dict[int, Packet], shapes: Shapes) -> Total:
        total = Total()
        for client, reply in self.ask(task, requests, total.dropped):
            try:
                upload = Packing.of(requests[client]).unpacked(reply.arrays, shapes)
                check_upload(upload, shapes)
            except BadUpload as error:
                total.dropped[client] = str(error)
                continue
            add_upload(total.sums, upload, shapes)
            total.members.append(client)
            total.reports[client] = reply.config
            del reply, upload
        return total

    def _reasons(self, dropped: dict[int, str]) -> str:
        by_reason: dict[str, list[str]] = {}
        for client, reason in dropped.items():
            number = self.channel.numbers[self.nodes[client]]
            by_reason.setdefault(reason.rstrip("."), []).append(str(number))
        parts = [
            f"client {', '.join(numbers[:8])}{', ...' * (len(numbers) > 8)}: {reason}"
            for reason, numbers in list(by_reason.items())[:3]
        ]
        return "; ".join(parts) + "."
