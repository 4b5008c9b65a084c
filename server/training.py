"""The rounds, and the checkpoint after each of them."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, prefixed, unprefixed
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import positions
from fedrec.errors import FedrecError
from fedrec.evaluation.errors import root_mean
from fedrec.models.svdpp.weights import Weights
from fedrec.settings import Settings
from fedrec.store.run import RunFolder
from fedrec.strategies.base import State, Strategy
from server.federation import Aggregator

OnRound = Callable[[list[dict[str, Any]]], None]


@dataclass
class Checkpoint:
    state: State
    rounds: list[dict[str, Any]] = field(default_factory=list)
    fit_seconds: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0

    def as_arrays(self) -> Arrays:
        history = {"rounds": self.rounds, "fit_seconds": self.fit_seconds, "seconds": self.seconds}
        arrays = prefixed("model", self.state.model.arrays) | prefixed("memory", self.state.memory)
        return arrays | {"history": np.array(json.dumps(history).encode())}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Checkpoint":
        state = State(Weights(unprefixed("model", arrays)), unprefixed("memory", arrays))
        return cls(state, **json.loads(arrays["history"].item()))

    def note_errors(self, progress: Array) -> None:
        """Errors arrive one round late: clients measure a model when they receive it."""
        if self.rounds:
            star = self.state.model.scale.star
            self.rounds[-1]["train_rmse"] = root_mean(progress[0], progress[1], star)
            self.rounds[-1]["rmse"] = root_mean(progress[2], progress[3], star)


def earlier_model(settings: Settings, catalogue: Catalogue) -> tuple[Weights, Array] | None:
    if settings.init_from is None:
        return None
    public = RunFolder(Path(settings.init_from)).public()
    if not public.has("model"):
        raise FedrecError(f"--init-from {settings.init_from} holds no model of ratings.")
    model = Weights(public.read("model"))
    if model.variant.name != settings.model or model.factors not in (0, settings.factors):
        raise FedrecError(
            f"--init-from {settings.init_from} holds a model of another shape. "
            f"Give --model {model.variant.name} --factors {model.factors or settings.factors}."
        )
    return model, positions(catalogue.ids, public.catalogue().ids)


def train(
    strategy: Strategy, federation: Aggregator, name: str, on_round: OnRound,
    earlier: tuple[Weights, Array] | None = None,
) -> Checkpoint:  # fmt: skip
    """Go on from the checkpoint of this name, if there is one."""
    started, files = time.perf_counter(), federation.run.server
    if files.has(name):
        checkpoint = Checkpoint.from_arrays(files.read(name))
    else:
        checkpoint = Checkpoint(strategy.start())
        if earlier:
            strategy.take_over(checkpoint.state, *earlier)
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


def _run_round(strategy: Strategy, federation: Aggregator, checkpoint: Checkpoint) -> None:
    number, channel = len(checkpoint.rounds) + 1, federation.channel
    # A deployment samples so that the other nodes may rest, and does not wake them to measure.
    errors = None if federation.deployed else strategy.errors(number, checkpoint.state)
    up, down = channel.bytes_up, channel.bytes_down
    total = strategy.round(number, checkpoint.state)
    _require_sane(checkpoint.state.model, number)
    if "progress" in total.sums:
        checkpoint.note_errors(total["progress"] if errors is None else errors)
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


def _require_sane(model: Weights, number: int) -> None:
    # A weight of a thousand stars is no less broken than a NaN, and is a NaN a few rounds later.
    if not all(np.abs(model[name]).max() < 1e3 for name in model.variant.weight_names):
        raise FedrecError(
            f"Training diverged in round {number}, and that model was not saved. "
            "Lower --learning-rate or --server-rate."
        )
