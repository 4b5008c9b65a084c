"""A node's data in a masked run, where even a refusal would tell the server of it.

A node whose file can be read joins, whatever the catalogue, scale and split. It mends what does
not fit row by row, so that one user still moves only their own part, and tells its owner.
"""

from dataclasses import replace

import numpy as np

from clients.data import Live, Loaded, UnusableFile, load_node, own_rows
from clients.linking import Linking, link_node
from clients.node import Node
from fedrec.data.catalogue import STARS, Catalogue
from fedrec.data.dataset import Dataset
from fedrec.data.interactions import Interactions
from fedrec.data.split import split_kind
from fedrec.settings import Settings
from fedrec.store.run import RunFolder


def described(node: Node, settings: Settings) -> dict[str, str]:
    """Which columns its file has; in a private run not even that."""
    if settings.epsilon is None:
        rows = own_rows(node, settings.changed(scale=""))
        return {"feedback": rows.feedback, "split": split_kind(rows, settings)}
    return {
        "feedback": settings.feedback or ("ratings" if settings.scale else "events"),
        "split": settings.split or ("time" if settings.split_at else "random"),
    }


def _fitted(loaded: Loaded, linking: Linking) -> Loaded:
    rows, notes, scale = loaded.dataset.train, list(loaded.dataset.notes), linking.scale
    linked = np.array([item in linking.links for item in rows.item_ids], bool)[rows.items]
    values = rows.values.clip(*scale).astype(rows.values.dtype) if scale else rows.values
    if clipped := np.sum(values != rows.values):
        notes.append(f"{clipped:,} rating(s) are outside the scale, and were clipped.")
    dataset = replace(loaded.dataset, train=replace(rows, values=values), notes=notes)
    return replace(loaded, dataset=dataset, misfit=(len(rows), np.sum(~linked), clipped, 0))


def load_fitted(
    node: Node, settings: Settings, run: RunFolder, catalogue: Catalogue
) -> tuple[Loaded, Linking]:
    try:
        loaded = load_node(node, settings.changed(scale=""), run)
        linking = link_node(node, settings, loaded, catalogue)
        return _fitted(loaded, linking), linking
    except UnusableFile:
        raise  # no setting of the server's brings this about, so it cannot be used to probe
    except Exception as error:
        rows = np.zeros(0, np.int32)
        values = np.zeros(0, np.float32)
        rated = settings.feedback == "ratings"
        empty = Interactions([], [], rows, rows, values, np.zeros(0), not rated)
        dataset = Dataset(empty, empty, settings, [f"{error} The node joins with no rows."], "")
        linking = Linking(Catalogue.empty(), {}, STARS if rated else None)
        return Loaded(dataset, Live(), [], misfit=(0, 0, 0, 1)), linking
