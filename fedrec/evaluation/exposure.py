"""How many honest users are shown the item that attackers promote."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.attackers import attacking
from fedrec.evaluation.errors import ratio
from fedrec.evaluation.lists import seen
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask


def exposure_sums(client: Client, rankers: Mapping[str, tuple[Any, Array | None]]) -> Arrays:
    """By ranker: its honest users who lack the target, and those with it in their list."""
    shard, settings, sums = client.own.shard, client.settings, {}
    target, rows = client.own.items.catalogue.rows[str(settings.target_item)], shard.histories.rows
    lacking = rows.user_sums(rows.items == target) == 0
    users = np.flatnonzero(lacking & ~attacking(settings, client.index, shard.users))
    for name, (ranker, sold) in rankers.items():
        blocks = (shard.histories.take(users[block]) for block in ranker.blocks(len(users)))
        lists = (ranker.best(each, settings.at, seen(each, shard.repeats), sold) for each in blocks)
        sums[f"exposure/{name}"] = np.array(
            [len(users), sum(np.sum(each.items == target) for each in lists)], np.float64
        )
    return sums


def _shapes(request: Packet) -> dict[str, tuple[int, ...]]:
    return {f"exposure/{name}": (2,) for name in request["rankers"]}


EXPOSURE = SumTask(
    "exposure",
    _shapes,
    lambda client, request: {name: client.kept("evaluation")[name] for name in _shapes(request)},
    reveals="how many of its users' lists hold the target item",
    receives=(checks.texts("rankers"),),
)


def measured(federation: Federation, rankers: list[str]) -> dict[str, Any]:
    """The headline is by predicted rating, as in the papers, where the run has one."""
    total = federation.sum(EXPOSURE, rankers=rankers)
    shares = {name: ratio(*total[f"exposure/{name}"][::-1]) for name in rankers}
    return {"exposure": shares.get("rating", shares[rankers[0]]), "exposure_by_ranker": shares}
