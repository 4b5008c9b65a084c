"""What goes with a basket, and how often that finds an item that was hidden from one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import best_of, tiers
from fedrec.data.shard import Shard
from fedrec.evaluation.lists import Measured
from fedrec.signals.base import LinearSignal
from fedrec.signals.scorer import Scorer, user_blocks

BasketScorer = Callable[[Rows], Array]  # from baskets to [baskets, items]
MOST_BASKETS = 3000


def similar_summed(scorer: Scorer, baskets: Rows) -> Array:
    items, places = np.unique(baskets.items, return_inverse=True)
    table = np.array([scorer.similar(item) for item in items.tolist()], np.float32)
    sums = baskets._replace(items=places).matrix(len(items)) @ table.reshape(
        len(items), len(scorer.counts)
    )
    return np.asarray(sums)


def basket_scorer(basket: LinearSignal | None, usual: Scorer) -> BasketScorer:
    """An item that the table of baskets lacks speaks through its similar items."""
    if basket is None:
        return partial(similar_summed, usual)

    def score(baskets: Rows) -> Array:
        scores, outside = (
            basket.matrix.apply(baskets),
            ~np.isin(baskets.items, basket.tables["core"]),
        )
        if outside.any():
            others = similar_summed(usual, baskets.where(outside))
            scores += 0.1 * others / np.maximum(others.max(1, keepdims=True), 1e-9)
        return np.asarray(scores)

    return score


def hidden_items(score: BasketScorer, shard: Shard, allowed: Array, at: int) -> Measured:
    """One item of each held-out basket is hidden, and sought among the `allowed` items."""
    baskets = shard.later.as_baskets() if shard.later else Rows.of_table(np.zeros((0, 0)))
    random = np.random.default_rng(0)
    baskets = baskets.take(random.permutation(np.flatnonzero(baskets.lengths > 1))[:MOST_BASKETS])
    baskets, hidden = (
        baskets.with_values(np.ones(len(baskets.items))),
        np.zeros(len(baskets.items), bool),
    )
    hidden[baskets.starts[:-1] + random.integers(baskets.lengths)] = True
    given, sought = baskets.where(~hidden), baskets.where(hidden)
    lists = [np.zeros((0, min(at, len(allowed))), np.int32)]
    for block in user_blocks(baskets.user_count, len(allowed)):
        own = given.take(block)
        lists.append(
            best_of(score(own), at, own, tiers(allowed, allowed), sought.take(block)).items
        )
    return Measured(np.arange(baskets.user_count), np.concatenate(lists), sought, at)
