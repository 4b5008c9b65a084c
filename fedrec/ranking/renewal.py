"""A member's weights at a night at home, when the shared tables hold most of its rows already.

Tables score the rows that they were made from far too well, so only other rows may move a weight.
"""

import numpy as np

from fedrec.compute.arrays import Arrays, prefixed, unprefixed
from fedrec.data.shard import Shard
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client
from fedrec.ranking import weighing
from fedrec.ranking.blend import blend_terms, weight_arrays

ENOUGH_ROWS = 1000


def can_refit(shard: Shard) -> bool:
    """Whether enough of its validation rows are not in the shared tables."""
    assert shard.validation is not None and shard.in_shared is not None
    unshared = np.sum(shard.validation & ~shard.in_shared)
    return bool(unshared >= min(ENOUGH_ROWS, shard.validation.sum() / 2))


def renewed_weights(client: Client, request: Packet, earlier: Arrays) -> Arrays:
    """On "unshared" rows they are fitted again, and the `earlier` ones are those to beat. On others
    they stay, but for a weight that lets new private items be listed."""
    terms, stored = blend_terms(client.settings), unprefixed("blend", earlier)
    known = dict(zip(stored["terms"].tolist(), stored["weights"], strict=True))
    usual = np.array([*(known.get(str(term), 0) for term in terms), 0], float)
    if request["held_out"] == "unshared":
        return weighing.own_weights(client, request, usual)
    if not any(term.startswith("shared/") for term in known):
        return earlier
    usual = weighing.listing_private_items(client, request, usual)
    return earlier | prefixed("blend", weight_arrays(terms, usual))
