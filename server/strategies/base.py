"""What the training loop asks of a strategy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from fedrec.arrays import Array, Arrays
from fedrec.data.catalogue import Scale
from fedrec.model.family import model_named
from fedrec.model.shared import BIAS_DAMPING, SharedModel
from fedrec.protocol import Packet, Shapes
from server.federation import Federation, Total

BASELINE_PASSES = 3


@dataclass
class State:
    """All that a round reads and writes on the server. It is what a checkpoint holds."""

    model: SharedModel
    memory: Arrays = field(default_factory=dict)


class Strategy(ABC):
    def __init__(self, federation: Federation, item_count: int, scale: Scale, scope: str) -> None:
        self.federation, self.settings = federation, federation.settings
        self.item_count, self.scale, self.scope = item_count, scale, scope

    @abstractmethod
    def start(self) -> State:
        """The model before round 1."""

    @abstractmethod
    def round(self, number: int, state: State) -> Total:
        """Advance `state`. A sum named "progress" holds the errors of the model as it was sent."""

    def finished(self, rounds_done: int, state: State) -> bool:
        return rounds_done >= self.settings.rounds

    def warm(self, state: State, earlier: SharedModel, rows: Array) -> None:
        """Take over what an earlier model knows; `rows` is each item's row there, or -1."""
        taken = {}
        for name in state.model.family.weight_names:
            if not name.startswith("neighbour"):  # the neighbours themselves may have changed
                taken[name] = np.where(rows[:, None] >= 0, earlier[name][rows], state.model[name])
        state.model = state.model.updated(**taken)
        state.memory["warm"] = np.array(True)

    def packet(self, arrays: Arrays, **facts: object) -> Packet:
        return Packet({"scope": self.scope} | facts, arrays)

    def baseline(self) -> SharedModel:
        """The mean, the item counts, and damped biases by alternating least squares."""
        items = self.item_count
        shapes: Shapes = {"sum": (1,), "counts": (items,)}
        total = self.federation.sum("counts", self.packet({}, items=items), shapes, everyone=True)
        counts = total["counts"].round()
        mean = total["sum"][0] / counts.sum()
        model = SharedModel.biases(self.scale, mean, counts, np.zeros(items))
        for _ in range(BASELINE_PASSES):
            packet = self.packet(model.arrays)
            total = self.federation.sum("biases", packet, {"residuals": (items,)}, everyone=True)
            bias = total["residuals"] / (counts + BIAS_DAMPING)
            model = SharedModel.biases(self.scale, mean, counts, bias)
        return model

    def with_random_factors(self, model: SharedModel, spread: float) -> SharedModel:
        family = model_named(self.settings.model)
        shape = (self.item_count, self.settings.factors * family.factors)
        factors = np.random.default_rng(self.settings.seed).normal(0, spread, shape)
        model = model.with_factors(family.name, factors * (model["counts"] > 0)[:, None])
        return model.updated(**{name: np.zeros(shape, np.float32) for name in family.tables})
