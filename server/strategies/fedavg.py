"""FedAvg: the mean of the clients' weights, weighted by their ratings."""

import numpy as np

from fedrec.arrays import Array
from fedrec.model.family import NEIGHBOURS
from fedrec.model.shared import SharedModel
from fedrec.pair_tables import core_items, nearest_items, triangle_size, unpack
from fedrec.protocol import Shapes
from server.federation import Total
from server.strategies.base import State, Strategy

FIRST_SPREAD = 0.02
NEIGHBOUR_CORE = 4096
SERVER_RATE = {"plain": 1.0, "momentum": 1.0, "adam": 0.01}
MOMENTUM = {"plain": 0.0, "momentum": 0.7, "adam": 0.5}
ADAM_MEMORY = 0.99
ADAM_FLOOR = 1e-3
# A warm start joins the schedule of step sizes here: its weights are past the early rounds.
WARM_ROUNDS = 30


class FedAvg(Strategy):
    def start(self) -> State:
        model = self.with_random_factors(self.baseline(), FIRST_SPREAD)
        return State(self._with_neighbours(model) if model.family.neighbours else model)

    def _with_neighbours(self, model: SharedModel) -> SharedModel:
        core = core_items(model["counts"], NEIGHBOUR_CORE)
        packet = self.packet(model.arrays | {"core": core})
        shapes: Shapes = {"products": (triangle_size(len(core)),)}
        total = self.federation.sum("deviation_products", packet, shapes, everyone=True)
        neighbours, _ = nearest_items(
            unpack(total["products"]), core, self.item_count, NEIGHBOURS, 25
        )
        zeros = np.zeros(neighbours.shape, np.float32)
        return model.updated(
            neighbours=neighbours, neighbour_weights=zeros, neighbour_offsets=zeros
        )

    def round(self, number: int, state: State) -> Total:
        settings, model, warm = self.settings, state.model, "warm" in state.memory

        def sample(attempt: int) -> list[int]:
            random = np.random.default_rng([settings.seed, number, attempt])
            chosen = random.permutation(settings.clients)[: settings.sampled_clients]
            return sorted(chosen.tolist())

        rate = settings.learning_rate * settings.decay ** (number - 1 + warm * WARM_ROUNDS)
        packet = self.packet(model.arrays, round=number, rate=rate, trained=warm or number > 1)
        names = model.family.weight_names
        shapes = {name: model[name].shape for name in names} | {"ratings": (1,), "progress": (4,)}
        total = self.federation.sum(
            "fedavg", packet, shapes, sample=sample if settings.fraction < 1 else None
        )
        ratings = max(float(total["ratings"][0]), 1.0)
        stepped = {
            name: model[name] + self._step(name, total[name] / ratings, state) for name in names
        }
        state.model = model.updated(**stepped)
        return total

    def _step(self, name: str, mean_change: Array, state: State) -> Array:
        settings, kind = self.settings, self.settings.server_optimizer
        rate = settings.server_rate or SERVER_RATE[kind]
        momentum = MOMENTUM[kind] if settings.momentum is None else settings.momentum
        change = mean_change.astype(np.float32, copy=False)
        step: Array = change
        if kind != "plain":
            step = momentum * state.memory.get(f"velocity/{name}", 0.0) + change
            state.memory[f"velocity/{name}"] = step
        if kind == "adam":
            power = ADAM_MEMORY * state.memory.get(f"power/{name}", 0.0)
            power = state.memory[f"power/{name}"] = power + (1 - ADAM_MEMORY) * np.square(change)
            step = (1 - momentum) * step / (np.sqrt(power) + ADAM_FLOOR)
        return step if rate == 1 else rate * step
