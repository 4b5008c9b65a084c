"""Messages to and from the nodes, over any Flower Grid."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedrec.federation.calls import Call
from fedrec.federation.protocol import INLINE_BYTES, Packet, serialise, unpack
from fedrec.store.run import RunFolder

WINDOW = 64  # requests in flight; replies are fetched one by one, so memory stays flat
LONGEST_PAUSE, PRESENCE_SECONDS = 0.25, 1.0
GREETING_SECONDS = 10  # until a silent node is first asked whether it has been restarted
CLIENT_RAISED = 2  # Flower's error code


class Failure(NamedTuple):
    reason: str
    its_own: bool = False  # the client raised an error; it was not merely late or away


class Channel:
    on_waiting: ClassVar[list[Callable[[float], None]]] = []  # each hears the seconds that are left

    def __init__(
        self, grid: Grid, run: RunFolder, run_id: str, timeout: float, session: str
    ) -> None:
        self.grid, self.timeout, self.one_at_a_time = grid, timeout, False
        self.header: dict[str, Any] = {"run": str(run.path.resolve()), "run_id": run_id}
        self.header |= {"session": session, "publications": 0}
        self.places: dict[int, dict[str, int]] = {}  # each node's client number in this run
        self.numbers: dict[int, int] = {}  # each node's partition-id, by which its owner knows it
        self.starts: dict[int, str] = {}  # of deployed nodes: a token that a restart changes
        self.absent = ""  # who is not in this run, and why
        self.bytes_up = self.bytes_down = self.sums = 0

    def connected(self) -> set[int]:
        return set(self.grid.get_node_ids())

    def wait_for(self, nodes: set[int]) -> set[int]:
        """Returns those that are still away after the timeout."""
        deadline = time.monotonic() + self.timeout
        while (away := nodes - self.connected()) and time.monotonic() < deadline:
            time.sleep(LONGEST_PAUSE)
        return away

    def _messages(
        self, task: str, requests: Iterable[tuple[int, Packet]]
    ) -> Iterator[Message | None]:
        connected, packed = self.connected(), object()
        for node, packet in requests:
            if packed is not packet.arrays:  # a broadcast is serialised once
                packed, (layout, payload) = packet.arrays, serialise(packet.arrays)
            config = json.dumps(
                self.header | packet.config | {"task": task} | self.places.get(node, {})
            )
            text = ConfigRecord({"config": config, "layout": layout})
            content = RecordDict({"text": text})
            if len(payload) <= INLINE_BYTES:
                text["payload"] = payload
            else:
                content["arrays"] = ArrayRecord(
                    {"payload": Array("uint8", (len(payload),), "raw", payload)}
                )
            self.bytes_down += len(payload) + len(config) + len(layout)
            yield (
                Message(content, node, "train", ttl=self.timeout + 60)
                if node in connected
                else None
            )

    def ask(self, task: str, requests: Iterable[tuple[int, Packet]]) -> Iterator[Packet | Failure]:
        """One answer for each request, in the order asked, however they arrive."""
        messages, window = self._messages(task, requests), 1 if self.one_at_a_time else WINDOW
        while batch := list(islice(messages, window)):
            present = [message for message in batch if message]
            pushed = deque(self.grid.push_messages(present) if present else [])
            deadline = time.monotonic() + self.timeout
            for message in batch:
                message_id = pushed.popleft() if message and pushed else None
                yield (
                    self._await(message_id, message.metadata.dst_node_id, deadline)
                    if message and message_id
                    else Failure("it is not connected")
                )

    def _was_restarted(self, node: int, greetings: list[str]) -> bool:
        """A node may be back before it was seen to be gone. Its request is lost all the same."""
        for reply in self.grid.pull_messages(greetings) if greetings else ():
            if (
                reply.has_content()
                and (start := unpack(reply.content)["start"]) != self.starts[node]
            ):
                self.starts[node] = start
                return True
        return False

    def _greet(self, node: int) -> list[str]:
        messages = list(filter(None, self._messages(Call.HELLO, [(node, Packet())])))
        return list(self.grid.push_messages(messages))

    def _await(self, message_id: str, node: int, deadline: float) -> Packet | Failure:
        pause, looked = 0.001, time.monotonic()
        greetings, asked = list[str](), looked
        for listener in self.on_waiting:
            listener(max(deadline - looked, PRESENCE_SECONDS))
        while not (replies := list(self.grid.pull_messages([message_id]))):
            if time.monotonic() > deadline:
                return Failure(f"no answer within {self.timeout:g} s (--timeout)")
            # Flower would wait out the timeout for a reply that died with its node.
            if time.monotonic() > looked + PRESENCE_SECONDS:
                if node not in self.connected():
                    return Failure("it lost its connection")
                if self._was_restarted(node, greetings):
                    return Failure("it was restarted")
                looked = time.monotonic()
                if node in self.starts and looked > asked + GREETING_SECONDS * 2 ** len(greetings):
                    greetings += self._greet(node)
            time.sleep(pause)
            pause = min(1.2 * pause + 0.005, LONGEST_PAUSE)
        if replies[0].has_error():
            error = replies[0].error
            reason = (str(error.reason).strip() or "it failed").splitlines()[-1][:600]
            return Failure(reason, its_own=error.code == CLIENT_RAISED)
        try:
            packet = unpack(replies[0].content)
        except (KeyError, ValueError, TypeError):
            return Failure("its reply is malformed")
        self.bytes_up += sum(array.nbytes for array in packet.arrays.values())
        return packet
