"""Federated GUARD: the server evolves formulas and chooses one."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec.errors import FedrecError
from fedrec.guard.evolution import Evolution
from fedrec.guard.formula import Formula, text
from fedrec.protocol import Packet
from fedrec.runs import GUARD_WORK, RunFolder
from fedrec.settings import GuardSettings
from fedrec.storage import read_json, write_arrays, write_json
from server.arena import Arena, figures


def require_guardable(run: RunFolder) -> None:
    if run.settings().epsilon is not None:
        raise FedrecError(
            f"{run.path} is a private run. GUARD would release statistics that its epsilon does "
            "not cover. Use a run trained without --epsilon."
        )
    if "client" in run.record():
        raise FedrecError(f"{run.path} is one client's folder. GUARD needs the whole run's.")


@dataclass
class GuardJob:
    run: RunFolder
    given: Mapping[str, Any]
    resume: bool = False
    on_step: Callable[[str], None] = lambda text: None

    def _saved(self) -> dict[str, Any] | None:
        path = self.run.server / GUARD_WORK / "evolution.json"
        return read_json(path) if self.resume and path.exists() else None

    def settings(self) -> GuardSettings:
        require_guardable(self.run)
        finished = self.run.guard / "results.json"
        saved = self._saved() or (
            read_json(finished) if self.resume and finished.exists() else None
        )
        if saved is None:
            return GuardSettings.of(self.given)
        earlier = GuardSettings.of(saved["settings"])
        settings = earlier.changed(**self.given)
        if changes := settings.differences(earlier, frozenset({"generations"})):
            raise FedrecError(f"Cannot resume with other settings: {'; '.join(changes)}.")
        return settings

    def __call__(self, grid: Grid) -> None:
        started, settings = time.perf_counter(), self.settings()
        with self.run.locked():
            arena, saved = Arena(self.run, grid, settings, self.on_step), self._saved()
            evolution, trained = arena.evolution(settings), int(arena.model["round"])
            if saved and saved["model_round"] != trained:
                raise FedrecError(
                    "Cannot resume: the model has been trained further. Leave out --resume."
                )

            def save() -> None:
                state = {
                    "settings": settings.model_dump(),
                    "model_round": trained,
                    "cases": arena.cases,
                }
                write_json(arena.work / "evolution.json", state | evolution.as_json(), indent=None)

            arena.begin(resume=saved is not None)
            if saved:
                evolution.restore(saved)
                arena.cases |= saved["cases"]
            if not evolution.history:
                save()
                arena.prepare()
            while not evolution.finished:
                evolution.step(arena.validate)
                save()
                number, best = len(evolution.history) - 1, evolution.history[-1]["best"][0]
                self.on_step(
                    f"Generation {number} of {evolution.generations}: validation recall {best:.3f}"
                )
            self._finish(arena, evolution, started)

    def _finish(self, arena: Arena, evolution: Evolution, started: float) -> None:
        choices, tables = evolution.choices(), arena.tables("train")
        chosen = choices[evolution.settings.choose]
        test = arena.test({"guard": chosen} | {f"guard_{k}": f for k, f in choices.items()}, tables)
        del tables["distances"]
        ranker = tables | {"formula": np.array(text(chosen))}
        write_arrays(self.run.server / "ranker.npz", ranker)
        arena.federation.tell("guard.deliver", Packet(arrays=ranker))

        def described(formula: Formula) -> dict[str, Any]:
            return {"formula": text(formula), "validation": figures(evolution.fitness[formula])}

        results = {
            "formula": text(chosen),
            "test": test,
            "choices": {name: described(formula) for name, formula in choices.items()},
            "front": [described(formula) for formula in evolution.front()],
            "generations": evolution.history,
            "formulas_scored": len(evolution.fitness),
            "cases": arena.cases,
            "relevant": arena.relevant,
            "clients": len(arena.federation.nodes),
            "settings": evolution.settings.model_dump(),
            "seconds": time.perf_counter() - started,
        }
        write_json(self.run.guard / "results.json", results)
        arena.tidy()
