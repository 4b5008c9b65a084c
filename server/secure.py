"""The server's side of secure aggregation (Bonawitz et al. 2017)."""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fedrec.arrays import Array, Arrays
from fedrec.privacy import masking
from fedrec.protocol import Packet, Shapes

Ask = Callable[[str, dict[int, Packet], dict[int, str]], Iterator[tuple[int, Packet]]]


class SecureSum:
    """One exchange: keys, sealed shares, masked uploads, and the shares that unmask their sum."""

    def __init__(self, ask: Ask, clients: list[int], needed: int, dropped: dict[int, str]) -> None:
        self.ask, self.clients, self.dropped = ask, clients, dropped
        self.threshold = max(needed, masking.lowest_threshold(len(clients)))
        self.exchange = secrets.token_hex(16)

    def _packet(self, **facts: Any) -> Packet:
        return Packet({"exchange": self.exchange} | facts)

    def _collect(
        self, task: str, packet: Packet, clients: list[int], expected: set[str]
    ) -> dict[int, dict[str, Any]]:
        answers = {}
        for client, reply in self.ask(task, dict.fromkeys(clients, packet), self.dropped):
            if set(reply.facts) == expected:
                answers[client] = reply.facts
            else:
                self.dropped[client] = "its reply is malformed"
        return answers

    def run(self, task: str, packet: Packet, shapes: Shapes) -> tuple[Arrays, list[int]]:
        """The sum and who is in it; nothing and nobody once too few clients are left."""
        advertised = self._collect("secure.keys", self._packet(), self.clients, {"keys"})
        if len(advertised) < self.threshold:
            return {}, []
        keys = {str(client): facts["keys"] for client, facts in advertised.items()}
        request = self._packet(keys=keys, threshold=self.threshold)
        sealed = self._collect("secure.share", request, list(advertised), set(keys))
        if len(sealed) < self.threshold:
            return {}, []
        total, survivors = self._masked_sum(task, packet, shapes, sealed)
        if len(survivors) < self.threshold:
            return {}, []
        request = self._packet(survivors=list(map(str, survivors)))
        revealed = self._collect("secure.reveal", request, survivors, set(map(str, sealed)))
        if len(revealed) < self.threshold:
            return {}, []
        places = {int(client): place for place, client in enumerate(keys)}
        holders = list(revealed)[: self.threshold]
        for owner in sealed:
            shares = {places[h]: bytes.fromhex(revealed[h][str(owner)]) for h in holders}
            secret = masking.join_secret(shares)
            if owner in survivors:
                masking.apply_mask(total, secret, self.exchange, add=False)
                continue
            lost_key = masking.private_key(secret)
            for survivor in survivors:
                agreed = masking.agree(lost_key, keys[str(survivor)][1])
                masking.apply_mask(total, agreed, self.exchange, add=survivor > owner)
        return masking.from_fixed_point(total, shapes), survivors

    def _masked_sum(
        self, task: str, packet: Packet, shapes: Shapes, sealed: dict[int, dict[str, str]]
    ) -> tuple[Array, list[int]]:
        requests = {}
        for client in sealed:
            mail = {str(sender): boxes[str(client)] for sender, boxes in sealed.items()}
            facts = packet.facts | {"exchange": self.exchange, "sealed": mail}
            requests[client] = Packet(facts, packet.arrays)
        total = np.zeros(sum(math.prod(shape) for shape in shapes.values()), np.uint64)
        survivors = []
        for client, reply in self.ask(task, requests, self.dropped):
            masked = reply.arrays.get("masked")
            if masked is None or masked.shape != total.shape or masked.dtype != total.dtype:
                self.dropped[client] = "its masked upload has the wrong shape"
                continue
            total += masked
            survivors.append(client)
        return total, survivors
