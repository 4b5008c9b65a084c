"""What is bought together: EASE on baskets in place of users."""

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Arrays, Rows
from fedrec.compute.item_matrix import dense_arrays
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.graph import build, tasks
from fedrec.signals.base import KnowsOwnItems, LinearSignal, Signals

PENALTY = 0.3
FEWEST_BASKETS = 20  # of several items


def _baskets(client: Client) -> Rows:
    return client.cached("baskets", client.shard.events.as_baskets)


def _census(client: Client, request: Packet) -> Arrays:
    return {"baskets": np.array([np.sum(_baskets(client).lengths > 1)], np.float64)}


def _gram(client: Client, request: Packet) -> Arrays:
    # A large basket says less about any one pair of its items.
    baskets = _baskets(client)
    rows = baskets.with_values(baskets.lengths[baskets.owners] ** -0.25)
    return {"products": pair_tables.products(rows, request.arrays["core"], request["items"])}


BASKETS = SumTask(
    "basket.census",
    lambda request: {"baskets": (1,)},
    _census,
    "its number of baskets of several items",
    receives=(),
)
GRAM = SumTask(
    "basket.gram",
    tasks.GRAM.shapes,
    _gram,
    reveals="how often any two of the most popular items share a basket",
    item_pairs=True,
    receives=tasks.GRAM.receives,
)


class Basket(LinearSignal, KnowsOwnItems):
    # With no `own_tables`: a member with links builds its own.
    name, tasks, reason = "basket", (BASKETS, GRAM), "Often bought with {}"

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        if (
            federation.settings.feedback != "events"
            or federation.sum(BASKETS)["baskets"][0] < FEWEST_BASKETS - 0.5
        ):
            return {}
        core = np.sort(pair_tables.core_items(signals.counts, build.CORE_ITEMS))
        table = build.ease_on(federation, GRAM, core, len(signals.counts), PENALTY)
        return dense_arrays(core, table)
