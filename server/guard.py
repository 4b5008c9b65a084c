"""Federated GUARD: the server evolves formulas and chooses one."""

import logging
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec.compute.arrays import Arrays
from fedrec.data.histories import LIKED_STARS
from fedrec.errors import FedrecError
from fedrec.guard import list_terminals
from fedrec.guard.context import Statistics
from fedrec.guard.evolution import Evolution, choices_among
from fedrec.guard.formula import Formula, parse, terminals_of, text
from fedrec.guard.search import Search
from fedrec.guard.selection import front
from fedrec.guard.terminals import all_terminals, plug_in_terminals, terminal_names
from fedrec.guard.time_tables import build_time_tables
from fedrec.models.graph.scorer import ItemGraph
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from server.enrolment import find_clients
from server.federation import Aggregator
from server.guard_fitness import (
    FederatedEvaluator,
    ListEvaluator,
    SampledEvaluator,
    sampled_figures,
)
from server.transport import Channel

log = logging.getLogger("fedrec")
OnStep = Callable[[str], None]
DEFAULT: Formula = ("graph",)
# Standard errors by which a formula must beat the default ranker: on the users of the search, and
# on those that it never saw.
MARGINS = {"search": 2.0, "check": 1.0}


def require_guardable(run: RunFolder) -> None:
    if run.settings().epsilon is not None:
        raise FedrecError(
            f"{run.path} is a private run. GUARD would release statistics that its epsilon does "
            "not cover. Use a run trained without --epsilon."
        )
    if "client" in run.record():
        raise FedrecError(f"{run.path} is one client's folder. GUARD needs the whole run's.")
    if not run.has("metrics"):
        raise FedrecError(f"{run.path} is not finished. Finish it with `experiment --resume`.")


def reconnect(grid: Grid, run: RunFolder) -> Aggregator:
    trained = run.settings()
    channel = Channel(grid, run, run.record()["run_id"], trained.timeout, secrets.token_hex(8))
    nodes, deployed = find_clients(channel, trained.clients)
    if len(nodes) != trained.clients:
        raise FedrecError(
            f"The run has {trained.clients} clients, but there are {len(nodes)} nodes."
        )
    return Aggregator(channel, nodes, trained, deployed, run)


@dataclass
class GuardJob:
    run: RunFolder
    given: Mapping[str, Any]
    resume: bool = False
    on_step: OnStep = lambda text: None

    def _saved(self) -> dict[str, Any] | None:
        return self.run.read("evolution") if self.resume and self.run.has("evolution") else None

    @property
    def already_finished(self) -> bool:
        return self.resume and self.run.has("guard") and not self.run.has("evolution")

    def settings(self) -> GuardSettings:
        require_guardable(self.run)
        saved = self.run.read("guard") if self.already_finished else self._saved()
        if saved is None:
            settings, has_graph = GuardSettings.of(self.given), self.run.server.has("graph")
            if settings.variant == "ndcg" and not has_graph:
                raise FedrecError("--variant ndcg needs an item graph. Train without --lists off.")
            default = has_graph and settings.terminals == "extended" and settings.choose == "hits"
            return settings.changed(variant=settings.variant or ("ndcg" if default else "nsga2"))
        earlier = GuardSettings.of(saved["settings"])
        settings = earlier.changed(**self.given)
        if changes := settings.differences(
            earlier, frozenset(() if self.already_finished else ["generations"])
        ):
            done = (
                " That GUARD has finished; leave out --resume to replace it."
                * self.already_finished
            )
            raise FedrecError(f"Cannot resume with other settings: {'; '.join(changes)}.{done}")
        return settings

    def __call__(self, grid: Grid) -> None:
        started, settings = time.perf_counter(), self.settings()
        if self.already_finished:
            log.warning("GUARD has finished in %s, so there is nothing to resume.", self.run.path)
            return
        with self.run.locked():
            federation, saved = reconnect(grid, self.run), self._saved()
            kind = ListEvaluator if settings.variant == "ndcg" else SampledEvaluator
            evaluator = kind(federation, settings, self.on_step)
            state = {
                "settings": settings.model_dump(),
                "model_round": len(self.run.read("metrics")["rounds"]),
            }
            if saved and saved["model_round"] != state["model_round"]:
                raise FedrecError(
                    "Cannot resume: the model has been trained further. Leave out --resume."
                )
            if self.resume and not saved:
                log.warning("There is no unfinished GUARD in %s, so it starts anew.", self.run.path)
            evaluator.begin(resume=saved is not None)
            if not saved:
                self.run.write("evolution", state | {"history": []})
            evaluator.prepare()
            if isinstance(evaluator, ListEvaluator):
                search = Search(settings, evaluator.terminals)
                self._evolve(
                    search, lambda f, sample: evaluator.ndcg(f, "search", sample)[0], state, saved
                )
                results, ranker = _finish_search(evaluator, search)
            else:
                assert evaluator.model
                evolution = Evolution(
                    settings, evaluator.terminals, int(evaluator.model["counts"].sum())
                )
                self._evolve(evolution, evaluator.validate, state, saved)
                results, ranker = _finish_evolution(evaluator, evolution)
            federation.publish("ranker", ranker)
            if federation.incomplete:
                raise FedrecError(
                    "A node did not receive the formula. Repeat the command with --resume."
                )
            results |= {"cases": evaluator.cases, "relevant": evaluator.relevant(5.0)}
            results |= {"clients": len(federation.nodes), "settings": state["settings"]}
            self.run.write("guard", results | {"seconds": time.perf_counter() - started})
            evaluator.tidy()

    def _evolve(
        self,
        search: Search | Evolution,
        score: Any,
        state: dict[str, Any],
        saved: dict[str, Any] | None,
    ) -> None:
        if saved and saved["history"]:
            search.restore(saved)
        while not search.finished:
            search.step(score)
            self.run.write("evolution", state | search.as_json())
            last = search.history[-1]
            best = f"NDCG {last['ndcg']:.4f}" if "ndcg" in last else f"recall {last['best'][0]:.3f}"
            self.on_step(
                f"Generation {len(search.history) - 1} of {search.generations}: validation {best}"
            )


def _described(formula: Formula, fitness: Any) -> dict[str, Any]:
    return {"formula": text(formula), "validation": sampled_figures(fitness)}


def _finish_evolution(
    evaluator: SampledEvaluator, evolution: Evolution
) -> tuple[dict[str, Any], Arrays]:
    choices, tables = evolution.choices(), evaluator.paper_tables(evaluator.federation)
    chosen = choices[evolution.settings.choose]
    evaluator.validate([chosen])  # counts the cases, should every generation have been resumed
    results = {
        "formula": text(chosen),
        "serves": True,
        "test": evaluator.test(
            {"guard": chosen} | {f"guard_{k}": f for k, f in choices.items()}, tables
        ),
        "choices": {name: _described(f, evolution.fitness[f]) for name, f in choices.items()},
        "front": [_described(f, evolution.fitness[f]) for f in evolution.front()],
        "generations": evolution.history,
        "formulas_scored": len(evolution.fitness),
    }
    del tables["distances"]
    return results, tables | {"formula": np.array(text(chosen))}


def _finish_search(evaluator: ListEvaluator, search: Search) -> tuple[dict[str, Any], Arrays]:
    federation, winner = evaluator.federation, search.best()
    rows = {
        "default": DEFAULT,
        "best_terminal": max(search.singles, key=search.fitness.__getitem__),
    }
    rows["best_start"] = max(search.seeds + search.singles, key=search.fitness.__getitem__)
    rows |= {"random_start": search.best("random"), "guard": winner}
    serves, judged = True, {}
    for users, margin in MARGINS.items():
        (default, ndcg), (_, error) = evaluator.ndcg([DEFAULT, winner], users)
        judged[users] = {"default": float(default), "guard": float(ndcg), "error": float(error)}
        serves &= bool(ndcg - default > margin * error)
    tables = build_time_tables(federation, evaluator.graph, "graph")
    sampled, pairs = bool(evaluator.model), federation.settings.lists == "graph"
    sources = {"graph": "graph"} | ({"model": "model"} if evaluator.model else {})
    sources["tables"] = evaluator.publish(
        "final", tables | (evaluator.paper_tables(federation, pairs) if sampled else {})
    )
    lists = evaluator.test(rows, sources)
    lists["rows"] = {
        name: {"formula": text(f), "validation_ndcg": search.fitness[f]}
        | lists["rows"].get(name, {})
        for name, f in rows.items()
    }
    lists |= {
        "at": federation.settings.at,
        "relevant": evaluator.relevant(LIKED_STARS),
        "validation": judged,
    }
    results = {"formula": text(winner), "serves": serves, "lists": lists}
    results |= {"test": {}, "choices": {}, "front": [], "generations": search.history}
    results |= _sampled_results(evaluator, search, sources) if sampled else {}
    if sampled and not pairs:
        _blank_figures_of_pairs(results)
    return results | {"formulas_scored": search.screened}, _list_ranker(tables, winner, serves)


def _sampled_results(
    evaluator: ListEvaluator, search: Search, sources: dict[str, str]
) -> dict[str, Any]:
    """The same formulas by the paper's protocol, for comparison. Nothing is chosen by these."""
    winner, last = search.best(), [f for each in search.populations.values() for f in each]
    by_generation = [
        [parse(s, search.terminals) for s in each["formulas"]] for each in search.history
    ]
    formulas = list(dict.fromkeys([*last, *(f for each in by_generation for f in each)]))
    table = evaluator.sampled(
        evaluator.validation, formulas, search.settings.sample_users,
        sources=evaluator.sources, measures=sources["tables"],
    )  # fmt: skip
    fitness = dict(zip(formulas, table.tolist(), strict=True))
    for entry, members in zip(search.history, by_generation, strict=True):
        figures = np.array([fitness[formula] for formula in members])
        entry |= {"best": figures.max(0).tolist(), "mean": figures.mean(0).tolist()}
        entry["terminals"] = dict.fromkeys(terminal_names("extended"), 0.0) | entry["terminals"]
    best = sorted(
        {last[n]: None for n in front(np.array([fitness[f] for f in last]))},
        key=lambda f: -fitness[f][0],
    )
    choices = choices_among(best, fitness, search.settings.keep)
    named = {"guard": winner} | {f"guard_{name}": formula for name, formula in choices.items()}
    return {
        "test": evaluator.sampled_test(named, sources),
        "choices": {
            name: _described(formula, fitness[formula]) for name, formula in choices.items()
        },
        "front": [_described(formula, fitness[formula]) for formula in best],
    }


def _blank_figures_of_pairs(results: dict[str, Any]) -> None:
    """Diversity, PureSVD and EASE cannot be measured without tables of item pairs."""
    described = [*results["choices"].values(), *results["front"]]
    for figures in (*results["test"].values(), *(each["validation"] for each in described)):
        figures["diversity"] = None
    for name in results["test"].keys() & {"puresvd", "ease"}:
        results["test"][name] = dict.fromkeys(results["test"][name])
    for entry in results["generations"]:
        entry["best"][2] = entry["mean"][2] = None


def _list_ranker(tables: Arrays, formula: Formula, serves: bool) -> Arrays:
    if "follows" not in terminals_of(formula) and "next_item/dense" in tables:
        tables = {name: table for name, table in tables.items() if not name.startswith("follows/")}
    return tables | {
        "formula": np.array(text(formula)),
        "candidates": np.array(True),
        "serves": np.array(serves),
    }


def carry_over(federation: Aggregator, earlier: RunFolder, on_step: OnStep) -> None:
    """Keep an earlier run's formula, with tables made from this run's data."""
    if not earlier.public().has("ranker"):
        return
    old, files = earlier.public().read("ranker"), federation.run.server
    formula = parse(str(old["formula"]), all_terminals())
    settings = GuardSettings.of(earlier.read("guard")["settings"] if earlier.has("guard") else {})
    evaluator = FederatedEvaluator(federation, settings.changed(relevant=None), on_step)
    ranker = None
    if "candidates" in old and files.has("graph"):
        graph = ItemGraph(files.read("graph"))
        tables = build_time_tables(federation, graph, "graph")
        offered = list_terminals.available(
            Statistics(evaluator.model, graph, tables, evaluator.catalogue)
        )
        if set(terminals_of(formula)) <= {*offered, *plug_in_terminals()}:
            ranker = _list_ranker(tables, formula, bool(old["serves"]))
    elif "candidates" not in old and evaluator.model:
        ranker = evaluator.paper_tables(federation) | {"formula": old["formula"]}
        del ranker["distances"]
    if ranker is None:
        log.warning("The formula %s was dropped: this run lacks its terminals.", text(formula))
        return
    federation.publish("ranker", ranker)
    on_step(f"Kept the formula {text(formula)}, with fresh tables")
