"""List quality over the whole catalogue, less each user's training items."""

from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.histories import LIKED_STARS
from fedrec.data.shard import Shard
from fedrec.federation.protocol import Shapes
from fedrec.models.scorer import Scorer

DISCOUNT = 0.85  # novelty weighs each place this much less than the one before
MEASURES = ("recall", "ndcg", "hit_rate", "coverage", "novelty")


def relevant_items(shard: Shard, stars: float = LIKED_STARS) -> Rows:
    """The held-out items that a list should find: every event, and ratings from `stars` up."""
    held_out = shard.test_stars
    return held_out.where(held_out.values >= stars - 1e-4)


def gains(length: int) -> Array:
    return 1 / np.log2(np.arange(length) + 2)


def ideal_gains(relevant: Array, at: int) -> Array:
    """The DCG of a perfect list, for users with this many relevant items."""
    return np.asarray(np.cumsum(gains(at))[np.clip(relevant, 1, at) - 1])


def hits_in(lists: Array, relevant: Rows) -> Array:
    found = Rows.of_table(lists).shares_pair_with(relevant.where(relevant.items >= 0))
    return found.reshape(lists.shape) & (lists >= 0)


def user_measures(lists: Array, relevant: Rows, at: int) -> Array:
    """[users, (recall, NDCG, hit)]."""
    hits = hits_in(lists, relevant)
    ndcg = hits @ gains(lists.shape[1]) / ideal_gains(relevant.lengths, at)
    return np.column_stack([hits.sum(1) / relevant.lengths, ndcg, hits.any(1)])


def ranked(scorer: Scorer, shard: Shard, relevant: Rows, users: Array, at: int) -> Array:
    """These users' lists. A relevant item loses every tie."""
    parts = [np.zeros((0, min(at, len(scorer.counts))), np.int32)]
    for block in scorer.blocks(len(users)):
        histories, wanted = shard.histories.take(users[block]), relevant.take(users[block])
        parts.append(scorer.best(scorer.fold_in(histories), at, histories.rows, wanted).items)
    return np.concatenate(parts)


def list_shapes(item_count: int) -> Shapes:
    return {"sums": (5,), "listed": (item_count,)}


def list_sums(scorer: Scorer, shard: Shard, at: int, stars: float = LIKED_STARS) -> Arrays:
    """Over the users who have a relevant item."""
    relevant = relevant_items(shard, stars)
    users = np.flatnonzero(relevant.lengths)
    lists = ranked(scorer, shard, relevant, users, at)
    weights = DISCOUNT ** np.arange(lists.shape[1]) * (lists >= 0)
    popularity = (weights * scorer.counts[lists]).sum(1) / np.maximum(weights.sum(1), 1)
    measures = user_measures(lists, relevant.take(users), at).sum(0)
    return {
        "sums": np.array([len(users), *measures, popularity.sum()]),
        "listed": np.bincount(lists[lists >= 0], minlength=len(scorer.counts)).astype(np.float64),
    }


def list_figures(sums: Arrays, training_users: float) -> dict[str, Any]:
    users, recall, ndcg, hits, popularity = sums["sums"].tolist()
    if users < 0.5:
        return dict.fromkeys(MEASURES) | {"users": 0}
    return {
        "recall": recall / users,
        "ndcg": ndcg / users,
        "hit_rate": hits / users,
        "coverage": float(np.mean(sums["listed"] > 0.5)),
        "novelty": max(0.0, 1 - popularity / users / max(training_users, 1)),
        "users": round(users),
    }
