"""Ranking by predicted rating."""

from typing import Self

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.histories import Histories
from fedrec.models.scorer import Contributions, Scorer
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.shares import scores_without_each
from fedrec.models.svdpp.solve import solved
from fedrec.models.svdpp.weights import Weights


class PredictedRating(Scorer):
    """Scores are unclipped stars."""

    def __init__(self, model: Weights, known: UserVectors | None = None) -> None:
        """With the vectors of a client's users `known`, it scores those users and no others."""
        self.model, self.known = model, known

    @property
    def counts(self) -> Array:
        return self.model["counts"]

    @property
    def preferred(self) -> Array:
        return self.model.well_rated

    def as_arrays(self) -> Arrays:
        return self.model.arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Weights(arrays))

    def fold_in(self, histories: Histories) -> UserVectors:
        if self.known is not None and histories.client_rows is not None:
            return self.known.take(histories.client_rows)
        return solved(self.model, histories.stars)

    def score(self, users: UserVectors) -> Array:
        return users.score_all()

    def split(self, users: UserVectors, items: Array) -> Contributions:
        scores = users.score(Rows.of_table(items[None]))
        shares = scores - scores_without_each(self.model, users.stars, items)
        baseline = self.model.offsets[items]
        return Contributions(baseline, shares, scores - baseline - shares.sum(0))
