"""Messages to and from the nodes, over any Flower Grid."""

import json
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedrec.protocol import Packet, deserialise, serialise

WINDOW = 64  # requests in flight; replies are fetched one by one, so memory stays flat
LONGEST_PAUSE = 0.25

Request = tuple[int, Packet]
Failure = str


class Channel:
    def __init__(self, grid: Grid, timeout: float, header: dict[str, Any]) -> None:
        self.grid, self.timeout, self.header = grid, timeout, header
        self.bytes_up = self.bytes_down = 0

    def connected(self) -> set[int]:
        return set(self.grid.get_node_ids())

    def wait_for(self, nodes: set[int]) -> None:
        deadline = time.monotonic() + self.timeout
        while not nodes <= self.connected() and time.monotonic() < deadline:
            time.sleep(LONGEST_PAUSE)

    def ask(self, task: str, requests: Iterable[Request]) -> Iterator[Packet | Failure]:
        """One answer for each request, in the order asked, however they arrive."""
        waiting: deque[tuple[str | None, float]] = deque()
        packed: object = None
        connected = self.connected()
        for node, packet in requests:
            if packed is not packet.arrays:  # a broadcast is serialised once
                packed, (layout, payload) = packet.arrays, serialise(packet.arrays)
                arrays = ArrayRecord({"payload": Array("uint8", (len(payload),), "raw", payload)})
            facts = json.dumps(self.header | packet.facts | {"task": task})
            text = ConfigRecord({"facts": facts, "layout": layout})
            content = RecordDict({"arrays": arrays, "text": text})
            self.bytes_down += len(payload) + len(facts) + len(layout)
            message = Message(content, node, "train", ttl=self.timeout + 60)
            pushed = self.grid.push_messages([message]) if node in connected else []
            waiting.append((next(iter(pushed), None), time.monotonic() + self.timeout))
            if len(waiting) >= WINDOW:
                yield self._await(*waiting.popleft())
        while waiting:
            yield self._await(*waiting.popleft())

    def _await(self, message_id: str | None, deadline: float) -> Packet | Failure:
        if not message_id:
            return "it is not connected"
        pause = 0.001
        while not (replies := list(self.grid.pull_messages([message_id]))):
            if time.monotonic() > deadline:
                return f"no answer within {self.timeout:g} s (--timeout)"
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        if replies[0].has_error():
            return (str(replies[0].error.reason).strip() or "it failed").splitlines()[-1][:600]
        try:
            content: Any = replies[0].content
            facts, layout = content["text"]["facts"], content["text"]["layout"]
            payload = content["arrays"]["payload"].data
            packet = Packet(dict(json.loads(facts)), deserialise(layout, payload))
        except (KeyError, ValueError, TypeError):
            return "its reply is malformed"
        self.bytes_up += len(payload) + len(facts) + len(layout)
        return packet
