"""Federated GUARD: the server evolves formulas and chooses one."""

import logging
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from flwr.serverapp import Grid

from fedrec.all_signals import FILES
from fedrec.errors import FedrecError
from fedrec.guard.formulas.formula import UnknownTerminal, parse, text
from fedrec.guard.paper.terminals import paper_terminals, terminal_names
from fedrec.guard.stored import paper_arrays, served_arrays
from fedrec.guard.terminals import served_terminals
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from server.federation import Aggregator
from server.guard.paper import SampledEvaluator
from server.guard.served import ListEvaluator, further_tables
from server.roll_call import find_members
from server.transport import Channel

log = logging.getLogger("fedrec")
OnStep = Callable[[str], None]


def require_guardable(run: RunFolder) -> None:
    if run.settings().epsilon is not None and not run.is_a_nodes:
        remedy = (
            "Evolve a formula on each node, with `fedrec guard NODE_FOLDER/current`, or use a run "
            "that was trained with --exact."
            if run.is_deployed
            else "Use a run trained without --epsilon."
        )
        raise FedrecError(
            f"{run.path} is a private run. GUARD across its members would release statistics that "
            f"its epsilon does not cover. {remedy}"
        )
    if "client" in run.record() and not run.is_a_nodes:
        raise FedrecError(f"{run.path} is one client's folder. GUARD needs the whole run's.")
    if not run.has("metrics"):
        raise FedrecError(f"{run.path} is not finished. Finish it with `experiment --resume`.")


def reconnect(grid: Grid, run: RunFolder) -> Aggregator:
    trained = run.settings()
    channel = Channel(grid, run, run.record()["run_id"], trained.timeout, secrets.token_hex(8))
    nodes, mode = find_members(channel, run)
    federation = mode(channel, nodes, trained, run)
    federation.name_files(*filter(run.server.has, FILES))
    return federation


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
            settings, has_graph = GuardSettings.of(self.given), self.run.public().has("graph")
            if settings.variant == "ndcg" and not has_graph:
                raise FedrecError("--variant ndcg needs an item graph. Train without --lists off.")
            if settings.paper_baselines and self.run.settings().feedback == "events":
                raise FedrecError("--paper-baselines needs ratings, and this run holds events.")
            default = has_graph and settings.terminals == "extended"
            if self.run.is_a_nodes and not (default and settings.variant in (None, "ndcg")):
                raise FedrecError(
                    "At home, GUARD searches only the served lists. Leave out --variant and "
                    "--terminals, and use a run that was trained without --lists off."
                )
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
        self.search(lambda: reconnect(grid, self.run))

    def search(self, connect: Callable[[], Aggregator]) -> None:
        started, settings = time.perf_counter(), self.settings()
        if self.already_finished:
            log.warning("GUARD has finished in %s, so there is nothing to resume.", self.run.path)
            return
        with self.run.locked():
            federation, saved = connect(), self._saved()
            kind = ListEvaluator if settings.variant == "ndcg" else SampledEvaluator
            evaluator: Any = kind(federation, settings, self.on_step)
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
            results, ranker = evaluator.finish(self._evolve(evaluator, state, saved))
            has_ratings = evaluator.signals.has("ratings") and not self.run.is_a_nodes
            if isinstance(evaluator, ListEvaluator) and has_ratings:
                _add_sampled_test(evaluator, results)
            federation.publish("ranker", ranker)
            if federation.incomplete:
                raise FedrecError(
                    "A node did not receive the formula. Repeat the command with --resume."
                )
            results |= {"cases": evaluator.cases, "relevant": evaluator.relevant(5.0)}
            results |= {"clients": len(federation.nodes), "settings": state["settings"]}
            self.run.write("guard", results | {"seconds": time.perf_counter() - started})
            evaluator.tidy()

    def _evolve(self, evaluator: Any, state: dict[str, Any], saved: dict[str, Any] | None) -> Any:
        search = evaluator.search()
        if saved and saved["history"]:
            search.restore(saved)
        while not search.finished:
            best = evaluator.step(search)
            self.run.write("evolution", state | search.as_json())
            done = len(search.history) - 1
            self.on_step(f"Generation {done} of {search.generations}: validation {best}")
        return search


def _add_sampled_test(served: ListEvaluator, results: dict[str, Any]) -> None:
    """The key "test" has always held sampled figures. Nothing is chosen by them."""
    federation, settings = served.federation, served.settings
    sampled = SampledEvaluator(federation, settings, served.on_step)
    named = {"guard": served.chosen} | {f"guard_{k}": f for k, f in served.choices.items()}
    tables = sampled.paper_tables(federation, settings.paper_baselines)
    results["test"] = sampled.test(named, tables, served.final_sources)
    served.cases |= sampled.cases
    for entry in results["generations"]:
        entry["terminals"] = dict.fromkeys(terminal_names("extended"), 0.0) | entry["terminals"]


def carry_over(federation: Aggregator, earlier: RunFolder, blended: bool, on_step: OnStep) -> None:
    """Keep an earlier run's formula, with tables made from this run's data."""
    if not earlier.public().has("ranker"):
        return
    old, files, ranker = earlier.public().read("ranker"), federation.run.server, None
    with suppress(UnknownTerminal):
        if "candidates" in old and files.has("graph"):
            signals, tables = further_tables(federation)
            formula = parse(str(old["formula"]), [*served_terminals(signals), *["blend"] * blended])
            # One that had only beaten the graph has yet to show that it beats the blend.
            serves = bool(old["serves"]) and earlier.record()["format_version"] >= 3
            ranker = served_arrays(text(formula), tables, serves)
        elif "candidates" not in old and files.has("model"):
            given = earlier.read("guard")["settings"] if earlier.has("guard") else {}
            evaluator = SampledEvaluator(
                federation, GuardSettings.of(given | {"relevant": None}), on_step
            )
            ranker = paper_arrays(
                parse(str(old["formula"]), paper_terminals()), evaluator.paper_tables(federation)
            )
    if ranker is None:
        log.warning("The formula %s was dropped: this run lacks its terminals.", old["formula"])
        return
    federation.publish("ranker", ranker)
    on_step(f"Kept the formula {old['formula']}, with fresh tables")
