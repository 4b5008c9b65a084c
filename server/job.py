"""A training run from start to end: the folder, the clients, the rounds and the results."""

import logging
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec import metrics
from fedrec.errors import FedrecError, RoundRefused
from fedrec.model.family import BUILT_IN, model_named
from fedrec.model.shared import SharedModel
from fedrec.privacy.differential import spent
from fedrec.protocol import Packet
from fedrec.runs import FORMAT_VERSION, RunFolder, library_versions
from fedrec.settings import Settings
from fedrec.storage import write_arrays, write_json
from server.channel import Channel
from server.enrolment import Public, agree_on_public, enrol, find_clients
from server.federation import Federation
from server.strategies import STRATEGIES
from server.training import Checkpoint, OnRound, earlier_model, train

log = logging.getLogger("fedrec")
# The fingerprint covers what these say about the data, wherever its files now are.
FREE_ON_RESUME = frozenset({"dataset", "client_files", "test", "items", "timeout", "quorum"})


def export_keras(model: SharedModel, path: Path) -> None:
    from fedrec.model import keras_graph

    keras_graph.save(model, path)


@dataclass
class TrainingJob:
    """`given` holds only the settings that were asked for; a resumed run supplies the rest."""

    run: RunFolder
    given: Mapping[str, Any]
    resume: bool = False
    session: str = field(default_factory=lambda: secrets.token_hex(8))
    started: float = field(default_factory=time.perf_counter)
    on_round: OnRound = lambda rounds: None
    export: Callable[[SharedModel, Path], None] = export_keras

    @property
    def resuming(self) -> bool:
        return self.resume and self.run.record_file.exists()

    def settings(self, **overrides: Any) -> Settings:
        """Refuses a folder or settings that would overwrite or contradict an earlier run."""
        if not self.resuming:
            if self.run.holds_something():
                what = "another run" if self.run.record_file.exists() else "other files"
                raise FedrecError(
                    f"{self.run.path} already holds {what}. Choose another --out"
                    + (", or go on with --resume." if what == "another run" else ".")
                )
            settings = Settings.of({**self.given, **overrides})
        else:
            earlier = self.run.settings()
            settings = earlier.changed(**{**self.given, **overrides})
            if earlier.epsilon is not None and settings.rounds != earlier.rounds:
                raise FedrecError(
                    f"{self.run.path} is a private run, and its whole budget is committed to "
                    f"--rounds {earlier.rounds}. Other rounds would release more."
                )
            if changes := settings.differences(earlier, FREE_ON_RESUME | {"rounds"}):
                raise FedrecError(f"Cannot resume with other settings: {'; '.join(changes)}.")
        if model_named(settings.model).name not in BUILT_IN:
            settings = settings.changed(engine="keras")
        return settings

    def __call__(self, grid: Grid) -> None:
        timeout = float(self.given.get("timeout") or Settings().timeout)
        run_id = self.run.record()["run_id"] if self.resuming else secrets.token_hex(8)
        channel = connect(grid, self.run, run_id, timeout, self.session)
        nodes, deployed = find_clients(channel)
        if int(self.given.get("clients") or len(nodes)) != len(nodes):
            raise FedrecError(
                f"The run asks for {self.given['clients']} clients, but there are {len(nodes)} "
                "nodes. In a simulation, set num-supernodes in --federation-config."
            )
        federation = Federation(channel, nodes, self.settings(clients=len(nodes)), deployed)
        public = agree_on_public(federation)
        earlier = None
        if not (self.run.server / "checkpoint.npz").exists():
            earlier = earlier_model(federation.settings, public.catalogue)
        with self.run.locked():
            self.settings(clients=len(nodes))  # another process may have come first
            self._open(federation, public, run_id)
            enrol(federation, public)
            loaded = time.perf_counter() - self.started
            strategy = STRATEGIES[federation.settings.strategy](
                federation, len(public.catalogue), public.scale, "train"
            )
            checkpoint = train(strategy, self.run.server / "checkpoint.npz", self.on_round, earlier)
            self._finish(federation, checkpoint, public, loaded)

    def _open(self, federation: Federation, public: Public, run_id: str) -> None:
        if self.resuming and self.run.record()["fingerprint"] != public.fingerprint:
            raise FedrecError(
                "Cannot resume: the data (ratings, test rows or items) is not what "
                f"{self.run.path} was trained on. Use the same files, or start a new run with "
                "--init-from."
            )
        for note in public.notes:
            log.warning(note)
        record = {
            "format_version": FORMAT_VERSION,
            "run_id": run_id,
            "settings": federation.settings.model_dump(),
            "fingerprint": public.fingerprint,
            "deployed": federation.deployed,
            "notes": public.notes,
            "versions": library_versions(),
        }
        write_json(self.run.record_file, record)
        write_json(self.run.server / "catalogue.json", public.catalogue.as_json(), indent=None)

    def _finish(
        self, federation: Federation, checkpoint: Checkpoint, public: Public, loaded: float
    ) -> None:
        settings, rounds = federation.settings, len(checkpoint.rounds)
        model = checkpoint.state.model.updated(round=np.array(rounds))
        write_arrays(self.run.server / "model.npz", model.arrays)
        self.export(model, self.run.server / "model.keras")
        try:
            federation.tell("deliver", Packet(arrays=model.arrays))
        except RoundRefused as error:
            if not federation.deployed:  # a simulation's folder is not whole without every client
                raise
            log.warning("%s It gets the final model when the run is resumed.", error)
        results: dict[str, Any] = {"rmse": None, "mae": None, "clients": []}
        if settings.epsilon is not None:
            results["privacy"] = spent(settings, rounds) | {"covers_test_errors": False}
        if settings.epsilon is None or not federation.deployed:
            results |= _evaluate(federation, checkpoint, model)
        seconds = {"load": loaded, "train": checkpoint.seconds}
        seconds["total"] = time.perf_counter() - self.started
        write_json(
            self.run.metrics_file, results | {"rounds": checkpoint.rounds, "seconds": seconds}
        )


def connect(grid: Grid, run: RunFolder, run_id: str, timeout: float, session: str) -> Channel:
    return Channel(
        grid, timeout, {"run": str(run.path.resolve()), "run_id": run_id, "session": session}
    )


def _evaluate(federation: Federation, checkpoint: Checkpoint, model: SharedModel) -> dict[str, Any]:
    request = Packet({"round": len(checkpoint.rounds)})
    total = federation.sum("evaluate", request, metrics.evaluation_shapes(model.item_count))
    checkpoint.note_errors(total["progress"])
    clients = [
        {"client": client, "fit_seconds": checkpoint.fit_seconds.get(str(client), 0.0)} | facts
        for client, facts in total.facts.items()
    ]
    results = metrics.figures(total.sums, model.scale.star, model.is_bayesian)
    return results | {"clients": clients, "clients_not_evaluated": sorted(total.dropped)}
