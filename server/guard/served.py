"""The default search: formulas over the signals, scored on the lists that would be served."""

from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from fedrec.all_signals import FILES, OWN_FILES, build_signals, in_one_file, signals_from
from fedrec.compute.arrays import Array, Arrays
from fedrec.data.histories import LIKED_STARS
from fedrec.graph.build import choices
from fedrec.guard.formulas.formula import Formula, parse, text
from fedrec.guard.formulas.selection import choices_among
from fedrec.guard.formulas.variation import Variation
from fedrec.guard.served import tasks
from fedrec.guard.served.front import evolved_front
from fedrec.guard.served.measures import MEASURES
from fedrec.guard.served.search import FormulaSearch
from fedrec.guard.stored import served_arrays, terminal_signals
from fedrec.guard.terminals import served_terminals
from fedrec.signals.base import Signals
from server.federation import Aggregator
from server.guard.evaluator import FederatedEvaluator
from server.lists import publish_signals

POOL_SAMPLES = 5  # the search draws its fresh samples from this many times their size
# Standard errors by which a formula must beat the default ranker: on the users of the search, and
# on those that it never saw.
MARGINS = {"search": 2.0, "check": 1.0}
FRONT_REACH = 0.04  # how far below --keep the front goes
Figures = dict[str, float]


def _errors(sums: Array, squares: Array, users: float) -> Array:
    """Of each formula's mean difference from the first one's."""
    means = sums / max(users, 1)
    variances = np.maximum(squares / max(users, 1) - np.square(means - means[0]), 0)
    return np.asarray(np.sqrt(variances / max(users - 1, 1)))


def further_tables(federation: Aggregator) -> tuple[Signals, dict[str, Arrays]]:
    """The run's signals with those that only a formula needs, and the tables of the latter."""
    files = federation.run.public()
    signals = signals_from(files.catalogue(), files.read_all(FILES))
    return signals, build_signals(federation, signals, terminal_signals(signals))


def default_formula(federation: Aggregator) -> Formula:
    run = federation.run
    has_blend = run.public().has("blend") or run.read("metrics").get("graph", {}).get("blend")
    return ("blend",) if has_blend else ("graph",)


@dataclass
class Measured:
    figures: list[Figures] = field(default_factory=list)  # of each formula
    users: int = 0
    missed: float | None = None  # the share of relevant items that are not candidates


class ListEvaluator(FederatedEvaluator):
    held_out, default_stars = "validation", LIKED_STARS

    def prepare(self) -> None:
        self.default, self.known = default_formula(self.federation), dict[Formula, Figures]()
        model = self.validation_model()
        self.on_step("Building the signals without the validation rows")
        signals = signals_from(self.catalogue, self.federation.fixed_files() | model)
        signals.earlier = {"graph": choices(self.federation.run.public().read("graph"))}
        build_signals(self.validation, signals, terminal_signals(signals))
        self.sources = {name: self.publish(name, arrays) for name, arrays in model.items()}
        self.sources |= publish_signals(self.federation, signals, "guard.")
        self.terminals = list(dict.fromkeys([*map(str, self.default), *served_terminals(signals)]))
        self.on_step("Computing terminals")

    def _validate(self, task: Any, formulas: list[Formula], users: str, sample: int | None) -> Any:
        wanted = self.settings.sample_users
        pool = min(self.users, POOL_SAMPLES * wanted)
        config = {"terminals": self.terminals, "sources": self.sources, "share": pool / self.users}
        config |= {"users": users, "draw": sample, "sample_share": min(0.5, wanted / pool)}
        return self._sum(self.validation, task, formulas, config)

    def _sum(self, federation: Aggregator, task: Any, formulas: list[Formula], config: Any) -> Any:
        asked: dict[str, Any] = {
            "formulas": list(map(text, formulas)),
            "relevant": self.stars(LIKED_STARS),
        }
        return federation.sum(task, everyone=True, items=len(self.catalogue), **asked, **config)

    def ndcg(
        self, formulas: list[Formula], users: str, sample: int | None = None
    ) -> tuple[Array, Array]:
        """Each formula's mean NDCG, and the standard error of its difference from the first's."""
        total = self._validate(tasks.NDCG, formulas, users, sample)
        count = total["users"][0]
        return total["ndcg"] / max(count, 1), _errors(total["ndcg"], total["squares"], count)

    def fitness(self, formulas: list[Formula], sample: int | None) -> Array:
        return self.ndcg(formulas, "search", sample)[0]

    @staticmethod
    def _measured(total: Any) -> Measured:
        (users, relevant, found), sums = total["sizes"].round().tolist(), total["sums"]
        more = np.mean(total["listed"] > 0.5, axis=1), _errors(sums[:, 0], total["squares"], users)
        table = np.column_stack([sums / max(users, 1), *more]).tolist()
        figures = [
            dict(zip((*MEASURES, "coverage", "ndcg_error"), row, strict=True)) for row in table
        ]
        return Measured(figures, int(users), 1 - found / relevant if users else None)

    def validated(self, formulas: list[Formula]) -> list[Figures]:
        if new := list(dict.fromkeys(each for each in formulas if each not in self.known)):
            found = self._measured(self._validate(tasks.LIST_MEASURES, new, "search", None))
            self.cases["validation"] = found.users
            for formula, figures in zip(new, found.figures, strict=True):
                self.known[formula] = {
                    k: round(v, 6) for k, v in figures.items() if k != "ndcg_error"
                }
        return [self.known[each] for each in formulas]

    def search(self) -> FormulaSearch:
        return FormulaSearch(self.settings, self.terminals)

    def step(self, search: FormulaSearch) -> str:
        search.step(self.fitness)
        return f"NDCG {search.history[-1]['ndcg']:.4f}"

    def _front(
        self, search: FormulaSearch, winner: Formula
    ) -> tuple[list[Formula], dict[str, Formula]]:
        self.on_step("Trading hits against novelty and diversity")

        def objectives(formulas: list[Formula]) -> Array:
            # Rare items alone would be novel lists too, even if everyone got the same ones.
            found = self.validated(formulas)
            return np.array(
                [[f["ndcg"], f["novelty"] * f["coverage"], f["diversity"]] for f in found]
            )

        variation = Variation(self.terminals, search.cap, Random(f"{self.settings.seed}/front"))
        starts = list(dict.fromkeys([winner, self.default]))
        generations, useful = 2 * (search.generations // 4), self.settings.kept_share - FRONT_REACH
        front = evolved_front(starts, variation, objectives, generations, useful)
        floor = self.settings.kept_share * self.validated([self.default])[0]["ndcg"]
        best = next(iter(front.values()))[0]
        choices = choices_among(list(front), front, min(floor / max(best, 1e-9), 1))
        return list(front), choices | {"hits": winner}

    def _judge(self, winner: Formula) -> tuple[bool, dict[str, Figures]]:
        wins, judged = True, {}
        for users, margin in MARGINS.items():
            (default, ndcg), (_, error) = self.ndcg([self.default, winner], users)
            judged[users] = {"default": float(default), "guard": float(ndcg), "error": float(error)}
            wins &= bool(ndcg - default > margin * error)
        return wins, judged

    def _generations(self, search: FormulaSearch) -> list[dict[str, Any]]:
        """With the best and the mean recall, novelty and diversity of some formulas of each."""
        members = [
            [parse(s, search.terminals) for s in each["formulas"]] for each in search.history
        ]
        self.validated([formula for each in members for formula in each])
        tables = [
            np.array(
                [
                    [f[key] for key in ("recall", "novelty", "diversity")]
                    for f in self.validated(each)
                ]
            )
            for each in members
        ]
        return [
            entry | {"best": table.max(0).tolist(), "mean": table.mean(0).tolist()}
            for entry, table in zip(search.history, tables, strict=True)
        ]

    def _test(self, rows: dict[str, Formula]) -> dict[str, Any]:
        """The first row is the one that the others are compared with."""
        self.on_step("Scoring the test part")
        users = self.users_with_cases(self.federation, self.stars(LIKED_STARS))
        config = {"sources": self.final_sources, "share": self.settings.test_users / max(users, 1)}
        found = self._measured(
            self._sum(self.federation, tasks.LIST_MEASURES, list(rows.values()), config)
        )
        figures = {
            name: {"formula": text(formula), "validation_ndcg": self.known[formula]["ndcg"]}
            | (each if found.users else {})
            for (name, formula), each in zip(rows.items(), found.figures, strict=True)
        }
        nobody = {} if found.users else {"drawn_none": users > self.settings.test_users}
        return {"users": found.users, "missed": found.missed, "rows": figures, **nobody}

    def publish_final_tables(self) -> dict[str, Arrays]:
        """From all training rows. Returns those that the run did not have."""
        signals, tables = further_tables(self.federation)
        self.final_sources = {name: name for name in self.sources if name != "signals"}
        if shared := {n: each for n, each in signals.tables.items() if n not in OWN_FILES}:
            self.final_sources["signals"] = self.publish("all", in_one_file(shared))
        return tables

    def finish(self, search: FormulaSearch) -> tuple[dict[str, Any], Arrays]:
        """What results.json holds, and the ranker's file."""
        winner = search.plainest(self.fitness)
        rows = {
            "default": self.default,
            "best_terminal": max(search.singles, key=search.fitness.__getitem__),
        }
        rows["best_start"] = max(search.seeds + search.singles, key=search.fitness.__getitem__)
        rows |= {"random_start": search.best("random"), "guard": winner}
        (wins, judged), (front, self.choices) = self._judge(winner), self._front(search, winner)
        rows |= {name: self.choices[name] for name in ("novel", "diverse")}
        self.validated(list(rows.values()))
        generations, self.chosen = self._generations(search), self.choices[self.settings.choose]
        tables = self.publish_final_tables()
        lists = self._test(rows) | {"at": self.federation.settings.at, "validation": judged}
        serves = wins or self.settings.choose != "hits"

        def described(formula: Formula) -> dict[str, Any]:
            return {"formula": text(formula), "validation": self.known[formula]}

        results = {
            "formula": text(self.chosen),
            "serves": serves,
            "lists": lists | {"relevant": self.relevant(LIKED_STARS)},
            "test": {},
            "choices": {name: described(formula) for name, formula in self.choices.items()},
            "front": list(map(described, front)),
            "generations": generations,
            "formulas_scored": search.screened,
        }
        return results, served_arrays(text(self.chosen), tables, serves)
