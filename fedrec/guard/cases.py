"""Cases: a relevant held-out item, to be found among items that its user never rated."""

from dataclasses import dataclass

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.data.shard import Shard
from fedrec.data.split import id_hashes, pair_draws

NEGATIVES = 1000
VALIDATION_SHARE = 0.1


def hold_out_cases(shard: Shard, seed: int) -> Shard:
    """A shard whose held-out part is validation ratings, cut from the training part alone.

    Ratings of every value are cut, as for the test, and the relevant ones become cases.
    """
    train = shard.train
    rows = map(str, range(int(train.items.max(initial=0)) + 1))
    held = (
        pair_draws(shard.users, rows, train.owners, train.items, seed, "guard") < VALIDATION_SHARE
    )
    return Shard(shard.users, train.where(~held), train.where(held), shard.scale)


def relevant_items(shard: Shard, relevant_stars: float) -> Rows:
    stars = shard.test_stars.values
    return shard.test.where((stars >= relevant_stars - 1e-4) & (shard.test.items >= 0))


def sampled_users(shard: Shard, targets: Rows, share: float, seed: int) -> Array:
    """The users with a case, thinned by a lot that is the same whichever client holds them."""
    lots = (id_hashes(shard.users, seed, "guard/sample") >> np.uint64(11)) / 2.0**53
    return np.flatnonzero((targets.lengths > 0) & (lots < share))


@dataclass(frozen=True)
class Candidates:
    """For each user, the negatives and then the targets. A user's cases share their negatives."""

    starts: Array
    items: Array
    negatives: Array

    @property
    def rows(self) -> Rows:
        return Rows(self.starts, self.items, np.zeros(len(self.items), np.float32))


def draw_candidates(
    shard: Shard, targets: Rows, users: Array, in_use: Array, seed: int
) -> Candidates:
    """Negatives are drawn from the items `in_use`, in a random order that also settles ties."""
    lists, negatives = [], []
    lots = id_hashes((shard.users[user] for user in users), seed, "guard/negatives")
    for user, lot in zip(users, lots, strict=True):
        unrated = in_use.copy()
        held_out = shard.test.of(user)[0]
        unrated[shard.train.of(user)[0]] = unrated[held_out[held_out >= 0]] = False
        pool = np.flatnonzero(unrated)
        drawn = np.random.default_rng(lot).choice(pool, min(NEGATIVES, len(pool)), replace=False)
        lists.append(np.concatenate([drawn, targets.of(user)[0]]))
        negatives.append(len(drawn))
    return Candidates(
        np.cumsum([0, *map(len, lists)], dtype=np.int64),
        np.concatenate([np.zeros(0, np.int32), *lists]).astype(np.int32),
        np.array(negatives, np.int64),
    )
