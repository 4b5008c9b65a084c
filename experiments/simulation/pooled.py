"""All of a dataset in one place, for baselines and tests."""

from typing import Any

from fedrec.data.dataset import Simulation
from fedrec.data.sources import listed_items
from fedrec.federation.local import Local
from fedrec.strategies import resolve


def pooled_data(**given: Any) -> Local:
    """Its sums are those of any number of clients."""
    dataset = Simulation(
        resolve({"lists": "graph"} | given | ({} if given.get("client_files") else {"clients": 1}))
    ).dataset
    catalogue = listed_items(dataset.settings, False).including(
        dataset.train.item_ids, dataset.train.titles
    )
    settings = dataset.settings.changed(feedback=dataset.train.feedback)
    return Local(settings, dataset.shard(catalogue, dataset.scale), catalogue)
