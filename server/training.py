"""The rounds, and the checkpoint after each of them."""

import json
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, prefixed, unprefixed
from fedrec.data.ids import positions
from fedrec.errors import FedrecError
from fedrec.store.run import RunFolder
from fedrec.training.learner import Figures, Learner
from fedrec.training.state import NamedArrays, State
from fedrec.training.strategy import BaseStrategy
from server.federation import Aggregator

log = logging.getLogger("fedrec")
OnRound = Callable[[list[dict[str, Any]]], None]


@dataclass
class Checkpoint:
    state: Any  # a State, for as long as there are rounds to make
    rounds: list[dict[str, Any]] = field(default_factory=list)
    fit_seconds: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0

    def as_arrays(self) -> Arrays:
        history = {"rounds": self.rounds, "fit_seconds": self.fit_seconds, "seconds": self.seconds}
        arrays = prefixed("model", self.state.model.arrays) | prefixed("memory", self.state.memory)
        return arrays | {"history": np.array(json.dumps(history).encode())}

    @classmethod
    def from_arrays(cls, arrays: Arrays, weights_type: type[NamedArrays]) -> "Checkpoint":
        state = State(weights_type(unprefixed("model", arrays)), unprefixed("memory", arrays))
        return cls(state, **json.loads(arrays["history"].item()))

    def note(self, figures: Figures) -> None:
        """Figures arrive one round late: clients measure a model when they receive it."""
        if self.rounds:
            self.rounds[-1] |= figures


Earlier = tuple[NamedArrays, Array]  # a model, and each item's row in it


def earlier_model(learner: Learner) -> Earlier | None:
    settings = learner.settings
    if settings.init_from is None:
        return None
    public = RunFolder(Path(settings.init_from)).public()
    if not public.has("model"):
        raise FedrecError(f"--init-from {settings.init_from} holds no model. Give --live-from.")
    arrays = public.read("model")
    if (name := str(arrays["model"])) != settings.model:
        raise FedrecError(
            f"--init-from {settings.init_from} holds a model of another shape. Give --model {name}."
        )
    learner.require_alike(arrays)
    return learner.weights_type(arrays), positions(learner.catalogue.ids, public.catalogue().ids)


def train(
    strategy: BaseStrategy, federation: Aggregator, name: str, on_round: OnRound,
    earlier: Earlier | None = None,
) -> Checkpoint:  # fmt: skip
    """Go on from the checkpoint of this name, if there is one."""
    started, files = time.perf_counter(), federation.run.server
    checkpoint = None
    if files.has(name):
        checkpoint = Checkpoint.from_arrays(files.read(name), strategy.learner.weights_type)
        if not (strategy.resumes or strategy.finished(len(checkpoint.rounds), checkpoint.state)):
            strategy.require_restartable(checkpoint.state)
            log.warning("The strategy's own memory is not saved, so training starts at round 1.")
            checkpoint = None
    if checkpoint is None:
        checkpoint = Checkpoint(strategy.start())
        if earlier:
            strategy.warm_start(checkpoint.state, *earlier)
    strategy.learner.publish_constants(checkpoint.state)
    started -= checkpoint.seconds
    # A checkpoint is written while the next round runs, and is on disk before the one after.
    with ThreadPoolExecutor(1) as writer:
        saving = writer.submit(lambda: None)
        while not strategy.finished(len(checkpoint.rounds), checkpoint.state):
            _run_round(strategy, federation, checkpoint)
            saving.result()
            checkpoint.seconds = time.perf_counter() - started
            saving = writer.submit(files.write, name, checkpoint.as_arrays())
            on_round(checkpoint.rounds)
        saving.result()
    checkpoint.seconds = time.perf_counter() - started
    return checkpoint


def _run_round(strategy: BaseStrategy, federation: Aggregator, checkpoint: Checkpoint) -> None:
    number, channel = len(checkpoint.rounds) + 1, federation.channel
    # A deployment samples so that the other nodes may rest, and does not wake them to measure.
    errors = strategy.errors(number, checkpoint.state) if federation.sees_all else None
    up, down = channel.bytes_up, channel.bytes_down
    total = strategy.round(number, checkpoint.state)
    strategy.learner.require_sane(checkpoint.state, number)
    if (progress := total.sums.get("progress") if errors is None else errors) is not None:
        checkpoint.note(strategy.learner.figures(progress))
    for client, report in total.reports.items():
        so_far = checkpoint.fit_seconds.get(str(client), 0.0)
        checkpoint.fit_seconds[str(client)] = so_far + report.get("seconds", 0.0)
    # Where nodes play many clients, they say how many took part and what those would have sent.
    clients, sent = map(
        round, total.sums.get("played", (len(total.members), channel.bytes_up - up))
    )
    received = (channel.bytes_down - down) * clients // len(total.members) if total.members else 0
    checkpoint.rounds.append(
        {
            "round": number, "train_rmse": None, "rmse": None, "clients": clients,
            "dropped": [{"client": c, "reason": why} for c, why in total.dropped.items()],
            "bytes_up": sent, "bytes_down": received,
        }
    )  # fmt: skip


def is_measured(entry: dict[str, Any]) -> bool:
    return entry["rmse"] is not None or entry.get("validation_ndcg") is not None


def latest_figure(rounds: list[dict[str, Any]]) -> tuple[int, str] | None:
    """For a line of progress: a round, and how good it was. That is known one round late."""
    for entry in filter(is_measured, reversed(rounds[-2:])):
        if entry["rmse"] is not None:
            return entry["round"], f"held-out RMSE {entry['rmse']:.4f}"
        return entry["round"], f"validation NDCG {entry['validation_ndcg']:.4f}"
    return None
