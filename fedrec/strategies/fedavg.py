"""FedAvg: each client runs SGD, and the server takes the mean change, weighted by ratings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from fedrec import settings as run_settings
from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.compute.parallel import in_parallel
from fedrec.errors import FedrecError
from fedrec.evaluation.errors import progress_sums
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, SumTask, Total
from fedrec.models.svdpp import native_engine
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.score import UserVectors, history_vectors
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.variants import BUILT_IN, NEIGHBOURS
from fedrec.models.svdpp.weights import Weights, baseline_biases, blank_weights, deviations
from fedrec.settings import setting
from fedrec.strategies.base import State, Strategy

NEIGHBOUR_CORE = 4096
SERVER_RATE = {"plain": 1.0, "momentum": 1.0, "adam": 0.01}
MOMENTUM = {"plain": 0.0, "momentum": 0.7, "adam": 0.5}
ADAM_MEMORY = 0.99
ADAM_FLOOR = 1e-3
# A warm start joins the schedule of step sizes here: its weights are past the early rounds.
WARM_ROUNDS = 30
TUNED_CLIENTS = 5
MOST_AVERAGED = 20  # the item step grows no further, or it would be unstable
PARALLEL_RATINGS = 200_000
Engine = Callable[[Objective, Arrays, Array, Array, int], None]


def _engine(name: str) -> Engine:
    if name == "native":
        return native_engine.run_epoch
    from fedrec.models.svdpp import keras_engine  # TensorFlow takes seconds to import

    return keras_engine.run_epoch


def _epoch(
    engine: Engine, objective: Objective, weights: Arrays, private: Array,
    random: np.random.Generator, clients: int,
) -> None:  # fmt: skip
    """A large client cuts its users into groups, which train at once and are averaged like clients.

    Adding their changes up would diverge: every group moves the implicit factors the same way.
    """
    order = random.permutation(np.flatnonzero(objective.stars.lengths))
    if not len(order):
        return
    seed = int(random.integers(2**62))
    most = min(len(objective.stars.items) / PARALLEL_RATINGS, MOST_AVERAGED / clients, len(order))
    groups = 1 << int(np.log2(max(most, 1)))
    if groups == 1:
        engine(objective, weights, private, order, seed)
        return
    faster = replace(objective, item_rate=objective.item_rate * groups)

    def train_a_copy(users: Array) -> Arrays:
        copy = {name: aligned_copy(table) for name, table in weights.items()}
        engine(faster, copy, private, users, seed)
        return copy

    copies = in_parallel(train_a_copy, np.array_split(order, groups))
    for name, table in weights.items():
        table += sum(copy[name] - table for copy in copies) / np.float32(groups)


def _first_vectors(model: Weights, stars: Rows, trained: bool) -> Array:
    """Private [p_u, b_u] for a client that has none yet."""
    if trained:
        return np.asarray(solve_users(model, stars) - history_vectors(model, stars))
    vectors = np.zeros((stars.user_count, model.factors + 1), np.float32)
    vectors[:, -1] = baseline_biases(model, stars)
    return vectors


def _update(client: Client, request: Packet) -> Arrays:
    """The change in each shared table, times the number of ratings."""
    model, shard, settings = Weights(request.arrays), client.shard, client.settings
    own, number, stars = FedAvg.own_settings(settings), request["round"], shard.stars
    private = client.factors_before(number)
    if private is None:
        private = _first_vectors(model, stars, request["trained"])
    progress = progress_sums(
        UserVectors(model, stars, private + history_vectors(model, stars)), shard
    )
    # Averaging divides a client's change to an item by the number of clients. Unless the step
    # makes up for that, one client overfits and twenty barely learn.
    item_rate = request["rate"] * (min(settings.clients, MOST_AVERAGED) / TUNED_CLIENTS)
    objective = Objective(model, stars, own.penalty, own.proximal, request["rate"], item_rate)
    weights = {name: aligned_copy(model[name]) for name in model.variant.weight_names}
    random = np.random.default_rng([settings.seed, number, client.index])
    with np.errstate(all="ignore"):  # a diverged update is refused by the upload check
        for _ in range(own.local_epochs):
            _epoch(_engine(own.engine), objective, weights, private, random, settings.clients)
        for name, table in weights.items():
            table -= model[name]
            table *= np.float32(len(stars.items))
    if np.isfinite(private).all():
        client.save_factors(number, private)
    return weights | {"ratings": np.array([len(stars.items)], np.float64), "progress": progress}


def _update_shapes(request: Packet) -> Shapes:
    model = Weights(request.arrays)
    shapes = {name: model[name].shape for name in model.variant.weight_names}
    return shapes | {"ratings": (1,), "progress": (4,)}


def _deviation_products(client: Client, request: Packet) -> Arrays:
    model, stars = Weights(request.arrays), client.shard.stars
    rows = stars.with_values(deviations(model, stars))
    return {"products": pair_tables.products(rows, model["core"], model.item_count)}


UPDATE = SumTask(
    "fedavg", _update_shapes, _update,
    reveals="which items were rated, and how the ratings move their weights; the error so far",
)  # fmt: skip
DEVIATION_PRODUCTS = SumTask(
    "deviation_products",
    lambda request: {"products": (pair_tables.triangle_size(len(request.arrays["core"])),)},
    _deviation_products,
    reveals="which items were rated by the same users, and how",
    item_pairs=True,
)


class FedAvg(Strategy):
    name = "fedavg"
    tasks = (UPDATE, DEVIATION_PRODUCTS)
    first_spread = 0.02

    class Settings(Strategy.Settings):
        engine: Literal["native", "keras"] = setting("native", "What runs the local epochs.")
        learning_rate: float = setting(0.025, "Local step size in the first round.", gt=0)
        decay: float = setting(0.98, "Factor on the step size after each round.", gt=0, le=1)
        penalty: float = setting(0.05, "Weight decay for each rating.", ge=0)
        local_epochs: int = setting(1, "Passes over a client's ratings in a round.", ge=1)
        server_optimizer: Literal["plain", "momentum", "adam"] = setting(
            "plain", "What the server does with the mean update: FedAvg, FedAvgM or FedAdam."
        )
        server_rate: float | None = setting(None, "Server step. Default: 1; adam 0.01.", gt=0)
        momentum: float | None = setting(
            None, "Server momentum. Default: 0.7; adam 0.5.", ge=0, lt=1
        )
        proximal: float = setting(0.0, "FedProx's pull toward the server's weights.", ge=0)
        fraction: float = setting(1.0, "Share of clients sampled in a round.", gt=0, le=1)

    @classmethod
    def sampled_clients(cls, settings: run_settings.Settings) -> int:
        return max(1, int(round(cls.own_settings(settings).fraction * settings.clients)))

    @classmethod
    def checked(cls, settings: run_settings.Settings) -> run_settings.Settings:
        if settings.secure and cls.sampled_clients(settings) < 3:
            raise FedrecError("--secure needs at least three clients in a round: raise --fraction.")
        return settings if settings.model in BUILT_IN else settings.changed(engine="keras")

    @classmethod
    def warm_up(cls, client: Client) -> None:
        settings, stars = client.settings, Rows.single(np.arange(1), np.array([4.0]))
        model = blank_weights(settings.model, len(client.catalogue), settings.factors)
        weights = {name: aligned_copy(model[name]) for name in model.variant.weight_names}
        objective, private = Objective(model, stars, 0, 0, 1, 1), history_vectors(model, stars)
        _engine(cls.own_settings(settings).engine)(objective, weights, private, np.arange(1), 0)

    def start(self) -> State:
        state = super().start()
        if state.model.variant.neighbours:
            state.model = self._with_neighbours(state.model)
        return state

    def _with_neighbours(self, model: Weights) -> Weights:
        core = pair_tables.core_items(model["counts"], NEIGHBOUR_CORE)
        total = self.federation.sum(
            DEVIATION_PRODUCTS, model.arrays | {"core": core}, everyone=True
        )
        gram = pair_tables.unpack(total["products"])
        neighbours, _ = pair_tables.nearest_items(gram, core, self.item_count, NEIGHBOURS, 25)
        zeros = np.zeros(neighbours.shape, np.float32)
        return model.updated(
            neighbours=neighbours, neighbour_weights=zeros, neighbour_offsets=zeros
        )

    def round(self, number: int, state: State) -> Total:
        settings, own, model, warm = self.settings, self.own, state.model, "warm" in state.memory

        def sample(attempt: int) -> list[int]:
            random = np.random.default_rng([settings.seed, number, attempt])
            chosen = random.permutation(settings.clients)[: self.sampled_clients(settings)]
            return sorted(chosen.tolist())

        rate = own.learning_rate * own.decay ** (number - 1 + warm * WARM_ROUNDS)
        total = self.federation.sum(
            UPDATE, model.arrays, sample=sample if own.fraction < 1 else None,
            round=number, rate=rate, trained=warm or number > 1,
        )  # fmt: skip
        ratings = max(float(total["ratings"][0]), 1.0)
        steps = {n: self._step(n, total[n] / ratings, state) for n in model.variant.weight_names}
        state.model = model.updated(**{name: model[name] + step for name, step in steps.items()})
        return total

    def _step(self, name: str, mean_change: Array, state: State) -> Array:
        own, kind = self.own, self.own.server_optimizer
        rate = own.server_rate or SERVER_RATE[kind]
        momentum = MOMENTUM[kind] if own.momentum is None else own.momentum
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
