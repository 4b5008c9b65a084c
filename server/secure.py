"""The server's side of secure aggregation (Bonawitz et al. 2017)."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.federation import masking
from fedrec.federation.packing import FixedPoint, Packing
from fedrec.federation.protocol import BadUpload, Packet, Shapes

Ask = Callable[[str, dict[int, Packet], dict[int, str]], Iterator[tuple[int, Packet]]]


@dataclass
class Advertised:
    """Public keys and sealed shares for the next exchange, which come along with this one's."""

    exchange: str = ""
    keys: dict[int, list[str]] = field(default_factory=dict)
    sealed: dict[int, dict[str, str]] = field(default_factory=dict)
    threshold: int = 0


class SecureSum:
    """One exchange: keys, sealed shares, masked uploads, and the shares that unmask their sum."""

    def __init__(
        self,
        ask: Ask,
        clients: list[int],
        needed: int,
        dropped: dict[int, str],
        ahead: Advertised,
        repeats: bool = False,
    ) -> None:
        """With `repeats`, the next exchange is likely to have the same clients."""
        self.repeats = repeats
        self.ask, self.clients, self.dropped, self.ahead = ask, clients, dropped, ahead
        self.threshold = max(needed, masking.lowest_threshold(len(clients)))
        self.exchange = secrets.token_hex(16)

    def _packet(self, **config: Any) -> Packet:
        return Packet({"exchange": self.exchange} | config)

    def _collect(
        self, task: str, packet: Packet, clients: list[int], expected: set[str]
    ) -> dict[int, dict[str, Any]]:
        answers = {}
        for client, reply in self.ask(task, dict.fromkeys(clients, packet), self.dropped):
            if set(reply.config) == expected:
                answers[client] = reply.config
            else:
                self.dropped[client] = "its reply is malformed"
        return answers

    def _share(self, keys: dict[int, list[str]]) -> dict[int, dict[str, str]]:
        if len(keys) < self.threshold:
            return {}
        named = {str(client): public for client, public in keys.items()}
        request = self._packet(keys=named, threshold=self.threshold)
        return self._collect("secure.share", request, list(keys), set(named))

    def _keys_and_shares(self) -> tuple[dict[int, list[str]], dict[int, dict[str, str]]]:
        ahead, self.ahead.keys = self.ahead.keys, {}
        shared, self.ahead.sealed = self.ahead.sealed, {}
        if list(shared) == self.clients and self.ahead.threshold == self.threshold:
            self.exchange = self.ahead.exchange
            return ahead, shared
        if not shared and set(self.clients) <= set(ahead):
            self.exchange, keys = (
                self.ahead.exchange,
                {client: ahead[client] for client in self.clients},
            )
            if len(sealed := self._share(keys)) == len(keys):
                return keys, sealed
            # A node that restarted has lost those keys, and may still be there.
            self.dropped.clear()
            self.exchange = secrets.token_hex(16)
        replies = self._collect("secure.keys", self._packet(), self.clients, {"keys"})
        keys = {client: reply["keys"] for client, reply in replies.items()}
        return keys, self._share(keys)

    def run(self, task: str, packet: Packet, shapes: Shapes) -> tuple[Arrays, list[int]]:
        """The sum and who is in it; nothing and nobody once too few clients are left."""
        keys, sealed = self._keys_and_shares()
        if len(sealed) < self.threshold:
            return {}, []
        self.ahead.exchange = secrets.token_hex(16)
        layout = FixedPoint(shapes, Packing.of(packet), len(sealed))
        total, survivors, binding = self._masked_sum(task, packet, layout, sealed)
        if len(survivors) < self.threshold:
            return {}, []
        named, coming = list(map(str, survivors)), dict[str, Any]()
        if self.repeats and survivors == self.clients:
            public = {str(client): each for client, each in self.ahead.keys.items()}
            coming = {"next": self.ahead.exchange, "keys": public, "threshold": self.threshold}
        late: dict[int, str] = {}  # their uploads are in the sum all the same
        confirmed: dict[int, dict[str, str]] = {client: {} for client in survivors}
        if len(survivors) < len(sealed):
            asked = dict.fromkeys(survivors, self._packet(survivors=named))
            tags = {c: reply.config for c, reply in self.ask("secure.confirm", asked, late)}
            confirmed = {c: {str(o): tags[o].get(str(c), "") for o in tags} for c in tags}
        requests = {
            client: self._packet(survivors=named, confirmed=own, **coming)
            for client, own in confirmed.items()
            if len(confirmed) >= self.threshold
        }
        replies = self.ask("secure.reveal", requests, late)
        owners = set(map(str, sealed))
        revealed = {c: r.config for c, r in replies if set(r.config.get("shares", ())) == owners}
        if len(revealed) < self.threshold:
            self.dropped |= late
            return {}, []
        self.ahead.keys = {client: self.ahead.keys[client] for client in revealed}
        self.ahead.sealed = {
            c: r["sealed"] for c, r in revealed.items() if set(r.get("sealed", ())) == owners
        }
        self.ahead.threshold = self.threshold
        places, holders = (
            {c: place for place, c in enumerate(keys)},
            list(revealed)[: self.threshold],
        )
        for owner in sealed:
            shares = {places[h]: bytes.fromhex(revealed[h]["shares"][str(owner)]) for h in holders}
            secret = masking.join_secret(shares)
            if owner in survivors:
                masking.apply_mask(total, secret, self.exchange, add=False)
                continue
            lost_key = masking.private_key(secret)
            for survivor in survivors:
                agreed = masking.agree(lost_key, keys[survivor][1])
                masking.apply_mask(total, agreed, binding, add=survivor > owner)
        return layout.decoded(total), survivors

    def _masked_sum(
        self, task: str, packet: Packet, layout: FixedPoint, sealed: dict[int, dict[str, str]]
    ) -> tuple[Array, list[int], str]:
        """Of the largest group that agrees on what was asked, since only its masks cancel."""
        requests = {}
        for client in sealed:
            mail = {str(sender): boxes[str(client)] for sender, boxes in sealed.items()}
            config = packet.config | {
                "exchange": self.exchange,
                "sealed": mail,
                "next": self.ahead.exchange,
            }
            requests[client] = Packet(config, packet.arrays)
        totals: dict[str, Array] = {}
        groups: dict[str, list[int]] = {"": []}
        for client, reply in self.ask(task, requests, self.dropped):
            try:
                vector, binding = layout.received(reply.arrays), str(reply.config.get("binding"))
            except BadUpload as error:
                self.dropped[client] = str(error)
                continue
            vector += totals.get(binding, np.uint64(0))
            totals[binding] = vector
            groups.setdefault(binding, []).append(client)
            self.ahead.keys[client] = reply.config.get("keys", [])
        survivors = groups.pop(binding := max(groups, key=lambda each: len(groups[each])))
        for others in groups.values():
            self.dropped |= dict.fromkeys(others, "its settings or files are not the others'")
        return totals.get(binding, np.zeros(0)), survivors, binding
