"""The item graph on a faded history, in which older entries weigh less. Nothing is uploaded."""

from functools import cached_property
from typing import Any

from fedrec.compute.arrays import Array
from fedrec.data.histories import Histories
from fedrec.signals.base import LinearSignal
from fedrec.signals.graph import Graph
from fedrec.signals.views import by_steps


class GraphRecent(LinearSignal):
    name, needs = "graph_recent", (Graph, "times")
    reason = "Goes with {}, one of your latest"
    decay = 0.9

    @cached_property
    def matrix(self) -> Any:
        return self.signals[Graph].matrix

    def weights(self, histories: Histories) -> Array:
        return by_steps(histories, self.decay)


class GraphLast(GraphRecent):
    name, decay = "graph_last", 0.5


class GraphByDate(GraphRecent):
    name, reason = "graph_by_date", ""

    def weights(self, histories: Histories) -> Array:
        return self.view("by date", histories)


SIGNALS = (GraphRecent, GraphLast, GraphByDate)
