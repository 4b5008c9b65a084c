"""The rounds, and the checkpoint after each of them."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import positions
from fedrec.errors import FedrecError
from fedrec.metrics import root_mean
from fedrec.model.shared import SharedModel
from fedrec.runs import RunFolder
from fedrec.settings import Settings
from fedrec.storage import Stored, read_arrays, write_arrays
from server.strategies.base import State, Strategy

OnRound = Callable[[list[dict[str, Any]]], None]


@dataclass
class Checkpoint:
    state: State
    rounds: list[dict[str, Any]] = field(default_factory=list)
    fit_seconds: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0

    def as_arrays(self) -> Arrays:
        history = {"rounds": self.rounds, "fit_seconds": self.fit_seconds, "seconds": self.seconds}
        arrays = {f"model/{name}": array for name, array in self.state.model.arrays.items()}
        arrays |= {f"memory/{name}": array for name, array in self.state.memory.items()}
        return arrays | {"history": np.array(json.dumps(history).encode())}

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        arrays = read_arrays(path)
        model, memory = (
            {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
            for prefix in ("model/", "memory/")
        )
        state = State(SharedModel(Stored(path, model)), memory)
        return cls(state, **json.loads(arrays["history"].item()))

    def note_errors(self, progress: Array) -> None:
        """Errors arrive one round late: clients measure a model when they receive it."""
        if self.rounds:
            star = self.state.model.scale.star
            self.rounds[-1]["train_rmse"] = root_mean(progress[0], progress[1], star)
            self.rounds[-1]["rmse"] = root_mean(progress[2], progress[3], star)


def earlier_model(settings: Settings, catalogue: Catalogue) -> tuple[SharedModel, Array] | None:
    if settings.init_from is None:
        return None
    public = RunFolder(Path(settings.init_from)).public()
    model = SharedModel(read_arrays(public / "model.npz"))
    if model.family.name != settings.model or model.factors not in (0, settings.factors):
        raise FedrecError(
            f"--init-from {settings.init_from} holds a model of another shape. "
            f"Give --model {model.family.name} --factors {model.factors or settings.factors}."
        )
    return model, positions(catalogue.ids, Catalogue.load(public / "catalogue.json").ids)


def train(
    strategy: Strategy, path: Path, on_round: OnRound,
    earlier: tuple[SharedModel, Array] | None = None,
) -> Checkpoint:  # fmt: skip
    """Go on from the checkpoint at `path`, if there is one."""
    started = time.perf_counter()
    if path.exists():
        checkpoint = Checkpoint.load(path)
    else:
        checkpoint = Checkpoint(strategy.start())
        if earlier:
            strategy.warm(checkpoint.state, *earlier)
    started -= checkpoint.seconds
    # A checkpoint is written while the next round runs, and is on disk before the one after.
    with ThreadPoolExecutor(1) as writer:
        saving = writer.submit(lambda: None)
        while not strategy.finished(len(checkpoint.rounds), checkpoint.state):
            _play_round(strategy, checkpoint)
            saving.result()
            checkpoint.seconds = time.perf_counter() - started
            saving = writer.submit(write_arrays, path, checkpoint.as_arrays())
            on_round(checkpoint.rounds)
        saving.result()
    checkpoint.seconds = time.perf_counter() - started
    return checkpoint


def _play_round(strategy: Strategy, checkpoint: Checkpoint) -> None:
    channel = strategy.federation.channel
    number, up, down = len(checkpoint.rounds) + 1, channel.bytes_up, channel.bytes_down
    total = strategy.round(number, checkpoint.state)
    _require_sane(checkpoint.state.model, number)
    if "progress" in total.sums:
        checkpoint.note_errors(total["progress"])
    for client, facts in total.facts.items():
        so_far = checkpoint.fit_seconds.get(str(client), 0.0)
        checkpoint.fit_seconds[str(client)] = so_far + facts.get("seconds", 0.0)
    checkpoint.rounds.append(
        {
            "round": number, "train_rmse": None, "rmse": None, "clients": len(total.members),
            "dropped": [{"client": c, "reason": why} for c, why in total.dropped.items()],
            "bytes_up": channel.bytes_up - up, "bytes_down": channel.bytes_down - down,
        }
    )  # fmt: skip


def _require_sane(model: SharedModel, number: int) -> None:
    # A weight of a thousand stars is no less broken than a NaN, and is a NaN a few rounds later.
    if not all(np.abs(model[name]).max() < 1e3 for name in model.family.weight_names):
        raise FedrecError(
            f"Training diverged in round {number}, and that model was not saved. "
            "Lower --learning-rate or --server-rate."
        )
