"""All of a dataset in one place, for baselines and tests."""

import secrets
from dataclasses import replace
from typing import Any

from clients.data import Live, Loaded
from clients.linking import link_members
from fedrec.data.catalogue import STARS, Catalogue, Scale
from fedrec.data.dataset import Dataset, Simulation
from fedrec.data.interactions import Interactions, joined
from fedrec.data.sources import listed_items
from fedrec.federation.local import Local
from fedrec.strategies import resolve


def _in_common_terms(simulation: Simulation) -> tuple[Dataset, Catalogue, Scale | None]:
    """Members' rows by the shared ids and on one scale. Private items stay apart."""
    dataset = simulation.dataset
    shared, members = link_members(Loaded(dataset, Live(), [], simulation), secrets.token_hex(8))
    scale = members[0].scale if len({member.scale for member in members}) == 1 else STARS

    def translated(rows: Interactions) -> Interactions:
        parts = []
        for client, (name, member) in enumerate(zip(simulation.names, members, strict=True)):
            own, links = rows.where(rows.marks_of(simulation.users_of(client))), member.links
            ids = [links[i].shared if i in links else f"{name}/{i}" for i in own.item_ids]
            values = (
                member.scale.to_stars(own.values)
                if member.scale != scale and member.scale
                else own.values
            )
            parts.append(replace(own, item_ids=ids, values=values))
        return joined(parts) if len(rows) else rows

    return (
        replace(dataset, train=translated(dataset.train), test=translated(dataset.test)),
        shared,
        scale,
    )


def pooled_data(**given: Any) -> Local:
    """Its sums are those of any number of clients."""
    clients = {} if given.get("client_files") else {"clients": 1}
    simulation = Simulation(resolve({"lists": "graph"} | given | clients))
    if simulation.products:
        dataset, listed, scale = _in_common_terms(simulation)
    else:
        dataset = simulation.dataset
        listed, scale = listed_items(dataset.settings), dataset.scale
    catalogue = listed.including(dataset.train.item_ids, dataset.train.titles)
    settings = dataset.settings.changed(feedback=dataset.train.feedback)
    return Local(settings, dataset.shard(catalogue, scale), catalogue)
