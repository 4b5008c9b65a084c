"""A client's part in a round of a Keras model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays, prefixed, unprefixed
from fedrec.compute.top_n import best_of, tiers
from fedrec.data.catalogue import Catalogue
from fedrec.data.features import in_columns
from fedrec.data.histories import Histories
from fedrec.data.shard import Shard
from fedrec.data.split import user_draws
from fedrec.evaluation.lists import relevant_items, seen, user_measures
from fedrec.federation import checks
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, SumTask
from fedrec.models.keras.examples import examples_of
from fedrec.models.keras.named import keras_model_named
from fedrec.plugins import require_tensorflow
from fedrec.settings import Settings
from fedrec.signals.scorer import user_blocks
from fedrec.training.fedavg import weighted
from fedrec.training.learner import update_shapes
from fedrec.training.quantisation import with_ranges
from fedrec.training.sampling import present_users
from fedrec.training.settings import FedAvgSettings

if TYPE_CHECKING:
    from fedrec.models.keras.engine import Engine

WEIGHTS = "weights"  # before each shared weight's Keras name
CONSTANTS = "model.constants"  # the published file of the features and the frozen weights
FEATURES = ("item_features", "user_columns")
CURVE_USERS = 2000  # over all clients


class Quality(NamedTuple):
    """Sums over the users who were measured."""

    users: float
    ndcg: float
    hits: float
    ratings: float
    squared_error: float


# The last round's examples and loss; then a `Quality` of the validation and of the held-out rows.
PROGRESS = 2 + 2 * len(Quality._fields)


def engine_for(settings: Settings, catalogue: Catalogue, arrays: Arrays) -> Engine:
    """`arrays` hold the public features, if there are any."""
    require_tensorflow()
    from fedrec.models.keras.engine import engine_of  # TensorFlow takes seconds to import

    features = {name: arrays[name] for name in FEATURES if name in arrays}
    definition = keras_model_named(settings.model)(settings, catalogue, features)
    return engine_of(definition, catalogue, features)


def engine_at(client: Client) -> Engine:
    def make() -> Engine:
        return engine_for(client.settings, client.catalogue, client.published(CONSTANTS, dict))

    return client.shared("engine", make)


def with_features(histories: Histories, kept: Arrays, model: Arrays) -> Histories:
    """From a client's file "features", in the model's columns. A newcomer's are zero."""
    if "user_columns" not in model:
        return histories
    wanted, rows = model["user_columns"].tolist(), histories.client_rows
    features = np.zeros((len(histories), len(wanted)), np.float32)
    if kept and rows is not None:
        values = kept["users/values"][rows[rows >= 0]]
        features[rows >= 0] = in_columns(values, kept["columns"].tolist(), wanted)
    return replace(histories, features=features)


def _histories(client: Client, shard: Shard) -> Histories:
    kept = client.cached("features", lambda: client.kept("features"))
    return with_features(shard.histories, kept, client.published(CONSTANTS, dict))


def _shared_weights(client: Client, request: Packet) -> Arrays:
    return unprefixed(WEIGHTS, client.published(CONSTANTS, dict) | request.arrays)


def _learning_rows(client: Client) -> Shard:
    """The training rows less the validation rows, on which the round and the blend are chosen."""
    seed = client.settings.data_seed
    return client.cached("learning rows", lambda: client.shard.for_validation(seed))


def _quality(client: Client, request: Packet, state: Arrays, shard: Shard) -> Array:
    """Of the model as it was sent, on a fixed sample of the users."""
    settings, engine = client.settings, engine_at(client)
    draws = client.cached("curve", lambda: user_draws(shard.users, settings.data_seed, "curve"))
    users = np.flatnonzero(shard.test_stars.lengths * shard.stars.lengths)
    users = users[np.argsort(draws[users])[: max(CURVE_USERS // settings.clients, 20)]]
    weights = _shared_weights(client, request) | unprefixed("own", state)
    listed = tiers((request.arrays["counts"] > 0) | engine.described, client.assortment)
    everyone, relevant, sums = _histories(client, shard), relevant_items(shard), np.zeros(5)
    for block in user_blocks(len(users), len(client.catalogue)):
        histories = everyone.take(users[block])
        scores = engine.scores(weights, engine.own_weights(state, users[block]), histories)
        if shard.scale:
            held = shard.test_stars.take(users[block])
            held = held.where(held.items >= 0)
            errors = scores[held.owners, held.items].clip(1, 5) - held.values
            sums[3:] += len(errors), np.square(errors).sum()
        wanted = relevant.take(users[block])
        lists = best_of(scores, settings.at, seen(histories, shard.repeats), listed, wanted).items
        rows = np.flatnonzero(wanted.lengths)
        measures = user_measures(lists[rows], wanted.take(rows), settings.at)
        sums[:3] += len(rows), *measures[:, 1:].sum(0)
    return np.nan_to_num(sums)


def _progress(client: Client, request: Packet, state: Arrays) -> Array:
    if request["round"] == 1:
        return np.zeros(PROGRESS)
    parts = [_quality(client, request, state, s) for s in (_learning_rows(client), client.shard)]
    return np.concatenate([state.get("loss", np.zeros(2)), *parts])


def _state(client: Client, request: Packet) -> Arrays:
    """A client that meets trained weights with none of its own fits its users to them first."""
    state = client.state_before(request["round"], request["best"])
    engine = engine_at(client)
    if state or not request["trained"] or not engine.layout.by_user:
        return state
    from fedrec.models.keras.engine import NEWCOMER

    histories = _histories(client, _learning_rows(client))
    own = engine.own_weights({}, np.arange(len(histories)))
    active = np.flatnonzero(histories.rows.lengths)
    first = {name: table[active] for name, table in own.items()}
    weights = _shared_weights(client, request)
    for name, table in engine.fitted(weights, first, histories.take(active), NEWCOMER)[1].items():
        own[name][active] = table
    return prefixed("users", own)


def _update(client: Client, request: Packet) -> Arrays:
    """The change in each shared weight, times the client's number of rows."""
    settings, own_settings = client.settings, FedAvgSettings.within(client.settings)
    engine = engine_at(client)
    state = _state(client, request)
    upload = {"progress": _progress(client, request, state)}
    shared = _shared_weights(client, request)
    histories = _histories(client, _learning_rows(client))
    examples = examples_of(engine.definition, histories, engine.items, client.assortment)
    random = np.random.default_rng([settings.seed, request["round"], client.index])
    how = own_settings.local_epochs, own_settings.learning_rate, random
    if settings.user_clients:
        shares = np.zeros(len(histories))
        present = present_users(client, request["round"])
        shares[present] = histories.rows.lengths[present]
        own = engine.own_weights(state, np.arange(len(histories)))
        changes, loss = engine.train_each_alone(shared, own, examples, shares, *how)
        state, weight = prefixed("users", own), float(shares.sum())
        sent = sum(each.nbytes for each in changes.values())
        upload |= prefixed(WEIGHTS, changes) | {"examples": np.array([weight])}  # weighted already
        upload["played"] = np.array([len(present), len(present) * sent], np.float64)
    else:
        trained, state, loss = engine.train(shared, state, examples, *how)
        weight = float(len(histories.rows.items))
        changes = {f"{WEIGHTS}/{name}": np.array(trained[name] - shared[name]) for name in trained}
        upload |= weighted(changes, weight)
    state["loss"] = np.array([weight, weight * loss])
    state["users/trained"] = histories.rows.lengths > 0
    if all(np.isfinite(each).all() for each in state.values()):
        client.save_state(request["round"], state)
    return with_ranges(upload, trained_names(request.arrays), request)


def trained_names(arrays: Arrays) -> list[str]:
    return sorted(name for name in arrays if name.startswith(f"{WEIGHTS}/"))


def _update_shapes(request: Packet) -> Shapes:
    return update_shapes(request, trained_names(request.arrays), PROGRESS)


def _keep(client: Client, request: Packet) -> Arrays:
    client.keep_state(request["round"])
    return {"clients": np.ones(1)}


ROUND = checks.number("round", 1, kind=int)
RECEIVES = (checks.model, ROUND, checks.number("best", 0, kind=int))
UPDATE = SumTask(
    "model.update",
    _update_shapes,
    _update,
    reveals="how its rows move the model's shared weights, and so which items it has; the loss",
    receives=RECEIVES,
)
ERRORS = SumTask(
    "model.errors",
    lambda request: {"progress": (PROGRESS,)},
    lambda client, request: {"progress": _progress(client, request, _state(client, request))},
    reveals="the model's loss and list quality so far",
    receives=RECEIVES,
)
KEEP = SumTask(
    "model.keep", lambda request: {"clients": (1,)}, _keep, reveals="nothing", receives=(ROUND,)
)
