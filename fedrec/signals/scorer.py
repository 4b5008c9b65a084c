"""What evaluation, serving and explanation need of anything that ranks items."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import kernel
from fedrec.compute.top_n import BLOCK_CELLS, Lists, best_of, tiers
from fedrec.data.catalogue import plain
from fedrec.data.histories import LIKED_STARS, Histories

POPULAR, AS_A_WHOLE = "Popular with other users", "Suits your history as a whole"
NO_ENTRY, MIDDLING = -1, -2  # in place of a cited entry


class Contributions(NamedTuple):
    """For some items: baseline + the sum of the shares + together = the score."""

    baseline: Array  # the score of someone with no history
    shares: Array  # [history entries, items]: how far the score falls without that entry
    together: Array  # what the entries say only jointly


class Reason(NamedTuple):
    text: str
    cited: int = -1  # the history entry that it names


class Scorer(ABC):
    """A score of minus infinity keeps an item out of every list."""

    counts: Array  # how many users have each item in their training history
    in_stars = False  # such scores are shown in the data's units

    @abstractmethod
    def score(self, histories: Histories) -> Array:
        """[users, items]. The caller may change the result."""

    @abstractmethod
    def contributions(self, history: Histories, items: Array) -> Contributions:
        """One user's scores of these items, by history entry."""

    @abstractmethod
    def reasons(self, history: Histories, items: Array, titles: Sequence[str]) -> list[Reason]:
        """In words that the user may see."""

    def similar(self, item: int) -> Array:
        """How well each item goes with this one. A run's usual ranker has this."""
        raise NotImplementedError

    @property
    def preferred(self) -> Array:
        """The items that may top a list. The others only fill one up."""
        return np.asarray(self.counts > 0)

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists:
        """The users' lists of `allowed` items, without those that are `excluded` for each."""
        return best_of(
            self.score(histories), n, excluded, tiers(self.preferred, allowed), losing_ties
        )

    def blocks(self, users: int) -> list[Array]:
        return user_blocks(users, len(self.counts))


def user_blocks(users: int, cells_each: int) -> list[Array]:
    size = max(1, BLOCK_CELLS // cells_each)
    return [np.arange(span.start, span.stop) for span in blocks(users, size)]


@kernel
def _largest(shares: Array, barred: Array, bars: Array) -> Array:
    entries = np.empty(len(bars), np.int64)
    for item in range(len(bars)):
        entries[item] = NO_ENTRY
    for entry in range(len(barred)):
        for item in range(0 if barred[entry] else len(bars)):
            if shares[entry, item] > bars[item]:
                bars[item], entries[item] = shares[entry, item], entry
    return entries


def largest_shares(shares: Array, history: Histories, above: Array | float = 0) -> list[int]:
    """For each item, the entry to cite. Only a liked one is; if the item is lifted by nothing but
    middling ratings, that is `MIDDLING`."""
    shares, middling = np.ascontiguousarray(shares, np.float64), history.stars.values < LIKED_STARS
    entries = _largest(shares, middling, np.zeros(shares.shape[1]) + above)
    if entries.min(initial=0) < 0 and middling.any():
        lifted = _largest(shares, history.disliked, np.zeros(shares.shape[1]) + above) >= 0
        entries[(entries < 0) & lifted] = MIDDLING
    return list(entries.tolist())


def citing(
    history: Histories, entry: int, titles: Sequence[str], words: str = "", general: str = POPULAR
) -> Reason:
    """`words` hold {} for the entry's title. Without them, the usual ones."""
    if entry < 0:
        return Reason(AS_A_WHOLE if entry == MIDDLING else general)
    title = titles[history.rows.items.item(entry)]
    if words or history.scale is None:
        return Reason((words or "Goes with {}").format(title), entry)
    rating = plain(history.rows.values.item(entry))
    return Reason(f"Because you liked {title}: you gave it {rating:g}", entry)
