"""The paper's cases: a relevant held-out item, to be found among items its user never rated."""

from dataclasses import dataclass

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.shard import Shard
from fedrec.data.split import id_hashes
from fedrec.evaluation.lists import relevant_items

NEGATIVES = 1000


def targets_of(shard: Shard, stars: float) -> Rows:
    relevant = relevant_items(shard, stars)
    return relevant.where(relevant.items >= 0)


@dataclass(frozen=True)
class Negatives:
    """For each user: one draw of unrated items, and then all of the user's targets."""

    starts: Array
    items: Array
    counts: Array  # of each user's negatives

    @property
    def rows(self) -> Rows:
        return Rows(self.starts, self.items, np.zeros(len(self.items), np.float32))


def draw_negatives(
    shard: Shard, targets: Rows, users: Array, in_use: Array, seed: int
) -> Negatives:
    """Negatives are drawn from the items `in_use`, in a random order that also settles ties."""
    lists, negatives = [], []
    seeds = id_hashes((shard.users[user] for user in users), seed, "guard/negatives")
    for user, own_seed in zip(users, seeds, strict=True):
        unrated = in_use.copy()
        held_out = shard.test.of(user)[0]
        unrated[shard.train.of(user)[0]] = unrated[held_out[held_out >= 0]] = False
        pool = np.flatnonzero(unrated)
        drawn = np.random.default_rng(own_seed).choice(
            pool, min(NEGATIVES, len(pool)), replace=False
        )
        lists.append(np.concatenate([drawn, targets.of(user)[0]]))
        negatives.append(len(drawn))
    return Negatives(
        np.cumsum([0, *map(len, lists)], dtype=np.int64),
        np.concatenate([np.zeros(0, np.int32), *lists]).astype(np.int32),
        np.array(negatives, np.int64),
    )
