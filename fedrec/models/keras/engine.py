"""Training and scoring with one Keras model, in NumPy's terms.

Weights go by their Keras names. In a client's private state, "own/NAME" is a weight of the
client, and "users/NAME" has a row for each of its users.
"""

import json
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays, blocks, prefixed, unprefixed
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Histories
from fedrec.federation.protocol import digest_of
from fedrec.models.keras.building import built, sample_batch
from fedrec.models.keras.examples import Examples, epochs_of, examples_of
from fedrec.models.keras.layout import layout_of
from fedrec.models.keras.model import KerasModel, described_items
from fedrec.models.keras.replica import Replica, padded

CHUNK_CELLS = 2**22  # the most numbers that are handed to a compiled loop at a time
USERS_AT_ONCE = 64
# Fitting one user's weights at home: (steps, multiple of the model's own step size).
KNOWN_USER, NEWCOMER = (5, 1.0), (20, 5.0)
_lock = threading.Lock()
_engines: dict[object, "Engine"] = {}


def engine_of(definition: KerasModel, catalogue: Catalogue, features: Arrays) -> "Engine":
    """Compiling takes seconds, so the last few are kept."""
    items = len(catalogue)
    key = (type(definition), repr(definition.settings), digest_of(catalogue.as_json(), features))
    with _lock:
        engine = _engines.pop(key, None) or Engine(definition, items)
        _engines[key] = engine
        for old in list(_engines)[:-4]:
            del _engines[old]
    return engine


class Steps(NamedTuple):
    """How a client trains in a round."""

    epochs: int
    rate: float | None  # in place of the model's own
    proximal: float
    random: np.random.Generator

    @property
    def pull(self) -> dict[str, Array]:
        return {"mu": np.array(self.proximal, np.float32)} if self.proximal else {}


class Engine:
    def __init__(self, definition: KerasModel, items: int) -> None:
        self.definition = definition
        self.items = items
        self.layout = layout_of(definition, items)
        self.described = described_items(definition)
        self._replicas: dict[object, Replica] = {}
        self._lock = threading.Lock()

    def replica(self, users: int = 1, at_home: bool = False) -> Replica:
        """Its table of users is a power of two long, so that clients of like sizes share one."""
        rows = 1 << max(users - 1, 0).bit_length() if self.layout.tables else 1
        only = [*self.layout.by_user, *self.layout.personal] if at_home else None
        with self._lock:
            if (rows, at_home) not in self._replicas:
                made = Replica(self.definition, self.layout, self.items, rows, only)
                self._replicas[rows, at_home] = made
        return self._replicas[rows, at_home]

    def steps_at_once(self, batch_size: int) -> int:
        width = {"histories": self.items, "sequences": self.definition.length}
        cells = batch_size * width.get(self.definition.examples, 1 + self.definition.negatives)
        return int(np.clip(CHUNK_CELLS // 16 // cells, 1, 1024))

    def train(
        self,
        shared: Arrays,
        state: Arrays,
        examples: Examples,
        how: Steps,
    ) -> tuple[Arrays, Arrays, Array]:
        """One client's round. Returns the new shared weights, its new state, and its `losses`."""
        epochs, rate, _, random = how
        anchors = {name: shared[name] for name in self.layout.shared if how.pull}
        users = len(examples.histories)
        replica = self.replica(users)
        variables = replica.weights | replica.optimizer
        rows = len(replica.first[self.layout.tables[0]]) if self.layout.tables else 0
        by_user = [name for name in variables if self._follows_users(name, replica, rows)]
        arrays = shared | unprefixed("own", state)
        for name in by_user:
            if f"users/{name}" in state:
                arrays[name] = replica.first[name].copy()
                arrays[name][:users] = state[f"users/{name}"][:, 0]
        steps = epochs_of(
            np.arange(len(examples.owners)), self.definition.batch_size, epochs, random
        )
        size = self.steps_at_once(self.definition.batch_size)
        with replica.lock:
            replica.load(arrays, int(random.integers(2**31)), rate)
            for span in blocks(len(steps), size):
                batches = examples.batches(steps[span], random)
                replica.train(
                    padded(batches, size), np.int32(len(batches.labels)), how.pull, anchors
                )
            if len(steps):
                replica.end_fit()
            changing = {n: each for n, each in variables.items() if n not in self.layout.frozen}
            trained, loss = replica.read(changing), replica.losses()
        own = {n: each for n, each in trained.items() if n not in shared and n not in by_user}
        tables = {name: trained[name][:users, None] for name in by_user}
        state = prefixed("own", own) | prefixed("users", tables)
        return {name: trained[name] for name in self.layout.shared}, state, loss

    def _follows_users(self, name: str, replica: Replica, rows: int) -> bool:
        """A table of users, or what the optimiser remembers of one."""
        if name in replica.weights:
            return name in self.layout.tables
        slot = replica.optimizer[name]
        owners = (table.replace("/", "_") for table in self.layout.tables)
        return slot.shape[:1] == (rows,) and any(slot.name.startswith(each) for each in owners)

    def own_weights(self, state: Arrays, rows: Array, shared: Arrays) -> Arrays:
        """These users' private weights, and the `shared` ones that a strategy made their own.

        Row -1, or a user who has none yet, gets the first ones.
        """
        own, usual = {}, {n: each for n, each in shared.items() if f"users/{n}" in state}
        for name, first in ({n: self.layout.first[n] for n in self.layout.by_user} | usual).items():
            own[name] = np.repeat(first[None], len(rows), 0)
            if f"users/{name}" in state:
                own[name][rows >= 0] = state[f"users/{name}"][rows[rows >= 0]]
        return own

    def scores(self, weights: Arrays, own: Arrays, histories: Histories) -> Array:
        """[users, items], with each user's `own` weights as they are."""
        scores = np.empty((len(histories), self.items), np.float32)
        size = 1 if len(histories) == 1 and not own else self._users_at_once
        replica = self.replica()
        with replica.lock:
            replica.load_weights(weights)
            for span in blocks(len(histories), size):
                inputs = padded(self._examples(histories, span).inputs(), size)
                count = span.stop - span.start
                if own:
                    rows = padded({name: table[span] for name, table in own.items()}, size)
                    room = np.zeros((size, self.items), np.float32)
                    scores[span] = replica.score_each(rows, inputs, room, np.int32(count))[:count]
                else:
                    scores[span] = replica.score(inputs)[:count]
        return scores

    @property
    def _users_at_once(self) -> int:
        cells = self.items * (
            self.definition.length if self.definition.examples == "sequences" else 1
        )
        return int(np.clip(4 * CHUNK_CELLS // cells, 1, USERS_AT_ONCE))

    def _examples(self, histories: Histories, span: slice) -> Examples:
        return examples_of(
            self.definition, histories.take(np.arange(span.start, span.stop)), self.items
        )

    def fitted(
        self, weights: Arrays, own: Arrays, histories: Histories, fit: tuple[int, float]
    ) -> tuple[Array, Arrays]:
        """Scores and private weights after each user has fitted theirs, with the rest frozen.

        Every history must hold something.
        """
        steps, boldness = fit
        scores = np.empty((len(histories), self.items), np.float32)
        own = {name: table.copy() for name, table in own.items()}
        replica, size = self.replica(at_home=True), min(16, self._users_at_once)
        with replica.lock:
            replica.load(weights, rate=boldness * replica.own_rate)
            for span in blocks(len(histories), size):
                examples, count = self._examples(histories, span), span.stop - span.start
                found, rows = replica.fit_and_score_each(
                    padded({name: table[span] for name, table in own.items()}, size),
                    padded(examples.inputs(), size),
                    np.zeros((size, self.items), np.float32),
                    np.int32(count),
                    padded(
                        examples.fine_tuning_batches(steps, self.definition.settings.seed), size
                    ),
                )
                scores[span] = found[:count]
                for name, table in own.items():
                    table[span] = rows[name][:count]
        return scores, own

    @property
    def _shapes(self) -> str:
        layout = self.layout
        shared = {*layout.shared, *layout.frozen}
        return json.dumps([[n, a.shape, n in shared] for n, a in layout.first.items()])

    def _probe(self, shared: Arrays) -> Array:
        """Some outputs for a made-up user."""
        private = {
            name: np.resize(np.linspace(0.1, 0.5, 7), first.shape).astype(first.dtype)
            for name, first in self.layout.first.items()
        }
        replica, inputs = self.replica(), sample_batch(self.definition, self.items).inputs
        with replica.lock:
            replica.load_weights(private | shared)
            return np.ravel(replica.forward(inputs))[:64]

    def marks(self, shared: Arrays) -> Arrays:
        """A run keeps no code. By these it tells whether the plug-in is the one that trained it."""
        return {"shapes": np.array(self._shapes), "probe": self._probe(shared)}

    def made(self, marks: Arrays, shared: Arrays) -> bool:
        if str(marks["shapes"]) != self._shapes:
            return False
        return np.allclose(self._probe(shared), marks["probe"], rtol=1e-2, atol=1e-2)

    def saved(self, shared: Arrays) -> bytes:
        """A .keras file, with the private layers as they are before any training."""
        model = built(self.definition, self.items, 1, self.layout.takes_users)
        for weight in model.weights:
            weight.assign(shared.get(weight.path, self.layout.first[weight.path]))
        model.optimizer.build(model.trainable_weights)  # or loading the file warns
        try:
            model.get_config()
        except NotImplementedError:  # the file then holds no graph, and serves `load_weights`
            model.get_config = dict
        with tempfile.TemporaryDirectory() as scratch:
            model.save(path := Path(scratch, "model.keras"))
            return path.read_bytes()
