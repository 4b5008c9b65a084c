"""The server's side of a masked sum: pass on the nodes' keys, and add up what they upload.

`fedrec.federation.masking` has the nodes' side, on which all of the protection rests.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec.errors import RoundRefused
from fedrec.federation.calls import Call
from fedrec.federation.packing import FixedPoint, Packing
from fedrec.federation.protocol import BadUpload, Packet, Shapes
from fedrec.federation.tasks import Total

Ask = Callable[[str, dict[int, Packet], dict[int, str]], Iterator[tuple[int, Packet]]]


@dataclass
class MaskedSums:
    announced: dict[int, Any] = field(default_factory=dict)  # each client's signed key
    count: int = 0

    def sum(
        self, ask: Ask, clients: list[int], task: str, request: Packet, shapes: Shapes
    ) -> Total:
        """Of all these clients. If one is missing, the total is empty, and says why."""
        dropped: dict[int, str] = {}
        unheard = {client: Packet() for client in clients if client not in self.announced}
        for client, reply in ask(Call.MASK_KEY, unheard, dropped):
            self.announced[client] = reply.config.get("announcement")
        if dropped:
            return Total(dropped=dropped)

        self.count += 1
        masks = {"roster": [self.announced[client] for client in clients], "sum": self.count}
        requests = dict.fromkeys(clients, Packet(request.config | masks, request.arrays))
        layout = FixedPoint(shapes, Packing.of(request), len(clients))
        total = np.zeros(layout.size, np.uint64)
        by_binding: dict[str, list[int]] = {}
        for client, reply in ask(task, requests, dropped):
            try:
                total += layout.received(reply.arrays)
            except BadUpload as error:
                dropped[client] = str(error)
                continue
            by_binding.setdefault(str(reply.config.get("binding")), []).append(client)

        for minority in sorted(by_binding.values(), key=len)[:-1]:
            dropped |= dict.fromkeys(minority, "its settings or files are not the others'")
        if dropped:
            self.announced.clear()  # a node that was restarted has lost its key
            return Total(dropped=dropped)
        if total[0]:
            raise RoundRefused(
                f"A node could not make its upload for the step {task!r}. Masks hide which; its "
                "own log says why. If training has diverged, lower --learning-rate."
            )
        return Total(layout.decoded(total), clients)
