"""The nodes that a Flower strategy sees: the numbered clients, or each of their users."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict

from fedrec.errors import FedrecError
from fedrec.federation.bundle import bundled, unbundled
from fedrec.federation.protocol import ENVELOPE, Packet, serialise
from fedrec.federation.tasks import Total
from fedrec.training.flower import FIRST_USER, PLAYERS
from server.federation import Aggregator


def array_bytes(message: Message) -> int:
    records = message.content.values()
    return sum(each.count_bytes() for each in records if isinstance(each, ArrayRecord))


class PlayedGrid:
    """It stands in for Flower's `Grid`, and sends each real node its clients' messages in one."""

    def __init__(self, federation: Aggregator) -> None:
        self.federation, self._grid = federation, federation.channel.grid
        self.homes = {node: client for client, node in enumerate(federation.nodes)}
        self._firsts = federation.nodes
        if federation.settings.user_clients:
            counts = federation.sum(PLAYERS, everyone=True, clients=len(self.homes))["users"]
            homes = np.repeat(np.arange(len(counts)), counts.astype(int)).tolist()
            self.homes = dict(enumerate(homes, FIRST_USER))
            self._firsts = (FIRST_USER + np.cumsum(counts) - counts).astype(int).tolist()

    def get_node_ids(self) -> list[int]:
        return list(self.homes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def _bundle(self, client: int, messages: dict[int, Message], request: Packet) -> Message:
        channel, node = self.federation.channel, self.federation.nodes[client]
        records, index = bundled({n: messages[n].content for n in sorted(messages)})
        config = channel.header | request.config | channel.places.get(node, {})
        config |= {"index": index, "first node": self._firsts[client], "nodes": len(self.homes)}
        layout, payload = serialise(request.arrays)
        envelope: Any = {"config": json.dumps(config), "layout": layout, "payload": payload}
        return Message(RecordDict(records | {ENVELOPE: ConfigRecord(envelope)}), node, "train")

    def exchange(self, messages: Iterable[Message], request: Packet) -> tuple[list[Message], Total]:
        """The replies in the order of their nodes' ids, and what the real nodes say beside them."""
        federation, total, replies = self.federation, Total(), []
        by_client = defaultdict[int, dict[int, Message]](dict)
        for message in messages:
            if (node := message.metadata.dst_node_id) not in self.homes:
                raise FedrecError(f"The strategy wrote to node {node}, which is not in its grid.")
            by_client[self.homes[node]][node] = message
        clients = federation.everyone if request["evaluate"] else sorted(by_client)
        bundles = [self._bundle(client, by_client[client], request) for client in clients]
        received = self._grid.send_and_receive(bundles, timeout=federation.settings.timeout)
        answers = {federation.nodes.index(each.metadata.src_node_id): each for each in received}
        for client in clients:
            if (answer := answers.get(client)) is None or answer.has_error():
                cause = answer.error.reason if answer else "it took longer than --timeout."
                raise FedrecError(f"Client {client} failed to train: {cause}")
            facts = json.loads(str(answer.content[ENVELOPE]["config"]))
            for node, content in unbundled(answer.content, facts["index"]).items():
                replies.append(Message(RecordDict(content), reply_to=by_client[client][node]))
            if "progress" in facts:
                total.sums["progress"] = total.sums.get("progress", 0) + np.array(facts["progress"])
            total.members.append(client)
            total.reports[client] = {"seconds": facts["seconds"]}
        return replies, total
