"""The Numba reimplementation of `keras_graph.score`, for the native engine, the errors and serving.

    score(u, i) = mean + b_i + b_u + q_i . taste_u + the neighbours' term
    taste_u     = p_u + |N(u)|^-1/2 * sum of profile(j) over j in N(u)

Everything is in stars. A table that a variant lacks has no columns.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.parallel import kernel, subroutine
from fedrec.compute.simd import Width, load, store, total, width_of, zeros
from fedrec.data.shard import Shard
from fedrec.models.svdpp.variants import BUILT_IN
from fedrec.models.svdpp.weights import Weights, deviations

PLUG_IN_USERS = 1024


class Tables(NamedTuple):
    """The shared weights, one row an item."""

    item_bias: Array
    item_factors: Array
    implicit: Array
    explicit: Array
    neighbour_weights: Array
    neighbour_offsets: Array

    @classmethod
    def of(cls, arrays: Arrays) -> "Tables":
        absent = np.zeros((len(arrays["item_bias"]), 0), np.float32)
        return cls(*(arrays.get(name, absent) for name in cls._fields))


@subroutine
def match(item_bias: Array, item_factors: Array, item: Any, taste: Any, width: Width) -> Any:
    """b_i + q_i . taste."""
    if item_factors.shape[1]:
        return item_bias[item, 0] + total(load(item_factors, item, width) * taste)
    return item_bias[item, 0]


@subroutine
def history_sum(tables: Tables, items: Array, deviations: Array, width: Width) -> Any:
    """|N|^-1/2 * sum of (y_j + deviation_j * x_j)."""
    implicit, explicit, summed = tables.implicit, tables.explicit, zeros(width)
    if implicit.shape[1]:
        for item in items:
            summed = summed + load(implicit, item, width)
    if explicit.shape[1]:
        for place, item in enumerate(items):
            summed = summed + deviations[place] * load(explicit, item, width)
    return max(len(items), 1) ** -0.5 * summed


@subroutine
def neighbour_term(
    tables: Tables, neighbours: Array, item: Any, rated: Array
) -> tuple[np.float32, np.float32]:
    """The integrated model's term and its normaliser. `rated` is NaN where the user gave none."""
    term, found = np.float32(0.0), 0
    for slot in range(neighbours.shape[1]):
        deviation = rated[neighbours[item, slot]]
        if not np.isnan(deviation):
            found += 1
            term += deviation * tables.neighbour_weights[item, slot]
            term += tables.neighbour_offsets[item, slot]
    norm = np.float32(max(found, 1) ** -0.5)
    return term * norm, norm


@kernel
def _history_sums(history: Rows, tables: Tables, sums: Array, width: Width) -> None:
    for user in range(len(sums)):
        span = slice(history.starts[user], history.starts[user + 1])
        store(sums, user, history_sum(tables, history.items[span], history.values[span], width))


def history_vectors(model: Weights, stars: Rows) -> Array:
    """The part of each user's [taste, bias] that their history gives."""
    variant, sums = model.variant, np.zeros((stars.user_count, model.factors + 1), np.float32)
    if variant.profile is None:
        return sums
    if variant.tables != ("implicit",) or variant.name not in BUILT_IN:
        stars = stars.with_values(deviations(model, stars))
    if variant.name in BUILT_IN:
        _history_sums(stars, Tables.of(model.arrays), sums, width_of(model.factors))
        return sums
    for span in blocks(stars.user_count, PLUG_IN_USERS):
        part = stars.take(np.arange(span.start, span.stop))
        rows = {name: model[name][part.items] for name in variant.tables}
        np.add.at(sums[span, :-1], part.owners, variant.profile(rows, part.values[:, None]))
    return sums / np.sqrt(np.maximum(stars.lengths, 1), dtype=np.float32)[:, None]


@kernel
def _score_pairs(
    wanted: Rows, vectors: Array, item_bias: Array, item_factors: Array, scores: Array, width: Width
) -> None:
    for user in range(len(vectors)):
        taste, bias = load(vectors, user, width), vectors[user, -1]
        for place in range(wanted.starts[user], wanted.starts[user + 1]):
            item = wanted.items[place]
            scores[place] += bias
            if item >= 0:
                scores[place] += match(item_bias, item_factors, item, taste, width)


@kernel
def _add_neighbour_terms(
    history: Rows, wanted: Rows, tables: Tables, neighbours: Array, scores: Array
) -> None:
    rated = np.full(len(neighbours) + 1, np.nan, np.float32)
    for user in range(len(history.starts) - 1):
        span = slice(history.starts[user], history.starts[user + 1])
        rated[history.items[span]] = history.values[span]
        for place in range(wanted.starts[user], wanted.starts[user + 1]):
            if wanted.items[place] >= 0:
                scores[place] += neighbour_term(tables, neighbours, wanted.items[place], rated)[0]
        rated[history.items[span]] = np.nan


@dataclass(frozen=True)
class UserVectors:
    """Users' ratings and their [taste, bias]. Scores are unclipped."""

    model: Weights
    stars: Rows
    vectors: Array

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, users: Array) -> "UserVectors":
        return UserVectors(self.model, self.stars.take(users), self.vectors[users])

    @cached_property
    def _deviations(self) -> Rows:
        return self.stars.with_values(deviations(self.model, self.stars))

    def _add_neighbours(self, history: Rows, wanted: Rows, scores: Array) -> None:
        tables = Tables.of(self.model.arrays)
        _add_neighbour_terms(history, wanted, tables, self.model["neighbours"], scores)

    def score(self, wanted: Rows) -> Array:
        """The score of each pair in `wanted`. Item -1 gets the mean and the user's bias."""
        model = self.model
        scores = np.full(len(wanted.items), model.mean, np.float32)
        tables, width = (model["item_bias"], model["item_factors"]), width_of(max(model.factors, 1))
        _score_pairs(wanted, self.vectors, *tables, scores, width)
        if model.variant.neighbours:
            self._add_neighbours(self._deviations, wanted, scores)
        return scores

    def matches(self, users: slice = slice(None), items: slice = slice(None)) -> Array:
        """A block of scores as one matrix product, less `model.offsets`, which everyone shares."""
        block: Array = self.vectors[users] @ self.model.features[items].T
        if self.model.variant.neighbours:
            columns = np.broadcast_to(np.arange(self.model.item_count)[items], block.shape)
            history = self._deviations.take(np.arange(len(self))[users])
            self._add_neighbours(history, Rows.of_table(columns, block), block.reshape(-1))
        return block

    def score_all(self) -> Array:
        block = self.matches()
        block += self.model.offsets
        return block


@kernel
def _squared_error(scores: Array, stars: Array) -> float:
    summed = 0.0
    for place in range(len(scores)):
        summed += (min(max(scores[place], 1.0), 5.0) - stars[place]) ** 2
    return summed


def progress_sums(users: UserVectors, shard: Shard) -> Array:
    """Count and squared error, in stars, of the training and of the held-out ratings."""
    sums = np.zeros(4)
    for place, rows in ((0, users.stars), (2, shard.test_stars)):
        sums[place : place + 2] = (
            len(rows.items),
            _squared_error(users.score(rows), rows.values),
        )
    return sums
