"""Hits, novelty and diversity of many formulas, summed over a client's cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.guard.formulas.formula import Formula
from fedrec.guard.formulas.program import Programs, run, workspace
from fedrec.guard.paper.cases import Negatives

LIST_LENGTH = 20
DISCOUNT = 0.85
USERS_A_TASK = 16


class ListMeasures(NamedTuple):
    """To measure a list: each item's novelty, its place in the core, and the distances."""

    novelty: Array
    places: Array
    distances: Array  # square; its last row and column serve the items outside the core


def list_weights() -> tuple[Array, Array]:
    """For a list of each length: the weight of a position, and of an unordered pair of them."""
    positions = np.zeros((LIST_LENGTH + 1, LIST_LENGTH))
    pairs = np.zeros((LIST_LENGTH + 1, LIST_LENGTH, LIST_LENGTH))
    for length in range(1, LIST_LENGTH + 1):
        rank = np.arange(length)
        positions[length, :length] = DISCOUNT**rank / (DISCOUNT**rank).sum()
        others = DISCOUNT ** (np.maximum(1, rank - rank[:, None]) - 1) * (1 - np.eye(length))
        others *= positions[length, :length, None] / np.maximum(others.sum(1, keepdims=True), 1e-9)
        pairs[length, :length, :length] = others + others.T
    return positions.astype(np.float32), pairs.astype(np.float32)


@kernel
def _best(scores: Array, peaks: Array, best: Array, best_scores: Array) -> int:
    """The top of `scores` in order; the earlier one wins a tie. Returns how many there are."""
    size, floor = len(best), np.float32(-np.inf)
    lanes = len(peaks)
    if len(scores) >= 4 * lanes:
        # Each lane's peak is another item, so the 20th highest peak bounds the list from below.
        peaks[:] = floor
        for first in range(0, len(scores) - lanes + 1, lanes):
            part = scores[first : first + lanes]
            for lane in range(lanes):
                peaks[lane] = part[lane] if part[lane] > peaks[lane] else peaks[lane]
        for peak in peaks:
            as_high = np.int32(0)
            for lane in range(lanes):
                as_high += np.int32(peaks[lane] >= peak)
            floor = peak if as_high >= size and peak > floor else floor
    count = 0
    for item in range(len(scores)):
        score = scores[item]
        if score < floor or (count == size and score <= best_scores[size - 1]):
            continue
        count = min(count + 1, size)
        place = count - 1
        while place and score > best_scores[place - 1]:
            best[place], best_scores[place] = best[place - 1], best_scores[place - 1]
            place -= 1
        best[place], best_scores[place] = item, score
    return count


@kernel
def _novelty_and_diversity(
    listed: Array, length: int, measures: ListMeasures, positions: Array, pairs: Array
) -> tuple[float, float]:
    novelty = diversity = np.float32(0)
    for a in range(length):
        novelty += positions[length, a] * measures.novelty[listed[a]]
        row = np.uint32(measures.places[listed[a]])
        for b in range(a):
            diversity += (
                pairs[length, a, b] * measures.distances[row, np.uint32(measures.places[listed[b]])]
            )
    return float(novelty), float(diversity)


@kernel
def _score_user(
    programs: Programs, values: Array, items: Array, negatives: int, measures: ListMeasures,
    positions: Array, pairs: Array, scratch: Array, stack: Array, sums: Array,
) -> None:  # fmt: skip
    size = positions.shape[1]
    best, best_scores = np.empty(size, np.int32), np.empty(size, np.float32)
    listed, peaks = np.empty(size + 1, np.int32), np.empty(64, np.float32)
    for index in range(len(sums)):
        scores = run(programs, index, values, scratch, stack)
        count, misses = _best(scores[:negatives], peaks, best, best_scores), 0
        for target in range(negatives, len(items)):
            rank = count
            while rank and scores[target] > best_scores[rank - 1]:  # a tie goes against the target
                rank -= 1
            if rank == size:
                misses += 1
                continue
            for place in range(count):
                listed[place + (place >= rank)] = items[best[place]]
            listed[rank] = items[target]
            novelty, diversity = _novelty_and_diversity(
                listed, min(count + 1, size), measures, positions, pairs
            )
            sums[index, 0] += 1
            sums[index, 1] += novelty
            sums[index, 2] += diversity
        if misses:
            for place in range(count):
                listed[place] = items[best[place]]
            novelty, diversity = _novelty_and_diversity(listed, count, measures, positions, pairs)
            sums[index, 1] += misses * novelty
            sums[index, 2] += misses * diversity


@dataclass(frozen=True)
class Cases:
    """Negatives and targets with their terminals.

    Each user's values lie together, a row a terminal.
    """

    negatives: Negatives
    terminals: list[str]
    values: Array

    @property
    def count(self) -> int:
        return len(self.negatives.items) - int(self.negatives.counts.sum())

    def of(self, user: int) -> tuple[Array, Array]:
        start, end = self.negatives.starts[user : user + 2]
        rows = len(self.terminals)
        block = self.values[rows * start : rows * end].reshape(rows, end - start)
        return block, self.negatives.items[start:end]

    def score(self, formulas: Sequence[Formula], measures: ListMeasures) -> Array:
        """For each formula, the sums over cases of hits, novelty and diversity."""
        programs, weights = Programs.of(formulas, self.terminals), list_weights()
        negatives = self.negatives.counts
        widest = int(np.diff(self.negatives.starts).max(initial=1))

        def score_users(users: slice) -> Array:
            sums, space = np.zeros((len(formulas), 3)), workspace(programs, widest)
            for user in range(users.start, users.stop):
                _score_user(
                    programs, *self.of(user), negatives[user], measures, *weights, *space, sums
                )
            return sums

        parts = in_parallel(score_users, blocks(len(negatives), USERS_A_TASK))
        return np.asarray(sum(parts, np.zeros((len(formulas), 3))))
