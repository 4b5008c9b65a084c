"""The default ranker on ratings: what people with this history take up, and will also like."""

from typing import Self

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, prefixed, unprefixed
from fedrec.data.histories import DISLIKED_STARS, Histories
from fedrec.models.graph.scorer import ItemGraph
from fedrec.models.scorer import Contributions, Scorer
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.scorer import PredictedRating
from fedrec.models.svdpp.shares import scores_without_each

RATING_POWER = 2


def rating_factor(stars: Array) -> Array:
    factor: Array = np.maximum(stars, 1)
    np.minimum(factor, 5, out=factor)  # a block of scores is too large to copy lightly
    factor /= 5
    factor **= RATING_POWER
    return factor


def blended(graph_scores: Array, stars: Array) -> Array:
    scores = rating_factor(stars)
    scores *= graph_scores
    scores[stars < DISLIKED_STARS] = -np.inf
    return scores


class Blend(Scorer):
    """The graph's score times a power of the predicted rating. A predicted dislike is left out."""

    def __init__(self, graph: ItemGraph, rating: PredictedRating) -> None:
        self.graph, self.rating = graph, rating

    @property
    def counts(self) -> Array:
        return self.graph.counts

    def as_arrays(self) -> Arrays:
        return prefixed("graph", self.graph.as_arrays()) | prefixed(
            "model", self.rating.as_arrays()
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        rating = PredictedRating.from_arrays(unprefixed("model", arrays))
        return cls(ItemGraph(unprefixed("graph", arrays)), rating)

    def fold_in(self, histories: Histories) -> tuple[Histories, UserVectors]:
        return histories, self.rating.fold_in(histories)

    def score(self, users: tuple[Histories, UserVectors]) -> Array:
        return blended(self.graph.score(users[0]), users[1].score_all())

    def split(self, users: tuple[Histories, UserVectors], items: Array) -> Contributions:
        (history, vectors), model = users, self.rating.model
        parts = self.graph.split(history, items)
        graph = parts.baseline + parts.shares.sum(0)
        scores = graph * rating_factor(vectors.score(Rows.of_table(items[None])))
        without = rating_factor(scores_without_each(model, history.stars, items))
        shares = scores - (graph - parts.shares) * without
        baseline = parts.baseline * rating_factor(model.offsets[items])
        return Contributions(baseline, shares, scores - baseline - shares.sum(0))
