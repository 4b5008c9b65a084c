"""The L1 distance between users' rows of the reconstructed rating matrix R."""

import numpy as np
from threadpoolctl import threadpool_limits

from fedrec.compute.arrays import Array, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.models.svdpp.score import UserVectors

# A tile of R is made, used and dropped while it is still in the core's own cache.
TILE_USERS, TILE_ITEMS = 192, 512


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


def distances(asked: UserVectors, others: UserVectors) -> Array:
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
