"""A client's part in a round of a Keras model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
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
from fedrec.training.learner import update_shapes
from fedrec.training.local import LocalTraining, Update
from fedrec.training.robustness import Items

if TYPE_CHECKING:
    from fedrec.models.keras.alone import UsersAlone
    from fedrec.models.keras.engine import Engine

WEIGHTS = "weights"  # before each shared weight's Keras name
CONSTANTS = "model.constants"  # the published file of the features and the frozen weights
FEATURES = ("item_features", "user_columns")
CLIPPED_SHARE, SMALLEST_WEIGHT = 0.1, 0.05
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


def with_personal(private: Arrays, personal: Arrays) -> Arrays:
    """A client's private weights, with those that a strategy has made its own."""
    return private | {name.replace(f"/{WEIGHTS}/", "/", 1): each for name, each in personal.items()}


def _quality(
    client: Client, request: Packet, state: Arrays, shard: Shard, most: int = CURVE_USERS
) -> Array:
    """Of the model as it was sent, with no fit at home, on a fixed sample of the users."""
    settings, engine = client.settings, engine_at(client)
    draws = client.cached("curve", lambda: user_draws(shard.users, settings.data_seed, "curve"))
    users = np.flatnonzero(shard.test_stars.lengths * shard.stars.lengths)
    users = users[np.argsort(draws[users])[: max(most // settings.clients, 20)]]
    weights = _shared_weights(client, request) | unprefixed("own", state)
    listed = tiers((request.arrays["counts"] > 0) | engine.described, client.assortment)
    everyone, relevant, sums = _histories(client, shard), relevant_items(shard), np.zeros(5)
    for block in user_blocks(len(users), len(client.catalogue)):
        histories = everyone.take(users[block])
        scores = engine.scores(weights, engine.own_weights(state, users[block], weights), histories)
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
    own = engine.own_weights({}, np.arange(len(histories)), {})
    active = np.flatnonzero(histories.rows.lengths)
    first = {name: table[active] for name, table in own.items()}
    weights = _shared_weights(client, request)
    for name, table in engine.fitted(weights, first, histories.take(active), NEWCOMER)[1].items():
        own[name][active] = table
    return prefixed("users", own)


class KerasTraining(LocalTraining):
    def __init__(self, client: Client, request: Packet, users: Array) -> None:
        super().__init__(client, request, users)
        self.engine = engine = engine_at(client)
        from fedrec.models.keras.engine import Steps

        self.names, self.shared = trained_names(request.arrays), _shared_weights(client, request)
        self.first_item = int(engine.definition.examples == "sequences")
        self.state = _state(client, request)
        histories = _histories(client, _learning_rows(client))
        self.lengths = histories.rows.lengths
        self.examples = examples_of(engine.definition, histories, engine.items, client.assortment)
        own, random = self.fedavg, self._random([client.index])
        self.steps = Steps(own.local_epochs, own.learning_rate, own.proximal, random)
        self.loss = np.zeros(2)  # the examples, and their mean loss times that

    @cached_property
    def progress(self) -> Array:  # type: ignore[override]
        return _progress(self.client, self.request, self.state)

    @cached_property
    def _alone(self) -> UsersAlone:
        from fedrec.models.keras.alone import UsersAlone

        own = self.engine.own_weights(self.state, np.arange(len(self.lengths)), {})
        return UsersAlone(self.engine, self.shared, own, self.examples, self.users, self.steps)

    def train(self) -> Update:
        trained, self.state, losses = self.engine.train(
            self.shared, self.state, self.examples, self.steps
        )
        changes = {name: np.array(each - self.shared[name]) for name, each in trained.items()}
        examples = float(self.lengths.sum())
        self.loss = examples * np.array([1, losses[0] / max(losses[1], 1)])
        return Update(prefixed(WEIGHTS, changes), examples, losses[2])

    def train_each(self, users: Array, starts: Sequence[Arrays]) -> Iterator[Update]:
        each = self._alone.each(users, [unprefixed(WEIGHTS, start) for start in starts])
        for user, changes in zip(users, each, strict=True):
            yield Update(
                prefixed(WEIGHTS, changes), self.lengths[user], self._alone.losses[user, 2]
            )

    def train_and_sum(self, users: Array) -> tuple[Arrays, float]:
        sums = self._alone.summed(users, self.lengths)
        return prefixed(WEIGHTS, sums), float(self.lengths[users].sum())

    def upload_bytes(self, bits: int) -> float:
        return len(self.users) * bits / 8 * sum(self.request.arrays[n].size for n in self.names)

    def has_gradient(self, name: str) -> bool:
        return name.removeprefix(f"{WEIGHTS}/") not in self.engine.layout.without_gradient

    def row_bound(self, name: str) -> float:
        return self._bounds[name]

    @cached_property
    def _bounds(self) -> dict[str, float]:
        """A share of a usual row's length, since no step size says how far an honest one moves."""
        bounds, items = {}, Items(self.engine.items, 0, slice(None))
        for name in self.names:
            weights = self.request.arrays[name]
            cells = weights.size / (1 if items.axis(weights.shape) is None else items.number)
            size = max(float(np.sqrt(np.square(weights).mean())), SMALLEST_WEIGHT)
            bounds[name] = CLIPPED_SHARE * size * cells**0.5
        return bounds

    def save(self) -> None:
        if self.settings.user_clients:
            total, steps, _ = self._alone.losses.sum(0)
            self.state = prefixed("users", self._alone.own)
            self.loss = self.lengths[self.users].sum() * np.array([1, total / max(steps, 1)])
        state = self.state | {"loss": self.loss, "users/trained": self.lengths > 0}
        if all(np.isfinite(each).all() for each in state.values()):
            self.client.save_state(self.request["round"], state)


def trained_names(arrays: Arrays) -> list[str]:
    return sorted(name for name in arrays if name.startswith(f"{WEIGHTS}/"))


def _update_shapes(request: Packet) -> Shapes:
    return update_shapes(request, trained_names(request.arrays), PROGRESS)


def _keep(client: Client, request: Packet) -> Arrays:
    client.keep_state(request["round"])
    state = with_personal(client.kept("private"), client.kept("personal"))
    return {"quality": _quality(client, request, state, client.shard, most=2**62)}


ROUND = checks.number("round", 1, kind=int)
RECEIVES = (checks.model, ROUND, checks.number("best", 0, kind=int))
UPDATE = SumTask(
    "model.update",
    _update_shapes,
    KerasTraining.upload,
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
    "model.keep",
    lambda request: {"quality": (len(Quality._fields),)},
    _keep,
    reveals="the final model's list quality",
    receives=(checks.model, ROUND),
)
