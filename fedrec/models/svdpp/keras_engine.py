"""`--engine keras`: an epoch of SGD on `keras_graph.score`, with gradients by autodiff.

Users are visited one after another. A user's implicit sum is built once; their ratings are then
stepped through in batches; and the steps that the sum has gathered are written back once. XLA
compiles the whole loop, so every tensor has a fixed shape and a short batch is padded.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.parallel import PYTHON_PARSER
from fedrec.models.svdpp.keras_graph import implicit_sum, score
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.variants import Model

import tensorflow as tf  # isort: skip  (after keras_graph, which quietens it)

BATCH = 16  # ratings of one user; many more in one step would overshoot the user's bias
BATCHES_A_CALL = 4096
Tensors = dict[str, Any]


class Data(NamedTuple):
    """User n has the batches from `starts[n]` up to `starts[n + 1]`."""

    user_count: Any
    starts: Any
    sizes: Any  # ratings of each user
    user_penalties: Any
    items: Any  # [batches, BATCH], as are the next three
    targets: Any
    deviations: Any
    mask: Any


def rating_loss(errors: Any) -> Any:
    return 0.5 * tf.square(errors)


def _row_penalties(rows: Tensors, anchors: Tensors, strengths: Tensors, proximal: Any) -> Any:
    """For each rating: weight decay on its item's rows, and FedProx's pull on them."""
    return 0.5 * sum(
        strengths[name] * tf.reduce_sum(tf.square(row), -1)
        + proximal * tf.reduce_sum(tf.square(row - anchors[name]), -1)
        for name, row in rows.items()
    )


def _rows(tables: Tensors, items: Any) -> Tensors:
    return {name: tf.gather(table, items) for name, table in tables.items()}


def _stepped(tables: Tensors, items: Any, gradients: Tensors, rate: Any) -> Tensors:
    return {
        name: tf.tensor_scatter_nd_sub(table, items[:, None], rate * gradients[name])
        for name, table in tables.items()
    }


def _epoch(variant: Model, weights: Tensors, users: Any, data: Data, fixed: Tensors) -> Any:
    history_tables = {name: weights[name] for name in variant.tables}
    item_tables = {name: table for name, table in weights.items() if name not in history_tables}
    anchors, size = fixed["anchors"], users.shape[1] - 1
    rates = fixed["user_rate"] * tf.constant([float(variant.personal)] * size + [1.0])
    rated = tf.fill([weights["item_bias"].shape[0] + 1 if variant.neighbours else 1], np.nan)

    def profile_sum(rows: Tensors, batch: Any) -> Any:
        return implicit_sum(variant, rows, data.deviations[batch], data.mask[batch])

    def marked(rated: Any, batch: Any, values: Any) -> Any:
        real = data.mask[batch] > 0  # padding goes to the last cell, which stays NaN
        places = tf.where(real, data.items[batch], rated.shape[0] - 1)[:, None]
        return tf.tensor_scatter_nd_update(rated, places, tf.where(real, values, np.nan))

    # No tf.range here: XLA takes its bounds for constants, and compiles again for each value.
    user = tf.constant(0)
    while user < data.user_count:
        first, last, norm = data.starts[user], data.starts[user + 1], data.sizes[user] ** -0.5
        vector, history, history_step = users[user], tf.zeros(size), tf.zeros(size)
        own_penalty = tf.repeat(data.user_penalties[user], [size, 1])
        if variant.profile:
            batch = first
            while batch < last:
                history += norm * profile_sum(_rows(history_tables, data.items[batch]), batch)
                batch += 1
        if variant.neighbours:
            batch = first
            while batch < last:
                rated = marked(rated, batch, data.deviations[batch])
                batch += 1

        batch = first
        while batch < last:
            items, mask = data.items[batch], data.mask[batch]
            rows, penalties = _rows(item_tables, items), tf.gather(fixed["item_penalties"], items)
            strengths = {name: penalties[:, int(name == "item_bias")] for name in rows}
            neighbours = None
            if variant.neighbours:
                found = tf.gather(rated, tf.gather(fixed["neighbours"], items))
                known = ~tf.math.is_nan(found)
                neighbours = tf.cast(known, tf.float32), tf.where(known, found, 0.0)
            with tf.GradientTape() as tape:
                tape.watch([rows, vector, history_step])
                scores = score(variant, rows, vector, history + history_step, neighbours)
                losses = rating_loss(data.targets[batch] - scores)
                losses += 0.5 * tf.reduce_sum(own_penalty * tf.square(vector))
                losses += _row_penalties(rows, _rows(anchors, items), strengths, fixed["proximal"])
                loss = tf.reduce_sum(mask * losses)
            by_rows, by_vector, by_history = tape.gradient(loss, [rows, vector, history_step])
            item_tables = _stepped(item_tables, items, by_rows, fixed["item_rate"])
            vector -= rates * by_vector
            if variant.profile:
                history_step -= fixed["item_rate"] * by_history
            batch += 1

        users = tf.tensor_scatter_nd_update(users, [[user]], [vector])
        if variant.profile:
            by_sum = -norm * history_step / fixed["item_rate"]
            batch = first
            while batch < last:
                items = data.items[batch]
                rows = _rows(history_tables, items)
                strengths = dict.fromkeys(rows, fixed["penalty"])
                with tf.GradientTape() as tape:
                    tape.watch(rows)
                    losses = _row_penalties(
                        rows, _rows(anchors, items), strengths, fixed["proximal"]
                    )
                    loss = tf.reduce_sum(data.mask[batch] * losses)
                    loss += tf.reduce_sum(by_sum * profile_sum(rows, batch))
                gradients = tape.gradient(loss, rows)
                history_tables = _stepped(history_tables, items, gradients, fixed["item_rate"])
                batch += 1
        if variant.neighbours:
            batch = first
            while batch < last:
                rated = marked(rated, batch, np.nan)
                batch += 1
        user += 1
    return item_tables | history_tables, users


@cache
def _compiled(variant: Model) -> Any:
    def epoch(weights: Tensors, users: Any, data: Data, fixed: Tensors) -> Any:
        return _epoch(variant, weights, users, data, fixed)

    return tf.function(epoch, jit_compile=True)


def _padded(rows: Array, length: int) -> Array:
    return np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def _batches(objective: Objective, users: Array, room: int, random: np.random.Generator) -> Data:
    """These users' ratings, each user's in a random order."""
    own = objective.stars.take(users)
    starts, owners = np.cumsum([0, *-(-own.lengths // BATCH)]), own.owners
    source = objective.stars.places(users)[np.argsort(owners + random.random(len(owners)))]
    target = (BATCH * starts[:-1] - own.starts[:-1])[owners] + np.arange(len(owners))

    def spread(values: Array) -> Array:
        table = np.zeros(room * BATCH, values.dtype)
        table[target] = values
        return table.reshape(room, BATCH)

    return Data(
        np.array(len(users), np.int32),
        _padded(starts.astype(np.int32), room + 1),
        _padded(own.lengths.astype(np.float32), room),
        _padded(objective.user_penalties[users], room),
        spread(objective.stars.items[source]),
        spread(objective.targets[source]),
        spread(objective.deviations[source]),
        spread(np.ones(len(source), np.float32)),
    )


def run_epoch(
    objective: Objective, weights: Arrays, private: Array, order: Array, seed: int
) -> None:
    """Train `weights` and the `private` vectors in place, on the users in `order`."""
    model, random = objective.model, np.random.default_rng(seed)
    numbers = ("penalty", "proximal", "user_rate", "item_rate")
    fixed: Tensors = {name: np.array(getattr(objective, name), np.float32) for name in numbers}
    fixed |= {"anchors": {name: model[name] for name in weights}}
    fixed |= {"item_penalties": objective.item_penalties}
    fixed |= {"neighbours": model["neighbours"]} if model.variant.neighbours else {}
    fixed, tables = tf.nest.map_structure(tf.constant, (fixed, weights))
    sizes = -(-objective.stars.lengths[order] // BATCH)
    room = max(BATCHES_A_CALL, 1 << int(sizes.max()).bit_length())
    while len(order):
        count = int(np.searchsorted(np.cumsum(sizes), room, side="right"))
        users, order, sizes = order[:count], order[count:], sizes[count:]
        inputs = _padded(private[users], room), _batches(objective, users, room, random)
        inputs = tf.nest.map_structure(tf.constant, inputs)
        with PYTHON_PARSER:  # tracing parses the epoch's source
            epoch = _compiled(model.variant).get_concrete_function(tables, *inputs, fixed)
        tables, vectors = epoch(tables, *inputs, fixed)
        private[users] = vectors.numpy()[:count]
    for name, table in tables.items():
        weights[name][...] = table.numpy()
