"""A built model with its loops compiled by XLA.

Simulated clients take turns at one replica: each loads its weights, trains, and reads them back.
A compiled loop takes fixed shapes, so batches come in chunks of one size, with a count beside them.
"""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.parallel import PYTHON_PARSER
from fedrec.models.keras.building import (
    built,
    inputs_for,
    learning_rate_of,
    sample_batch,
    step,
    weights_by_name,
)
from fedrec.models.keras.examples import Batch
from fedrec.models.keras.layout import Layout
from fedrec.models.keras.model import KerasModel

# isort: split
import tensorflow as tf  # after `building`, which quietens it

Tensors = dict[str, Any]


def padded(nested: Any, length: int) -> Any:
    def pad(array: Array) -> Any:
        room = np.zeros((length, *array.shape[1:]), array.dtype)
        room[: len(array)] = array
        return tf.constant(room)

    return tf.nest.map_structure(pad, nested)


def _row(nested: Any, place: Any) -> Any:
    return tf.nest.map_structure(lambda each: tf.gather(each, place), nested)


def _with_row(table: Any, place: Any, row: Any) -> Any:
    return tf.tensor_scatter_nd_update(table, [[place]], [row])


def _compiled(function: Callable[..., Any], by_xla: bool = True) -> Callable[..., Any]:
    traced, by_shapes = tf.function(function, jit_compile=by_xla), dict[str, Any]()

    def call(*given: Any) -> Any:
        given = tf.nest.map_structure(tf.convert_to_tensor, given)
        shapes = str([each.shape.as_list() for each in tf.nest.flatten(given)])
        if shapes not in by_shapes:
            with PYTHON_PARSER:  # tracing parses the source
                by_shapes[shapes] = traced.get_concrete_function(*given)
        return tf.nest.map_structure(np.asarray, by_shapes[shapes](*given))

    return call


class Replica:
    """Hold `lock` from `load` until the last use. With `only`, no other weight is trained."""

    def __init__(
        self,
        definition: KerasModel,
        layout: Layout,
        items: int,
        users: int,
        only: list[str] | None = None,
    ) -> None:
        self.layout = layout
        self.lock = threading.Lock()
        self._losses = tf.Variable([0.0, 0.0, 0.0])
        self.model = built(definition, items, users, layout.takes_users)
        self.weights = weights_by_name(definition, self.model)
        self._is_sequence = definition.examples == "sequences"
        for name, weight in self.weights.items():
            weight.trainable &= only is None or name in only
        first = self.read(self.weights)
        optimizer = self.model.optimizer
        self.own_rate = float(optimizer.learning_rate)
        self.optimizer: Tensors = {}
        if self.model.trainable_weights:
            optimizer.build(self.model.trainable_weights)
            self.optimizer = {f"optimizer/{n}": each for n, each in enumerate(optimizer.variables)}
            first |= self.read(self.optimizer)
            self._step(sample_batch(definition, items))  # this makes the metrics' variables
        self.first = first
        rate = learning_rate_of(self.model)
        self._rate_name = next((n for n, each in self.optimizer.items() if each is rate), None)
        self._seeds = [v for v in self.model.variables if "seed_generator" in v.path]

    @staticmethod
    def read(variables: Tensors) -> Arrays:
        return {name: variable.value.numpy() for name, variable in variables.items()}

    @cached_property
    def _assign(self) -> Callable[..., Any]:
        """In one call, since assigning each variable from Python took longer than a short epoch."""
        variables = self.weights | self.optimizer

        def assign(arrays: Tensors, seed: Any) -> Any:
            for name, value in arrays.items():
                variables[name].assign(value)
            for number, state in enumerate(self._seeds):
                state.assign(tf.cast([seed + number, 0], state.dtype))
            self._losses.assign([0.0, 0.0, 0.0])
            return seed

        return _compiled(assign, by_xla=False)

    def load_weights(self, arrays: Arrays) -> None:
        """For scoring. What `arrays` lack is as before any training."""
        self._assign({name: arrays.get(name, self.first[name]) for name in self.weights}, 0)

    def load(self, arrays: Arrays, seed: int = 0, rate: float | None = None) -> None:
        """For training, with the optimiser's state. `seed` is that of dropout and the like."""
        whole = {name: arrays.get(name, first) for name, first in self.first.items()}
        if rate is not None and self._rate_name:
            whole[self._rate_name] = np.array(rate, np.float32)
        self._assign(whole, seed % 2**30)

    def losses(self) -> Array:
        """Of the steps since `load`: the sum of their losses, their number, and the first loss."""
        return np.asarray(self._losses.numpy())

    def _step(self, batch: Batch) -> None:
        loss = step(self.model, batch)
        self._losses.assign_add(tf.stack([loss, 1.0, tf.where(self._losses[1] > 0, 0.0, loss)]))

    def _steps(self, batches: Batch, place: Any, end: Any, pull: Tensors, anchors: Tensors) -> None:
        # No tf.range here: XLA takes its bounds for constants, and compiles again for each value.
        while place < end:
            self._step(_row(batches, place))
            if pull:
                self._pull(pull["mu"], anchors)
            place += 1

    def _pull(self, mu: Any, anchors: Tensors) -> None:
        """FedProx's term, as a step of its own, so that it holds under any `train_step`."""
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        amount = mu * tf.cast(optimizer.learning_rate, tf.float32)
        for name, anchor in anchors.items():
            if (weight := self.weights[name]).trainable:
                weight.assign((weight + amount * anchor) / (1 + amount))

    def forward(self, inputs: Tensors) -> Any:
        inputs = tf.nest.map_structure(tf.convert_to_tensor, inputs)
        output = self.model(inputs_for(self.model, inputs), training=False)
        return tf.cast(output[:, -1] if self._is_sequence else output, tf.float32)

    def end_fit(self) -> None:
        """As `model.fit` ends: under `use_ema`, the weights become their moving averages."""
        self.model.optimizer.finalize_variable_values(self.model.trainable_weights)

    def _start_user(self, start: list[tuple[Any, Any]], own: Tensors) -> None:
        for variable, value in start:
            variable.assign(value)
        for name, value in own.items():
            self.weights[name].assign(value)

    def _now(self) -> list[tuple[Any, Any]]:
        """The variables that a step changes, with their present values."""
        # Stock layers change no frozen weight but a normalisation's moving averages.
        changing = [w for w in self.weights.values() if w.trainable or "moving_" in w.path]
        variables = [*changing, *self.optimizer.values()]
        return [(variable, tf.identity(variable.value)) for variable in variables]

    @cached_property
    def train(self) -> Callable[..., None]:
        """Take the first `count` of these steps."""

        def train(batches: Batch, count: Any, pull: Tensors, anchors: Tensors) -> Any:
            self._steps(batches, tf.constant(0), count, pull, anchors)
            return count

        return _compiled(train)

    @cached_property
    def train_each_alone(self) -> Callable[..., tuple[Arrays, Arrays, Array]]:
        """Each user starts from the loaded weights and their `own`, and takes the steps from their
        `starts` on. Returns the sum of their changes to the shared weights that are not in `own`,
        times their `shares`; their new `own` weights; and their `losses`."""

        def train(
            own: Tensors, batches: Batch, starts: Any, shares: Any, count: Any, pull: Tensors
        ) -> Any:
            start = self._now()
            first = {name: tf.identity(self.weights[name].value) for name in self.layout.shared}
            sums = {name: tf.zeros_like(each) for name, each in first.items() if name not in own}
            user, losses = tf.constant(0), tf.zeros((len(shares), 3))
            while user < count:
                mine = _row(own, user)
                self._start_user(start, mine)
                self._losses.assign([0.0, 0.0, 0.0])
                anchors = {name: mine.get(name, each) for name, each in first.items()}
                self._steps(batches, starts[user], starts[user + 1], pull, anchors)
                self.end_fit()
                sums = {n: sums[n] + shares[user] * (self.weights[n] - first[n]) for n in sums}
                own = {n: _with_row(own[n], user, self.weights[n].value) for n in own}
                losses = _with_row(losses, user, self._losses)
                user += 1
            self._start_user(start, {})
            return sums, own, losses

        return _compiled(train)

    @cached_property
    def score(self) -> Callable[[Tensors], Array]:
        """[users, items], under the loaded weights."""
        return _compiled(self.forward)

    @cached_property
    def score_each(self) -> Callable[..., Array]:
        """[users, items], each under their `own` weights."""

        def score(own: Tensors, inputs: Tensors, scores: Any, count: Any) -> Any:
            user = tf.constant(0)
            while user < count:
                self._start_user([], _row(own, user))
                scores = _with_row(scores, user, self.forward(_row(inputs, [user]))[0])
                user += 1
            return scores

        return _compiled(score)

    @cached_property
    def fit_and_score_each(self) -> Callable[..., tuple[Array, Arrays]]:
        """The same, after each user's own `batches`. Also returns their weights after those."""

        def fit(own: Tensors, inputs: Tensors, scores: Any, count: Any, batches: Batch) -> Any:
            start = self._now() + [(state, tf.identity(state.value)) for state in self._seeds]
            steps = tf.constant(batches.labels.shape[1])
            user = tf.constant(0)
            while user < count:
                self._start_user(start, _row(own, user))
                self._steps(_row(batches, user), tf.constant(0), steps, {}, {})
                scores = _with_row(scores, user, self.forward(_row(inputs, [user]))[0])
                own = {n: _with_row(own[n], user, self.weights[n].value) for n in own}
                user += 1
            self._start_user(start, {})
            return scores, own

        return _compiled(fit)
