"""The signals that a formula may use for one member, and the ranker that it must beat."""

from fedrec.all_signals import published_signals
from fedrec.compute.arrays import Array
from fedrec.data.histories import Histories
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client
from fedrec.guard.terminals import Block, served_terminals
from fedrec.ranking.home import Home, home_arrays, weights_in
from fedrec.signals.base import Signal, Signals

# How many of its best items a signal adds to those that a formula ranks.
CANDIDATES = {"model": 100, "trending": 60, "graph_by_date": 80, "frequency": 100}
NEXT_ITEM_SIGNALS = ("next_item", "follows", "graph_recent")  # the first that a run has adds 100


class Pool:
    def __init__(
        self, signals: Signals, home: Home | None, sold: Array | None, repeats: bool
    ) -> None:
        self.signals = signals.with_signal(home.blend) if home else signals
        self.terminals, self.sold, self.repeats = served_terminals(self.signals), sold, repeats
        names = self.signals.names
        self.default: Signal = self.signals[names[0]]
        sequel = next((name for name in NEXT_ITEM_SIGNALS if name in names), "")
        counts = CANDIDATES | {sequel: 100}
        self.sources = {name: counts[name] for name in names if name in counts}

    def block(self, histories: Histories) -> Block:
        return Block(histories, self.signals.catalogue, self.terminals)


def pool_of(client: Client, request: Packet) -> Pool:
    """The shared signals, with the member's blend of the rows that the request leaves it."""

    def make() -> Pool:
        signals, home = published_signals(client, request["sources"]), None
        if (arrays := client.kept("blend")) and "graph" in request["sources"]:
            if request["held_out"] != "test":
                arrays = home_arrays(client, signals, weights_in(arrays))
            home = Home(arrays, signals, client.own.assortment)
        return Pool(signals, home, client.own.assortment, client.own.shard.repeats)

    return client.cached(f"pool of {request['sources']}", make)
