"""A run's scorers, by the names that `--ranker` takes."""

from fedrec.compute.arrays import Arrays
from fedrec.models.blend import Blend
from fedrec.models.graph.scorer import ItemGraph
from fedrec.models.popularity import Popularity
from fedrec.models.scorer import Scorer
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.scorer import PredictedRating
from fedrec.models.svdpp.weights import Weights


class Rankers:
    FILES = ("model", "graph", "ranker")

    def __init__(
        self, model: Arrays | None, graph: Arrays | None, known: UserVectors | None = None
    ) -> None:
        self.model = Weights(model) if model else None
        self.graph = ItemGraph(graph) if graph else None
        self.users = float(graph["users"][0]) if graph else 0.0
        rating = PredictedRating(self.model, known) if self.model else None
        self.scorers: dict[str, Scorer] = {}
        if self.graph:
            self.scorers["graph"] = Blend(self.graph, rating) if rating else self.graph
        if rating:
            self.scorers["rating"] = rating
        self.scorers["popularity"] = Popularity(next(iter(self.scorers.values())).counts)
