"""What a node reads off its data once, and from then on treats as a setting.

A scale or a product list that followed the rows would let one user move everyone's contribution.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from clients.node import Node
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.dataset import Dataset
from fedrec.data.scales import without_strays
from fedrec.settings import Settings
from fedrec.store.files import read_json, write_json

log = logging.getLogger("fedrec")


def _settled(node: Node, key: str, make: Callable[[], Any]) -> Any:
    file = node.settled_file
    known = dict(read_json(file)) if file.exists() else {}
    if key not in known:
        write_json(file, known := known | {key: make()}, 0o600)
        log.info("This node has settled its %s from its data, in %s.", key, file)
    return known[key]


def node_scale(node: Node, settings: Settings, data: Dataset) -> Scale | None:
    """Its owner's, else the run's, else that of the `data` which it first saw."""
    if data.train.is_events:
        return None
    if given := node.config.get("scale") or settings.scale:
        return Scale.parse(given)
    ratings = data.train.values, data.test.values
    return Scale(
        *_settled(node, "scale", lambda: Scale.of_member(without_strays(np.concatenate(ratings))))
    )


def settled_products(node: Node, products: Catalogue) -> Catalogue:
    """The items that its data described when it first had titles."""
    if not products.is_described:
        return Catalogue.empty()
    return Catalogue.from_json(_settled(node, "products", products.as_json))
