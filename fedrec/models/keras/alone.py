"""Users who each train as a client of their own, many in one call of a compiled loop."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, blocks
from fedrec.models.keras.engine import CHUNK_CELLS, Engine, Steps
from fedrec.models.keras.examples import Batch, Examples, epochs_of
from fedrec.models.keras.replica import padded

# isort: split
import tensorflow as tf  # after `engine`, which quietens it

MOST_USERS = 256  # in one call


class UsersAlone:
    """A round of these `users`, in rising order. Training changes their rows of `own`.

    A user's batches do not depend on who else is trained in the same call.
    """

    def __init__(
        self, engine: Engine, shared: Arrays, own: Arrays, examples: Examples, users: Array,
        steps: Steps,
    ) -> None:  # fmt: skip
        self.engine, self.shared, self.own = engine, shared, own
        self.examples, self.steps = examples, steps
        self.seed = int(steps.random.integers(2**31))
        self.size = 32 if engine.definition.examples in ("pairs", "ratings") else 1
        self.starts = np.searchsorted(examples.owners, np.arange(len(examples.histories) + 1))
        self.lengths = steps.epochs * -(-np.diff(self.starts) // self.size)
        longest = 1 << int(self.lengths.max(initial=1)).bit_length()
        self.room = max(engine.steps_at_once(self.size), longest)
        self.groups = list(self._calls(users, MOST_USERS))
        self._group_of = {u: n for n, group in enumerate(self.groups) for u in group.tolist()}
        self._drawn: tuple[int, Batch] | None = None
        self.losses = np.zeros((len(self.lengths), 3))  # by user, as `Replica.losses`

    def _calls(self, users: Array, most: int) -> Iterator[Array]:
        while len(users):
            count = int(np.searchsorted(np.cumsum(self.lengths[users[:most]]), self.room, "right"))
            yield users[:count]
            users = users[count:]

    def _group_batches(self, number: int) -> Batch:
        if not self._drawn or self._drawn[0] != number:
            random = np.random.default_rng([self.seed, number])
            own = (np.arange(*self.starts[user : user + 2]) for user in self.groups[number])
            chosen = [epochs_of(each, self.size, self.steps.epochs, random) for each in own]
            self._drawn = number, self.examples.batches(np.concatenate(chosen), random)
            self._drawn[1].inputs["user"][...] = 0
        return self._drawn[1]

    def _batches(self, users: Array) -> Any:
        parts = []
        for number in dict.fromkeys(map(self._group_of.get, users.tolist())):
            assert number is not None
            group, batches = self.groups[number], self._group_batches(number)
            kept = np.repeat(np.isin(group, users), self.lengths[group])
            parts.append(tf.nest.map_structure(lambda each, kept=kept: each[kept], batches))
        return tf.nest.map_structure(lambda *each: np.concatenate(each), *parts)

    def _train(
        self, users: Array, starts: Arrays, shares: Array, most: int
    ) -> tuple[Arrays, Arrays]:
        replica, count = self.engine.replica(), len(users)
        own = {name: table[users] for name, table in self.own.items()}
        given = (
            padded(own | starts, most),
            padded(self._batches(users), self.room),
            padded(np.cumsum([0, *self.lengths[users]], dtype=np.int32), most + 1),
            padded(shares.astype(np.float32), most),
        )
        with replica.lock:
            replica.load(self.shared, self.seed + int(users[0]), self.steps.rate)
            sums, trained, losses = replica.train_each_alone(
                *given, np.int32(count), self.steps.pull
            )
        for name, table in self.own.items():
            table[users] = trained[name][:count]
        self.losses[users] = losses[:count]
        return sums, trained

    def summed(self, users: Array, shares: Array) -> Arrays:
        """Their changes to the shared weights, each times that user's entry in `shares`."""
        total = {name: np.zeros_like(self.shared[name]) for name in self.engine.layout.shared}
        for some in self._calls(users, MOST_USERS):
            for name, change in self._train(some, {}, shares[some], MOST_USERS)[0].items():
                total[name] += change
        return total

    def each(self, users: Array, starts: Sequence[Arrays]) -> Iterator[Arrays]:
        """Each one's change to the shared weights that they start from."""
        names = self.engine.layout.shared
        cells = sum(self.shared[name].size for name in names)
        most = 1 if len(users) == 1 else int(np.clip(CHUNK_CELLS // 2 // cells, 1, 32))
        for span in blocks(len(users), most):
            done = span.start
            for some in self._calls(users[span], most):
                own, done = starts[done : done + len(some)], done + len(some)
                first = {name: np.stack([each[name] for each in own]) for name in names}
                trained = self._train(some, first, np.zeros(len(some)), most)[1]
                for n in range(len(some)):
                    yield {name: np.asarray(trained[name][n] - first[name][n]) for name in names}
