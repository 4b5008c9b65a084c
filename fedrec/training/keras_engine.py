"""The keras engine: the same objective by autodiff, a few users at a step."""

import threading
from typing import Any

import numpy as np

from fedrec.arrays import Array, Arrays, blocks
from fedrec.model import keras_graph
from fedrec.model.keras_inputs import keras_inputs, padded
from fedrec.model.shared import SharedModel
from fedrec.model.user import User
from fedrec.training.problem import LocalProblem

import tensorflow as tf  # isort: skip  (after keras_graph, which quietens it)

BATCH_USERS = 16
# Every user of a batch may push the same item; together they must not push it past its optimum.
MOST_BATCH_STEP = 0.5


class Trainer:
    """A Keras graph and its traced step. Tracing is slow, so one is kept for each shape."""

    def __init__(self, model: SharedModel) -> None:
        self.family = model.family
        self.graph = keras_graph.build(model, in_stars=True)
        self.tables = {name: self._variable(name) for name in self.family.weight_names}
        self.anchors = {name: tf.Variable(table) for name, table in self.tables.items()}
        self.step = tf.function(self._step, reduce_retracing=True)

    def _variable(self, name: str) -> Any:
        return self.graph.get_layer(name).embeddings.value

    def load(self, model: SharedModel, weights: Arrays) -> None:
        self._variable("mean").assign([[model.mean]])
        for name, table in self.tables.items():
            table.assign(weights[name])
            self.anchors[name].assign(model[name])

    def losses(self, inputs: dict[str, Any], batch: dict[str, Any]) -> tuple[Any, Any]:
        """For each user: half the squared error, and the penalties. This is what to edit."""
        mask, items = batch["mask"], inputs["items"]
        errors = 0.5 * tf.reduce_sum(mask * tf.square(batch["stars"] - self.graph(inputs)), 1)
        own, squares = batch["user_penalties"], tf.square(inputs["user"])
        penalties = own[:, 0] * tf.reduce_sum(squares[:, :-1], 1) + own[:, 1] * squares[:, -1]
        penalties *= tf.reduce_sum(mask, 1)
        for name, table in self.tables.items():
            rows = tf.gather(table, items)
            strength = batch["item_penalties"][:, :, int(name == "item_bias")]
            if name in self.family.tables:
                strength = batch["history_penalty"]
            drift = tf.reduce_sum(tf.square(rows - tf.gather(self.anchors[name], items)), -1)
            cost = strength * tf.reduce_sum(tf.square(rows), -1) + batch["proximal"] * drift
            penalties += tf.reduce_sum(mask * cost, 1)
        return errors, 0.5 * penalties

    def _step(self, inputs: dict[str, Any], batch: dict[str, Any]) -> Any:
        # One step stands for all of a user's ratings. Taken at full length it would overshoot
        # for a busy user, so steps in the user's direction are damped by their curvature.
        rate, count = batch["rate"], tf.reduce_sum(batch["mask"], 1)
        damping = 1 / (1 + tf.maximum(rate, batch["item_rate"]) * count * batch["curvature"])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(inputs["user"])
            errors, penalties = self.losses(inputs, batch)
            plain, damped = errors + penalties, damping * errors + penalties
        push = tape.gradient(plain, inputs["user"])
        history = {n: t for n, t in self.tables.items() if n in self.family.tables}
        others = {n: t for n, t in self.tables.items() if n not in history}
        gradients = tape.gradient(plain, others) | tape.gradient(damped, history)
        with tf.control_dependencies([push, *(rows.values for rows in gradients.values())]):
            for name, rows in gradients.items():
                change = tf.IndexedSlices(batch["item_rate"] * rows.values, rows.indices)
                self.tables[name].scatter_sub(change)
        taste = push[:, :-1] * damping[:, None]
        bias = push[:, -1:] / (1 + rate * count[:, None])
        return inputs["user"] - rate * tf.concat([taste, bias], 1)


def make_batch(problem: LocalProblem, private: Array, members: Array) -> tuple[Arrays, Arrays]:
    users = [User(problem.model, *problem.stars.of(member)) for member in members]
    inputs = keras_inputs(users, private[members], [user.items for user in users])
    factors = problem.model["item_factors"][users[0].items]
    batch = {
        "stars": padded([user.stars for user in users], np.float32),
        "mask": padded([np.ones(len(user.items)) for user in users], np.float32),
        "user_penalties": problem.user_penalties[members],
        "item_penalties": problem.item_penalties[inputs["items"]],
        "history_penalty": problem.settings.penalty,
        "proximal": problem.settings.proximal,
        "rate": problem.rate,
        "item_rate": problem.item_rate,
        "curvature": problem.settings.penalty + np.square(factors).sum(1).mean(),
    }
    return inputs, {name: np.asarray(value, np.float32) for name, value in batch.items()}


_lock = threading.Lock()
_trainers: dict[tuple[object, ...], Trainer] = {}


def run_epoch(
    problem: LocalProblem, weights: Arrays, private: Array, order: Array, seed: int
) -> None:
    model = problem.model
    # Users of like activity share a batch, so that little of it is padding.
    by_activity = order[np.argsort(np.log2(problem.stars.lengths[order]).round(), kind="stable")]
    size = int(np.clip(MOST_BATCH_STEP / problem.item_rate, 1, BATCH_USERS))
    batches = [by_activity[span] for span in blocks(len(order), size)]
    shape = (model.family, *(table.shape for table in weights.values()))
    with _lock:
        if shape not in _trainers:
            _trainers.clear()
            _trainers[shape] = Trainer(model)
        trainer = _trainers[shape]
        trainer.load(model, weights)
        for index in np.random.default_rng(seed).permutation(len(batches)):
            members = batches[index]
            private[members] = trainer.step(*make_batch(problem, private, members)).numpy()
        for name, table in trainer.tables.items():
            weights[name][...] = table.numpy()
