"""A client's part in a round of FedAvg."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.compute.parallel import in_parallel
from fedrec.data.attackers import attacking
from fedrec.federation import checks
from fedrec.federation.packing import Packing
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, SumTask
from fedrec.models.svdpp import native_engine, robustness
from fedrec.models.svdpp.checks import check_trained_model
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.score import UserVectors, history_vectors, progress_sums
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.weights import Weights, baseline_biases, deviations
from fedrec.training.fedavg import weighted
from fedrec.training.learner import update_shapes
from fedrec.training.quantisation import with_ranges
from fedrec.training.sampling import present_users
from fedrec.training.settings import FedAvgSettings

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


def _users(client: Client, request: Packet) -> tuple[Weights, Array, Array]:
    """The model, the private vectors as the round finds them, and the errors of both."""
    model, stars = Weights(request.arrays), client.shard.stars
    private = client.state_before(request["round"]).get("factors")
    if private is None:
        private = _first_vectors(model, stars, request["trained"])
    users = UserVectors(model, stars, private + history_vectors(model, stars))
    return model, private, progress_sums(users, client.shard)


def _as_sent(
    changes: Arrays,
    rows: Array,
    client: Client,
    objective: Objective,
    attacks: bool,
    random: np.random.Generator,
) -> Arrays:
    if attacks:
        changes = robustness.poisoned(changes, rows, client, objective.model, random)
    if (client.settings.model_extra or {}).get("aggregate") == "clipped":
        changes = robustness.clipped(changes, objective.item_rate)
    return changes


def _one_client(client: Client, request: Packet, objective: Objective, private: Array) -> Arrays:
    model, settings, own = objective.model, client.settings, FedAvgSettings.within(client.settings)
    weights = {name: aligned_copy(model[name]) for name in model.variant.weight_names}
    random = np.random.default_rng([settings.seed, request["round"], client.index])
    for _ in range(own.local_epochs):
        _epoch(engine_named(own.engine), objective, weights, private, random, settings.clients)
    changes = {name: np.subtract(table, model[name], out=table) for name, table in weights.items()}
    attacks = bool(attacking(settings, client.index, client.shard.users[:1]).any())
    changes = _as_sent(changes, np.arange(model.item_count), client, objective, attacks, random)
    return weighted(changes, 1 if request.config.get("small") else len(objective.stars.items))


def _user_clients(client: Client, request: Packet, objective: Objective, private: Array) -> Arrays:
    """The sum of the uploads of users who each train alone from the server's model."""
    model, settings, own = objective.model, client.settings, FedAvgSettings.within(client.settings)
    users, stars, names = (
        present_users(client, request["round"]),
        objective.stars,
        model.variant.weight_names,
    )
    weights = {name: aligned_copy(model[name]) for name in names}
    sums = {name: np.zeros_like(table) for name, table in weights.items()}
    shares = np.where(request["small"], 1, stars.lengths).astype(np.float32)
    attacks, bits = attacking(settings, client.index, client.shard.users), own.upload_bits or 32
    random = np.random.default_rng([settings.seed, request["round"]])
    seed, singly = int(random.integers(2**62)), users
    if own.engine == "native" and own.aggregate == "sum" and bits == 32:
        singly, plain = users[attacks[users]], users[~attacks[users]]
        native_engine.run_each_alone(
            objective, weights, private, plain, seed, own.local_epochs, shares, sums
        )
    for user in singly:
        for epoch in range(own.local_epochs):
            engine_named(own.engine)(objective, weights, private, np.array([user]), seed + epoch)
        rows = stars.of(user)[0]
        changes = {name: weights[name][rows] - model[name][rows] for name in names}
        changes = _as_sent(changes, rows, client, objective, attacks[user], random)
        if bits < 32:
            packing = Packing(bits, dict.fromkeys(names), seed)
            changes = packing.unpacked(
                packing.packed(changes, user), {n: c.shape for n, c in changes.items()}
            )
        for name in names:
            sums[name][rows] += shares[user] * changes[name]
            weights[name][rows] = model[name][rows]
    row_bytes = 4 + bits / 8 * sum(table.shape[1] for table in sums.values())
    played = np.array([len(users), row_bytes * stars.lengths[users].sum()], np.float64)
    return sums | {"examples": np.array([shares[users].sum()], np.float64), "played": played}


def _update(client: Client, request: Packet) -> Arrays:
    """The change in each shared table, times the number of ratings unless clients are small."""
    (model, private, progress), settings = _users(client, request), client.settings
    own, rate = FedAvgSettings.within(settings), request["rate"]
    # Averaging divides a client's change to an item by the number of clients. Unless the step
    # makes up for that, one client overfits and twenty barely learn.
    averaged = MOST_AVERAGED if settings.user_clients else min(settings.clients, MOST_AVERAGED)
    item_rate = rate * ((1 if request.config.get("small") else averaged) / TUNED_CLIENTS)
    objective = Objective(model, client.shard.stars, own.penalty, own.proximal, rate, item_rate)
    with np.errstate(all="ignore"):  # a diverged update is refused by the upload check
        upload = (_user_clients if settings.user_clients else _one_client)(
            client, request, objective, private
        )
    if np.isfinite(private).all():
        client.save_state(request["round"], {"factors": private})
    return with_ranges(upload, list(model.variant.weight_names), request) | {"progress": progress}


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
    _update,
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
    lambda client, request: {"progress": _users(client, request)[2]},
    reveals="the error so far",
    receives=(check_trained_model, checks.number("round", 1, kind=int)),
)
