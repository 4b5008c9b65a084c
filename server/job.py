"""A training run from start to end: the folder, the clients, the rounds, the lists, the results."""

import json
import logging
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from fedrec.errors import FedrecError
from fedrec.models.named import learner_of
from fedrec.settings import Settings
from fedrec.store.keras_file import export_keras
from fedrec.store.run import FORMAT_VERSION, RunFolder, library_versions
from fedrec.strategies import strategy_for, strategy_named, with_user_clients
from fedrec.training.flower import Flower
from fedrec.training.strategy import BaseStrategy
from server.completion import completed
from server.enrolment import Public, agree_on_public, enrol
from server.finishing import Finishing
from server.flower_strategy import FlowerRounds
from server.memory import require_memory
from server.modes import Deployment, Mode
from server.roll_call import find_members, find_nodes
from server.run_settings import new_settings, resumed_settings
from server.training import Checkpoint, OnRound, earlier_model, is_measured, train
from server.transport import Channel

log = logging.getLogger("fedrec")
NO_ROUNDS = (
    "--rounds had no effect: by default, events train no model, and the lists need no rounds. "
    "To train one, give --model."
)


@dataclass
class TrainingJob:
    """`given` holds only the settings that were asked for; a resumed run supplies the rest."""

    run: RunFolder
    given: Mapping[str, Any]
    resume: bool = False
    session: str = field(default_factory=lambda: secrets.token_hex(8))
    started: float = field(default_factory=time.perf_counter)
    on_round: OnRound = lambda rounds: None
    on_step: Callable[[str], None] = lambda text: None
    on_trained: Callable[[RunFolder], None] = lambda run: None  # any final weights are on disk
    flower: Any = None  # one of Flower's strategies, where `given` only describes it
    admitted: list[str] = field(default_factory=list)  # the keys of all nodes, absent ones too
    formula_from: RunFolder | None = None  # whose formula it keeps; by default --init-from's
    export: Callable[[RunFolder], None] = export_keras  # last, so that its failure costs nothing

    @property
    def resuming(self) -> bool:
        return self.resume and self.run.has("run")

    def settings(self, **overrides: Any) -> Settings:
        """Refuses a folder or settings that would overwrite or contradict an earlier run."""
        given = {**with_user_clients(self.given), **overrides}
        if self.resuming:
            return resumed_settings(self.run, given)
        if self.run.has("run"):
            raise FedrecError(
                f"{self.run.path} already holds another run. Choose another --out, or go on with "
                "--resume."
            )
        if self.run.holds_something():
            raise FedrecError(f"{self.run.path} already holds other files. Choose another --out.")
        return new_settings(given)

    def _require_resumable(self, settings: Settings) -> None:
        server = self.run.server
        if server.has("checkpoint"):
            done = len(json.loads(server.read("checkpoint")["history"].item())["rounds"])
            if strategy_named(settings.strategy).follows_rounds and settings.rounds < done:
                raise FedrecError(
                    f"{self.run.path} has done {done} rounds, and cannot go back to "
                    f"{settings.rounds}. Leave --rounds out, or train into another --out."
                )
        elif server.has("model"):
            raise FedrecError(
                f"{server.file('checkpoint')} is missing, so resuming would start again "
                "and replace "
                f"the finished model. Restore it, or train into another --out with --init-from."
            )
        elif learner_of(settings.model).learns_from(settings):
            log.warning("%s has no finished round, so training starts at round 1.", self.run.path)

    def _connect(self, grid: Grid) -> Mode:
        known = self.run.settings().timeout if self.resuming else Settings().timeout
        run_id = self.run.record()["run_id"] if self.resuming else secrets.token_hex(8)
        channel = Channel(
            grid, self.run, run_id, float(self.given.get("timeout") or known), self.session
        )
        asked = int(with_user_clients(self.given).get("clients") or 0)
        nodes, mode = (
            find_members(channel, self.run) if self.resuming else find_nodes(channel, asked)
        )
        stored = self.run.settings() if self.resuming else None
        self.given = mode.asked(self.given, stored, len(nodes))
        channel.header["admitted"] = self.admitted
        return mode(channel, nodes, self.settings(clients=len(nodes)), self.run)

    def __call__(self, grid: Grid) -> None:
        federation = self._connect(grid)
        defaults = federation.defaults(self.resuming)
        public = agree_on_public(federation)
        federation.settings = completed(federation.settings, public, defaults)
        require_memory(federation.settings, public)
        strategy = strategy_for(federation, public.catalogue, public.scale, public.features)
        earlier = None
        if isinstance(strategy, Flower):
            strategy = FlowerRounds(strategy.learner, self.flower, public.users)
        if strategy and not (strategy.resumes and self.run.server.has("checkpoint")):
            earlier = earlier_model(strategy.learner)
        if strategy and not strategy.follows_rounds and self.given.get("rounds"):
            log.warning("--rounds had no effect: a run with noise makes a fixed set of releases.")
        if not strategy and self.given.get("rounds"):
            log.warning(NO_ROUNDS)
        if strategy:
            public.notes.extend(strategy.learner.notes(self.given))
        with self.run.locked():
            self.settings(clients=len(federation.nodes))  # another process may have come first
            if self.resuming:
                self._require_resumable(federation.settings)
            self._open(federation, public)
            enrol(federation, public)
            seconds = {"load": time.perf_counter() - self.started, "train": 0.0, "lists": 0.0}
            checkpoint = Checkpoint(None)
            if strategy:
                self.on_step("Training")
                checkpoint = train(strategy, federation, "checkpoint", self.on_round, earlier)
                seconds["train"] = checkpoint.seconds
            federation.incomplete.clear()  # the rounds keep their own record
            self._finish(Finishing(federation, public, self.on_step), strategy, checkpoint, seconds)
            if self.run.server.has("model"):
                self.export(self.run)

    def _open(self, federation: Mode, public: Public) -> None:
        if self.resuming and self.run.record()["fingerprint"] != public.fingerprint:
            raise FedrecError(
                "Cannot resume: the data (its rows, test rows, items or their "
                "features) is not what "
                f"{self.run.path} was trained on. Use the same files, or start a new run with "
                "--init-from."
            )
        names = self.run.record().get("client_names") if self.resuming else None
        if names and names != public.names:
            raise FedrecError(
                f"Cannot resume: the run's members are {', '.join(names)}, in that order, and not "
                f"{', '.join(public.names)}. Name each file, as in --client-files {names[0]}=FILE."
            )
        for note in public.notes:
            log.warning(note)
        record = {
            "format_version": FORMAT_VERSION,
            "run_id": federation.channel.header["run_id"],
            "settings": federation.settings.model_dump(),
            "fingerprint": public.fingerprint,
            "deployed": isinstance(federation, Deployment),
            "members": [federation.channel.numbers[node] for node in federation.nodes],
            "absent": self.run.record().get("absent")
            if self.resuming
            else federation.channel.absent,
            "scale": public.scale,
            "client_names": public.names,
            "feature_columns": public.feature_columns,
            "notes": public.notes,
            "versions": library_versions(),
        }
        self.run.write("run", record)
        self.run.server.write_catalogue(public.catalogue)

    def _publish(
        self, federation: Mode, strategy: BaseStrategy, checkpoint: Checkpoint, before: int | None
    ) -> dict[str, Any]:
        """The files that the rounds have made. Returns what metrics.json says of them."""
        files, figures = strategy.final(len(checkpoint.rounds), checkpoint.state)
        checkpoint.note(figures)
        facts = strategy.facts(checkpoint.state)
        checkpoint.state = None  # it may be large
        chosen = int(files["model"]["round"]) if "model" in files else len(checkpoint.rounds)
        if chosen != before:  # an earlier round's file must not pass for this one's
            self.run.server.keras_file.unlink(missing_ok=True)
        for name, arrays in files.items():
            federation.publish(name, arrays)
        return facts | {"model_round": chosen}

    def _finish(
        self,
        finishing: Finishing,
        strategy: BaseStrategy | None,
        checkpoint: Checkpoint,
        seconds: dict[str, float],
    ) -> None:
        federation, rounds = finishing.federation, checkpoint.rounds
        before = self.run.read("metrics") if self.run.has("metrics") else {}
        metrics: dict[str, Any] = {}
        earlier_round = before.get("model_round")
        if strategy:
            metrics = self._publish(federation, strategy, checkpoint, earlier_round)
        self.on_trained(self.run)
        if federation.settings.lists != "off":
            same = earlier_round == metrics.get("model_round")  # else the blend's weights are stale
            metrics["graph"], seconds["lists"] = finishing.lists(same)
        blend = metrics.get("graph", {}).get("blend", [])
        init_from = federation.settings.init_from
        earlier = self.formula_from or (RunFolder(Path(init_from)) if init_from else None)
        finishing.formula(earlier, bool(blend))
        figures, progress = finishing.measures(len(rounds), blend)
        if strategy and progress is not None:
            checkpoint.note(strategy.learner.figures(progress))
        for client in figures["clients"]:
            client["fit_seconds"] = checkpoint.fit_seconds.get(str(client["client"]), 0.0)
        lacking = [(f"round {r['round']}", [d["client"] for d in r["dropped"]]) for r in rounds]
        lacking += [(task, sorted(dropped)) for task, dropped in federation.incomplete]
        metrics["incomplete"] = [{"step": step, "clients": who} for step, who in lacking if who]
        if rounds and is_measured(rounds[-1]):
            self.on_round(rounds)  # the last round's figures are known only now
        seconds["total"] = time.perf_counter() - self.started
        self.run.server.clear_work("lists")
        self.run.write("metrics", figures | metrics | {"rounds": rounds, "seconds": seconds})
