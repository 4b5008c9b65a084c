"""The item graph. With x the strengths of a user's history and W the graph's matrix,

    score = x W + a trace of popularity - a small penalty beside each disliked item

On ratings that is multiplied by a power of the predicted rating: what people with this history
take up, and will also like. A predicted dislike is left out.
"""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.item_matrix import sparse_cells
from fedrec.compute.parallel import kernel
from fedrec.compute.simd import Width, width_of
from fedrec.compute.sparse import add_sparse_product
from fedrec.data.histories import DISLIKED_STARS, Histories
from fedrec.federation.tasks import Federation
from fedrec.graph import build, tasks
from fedrec.signals.base import LinearSignal, Signals
from fedrec.signals.scorer import Contributions, largest_shares
from fedrec.signals.views import EVERY_VIEW

# A good item scores about 1. Popularity orders the items of which a history says nothing, and the
# penalty keeps a disliked item's neighbours below those.
POPULARITY = 1e-3
DISLIKE = 1e-2
RATING_POWER = 2


def rating_factor(stars: Array) -> Array:
    return np.asarray((stars.clip(1, 5) / 5) ** RATING_POWER)


@kernel
def _rescale(scores: Array, stars: Array, power: Width) -> None:
    for user in range(len(scores)):
        for item in range(scores.shape[1]):
            rating = stars[user, item]
            factor = min(max(rating, np.float32(1)), np.float32(5)) / np.float32(5)
            score = scores[user, item] * factor ** len(power)
            scores[user, item] = np.float32(-np.inf) if rating < DISLIKED_STARS else score


def rescale_by_predicted_rating(scores: Array, stars: Array) -> None:
    """Multiply by `rating_factor`, and bar each predicted dislike."""
    _rescale(scores, stars, width_of(RATING_POWER))


class Graph(LinearSignal):
    name, tasks = "graph", tasks.TASKS
    views = (*EVERY_VIEW, "rare")
    # The tables of `tune` that `build` finds in `signals.earlier`.
    carried = ("mix", "mix_names", "start", "chose_unweighted")

    def __init__(self, signals: Signals) -> None:
        super().__init__(signals)
        self.rating = signals["rating"] if signals.has("rating") else None
        self._baseline = (POPULARITY * self.counts / max(self.counts.max(), 1)).astype(np.float32)

    @classmethod
    def tune(cls, validating: Federation, signals: Signals) -> Arrays:
        """Its tables without the validation rows, on which it chooses its hyperparameters."""
        return build.tuned_graph(validating, len(signals.catalogue))

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        return build.final_graph(federation, len(signals.catalogue), signals.earlier.get(cls.name))

    def _as_built(self, histories: Histories) -> Histories:
        """Without the weights of events, if the graph did better without them."""
        return histories.unweighted if self.tables.get("unweighted", False) else histories

    def weights(self, histories: Histories) -> Array:
        return super().weights(self._as_built(histories))

    def view(self, name: str, histories: Histories) -> Array:
        return super().view(name, self._as_built(histories))

    @cached_property
    def _near(self) -> Rows | None:
        if "near" not in self.tables:
            return None
        near = Rows.of_table(self.tables["near"], np.full(self.tables["near"].shape, -DISLIKE))
        return near.where(near.items >= 0)

    def penalties(self, histories: Histories, scores: Array | None = None) -> Array:
        """What dislikes take from their neighbours, added to `scores` if those are given."""
        if scores is None:
            scores = np.zeros((len(histories), len(self.counts)), np.float32)
        if self._near and histories.disliked.any():
            add_sparse_product(histories.rows.with_values(histories.disliked), self._near, scores)
        return scores

    def product(self, histories: Histories, weights: Array, onto: Array | None = None) -> Array:
        """A blend is often this graph's own product, which is then worked out once for both."""
        if onto is not None or not np.array_equal(weights, self.weights(histories)):
            return super().product(histories, weights, onto)
        strengths = self._as_built(histories).strengths
        whole = histories.once((self, "product"), lambda: self.matrix.apply(strengths))
        return np.array(whole)

    def score(self, histories: Histories) -> Array:
        scores = self.product(histories, self.weights(histories))
        scores += self._baseline
        scores = self.penalties(histories, scores)
        if self.rating:
            rescale_by_predicted_rating(scores, self.rating.scores(histories))
        return scores

    def penalty_shares(self, history: Histories, items: Array) -> Array:
        shares = np.zeros((len(history.rows.items), len(items)), np.float32)
        if self._near and len(disliked := history.disliked.nonzero()[0]):
            shares[disliked] = sparse_cells(self._near, history.rows.items[disliked], items)
        return shares

    def contributions(self, history: Histories, items: Array) -> Contributions:
        shares, baseline = (
            self.product_shares(history, self.weights(history), items),
            self._baseline[items],
        )
        shares += self.penalty_shares(history, items)
        if not self.rating:
            return Contributions(baseline, shares, np.zeros(len(items)))
        graph = baseline + shares.sum(0)
        stars, without, offsets = self.rating.with_and_without(history, items)
        scores = graph * rating_factor(stars)
        shares = scores - (graph - shares) * rating_factor(without)
        baseline = baseline * rating_factor(offsets)
        return Contributions(baseline, shares, scores - baseline - shares.sum(0))

    def _cited(self, history: Histories, items: Array) -> list[int]:
        parts = self.contributions(history, items)
        return largest_shares(parts.shares, history, parts.baseline)

    def similar(self, item: int) -> Array:
        return np.asarray(self.matrix.apply(Rows.single(np.array([item]), np.ones(1)))[0])
