"""Items that go with one item."""

from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import top_items
from fedrec.serving.items import Items
from fedrec.serving.snapshot import Snapshot


def _by_history(snapshot: Snapshot, row: int) -> Array:
    if graph := snapshot.rankers.graph:
        return np.asarray(graph.filter.apply(Rows.single(np.array([row]), np.ones(1)))[0])
    model = snapshot.require_ratings("A run without an item graph")
    lengths = np.maximum(np.linalg.norm(model["item_factors"], axis=1), 1e-9)
    cosines = model["item_factors"] @ model["item_factors"][row] / (lengths * lengths[row])
    return np.asarray(cosines * np.where(model.well_rated, 1, 0.1))


def similar_items(
    snapshot: Snapshot, items: Items, row: int, allowed: Array, n: int
) -> list[dict[str, Any]]:
    """By the graph, or without one by SVD++'s factors. An item with no history goes by content."""
    scores, everything = np.zeros(len(allowed), np.float32), np.arange(len(allowed))
    if items.counts[row] > 0:
        scores[: items.trained] = _by_history(snapshot, row)
        if len(items.added):
            scores[items.added] = items.predict_added(scores[: items.trained])
    else:
        scores = items.likeness(np.array([row]), everything)[0]
        scores *= 1 + 0.1 * items.counts / max(items.counts.max(), 1)  # the better known wins a tie
    scores[~allowed | (scores <= 0) | (everything == row)] = -np.inf
    best = top_items(scores[None], None, None, n)[0]
    return [items.entry(other) | {"score": float(scores[other])} for other in best[best >= 0]]
