"""A client's part in a round of FedAvg."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.compute.parallel import in_parallel
from fedrec.federation import checks
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, SumTask
from fedrec.models.svdpp import native_engine
from fedrec.models.svdpp.checks import check_trained_model
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.score import UserVectors, history_vectors, progress_sums
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.weights import Weights, baseline_biases, deviations
from fedrec.training.learner import update_shapes
from fedrec.training.local import LocalTraining, Update

TUNED_CLIENTS = 5
MOST_AVERAGED = 20  # the item step grows no further, or it would be unstable
PARALLEL_RATINGS = 200_000
Engine = Callable[[Objective, Arrays, Array, Array, int], None]


def engine_named(name: str) -> Engine:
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


class SvdppTraining(LocalTraining):
    def __init__(self, client: Client, request: Packet, users: Array) -> None:
        super().__init__(client, request, users)
        self.model, self.stars = Weights(request.arrays), client.shard.stars
        self.names = list(self.model.variant.weight_names)
        private = client.state_before(request["round"]).get("factors")
        if private is None:
            private = _first_vectors(self.model, self.stars, request["trained"])
        self.private = private
        vectors = private + history_vectors(self.model, self.stars)
        self.as_found = UserVectors(self.model, self.stars, vectors)
        self.progress = progress_sums(self.as_found, client.shard)
        self.engine = engine_named(self.fedavg.engine)

    @cached_property
    def objective(self) -> Objective:
        settings, own, rate = self.settings, self.fedavg, self.request["rate"]
        # Averaging divides a client's change to an item by the number of clients. Unless the step
        # makes up for that, one client overfits and twenty barely learn.
        averaged = MOST_AVERAGED if settings.user_clients else min(settings.clients, MOST_AVERAGED)
        item_rate = rate * ((1 if self.request.config.get("small") else averaged) / TUNED_CLIENTS)
        return Objective(self.model, self.stars, own.penalty, own.proximal, rate, item_rate)

    @cached_property
    def _weights(self) -> Arrays:
        return {name: aligned_copy(self.model[name]) for name in self.names}

    @cached_property
    def _seed(self) -> int:
        return int(self._random([]).integers(2**62))

    @cached_property
    def _losses(self) -> Array:
        errors = self.as_found.score(self.stars) - self.stars.values
        return np.asarray(self.stars.user_sums(np.square(errors)) / self.stars.lengths.clip(1))

    def train(self) -> Update:
        weights, random = self._weights, self._random([self.client.index])
        for _ in range(self.fedavg.local_epochs):
            _epoch(
                self.engine, self.objective, weights, self.private, random, self.settings.clients
            )
        changes = {n: np.subtract(table, self.model[n], out=table) for n, table in weights.items()}
        return Update(changes, len(self.stars.items), self.progress[1] / max(self.progress[0], 1))

    def train_each(self, users: Array, starts: Sequence[Arrays]) -> Iterator[Update]:
        for user, start in zip(users, starts, strict=True):
            rows, objective = self.stars.of(user)[0], self.objective
            for name, table in self._weights.items():  # a user reads no other rows
                table[rows] = start[name][rows]
            if objective.proximal and start is not self.request.arrays:
                objective = replace(objective, model=self.model.updated(**start))
            for epoch in range(self.fedavg.local_epochs):
                self.engine(
                    objective, self._weights, self.private, np.array([user]), self._seed + epoch
                )
            changes = {n: table[rows] - start[n][rows] for n, table in self._weights.items()}
            yield Update(changes, len(rows), self._losses[user], rows)

    def train_and_sum(self, users: Array) -> tuple[Arrays, float]:
        sums = {name: np.zeros_like(table) for name, table in self._weights.items()}
        shares = np.where(self.request["small"], 1, self.stars.lengths).astype(np.float32)
        if self.fedavg.engine == "native":
            native_engine.run_each_alone(
                self.objective, self._weights, self.private, users, self._seed,
                self.fedavg.local_epochs, shares, sums,
            )  # fmt: skip
        else:
            updates = self.train_each(users, [self.request.arrays] * len(users))
            for user, update in zip(users, updates, strict=True):
                for name, change in update.changes.items():
                    sums[name][update.rows] += shares[user] * change
        return sums, float(shares[users].sum())

    def upload_bytes(self, bits: int) -> float:
        row_bytes = 4 + bits / 8 * sum(self.model[name].shape[1] for name in self.names)
        return float(row_bytes * self.stars.lengths[self.users].sum())

    def row_bound(self, name: str) -> float:
        """In steps of one rating that is off by a star."""
        return self.objective.item_rate * (1.5 if name == "item_bias" else 4.0)

    def save(self) -> None:
        if np.isfinite(self.private).all():
            self.client.save_state(self.request["round"], {"factors": self.private})


def _update_shapes(request: Packet) -> Shapes:
    return update_shapes(request, list(Weights(request.arrays).variant.weight_names), progress=4)


def _model_without_neighbours(request: Packet, known: checks.Known) -> None:
    for name in ("counts", "baseline_bias"):
        checks.floats(name, checks.ITEMS)(request, known)
    checks.floats("mean")(request, known)


def _deviation_products(client: Client, request: Packet) -> Arrays:
    model, stars = Weights(request.arrays), client.shard.stars
    rows = stars.with_values(deviations(model, stars))
    return {"products": pair_tables.products(rows, model["core"], model.item_count)}


UPDATE = SumTask(
    "fedavg",
    _update_shapes,
    SvdppTraining.upload,
    reveals="which items were rated, and how the ratings move their weights; the error so far",
    receives=(check_trained_model, checks.number("round", 1, kind=int), checks.number("rate", 0)),
)
DEVIATION_PRODUCTS = SumTask(
    "deviation_products",
    lambda request: {"products": (pair_tables.triangle_size(len(request.arrays["core"])),)},
    _deviation_products,
    reveals="which items were rated by the same users, and how",
    item_pairs=True,
    receives=(_model_without_neighbours, checks.core),
)


ERRORS = SumTask(
    "fedavg.errors",
    lambda request: {"progress": (4,)},
    lambda client, request: {"progress": SvdppTraining(client, request, np.zeros(0, int)).progress},
    reveals="the error so far",
    receives=(check_trained_model, checks.number("round", 1, kind=int)),
)
