"""Nearest users by the L1 distance between their rows of the reconstructed rating matrix R."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fedrec.arrays import Array, blocks
from fedrec.model.scoring import Population
from fedrec.parallel import in_parallel, kernel

# A tile of R is made, used and dropped while it is still in the core's own cache.
TILE_USERS, TILE_ITEMS = 192, 512
NEAREST = 30
FEWEST_PEOPLE = 5
# Upper ends of each grade, as a share of the median distance from the user to all the others.
GRADES = (("very strong", 0.4), ("strong", 0.6), ("medium", 0.8), ("weak", np.inf))


@kernel
def _add_distances(tile: Array, floors: Array, ceilings: Array, asked: Array, sums: Array) -> None:
    """Clips the tile, and adds its rows' distances from each asked row."""
    for user in range(len(tile)):
        row, first, distance = tile[user], asked[0], np.float32(0)
        for item in range(len(row)):
            value = row[item]
            value = floors[item] if value < floors[item] else value
            value = ceilings[item] if value > ceilings[item] else value
            row[item] = value
            distance += abs(value - first[item])
        sums[user, 0] += distance
        for query in range(1, len(asked)):
            other, distance = asked[query], np.float32(0)
            for item in range(len(row)):
                distance += abs(row[item] - other[item])
            sums[user, query] += distance


def distances(asked: Population, others: Population) -> Array:
    """[asked, others], in stars. Exact, and never holds more than a tile of R for each core."""
    model, sums = others.model, np.zeros((len(others), len(asked)))
    # An item's offset cancels in a difference, so it moves the clipping bounds and not the tile.
    floors, ceilings = 1 - model.offsets, 5 - model.offsets
    if model.scale.low == model.scale.high:
        floors = ceilings
    rows = np.clip(asked.matches(slice(None)), floors, ceilings)
    strips = [
        (items, floors[items], ceilings[items], np.ascontiguousarray(rows[:, items]))
        for items in blocks(model.item_count, TILE_ITEMS)
    ]

    def add_users(users: slice) -> None:
        for items, floor, ceiling, strip in strips:
            _add_distances(others.matches(users, items), floor, ceiling, strip, sums[users])

    with threadpool_limits(1, "blas"):
        in_parallel(add_users, blocks(len(others), TILE_USERS))
    return sums.T


def by_distance(row: Array, own: int | None = None) -> Array:
    """Everyone, nearest first. A user comes first in their own order, even beside a twin."""
    return np.lexsort((np.arange(len(row)) != own, row))


def influence(distance: float, median: float) -> str:
    return next(name for name, end in GRADES if end == np.inf or distance <= end * median)


def opinion(real: Array, predicted: Array, asked: int, for_end_user: bool) -> dict[str, Any]:
    """What the nearest users gave an item, and apart from that, what the rest are predicted to.

    For an end user, each figure rests on at least five people or is left out, and the
    histogram's bars are merged until each holds that many.
    """
    fewest = FEWEST_PEOPLE if for_end_user else 1
    values, counts = np.unique(real, return_counts=True)
    bars = []
    low, waiting = None, 0
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        low, waiting = value if low is None else low, waiting + count
        if waiting >= fewest:
            bars.append({"from": low, "to": value, "people": waiting})
            low, waiting = None, 0
    if bars and waiting:
        bars[-1] |= {"to": values[-1].item(), "people": bars[-1]["people"] + waiting}
    shown = len(real) >= fewest or (not for_end_user)
    return {
        "asked": asked if asked >= fewest or not for_end_user else None,
        "rated": len(real) if shown else None,
        "mean_rating": float(real.mean()) if len(real) >= fewest else None,
        "histogram": bars,
        "mean_predicted": float(predicted.mean()) if len(predicted) >= fewest else None,
    }
