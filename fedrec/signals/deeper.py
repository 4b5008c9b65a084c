"""A deeper filter: the graph once more, on a user's best items. It needs no further upload."""

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import top_items
from fedrec.data.histories import Histories
from fedrec.signals.base import Signal, Signals
from fedrec.signals.graph import Graph
from fedrec.signals.scorer import Contributions

STEPPING_ITEMS = 200


class Deeper(Signal):
    """It doubles a list's time for a small gain, so it is for formulas, and not in the blend."""

    name, needs = "deeper", (Graph,)

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return signals.has(Graph) and not signals.has("times")

    def _first_step(self, histories: Histories) -> Rows:
        graph = self.signals[Graph]
        scores = graph.product(histories, graph.weights(histories))
        best = top_items(scores, histories.rows, None, STEPPING_ITEMS)
        rows = Rows.of_table(best, np.take_along_axis(scores, best, 1))
        return rows.where((rows.items >= 0) & (rows.values > 0))

    def score(self, histories: Histories) -> Array:
        return np.asarray(self.signals[Graph].matrix.apply(self._first_step(histories)))

    def contributions(self, history: Histories, items: Array) -> Contributions:
        """The items of the first step stay as they are."""
        graph, between = self.signals[Graph], self._first_step(history).items
        shares = graph.product_shares(history, graph.weights(history), between)
        nothing = np.zeros(len(items))
        return Contributions(nothing, shares @ graph.matrix.cells(between, items), nothing)
