"""Scoring GUARD's formulas across the federation. The server sees only sums."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.histories import LIKED_STARS
from fedrec.errors import FedrecError
from fedrec.federation.protocol import Packet
from fedrec.guard import list_terminals, tasks
from fedrec.guard.context import Statistics
from fedrec.guard.evaluator import LIST_LENGTH
from fedrec.guard.formula import Formula, text
from fedrec.guard.tables import build_tables
from fedrec.guard.terminals import BASELINES, plug_in_terminals, terminal_names
from fedrec.guard.time_tables import build_time_tables
from fedrec.lists.build import final_graph
from fedrec.models.graph.scorer import ItemGraph
from fedrec.models.svdpp.weights import Weights
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from fedrec.strategies import strategy_named
from fedrec.strategies.baseline import fit_baseline
from server.federation import Aggregator
from server.training import earlier_model, train

log = logging.getLogger("fedrec")
FEWEST_CASES = 20
POOL_SAMPLES = 5  # the search draws its fresh samples from this many times their size
# The paper's terminals cost a pass over the catalogue for each user, and l1_vote one for each pair.
SAMPLED_CELLS, L1_ITEMS = 4e8, 50_000


def sampled_figures(fitness: Array | list[float]) -> dict[str, float]:
    recall, novelty, diversity = map(float, fitness)
    precision = recall / LIST_LENGTH
    return {"precision": precision, "recall": recall, "novelty": novelty, "diversity": diversity}


class FederatedEvaluator:
    """What both protocols share. `validation` is the federation with its validation rows held
    out.
    """

    held_out, default_stars = "sampled", 5.0

    def __init__(
        self, federation: Aggregator, settings: GuardSettings, on_step: Callable[[str], None]
    ) -> None:
        self.federation, self.settings, self.on_step = federation, settings, on_step
        self.validation, files = federation.holding_out(self.held_out), federation.run.server
        self.catalogue = files.catalogue()
        self.model = Weights(files.read("model")) if files.has("model") else None
        if self.model is None and settings.relevant is not None:
            raise FedrecError("--relevant needs ratings, and this run holds events. Leave it out.")
        self.cases: dict[str, int] = {}
        self.terminals: list[str] = []
        self.sources: dict[str, str] = {}

    def stars(self, otherwise: float) -> float:
        given = self.settings.relevant
        return (
            otherwise
            if given is None or not self.model
            else float(self.model.scale.to_stars(given))
        )

    def relevant(self, otherwise: float) -> float | None:
        """In the data's units."""
        if self.settings.relevant is not None or not self.model:
            return self.settings.relevant
        return float(self.model.scale.from_stars(otherwise))

    def users_with_cases(self, federation: Aggregator, stars: float) -> int:
        return round(federation.sum(tasks.CENSUS, everyone=True, relevant=stars)["census"][1])

    def begin(self, resume: bool) -> None:
        total = self.validation.sum(
            tasks.CENSUS, everyone=True, relevant=self.stars(self.default_stars)
        )
        cases, self.users = map(round, total["census"].tolist())
        if cases < FEWEST_CASES:
            raise FedrecError(
                f"Only {cases} validation row(s) are relevant, and GUARD needs {FEWEST_CASES}. "
                + (
                    "Lower --relevant, or train on more ratings."
                    if self.model
                    else "Train on more."
                )
            )
        if not resume:
            self.tidy()

    def tidy(self) -> None:
        self.federation.run.server.clear_work("guard")
        self.federation.tell("clear", Packet({"job": "guard"}))

    def publish(self, name: str, arrays: Arrays) -> str:
        self.federation.publish(f"guard.{name}", arrays)
        return f"guard.{name}"

    def retrained(self) -> Weights:
        """The run's model again, without the validation rows."""
        assert self.model
        self.on_step("Training again without the validation rows")
        settings, earlier = self.federation.settings, None
        if settings.init_from and RunFolder(Path(settings.init_from)).has("run"):
            earlier = earlier_model(settings, self.catalogue)
        elif settings.init_from:
            log.warning("%s is gone, so GUARD's own model starts from scratch.", settings.init_from)
        strategy = strategy_named(settings.strategy)(
            self.validation, self.catalogue, self.model.scale
        )
        return train(
            strategy, self.validation, "guard.checkpoint", lambda rounds: None, earlier
        ).state.model

    def paper_tables(self, federation: Aggregator, pairs: bool = True) -> Arrays:
        self.on_step("Summing item statistics")
        return build_tables(federation, len(self.catalogue), self.settings, pairs)

    def sampled(
        self, federation: Aggregator, formulas: list[Formula], most_users: float, **config: Any
    ) -> Array:
        """[formulas, (recall, novelty, diversity)], by the paper's protocol."""
        stars, part = self.stars(5.0), "test" if federation.held_out == "test" else "validation"
        users = self.users if "terminals" in config else self.users_with_cases(federation, stars)
        share = min(most_users, SAMPLED_CELLS / len(self.catalogue)) / max(users, 1)
        total = federation.sum(
            tasks.SAMPLED_HITS, everyone=True, formulas=list(map(text, formulas)), relevant=stars,
            share=share, **config,
        )  # fmt: skip
        self.cases[part] = round(total["cases"][0])
        return np.asarray(total["sums"] / max(self.cases[part], 1))

    def sampled_test(
        self, formulas: dict[str, Formula], sources: dict[str, str]
    ) -> dict[str, dict[str, float]]:
        """The baselines are scored with the formulas."""
        self.on_step("Scoring the test part among sampled items")
        named = formulas | {name: (terminal,) for name, terminal in BASELINES.items()}
        fitness = self.sampled(
            self.federation, list(named.values()), self.settings.test_users,
            sources=sources, measures=sources["tables"],
        )  # fmt: skip
        return (
            dict(zip(named, map(sampled_figures, fitness), strict=True))
            if self.cases["test"]
            else {}
        )


class SampledEvaluator(FederatedEvaluator):
    """The paper's protocol: a held-out item among 1,000 that its user never rated."""

    def prepare(self) -> None:
        if self.model is None:
            raise FedrecError(
                f"--variant {self.settings.variant} needs ratings, and this run holds events."
            )
        names = terminal_names(self.settings.terminals)
        self.terminals = [
            name for name in names if name != "l1_vote" or len(self.catalogue) <= L1_ITEMS
        ]
        if self.settings.terminals == "extended":
            model = self.retrained()
        else:
            model = fit_baseline(self.validation, len(self.catalogue), self.model.scale)
        self.sources = {"model": self.publish("model", model.arrays)}
        self.sources["tables"] = self.publish("tables", self.paper_tables(self.validation))
        self.on_step("Computing terminals")

    def validate(self, formulas: list[Formula]) -> Array:
        fitness = self.sampled(
            self.validation, formulas, self.settings.sample_users,
            sources=self.sources, measures=self.sources["tables"], terminals=self.terminals,
        )  # fmt: skip
        if not self.cases["validation"]:
            raise FedrecError("No user with a validation case was drawn. Raise --sample-users.")
        return fitness

    def test(self, formulas: dict[str, Formula], tables: Arrays) -> dict[str, dict[str, float]]:
        return self.sampled_test(
            formulas, {"model": "model", "tables": self.publish("final", tables)}
        )


class ListEvaluator(FederatedEvaluator):
    """The default protocol: the NDCG of the lists that would be served."""

    held_out, default_stars = "validation", LIKED_STARS

    def prepare(self) -> None:
        self.graph = ItemGraph(self.federation.run.server.read("graph"))
        model = self.retrained() if self.model else None
        self.on_step("Building the item graph without the validation rows")
        mix = {name: self.graph.arrays[name] for name in ("mix", "mix_names")}
        graph = final_graph(self.validation, len(self.catalogue), mix)
        self.sources = {"graph": self.publish("graph", graph.as_arrays())}
        self.sources |= {"model": self.publish("model", model.arrays)} if model else {}
        tables = build_time_tables(self.validation, graph, self.sources["graph"])
        self.sources["tables"] = self.publish("tables", tables)
        self.terminals = list_terminals.available(Statistics(model, graph, tables, self.catalogue))
        self.terminals += plug_in_terminals()
        self.on_step("Computing terminals")

    def ndcg(
        self, formulas: list[Formula], users: str, sample: int | None = None
    ) -> tuple[Array, Array]:
        """Each formula's mean NDCG, and the standard error of its difference from the first's."""
        wanted = self.settings.sample_users
        pool = min(self.users, POOL_SAMPLES * wanted)
        total = self.validation.sum(
            tasks.NDCG, everyone=True, formulas=list(map(text, formulas)), terminals=self.terminals,
            sources=self.sources, relevant=self.stars(LIKED_STARS), share=pool / self.users,
            users=users, draw=sample, sample_share=min(0.5, wanted / pool),
        )  # fmt: skip
        return _mean_and_error(total["ndcg"], total["squares"], total["users"][0])

    def test(self, formulas: dict[str, Formula], sources: dict[str, str]) -> dict[str, Any]:
        """The first formula is the one that the others are compared with."""
        self.on_step("Scoring the test part")
        stars = self.stars(LIKED_STARS)
        share = self.settings.test_users / max(self.users_with_cases(self.federation, stars), 1)
        total = self.federation.sum(
            tasks.LIST_MEASURES, everyone=True, formulas=list(map(text, formulas.values())),
            sources=sources, relevant=stars, share=share,
        )  # fmt: skip
        (users, relevant, found), sums = total["sizes"].round().tolist(), total["sums"]
        if not users:
            return {"users": 0, "drawn_none": share < 1, "missed": None, "rows": {}}
        errors = _mean_and_error(sums[:, 1], sums[:, 3], users)[1]
        keys, means = (
            ("recall", "ndcg", "hit_rate", "ndcg_error"),
            np.column_stack([sums[:, :3] / users, errors]),
        )
        rows = {
            name: dict(zip(keys, row, strict=True))
            for name, row in zip(formulas, means.tolist(), strict=True)
        }
        return {"users": int(users), "missed": 1 - found / relevant, "rows": rows}


def _mean_and_error(sums: Array, squares: Array, users: float) -> tuple[Array, Array]:
    means = sums / max(users, 1)
    variances = np.maximum(squares / max(users, 1) - np.square(means - means[0]), 0)
    return means, np.sqrt(variances / max(users - 1, 1))
