"""One trained state of a run. Its files are read when first needed, or all at once by `load`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Scale
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.models.scorer import Scorer
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.weights import Weights
from fedrec.serving.rankers import Rankers
from fedrec.store.client import ClientStore
from fedrec.store.files import damaged
from fedrec.store.run import RunFolder

if TYPE_CHECKING:
    from fedrec.guard.context import Statistics

RANKERS = ("graph", "rating", "guard", "popularity")


class LocalClient:
    """A client whose folder is on this machine."""

    def __init__(self, folder: RunFolder, model: Weights | None) -> None:
        self.store, self.model = ClientStore(folder), model
        self.formula: Scorer | None = None
        self.grades: Array | None = None

    @property
    def shard(self) -> Shard:
        return self.store.shard

    @cached_property
    def rows(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.shard.users)}

    @cached_property
    def vectors(self) -> UserVectors:
        assert self.model
        saved = self.store.read("users")
        if saved["round"] != self.model["round"] or len(saved["vectors"]) != len(self.shard.users):
            raise FedrecError(
                f"{self.store.path} is from another round. Finish the run with --resume."
            )
        return UserVectors(self.model, self.shard.stars, saved["vectors"])


class Snapshot:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.stamp, self.files = run, run.stamp(), run.public()
        self.settings, self.catalogue = run.settings(), self.files.catalogue()
        self.is_events = self.settings.feedback == "events"
        model = None if self.is_events else self.files.read("model")
        self.rankers = Rankers(
            model, None if self.settings.lists == "off" else self.files.read("graph")
        )
        self.model = self.rankers.model
        self.scale: Scale | None = self.model.scale if self.model else None
        self.counts = self.rankers.scorers["popularity"].counts
        if len(self.catalogue) != len(self.counts):
            raise damaged(self.files.path / "catalogue.json", "it does not fit the model")
        self.has_formula = self.files.has("ranker")
        self.open_clients()

    def open_clients(self) -> None:
        self.clients = [LocalClient(folder, self.model) for folder in self.run.clients()]

    def load(self) -> None:
        """Read everything now, so that a later training in this folder changes nothing here."""
        for client in self.clients:
            _ = client.rows, client.shard.histories, self.model and client.vectors
            if self.has_formula:
                self.scorer("guard", client)
        if self.run.stamp() != self.stamp:
            raise FedrecError(f"{self.run.path} changed while it was read. Try again.")

    def require_ratings(self, what: str) -> Weights:
        if self.model is None:
            raise FedrecError(f"{what} needs ratings, and {self.run.path} was trained on events.")
        return self.model

    @cached_property
    def _tables(self) -> Arrays:
        return self.files.read("ranker")

    @cached_property
    def _statistics(self) -> Statistics:
        from fedrec.guard.context import Statistics

        graph = self.rankers.graph if "candidates" in self._tables else None
        return Statistics(self.model, graph, self._tables, self.catalogue)

    def formula_behind(self, ranker: str) -> str | None:
        """After GUARD the default list always has a formula: if none won, the terminal `graph`."""
        if ranker == "guard":
            return str(self._tables["formula"])
        return "graph" if self.has_formula and ranker == self.ranker_name(None) else None

    @property
    def ranker_names(self) -> list[str]:
        return ["guard"] * self.has_formula + list(self.rankers.scorers)

    def ranker_name(self, asked: str | None) -> str:
        if asked is None:
            serves = self.has_formula and bool(self._tables.get("serves", True))
            return "guard" if serves else next(iter(self.rankers.scorers))
        if asked not in RANKERS:
            raise FedrecError(f"--ranker {asked}: choose from {', '.join(self.ranker_names)}.")
        if asked == "rating":
            self.require_ratings("--ranker rating")
        if asked == "guard" and not self.has_formula:
            raise FedrecError(
                f"{self.run.path} has no formula yet. Evolve one with `fedrec guard`."
            )
        if asked not in self.ranker_names:
            raise FedrecError(
                f"{self.run.path} has no item graph. Train again without --lists off."
            )
        return asked

    def scorer(self, name: str, client: LocalClient | None) -> Scorer:
        """The paper's terminals look for neighbours among the users of one client."""
        if name != "guard":
            return self.rankers.scorers[name]
        if client and client.formula:
            return client.formula
        from fedrec.guard.context import Peers
        from fedrec.guard.ranker import FormulaRanker

        stars = client.shard.stars if client else Rows.of_table(np.zeros((0, 0)))
        try:
            ranker = FormulaRanker(Peers(stars, self._statistics))
        except FedrecError as error:
            raise FedrecError(f"{self.files.file('ranker')}: {error}") from None
        if client:
            client.formula = ranker
        return ranker
