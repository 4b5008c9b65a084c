"""Simple methods on pooled data, tuned on the validation rows."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import Lists, best_of, top_items
from fedrec.data.histories import LIKED_STARS, Histories
from fedrec.data.shard import Shard
from fedrec.evaluation.lists import relevant_items, seen, user_measures
from fedrec.evaluation.sampled import sampled_by_user
from fedrec.federation.local import Local
from fedrec.signals.scorer import user_blocks

EASE_ITEMS = 8192  # the most popular; the inverse of more would not fit in memory
RECENT_SHARES = (1.0, 0.3, 0.1, 0.03)
PENALTIES = (30, 100, 250, 500, 1000, 2500)
# What EASE may be given of a rating, in stars.
INPUTS = {
    "rated": lambda s: s > 0,
    "4 and 5": lambda s: s >= 4,
    "(stars / 5)^3": lambda s: (s / 5) ** 3,
}


Scores = Callable[[Array], Array]  # of every item, for some of a shard's users


def by_user(scores: Scores, shard: Shard, at: int) -> tuple[Array, Array]:
    """The users with a relevant item, and each one's recall, NDCG and hit rate."""
    relevant, parts = relevant_items(shard), []
    users = np.flatnonzero(relevant.lengths)
    for rows in np.array_split(users, len(users) // 1000 + 1):
        lists = top_items(scores(rows), seen(shard.histories.take(rows), shard.repeats), None, at)
        parts.append(user_measures(lists, relevant.take(rows), at))
    return users, np.concatenate(parts)


def quality(scores: Scores, shard: Shard, at: int) -> Array:
    measures = by_user(scores, shard, at)[1]
    return np.asarray(measures.sum(0) / max(len(measures), 1))


def ease(shard: Shard, items: int, kind: str, penalty: float) -> Scores:
    """Written apart from the product's, so that it can be its yardstick."""
    from scipy.linalg import inv

    matrix = shard.stars.with_values(INPUTS[kind](shard.stars.values)).matrix(items)
    counts = np.asarray(matrix.sum(0)).ravel()
    core = np.sort(np.argsort(-counts, kind="stable")[:EASE_ITEMS])
    matrix, identity = matrix[:, core], np.eye(len(core), dtype=np.float32)
    inverse = inv((matrix.T @ matrix).toarray() + np.float32(penalty) * identity, assume_a="pos")
    weights = identity - inverse / inverse.diagonal()

    def scores(users: Array) -> Array:
        found = np.tile(1e-7 * counts, (len(users), 1))  # for users with no history
        found[:, core] += matrix[users] @ weights
        return found

    return scores


def popularity(shard: Shard, items: int, kind: str, recent: float) -> Scores:
    """Over that share of the rows which is newest."""
    weights, times = INPUTS[kind](shard.stars.values) + 1e-4, shard.histories.times
    if times is not None:
        weights = weights * (times >= np.quantile(times, 1 - recent))
    counts = shard.stars.item_sums(weights, items).astype(np.float32)
    return lambda users: np.tile(counts, (len(users), 1))


METHODS: dict[str, tuple[Any, tuple[float, ...]]] = {
    "popularity": (popularity, RECENT_SHARES),
    "EASE": (ease, PENALTIES),
}


def tuned(name: str, pooled: Local) -> tuple[str, Scores]:
    """Its input is chosen first, and then its one number."""
    (method, values), items = METHODS[name], len(pooled.catalogue)
    validation = pooled.holding_out("validation").shard

    @cache
    def ndcg(kind: str, value: float) -> float:
        return float(
            quality(method(validation, items, kind, value), validation, pooled.settings.at)[1]
        )

    kind = max(INPUTS if pooled.shard.scale else ["rated"], key=lambda each: ndcg(each, values[1]))
    value = max(values, key=partial(ndcg, kind))
    return f"{name} on {kind}, {'penalty' if method is ease else 'newest'} {value}", method(
        pooled.shard, items, kind, value
    )


def tuned_ease(pooled: Local) -> tuple[str, Array]:
    name, scores = tuned("EASE", pooled)
    return name, quality(scores, pooled.shard, pooled.settings.at)


class Pooled:
    """Scores of the pooled users, as a ranker."""

    def __init__(self, scores: Scores, counts: Array) -> None:
        self.scores, self.counts = scores, counts

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists:
        assert histories.client_rows is not None
        scores = self.scores(histories.client_rows).astype(np.float32)
        return best_of(scores, n, excluded, self.counts > 0, losing_ties)

    def blocks(self, users: int) -> list[Array]:
        return user_blocks(users, len(self.counts))


def sampled(scores: Scores, pooled: Local, count: int) -> Array:
    """Hit rate and NDCG among so many sampled items."""
    shard, settings = pooled.shard, pooled.settings
    counts = np.bincount(shard.train.items, minlength=len(pooled.catalogue))
    found = sampled_by_user(
        {"": (Pooled(scores, counts), None)}, shard, counts > 0,
        count=count, at=settings.at, stars=LIKED_STARS, seed=settings.seed,
    )  # fmt: skip
    return np.asarray(found[""].mean(0))
