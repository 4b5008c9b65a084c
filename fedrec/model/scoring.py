"""Scores for many users at once, from their solved vectors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec.arrays import Array, Rows, blocks
from fedrec.model.shared import SharedModel
from fedrec.model.user import User, deviations
from fedrec.parallel import kernel
from fedrec.vectors import Width, load, total, width_of

BLOCK_CELLS = 2**22


@kernel
def _score_rows(
    starts: Array, items: Array, vectors: Array, factors: Array, offsets: Array,
    mean: float, scores: Array, width: Width,
) -> None:  # fmt: skip
    for user in range(len(starts) - 1):
        vector, bias = load(vectors, user, width), vectors[user, -1]
        for place in range(starts[user], starts[user + 1]):
            item = items[place]
            if item < 0:
                scores[place] = mean + bias
            else:
                scores[place] = offsets[item] + bias + total(vector * load(factors, item, width))


@kernel
def _add_neighbour_terms(
    history: Rows, wanted: Rows, neighbours: Array, weights: Array, offsets: Array, scores: Array
) -> None:
    rated = np.full(len(neighbours) + 1, np.nan, np.float32)
    for user in range(len(history.starts) - 1):
        span = slice(history.starts[user], history.starts[user + 1])
        rated[history.items[span]] = history.values[span]
        for place in range(wanted.starts[user], wanted.starts[user + 1]):
            item, term, found = wanted.items[place], 0.0, 0
            for slot in range(neighbours.shape[1] if item >= 0 else 0):
                deviation = rated[neighbours[item, slot]]
                if not np.isnan(deviation):
                    term += deviation * weights[item, slot] + offsets[item, slot]
                    found += 1
            scores[place] += term / np.sqrt(max(found, 1))
        rated[history.items[span]] = np.nan


@dataclass(frozen=True)
class Population:
    """Users with their histories (in stars) and their vectors. Scores are unclipped stars."""

    model: SharedModel
    stars: Rows
    vectors: Array

    def __len__(self) -> int:
        return len(self.vectors)

    @classmethod
    def of(cls, user: User) -> "Population":
        vectors = user.vector[None].astype(np.float32)
        return cls(user.model, Rows.single(user.items, user.stars), vectors)

    def take(self, users: Array) -> "Population":
        return Population(self.model, self.stars.take(users), self.vectors[users])

    def user(self, row: int) -> User:
        return User(self.model, *self.stars.of(row))

    def blocks(self) -> list[slice]:
        return blocks(len(self), max(1, BLOCK_CELLS // self.model.item_count))

    @cached_property
    def _deviations(self) -> Rows:
        return self.stars.with_values(deviations(self.model, self.stars))

    def _add_neighbours(self, history: Rows, wanted: Rows, scores: Array) -> None:
        names = ("neighbours", "neighbour_weights", "neighbour_offsets")
        neighbours, weights, offsets = (self.model[name] for name in names)
        _add_neighbour_terms(history, wanted, neighbours, weights, offsets, scores)

    def score(self, wanted: Rows) -> Array:
        """The score of each pair in `wanted`. Item -1 gets the mean and the user's bias."""
        model, scores = self.model, np.empty(len(wanted.items), np.float32)
        factors = model["item_factors"] if model.factors else np.zeros_like(model["item_bias"])
        _score_rows(
            wanted.starts, wanted.items, self.vectors, factors, model.offsets,
            model.mean, scores, width_of(factors.shape[1]),
        )  # fmt: skip
        if model.family.neighbours:
            self._add_neighbours(self._deviations, wanted, scores)
        return scores

    def matches(self, users: slice, items: slice = slice(None)) -> Array:
        """A block of scores, less the items' offsets, which are the same for everyone."""
        block: Array = self.vectors[users] @ self.model.features[items].T
        if self.model.family.neighbours:
            count, width = block.shape
            columns = np.tile(np.arange(self.model.item_count, dtype=np.int32)[items], count)
            wanted = Rows(np.arange(count + 1) * width, columns, block.reshape(-1))
            history = self._deviations.take(np.arange(len(self))[users])
            self._add_neighbours(history, wanted, wanted.values)
        return block

    def score_all(self, users: slice) -> Array:
        block = self.matches(users)
        block += self.model.offsets
        return block
