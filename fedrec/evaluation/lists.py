"""List quality over the whole catalogue, less each user's training items."""

from collections.abc import Mapping
from typing import NamedTuple, NotRequired, Protocol, TypedDict, TypeVar

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.parallel import subroutine
from fedrec.compute.top_n import Lists
from fedrec.data.histories import LIKED_STARS, Histories
from fedrec.data.shard import Shard
from fedrec.federation.protocol import Shapes

Key = TypeVar("Key")
DISCOUNT = 0.85  # novelty weighs each place this much less than the one before


class Ranker(Protocol):
    counts: Array

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists: ...

    def blocks(self, users: int) -> list[Array]: ...


class SampledFigures(TypedDict):
    hit_rate: float
    ndcg: float


class ListFigures(TypedDict):
    """None where no user has a relevant item."""

    recall: float | None
    ndcg: float | None
    hit_rate: float | None
    coverage: float | None
    novelty: float | None
    users: int
    sampled: NotRequired[SampledFigures]


def relevant_items(shard: Shard, stars: float = LIKED_STARS) -> Rows:
    """The held-out items that a list should find: every event, and ratings from `stars` up."""
    held_out = shard.test_stars
    return held_out.where(held_out.values >= stars - 1e-4)


def gains(length: int) -> Array:
    return 1 / np.log2(np.arange(length) + 2)


def ideal_gains(relevant: Array, at: int) -> Array:
    """The DCG of a perfect list, for users with this many relevant items."""
    return np.asarray(np.cumsum(gains(at))[np.clip(relevant, 1, at) - 1])


@subroutine
def discounted_gain(scores: Array, hits: Array, discounts: Array) -> float:
    """The DCG of the list that `scores` give. `hits` are places, and each loses its ties."""
    gain = 0.0
    for number, hit in enumerate(hits):
        rank, score = np.int32(-1), scores[hit]
        for place in range(len(scores)):
            rank += np.int32(scores[place] >= score)
        for later in hits[number + 1 :]:  # tied hits take successive places
            rank -= np.int32(scores[later] == score)
        if rank < len(discounts):
            gain += discounts[rank]
    return gain


def hit_places(hits: Array) -> tuple[Array, Array]:
    """User u's hits are at `places[starts[u]:starts[u + 1]]` of their list."""
    users, places = np.nonzero(hits)
    return np.searchsorted(users, np.arange(len(hits) + 1)), np.ascontiguousarray(places)


def hits_in(lists: Array, relevant: Rows) -> Array:
    found = Rows.of_table(lists).shares_pair_with(relevant.where(relevant.items >= 0))
    return found.reshape(lists.shape) & (lists >= 0)


def user_measures(lists: Array, relevant: Rows, at: int) -> Array:
    """[users, (recall, NDCG, hit)]."""
    hits = hits_in(lists, relevant)
    ndcg = hits @ gains(lists.shape[1]) / ideal_gains(relevant.lengths, at)
    return np.column_stack([hits.sum(1) / relevant.lengths, ndcg, hits.any(1)])


def seen(histories: Histories, repeats: bool) -> Rows:
    """What a list leaves out."""
    return Rows.of_table(np.zeros((len(histories), 0))) if repeats else histories.rows


class Measured(NamedTuple):
    """The lists of the users who have a relevant item."""

    users: Array
    lists: Array
    relevant: Rows
    at: int

    def by_user(self) -> Array:
        return user_measures(self.lists, self.relevant, self.at)

    def sums(self, counts: Array) -> Arrays:
        lists = self.lists
        weights = DISCOUNT ** np.arange(lists.shape[1]) * (lists >= 0)
        popularity = (weights * counts[lists]).sum(1) / np.maximum(weights.sum(1), 1)
        return {
            "sums": np.array([len(lists), *self.by_user().sum(0), popularity.sum()]),
            "listed": np.bincount(lists[lists >= 0], minlength=len(counts)).astype(np.float64),
        }


def measured(
    rankers: Mapping[Key, tuple[Ranker, Array | None, int]],
    shard: Shard,
    stars: float = LIKED_STARS,
) -> dict[Key, Measured]:
    """For each ranker, with the items that it may list and a length. A relevant item loses every
    tie. The rankers take each block of users in turn, and so
    share what they work out of it."""
    relevant = relevant_items(shard, stars)
    users = np.flatnonzero(relevant.lengths)
    parts = {
        k: [np.zeros((0, min(at, len(r.counts))), np.int32)] for k, (r, _, at) in rankers.items()
    }
    for block in max((ranker.blocks(len(users)) for ranker, _, _ in rankers.values()), key=len):
        histories, wanted = shard.histories.take(users[block]), relevant.take(users[block])
        left_out = seen(histories, shard.repeats)
        for key, (ranker, allowed, at) in rankers.items():
            parts[key].append(ranker.best(histories, at, left_out, allowed, wanted).items)
    return {
        key: Measured(users, np.concatenate(parts[key]), relevant.take(users), at)
        for key, (_, _, at) in rankers.items()
    }


def list_shapes(item_count: int) -> Shapes:
    return {"sums": (5,), "listed": (item_count,)}


def list_figures(sums: Arrays, training_users: float) -> ListFigures:
    users, recall, ndcg, hits, popularity = sums["sums"].tolist()
    if users < 0.5:
        return ListFigures(
            recall=None, ndcg=None, hit_rate=None, coverage=None, novelty=None, users=0
        )
    return {
        "recall": recall / users,
        "ndcg": ndcg / users,
        "hit_rate": hits / users,
        "coverage": float(np.mean(sums["listed"] > 0.5)),
        "novelty": max(0.0, 1 - popularity / users / max(training_users, 1)),
        "users": round(users),
    }
