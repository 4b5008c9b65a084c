"""Scoring GUARD's formulas across the federation. The server sees only sums."""

import secrets
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec.arrays import Array, Arrays
from fedrec.errors import FedrecError
from fedrec.guard.evaluator import LIST_LENGTH
from fedrec.guard.evolution import Evolution
from fedrec.guard.formula import Formula, text
from fedrec.guard.tables import build_tables
from fedrec.guard.terminals import BASELINES, terminal_names
from fedrec.model.shared import SharedModel
from fedrec.protocol import Packet, Shapes
from fedrec.runs import GUARD_WORK, RunFolder
from fedrec.settings import GuardSettings
from fedrec.storage import read_arrays, write_arrays
from fedrec.training.gaussians import triangle_size
from server.enrolment import find_clients
from server.federation import Federation
from server.job import connect
from server.strategies import STRATEGIES
from server.training import train

FEWEST_CASES = 20


def figures(fitness: Array | list[float]) -> dict[str, float]:
    recall, novelty, diversity = map(float, fitness)
    precision = recall / LIST_LENGTH
    return {"precision": precision, "recall": recall, "novelty": novelty, "diversity": diversity}


class Arena:
    """Where formulas are scored: the validation cases (scope "guard") or the test ("train")."""

    def __init__(
        self, run: RunFolder, grid: Grid, settings: GuardSettings, on_step: Callable[[str], None]
    ) -> None:
        self.run, self.settings, self.on_step, self.work = (
            run,
            settings,
            on_step,
            run.server / GUARD_WORK,
        )
        trained = run.settings()
        channel = connect(grid, run, run.record()["run_id"], trained.timeout, secrets.token_hex(8))
        nodes, deployed = find_clients(channel)
        if len(nodes) != trained.clients:
            raise FedrecError(
                f"The run has {trained.clients} clients, but there are {len(nodes)} nodes."
            )
        self.federation = Federation(channel, nodes, trained, deployed)
        self.model = SharedModel(read_arrays(run.server / "model.npz"))
        scale = self.model.scale
        self.relevant = scale.high if settings.relevant is None else settings.relevant
        self.terminals = terminal_names(settings.terminals)
        self.cases: dict[str, int] = {}

    def _packet(self, scope: str, arrays: Arrays | None = None, **facts: Any) -> Packet:
        stars = float(self.model.scale.to_stars(self.relevant))
        common = {"scope": scope, "relevant": stars, "items": self.model.item_count}
        return Packet(common | facts, arrays or {})

    def _sum(self, task: str, packet: Packet, shapes: Shapes) -> Arrays:
        # Scores from different sets of clients could not be compared.
        return self.federation.sum(f"guard.{task}", packet, shapes, everyone=True).sums

    def census(self, scope: str) -> tuple[int, int]:
        cases, users = self._sum("census", self._packet(scope), {"census": (2,)})["census"].round()
        return int(cases), int(users)

    def require_cases(self) -> None:
        if (cases := self.census("guard")[0]) < FEWEST_CASES:
            raise FedrecError(
                f"Only {cases} validation rating(s) are {self.relevant:g} or more, and GUARD needs "
                f"{FEWEST_CASES}. Lower --relevant, or train on more ratings."
            )

    def tables(self, scope: str) -> Arrays:
        def products(kind: str, core: Array) -> Array:
            packet = self._packet(scope, {"core": core}, kind=kind)
            return self._sum("products", packet, {"products": (triangle_size(len(core)),)})[
                "products"
            ]

        self.on_step("Summing item statistics")
        items = (self.model.item_count,)
        sums = self._sum(
            "items", self._packet(scope), {"counts": items, "sums": items, "users": (1,)}
        )
        return build_tables(sums, products, self.settings)

    def _with_material(
        self, scope: str, model: SharedModel, tables: Arrays, most_users: int, **facts: Any
    ) -> Packet:
        arrays = {f"model/{name}": array for name, array in model.arrays.items()}
        arrays |= {f"tables/{name}": array for name, array in tables.items()}
        return self._packet(
            scope, arrays, share=most_users / max(self.census(scope)[1], 1), **facts
        )

    def prepare(self) -> None:
        """Train the model again without the validation cases, and have their terminals computed."""
        federation, model = self.federation, self.model
        strategy = STRATEGIES[federation.settings.strategy](
            federation, model.item_count, model.scale, "guard"
        )
        if self.settings.terminals == "extended":
            self.on_step("Training again without the validation cases")
            model = train(strategy, self.work / "checkpoint.npz", lambda rounds: None).state.model
        else:
            model = strategy.baseline()
        tables = self.tables("guard")
        write_arrays(self.work / "lists.npz", {k: v for k, v in tables.items() if k != "ease"})
        self.on_step("Computing terminals")
        most = self.settings.sample_users
        federation.tell(
            "guard.prepare",
            self._with_material("guard", model, tables, most, terminals=self.terminals),
        )

    def _fitness(self, part: str, task: str, packet: Packet) -> Array:
        total = self._sum(task, packet, {"sums": (len(packet.facts["formulas"]), 3), "cases": (1,)})
        self.cases[part] = round(total["cases"][0])
        return np.asarray(total["sums"] / max(self.cases[part], 1))

    def validate(self, formulas: list[Formula]) -> Array:
        packet = self._packet("guard", formulas=[text(formula) for formula in formulas])
        fitness = self._fitness("validation", "score", packet)
        if not self.cases["validation"]:
            raise FedrecError("No user with a validation case was drawn. Raise --sample-users.")
        return fitness

    def test(self, formulas: dict[str, Formula], tables: Arrays) -> dict[str, dict[str, float]]:
        """The only look at the test part. The baselines are scored with the formulas."""
        self.on_step("Scoring the test part")
        named = formulas | {name: (terminal,) for name, terminal in BASELINES.items()}
        sources = [text(formula) for formula in named.values()]
        packet = self._with_material(
            "train", self.model, tables, self.settings.test_users, formulas=sources
        )
        fitness = self._fitness("test", "test", packet)
        return dict(zip(named, map(figures, fitness), strict=True)) if self.cases["test"] else {}

    def evolution(self, settings: GuardSettings) -> Evolution:
        return Evolution(settings, self.terminals, int(self.model["counts"].sum()))

    def begin(self, resume: bool) -> None:
        self.require_cases()
        if not resume:
            # The checkpoint goes first: it must not outlive the files that it stands on.
            (self.work / "evolution.json").unlink(missing_ok=True)
            shutil.rmtree(self.work, ignore_errors=True)
        self.federation.tell("guard.begin", Packet({"resume": resume}))

    def tidy(self) -> None:
        (self.work / "evolution.json").unlink(missing_ok=True)
        shutil.rmtree(self.work, ignore_errors=True)
        self.federation.tell("guard.tidy", Packet())
