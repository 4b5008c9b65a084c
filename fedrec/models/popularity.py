"""The same list for everyone: the items that most users have."""

from typing import Self

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.pair_tables import core_places
from fedrec.data.histories import Histories
from fedrec.models.scorer import Contributions, Lists, Scorer, best_of


class Popularity(Scorer):
    def __init__(self, counts: Array) -> None:
        self._counts = counts.astype(np.float32)

    @property
    def counts(self) -> Array:
        return self._counts

    def as_arrays(self) -> Arrays:
        return {"counts": self.counts}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["counts"])

    def score(self, users: Histories) -> Array:
        return np.tile(self.counts, (len(users), 1))

    def best(
        self, users: Histories, n: int, excluded: Rows, losing_ties: Rows | None = None
    ) -> Lists:
        """Only items as popular as the last that a list could need are looked at."""
        needed = min(n + int(excluded.lengths.max(initial=0)), len(self.counts))
        head = np.flatnonzero(self.counts >= np.partition(self.counts, -needed)[-needed])
        places = core_places(head, len(self.counts) + 1)
        excluded = excluded._replace(items=places[excluded.items])
        ties = losing_ties and losing_ties._replace(items=places[losing_ties.items])
        found = best_of(
            np.tile(self.counts[head], (len(users), 1)), n, excluded, self.preferred[head], ties
        )
        return Lists(
            np.where(found.items < 0, -1, head[found.items]).astype(np.int32), found.scores
        )

    def split(self, users: Histories, items: Array) -> Contributions:
        shares = np.zeros((len(users.rows.items), len(items)))
        return Contributions(self.counts[items], shares, np.zeros(len(items)))
