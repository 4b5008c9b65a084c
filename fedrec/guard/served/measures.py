"""Hits, novelty, diversity and coverage of the lists that formulas make, as sums over users."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.sparse import weighted_sums
from fedrec.data.own_items import OwnData
from fedrec.evaluation.lists import DISCOUNT, gains, ideal_gains
from fedrec.federation.protocol import Shapes
from fedrec.guard.formulas.formula import Formula
from fedrec.guard.formulas.program import Programs, run, workspace
from fedrec.guard.served.candidates import Candidates
from fedrec.signals.base import Signals

MEASURES = ("ndcg", "novelty", "diversity", "recall", "precision", "hit_rate")
SKETCH = 32
COUNTED_ITEMS = 4096  # coverage is counted on evenly spaced items, at most this many


class ItemTraits(NamedTuple):
    novelty: Array  # the share of all users who lack the item
    directions: Array  # their product estimates the cosine of two items' users on this client
    counted: Array  # each item's place among those on which coverage is counted, or -1

    @classmethod
    def of(cls, own: OwnData, signals: Signals) -> "ItemTraits":
        shard, links, stride = own.shard, own.items.links, _stride(len(own.items.shared))
        counted = np.where((links >= 0) & (links % stride == 0), links // stride, -1)
        users = np.random.default_rng(0).standard_normal((len(shard.users) + 1, SKETCH))
        sums = weighted_sums(shard.histories.strengths.by_item(len(signals.counts)), users)
        sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9)
        return cls(1 - signals.counts / max(signals.users, signals.counts.max(), 1), sums, counted)


def _stride(items: int) -> int:
    return math.ceil(items / COUNTED_ITEMS)


def shapes(formulas: int, items: int) -> Shapes:
    """`squares` are of each formula's NDCG less the first one's. `sizes` counts users, their
    relevant items, and those among their candidates."""
    listed = (formulas, math.ceil(items / _stride(items)))
    return {
        "sums": (formulas, len(MEASURES)),
        "squares": (formulas,),
        "listed": listed,
        "sizes": (3,),
    }


@kernel
def _lists(
    programs: Programs, values: Array, marks: Array, space: tuple[Array, Array], lists: Array
) -> None:
    """For each formula, the places of the best candidates. A marked one loses its ties."""
    for index in range(len(lists)):
        scores, best, count = run(programs, index, values, space[0], space[1]), lists[index], 0
        for new in range(len(marks)):
            place = count
            while place and (
                scores[new] > scores[best[place - 1]]
                or (scores[new] == scores[best[place - 1]] and marks[new] < marks[best[place - 1]])
            ):
                if place < len(best):
                    best[place] = best[place - 1]
                place -= 1
            if place < len(best):
                best[place], count = new, min(count + 1, len(best))


@kernel
def _diversity(lists: Array, directions: Array) -> Array:
    """One less the mean cosine of two listed items, from the length of their sum."""
    found, total = np.zeros(len(lists)), np.empty(directions.shape[1], np.float32)
    for row, items in enumerate(lists):
        total[:], own, count = 0, 0.0, 0
        for item in items:
            if item >= 0:
                count += 1
                for cell, value in enumerate(directions[item]):
                    total[cell] += value
                    own += value * value
        found[row] = 1 - (np.square(total).sum() - own) / max(count * (count - 1), 1)
    return found


def add_measures(
    sums: Arrays,
    candidates: Candidates,
    formulas: Sequence[Formula],
    users: Array,
    relevant: Array,
    traits: ItemTraits,
    at: int,
) -> None:
    """`relevant` counts the relevant items of each user of `candidates`."""
    rows, programs = candidates.rows, Programs.of(formulas, candidates.terminals)
    widest = int(rows.lengths.max(initial=1))

    def measure(span: slice) -> Arrays:
        own, space = users[span], workspace(programs, widest)
        places = np.full((len(own), len(formulas), at), -1, np.int32)
        for lists, user in zip(places, own.tolist(), strict=True):
            _lists(programs, candidates.table(user), rows.of(user)[1], space, lists)
        cells = np.where(places < 0, -1, places + rows.starts[own, None, None])
        items, hits = np.append(rows.items, -1)[cells], np.append(rows.values, 0)[cells]
        weights = DISCOUNT ** np.arange(at) * (items >= 0)
        ndcg = hits @ gains(at) / ideal_gains(relevant[own], at)[:, None]
        found = (
            ndcg,
            (weights * traits.novelty[items]).sum(2) / np.maximum(weights.sum(2), 1),
            _diversity(items.reshape(-1, at), traits.directions).reshape(ndcg.shape),
            hits.sum(2) / relevant[own, None],
            hits.mean(2),
            hits.any(2),
        )
        listed, counted = np.zeros_like(sums["listed"]), (items >= 0) & (traits.counted[items] >= 0)
        np.add.at(listed, (np.nonzero(counted)[1], traits.counted[items[counted]]), 1)
        squares = np.square(ndcg - ndcg[:, :1]).sum(0)
        return {"sums": np.sum(found, 1).T, "squares": squares, "listed": listed}

    for part in in_parallel(measure, blocks(len(users), 512)):
        for name, each in part.items():
            sums[name] += each
    sums["sizes"] += len(users), relevant[users].sum(), rows.user_sums(rows.values)[users].sum()
