"""From users' histories to the batches that a Keras model takes."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.histories import Histories
from fedrec.models.keras.model import KerasModel

HOME_ENTRIES = 128  # a user's private weights are fitted on so many of their latest items
NEGATIVE_LISTS = 1024


class Batch(NamedTuple):
    """As `keras.Model.train_step` takes it. Each array may have more leading axes."""

    inputs: dict[str, Array]
    labels: Array
    weights: Array


def _of_one_user(batch: Batch) -> Batch:
    """For a model whose table of users has one row."""
    return batch._replace(inputs=batch.inputs | {"user": 0 * batch.inputs["user"]})


class Examples(ABC):
    """Some users' training examples. They know those users' histories, and no other row."""

    owners: Array  # each example's user, in rising order

    def __init__(
        self, definition: KerasModel, histories: Histories, items: int, sold: Array | None = None
    ) -> None:
        self.definition = definition
        self.histories = histories
        self.items = items
        self.sold = sold

    @abstractmethod
    def batches(self, chosen: Array, random: np.random.Generator) -> Batch:
        """Of the examples with these numbers, in the shape of `chosen`."""

    @abstractmethod
    def inputs(self) -> dict[str, Array]:
        """For scoring: one row for each user."""

    def _about(self, users: Array) -> dict[str, Array]:
        features = self.histories.features
        return {} if features is None else {"user_features": features[users]}

    def entries_read(self) -> Array:
        """Of one user's history, the entries that scoring reads."""
        return np.arange(len(self.histories.rows.items))

    def fine_tuning_batches(self, steps: int, seed: int) -> Batch:
        """[users, steps, ...]: the batches that fit each user's own weights.

        Each depends on that user's history alone, so a list does not depend on who else is asked.
        """
        last = np.searchsorted(self.owners, np.arange(len(self.histories)), "right") - 1
        batch = self.batches(
            np.tile(last[:, None, None], (1, steps, 1)), np.random.default_rng(seed)
        )
        return _of_one_user(batch)


class Pairs(Examples):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.rows = self.histories.rows
        self.owners = self.rows.owners

    @cached_property
    def _had(self) -> Array:
        return np.append(self.owners.astype(np.int64) * self.items + self.rows.items, -1)

    def _negatives(self, users: Array, random: np.random.Generator) -> Array:
        """Items that their user does not have. A user who has nearly all may get some anyway."""
        pool = np.arange(self.items) if self.sold is None else np.flatnonzero(self.sold)
        had = self._had
        users = np.repeat(users.astype(np.int64), self.definition.negatives)
        drawn = np.zeros(len(users), np.int32)
        again = np.arange(len(users))
        for _ in range(8):
            drawn[again] = pool[random.integers(len(pool), size=len(again))]
            pairs = users[again] * self.items + drawn[again]
            again = again[had[np.searchsorted(had[:-1], pairs)] == pairs]
        return drawn

    def _labelled(self, users: Array, own: Array, negatives: Array, weights: Array) -> Batch:
        items = np.concatenate([own[..., None], negatives], axis=-1).astype(np.int32)
        labels = np.zeros(items.shape, np.float32)
        labels[..., 0] = 1
        rows = np.broadcast_to(users[..., None], items.shape).astype(np.int32)
        inputs = {"user": rows, "item": items} | self._about(users)
        return Batch(inputs, labels, weights[..., None].astype(np.float32))

    def batches(self, chosen: Array, random: np.random.Generator) -> Batch:
        users = self.owners[chosen]
        negatives = self._negatives(users.ravel(), random).reshape(*chosen.shape, -1)
        return self._labelled(users, self.rows.items[chosen], negatives, np.ones(chosen.shape))

    def inputs(self) -> dict[str, Array]:
        items = np.tile(np.arange(self.items, dtype=np.int32), (len(self.histories), 1))
        return {"user": 0 * items, "item": items} | self._about(np.arange(len(items)))

    def _latest(self, steps: int) -> tuple[Array, Array]:
        """[users, steps, HOME_ENTRIES]: places in `rows`, and weights whose mean is 1."""
        times = self.histories.times
        scrambled = self.rows.items * np.int64(2654435761) % 2**32  # settles ties, and no times
        keys = (scrambled, self.owners) if times is None else (scrambled, -times, self.owners)
        counts = np.minimum(self.rows.lengths, HOME_ENTRIES)[:, None]
        slots = np.arange(HOME_ENTRIES)
        places = np.lexsort(keys)[self.rows.starts[:-1, None] + np.minimum(slots, counts - 1)]
        weights = (slots < counts) * HOME_ENTRIES / counts
        return np.repeat(places[:, None], steps, 1), np.repeat(weights[:, None], steps, 1)

    def entries_read(self) -> Array:
        return np.unique(self._latest(1)[0]) if len(self.owners) else np.zeros(0, int)

    def fine_tuning_batches(self, steps: int, seed: int) -> Batch:
        places, weights = self._latest(steps)
        own = self.rows.items[places]
        # An item brings its own negatives, so leaving it out of a history changes no other's.
        shape = (steps, NEGATIVE_LISTS, self.definition.negatives)
        lists = np.random.default_rng(seed).integers(self.items, size=shape, dtype=np.int32)
        negatives = lists[np.arange(steps)[:, None], own % NEGATIVE_LISTS]
        return _of_one_user(self._labelled(self.owners[places], own, negatives, weights))


class Ratings(Pairs):
    def _rated(self, users: Array, places: Array, weights: Array) -> Batch:
        inputs = {"user": users[..., None], "item": self.rows.items[places][..., None]}
        stars = self.histories.stars.values[places][..., None]
        return Batch(inputs | self._about(users), stars, weights[..., None].astype(np.float32))

    def batches(self, chosen: Array, random: np.random.Generator) -> Batch:
        return self._rated(self.owners[chosen], chosen, np.ones(chosen.shape))

    def fine_tuning_batches(self, steps: int, seed: int) -> Batch:
        places, weights = self._latest(steps)
        return _of_one_user(self._rated(self.owners[places], places, weights))


class WholeHistories(Examples):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.owners = np.flatnonzero(self.histories.rows.lengths).astype(np.int32)

    def _marks(self, users: Array) -> Array:
        rows = self.histories.rows.take(users.ravel())
        marks = np.zeros((users.size, self.items), np.float32)
        marks[rows.owners, rows.items] = 1
        return marks.reshape(*users.shape, self.items)

    def batches(self, chosen: Array, random: np.random.Generator) -> Batch:
        users = self.owners[chosen]
        marks = self._marks(users)
        inputs = {"user": users, "history": marks} | self._about(users)
        return Batch(inputs, marks, np.ones((*users.shape, 1), np.float32))

    def inputs(self) -> dict[str, Array]:
        users = np.arange(len(self.histories), dtype=np.int32)
        return {"user": 0 * users, "history": self._marks(users)} | self._about(users)


class Sequences(Examples):
    """A long history is cut into windows, from its end backward. Each is one example."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.rows: Rows = self.histories.wanted_events[0].rows
        length = self.definition.length
        windows = np.maximum(-(-(self.rows.lengths - 1) // length), self.rows.lengths > 0)
        self.owners = np.repeat(np.arange(len(self.histories), dtype=np.int32), windows)
        back = np.cumsum(windows)[self.owners] - 1 - np.arange(len(self.owners))
        self._ends = self.rows.starts[self.owners + 1] - back * length

    def _window(self, users: Array, ends: Array) -> Array:
        """The items before `ends`, each as its row plus 1."""
        places = ends[..., None] + np.arange(-self.definition.length, 0)
        inside = places >= self.rows.starts[users][..., None]
        return np.append(self.rows.items + 1, 0).astype(np.int32)[np.where(inside, places, -1)]

    def batches(self, chosen: Array, random: np.random.Generator) -> Batch:
        users, ends = self.owners[chosen], self._ends[chosen]
        seen = self._window(users, ends - 1)
        following = np.maximum(self._window(users, ends) - 1, 0)
        inputs = {"user": users, "history": seen} | self._about(users)
        return Batch(inputs, following, (seen > 0).astype(np.float32))

    def inputs(self) -> dict[str, Array]:
        users = np.arange(len(self.histories), dtype=np.int32)
        latest = self._window(users, self.rows.starts[1:])
        return {"user": 0 * users, "history": latest} | self._about(users)

    def entries_read(self) -> Array:
        return np.unique(self.histories.wanted_events[1][-self.definition.length - 1 :])


KINDS: dict[str, type[Examples]] = {
    "pairs": Pairs,
    "ratings": Ratings,
    "histories": WholeHistories,
    "sequences": Sequences,
}


def examples_of(
    definition: KerasModel, histories: Histories, items: int, sold: Array | None = None
) -> Examples:
    return KINDS[definition.examples](definition, histories, items, sold)


def epochs_of(examples: Array, batch_size: int, epochs: int, random: np.random.Generator) -> Array:
    """[steps, batch_size] of these examples, shuffled. An epoch's last batch is filled up from its
    first, since a compiled step takes one shape."""
    steps = -(-len(examples) // batch_size)
    orders = [np.resize(random.permutation(examples), (steps, batch_size)) for _ in range(epochs)]
    return np.concatenate(orders)
