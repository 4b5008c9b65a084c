"""The interface that makes all rankers interchangeable in evaluation, serving and explanation."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.top_n import top_items
from fedrec.data.histories import Histories

BLOCK_CELLS = 2**24  # the most scores, users times items, that exist at a time


class Contributions(NamedTuple):
    """For some items: baseline + the sum of the shares + together = the score."""

    baseline: Array  # the score of someone with no history
    shares: Array  # [history entries, items]: how far the score falls without that entry
    together: Array  # what the entries say only jointly


class Lists(NamedTuple):
    """[users, n]. A short list is padded with item -1."""

    items: Array
    scores: Array


class Scorer(ABC):
    """A score of minus infinity keeps an item out of every list."""

    @property
    @abstractmethod
    def counts(self) -> Array:
        """How many users have each item in their training history."""

    @abstractmethod
    def as_arrays(self) -> Arrays: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...

    def fold_in(self, histories: Histories) -> Any:
        """What this scorer needs to know of some users, whether it was trained on them or not."""
        return histories

    @abstractmethod
    def score(self, users: Any) -> Array:
        """[users, items], for users that were folded in. The caller may change the result."""

    @abstractmethod
    def split(self, users: Any, items: Array) -> Contributions:
        """Split the scores of one user who was folded in."""

    @property
    def preferred(self) -> Array:
        """The items that may top a list. The others only fill one up."""
        return np.asarray(self.counts > 0)

    def best(self, users: Any, n: int, excluded: Rows, losing_ties: Rows | None = None) -> Lists:
        """The lists of users who were folded in, without the items that are `excluded` for each."""
        return best_of(self.score(users), n, excluded, self.preferred, losing_ties)

    def blocks(self, users: int) -> list[Array]:
        size = max(1, BLOCK_CELLS // len(self.counts))
        return [np.arange(span.start, span.stop) for span in blocks(users, size)]


def best_of(
    scores: Array, n: int, excluded: Rows, preferred: Array, losing_ties: Rows | None = None
) -> Lists:
    if losing_ties is not None:
        known = losing_ties.items >= 0
        cells = losing_ties.owners[known], losing_ties.items[known]
        scores[cells] = np.nextafter(scores[cells], np.float32(-np.inf))
    items = top_items(scores, excluded, preferred, n)
    return Lists(items, scores[np.arange(len(items))[:, None], items])
