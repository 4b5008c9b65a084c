"""Building a researcher's model, and refusing one that would train wrongly in silence."""

import random
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import fedrec.plugins  # noqa: F401  (it quietens TensorFlow)

# isort: split
import keras
import numpy as np
import tensorflow as tf

from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import Scale
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.models.keras.examples import Batch, examples_of
from fedrec.models.keras.model import KerasModel, lacks_item_features

BARE_ENTROPIES = (
    keras.losses.binary_crossentropy,
    keras.losses.categorical_crossentropy,
    keras.losses.sparse_categorical_crossentropy,
)
_seeding = threading.Lock()


def refusal(definition: KerasModel, problem: str) -> FedrecError:
    return FedrecError(f"The model {definition.name!r} {problem}.")


def sample_batch(definition: KerasModel, items: int) -> Batch:
    """Two made-up examples of one user."""
    rows = Rows.single(np.arange(min(items, 2)), np.full(min(items, 2), 4))
    scale = Scale(1, 5) if definition.examples == "ratings" else None
    width = definition.user_feature_width
    features = np.ones((1, width), np.float32) if width else None
    examples = examples_of(definition, Histories(rows, None, scale, features=features), items)
    return examples.batches(np.zeros(2, int), np.random.default_rng(0))


def inputs_for(model: Any, inputs: dict[str, Any]) -> Any:
    """A model of histories or sequences gets the user only if it has a layer for users."""
    if "item" in inputs or model.takes_users:
        return inputs
    others = {name: each for name, each in inputs.items() if name != "user"}
    return others if len(others) > 1 else inputs["history"]


def built(definition: KerasModel, items: int, users: int, takes_users: bool | None = None) -> Any:
    """A model with all its weights made. The same arguments give the same names and values."""

    def build() -> Any:
        model = _as_written(definition, items, users)
        if not isinstance(model, keras.Model) or not model.compiled or model.optimizer is None:
            raise refusal(definition, "must return a keras.Model that it has compiled")
        for layer in (each for each in layers_of(model) if not each.supports_jit):
            raise refusal(
                definition,
                f"has the layer {layer.name} ({type(layer).__name__}), which XLA cannot compile. "
                "The inputs are row numbers already, and need no lookup",
            )
        sizes = (getattr(layer, "input_dim", None) for layer in layers_of(model))
        model.takes_users = users in sizes if takes_users is None else takes_users
        _check_output(definition, model, items)
        return model

    # Keras numbers unnamed layers by thread, and its initialisers draw their seeds from `random`.
    with _seeding, ThreadPoolExecutor(1) as new_thread:
        before = random.getstate()
        random.seed(definition.settings.seed)
        try:
            return new_thread.submit(build).result()
        finally:
            random.setstate(before)


def _as_written(definition: KerasModel, items: int, users: int) -> Any:
    """A mistake in `build` is the user's, and gets its line in place of a traceback."""
    try:
        return definition.build(items, users)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == definition.build.__code__.co_filename]
        place = f"at {own[-1].filename}, line {own[-1].lineno}" if own else "in build"
        cause = f"{type(error).__name__}: {_on_one_line(error)}"
        cause += ". It reads --item-features: give that" * lacks_item_features(definition)
        raise refusal(definition, f"fails {place}: {cause}") from None


def _on_one_line(error: Exception) -> str:
    text = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "")
    return " ".join(text.split())[:400].rstrip(".")


def learning_rate_of(model: Any) -> Any:
    """The variable that sets the size of a step, within any wrapper. A schedule has none."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return next((each for each in optimizer.variables if each.name == "learning_rate"), None)


def layers_of(model: Any) -> list[Any]:
    return list(model._flatten_layers(include_self=False))


def step(model: Any, batch: Batch) -> Any:
    """One `train_step`. Returns its loss: the figure of that name, or else its first."""
    model.reset_metrics()  # they would give the mean so far
    batch = tf.nest.map_structure(tf.convert_to_tensor, batch)
    figures = model.train_step((inputs_for(model, batch.inputs), batch.labels, batch.weights))
    loss = figures.get("loss", next(iter(figures.values()), 0))
    return tf.reduce_mean(tf.cast(loss, tf.float32))


@contextmanager
def _refusing(definition: KerasModel, failure: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, tf.errors.OpError) as error:
        raise refusal(definition, f"{failure}: {_on_one_line(error)}") from None


def _check_output(definition: KerasModel, model: Any, items: int) -> None:
    batch = sample_batch(definition, items)
    inputs = inputs_for(model, tf.nest.map_structure(tf.constant, batch.inputs))
    declared = getattr(model, "input", None) if hasattr(model, "_inputs_struct") else None
    reads_features = isinstance(declared, dict) and "user_features" in declared
    if declared is not None and reads_features != ("user_features" in batch.inputs):
        problem = (
            'has an input "user_features", and needs'
            if reads_features
            else ('has no input "user_features" in a dict of inputs, and so no use for')
        )
        raise refusal(definition, f"{problem} --user-features")
    shapes = tf.nest.map_structure(lambda each: str(each.shape), inputs)
    wanted = batch.labels.shape + ((items,) if definition.examples == "sequences" else ())
    failure = f"fails on {definition.examples} of the shape {shapes}"
    with _refusing(definition, failure), tf.GradientTape() as tape:
        output = model(inputs, training=False)
    if getattr(output, "shape", None) != wanted:
        found = getattr(output, "shape", type(output).__name__)
        raise refusal(definition, f"must return {wanted} for inputs {shapes}, not {found}")
    if definition.examples != "histories":  # once compiled, a row past a table's end is its last
        name, last = ("history", items) if "history" in batch.inputs else ("item", items - 1)
        highest = batch.inputs | {name: np.full_like(batch.inputs[name], last)}
        with _refusing(definition, f"fails on the last item, {last}"), tf.device("CPU"):
            model(inputs_for(model, tf.nest.map_structure(tf.constant, highest)), training=False)
    own = {id(weight.value) for weight in model.weights}
    if strays := [each.name for each in tape.watched_variables() if id(each) not in own]:
        raise refusal(
            definition,
            f"uses the weight {strays[0].removesuffix(':0')}, which is not among its own and would "
            "be lost. Make its layer an attribute of the model, or part of its graph",
        )


def check_training(definition: KerasModel, model: Any, items: int) -> list[str]:
    """Returns the frozen weights. It takes a step, so give it a model that is of no further use."""
    loss = keras.losses.get(model.loss) if isinstance(model.loss, str) else model.loss
    config = loss.get_config() if isinstance(loss, keras.Loss) else {}
    if config.get("from_logits") is False or loss in BARE_ENTROPIES:
        raise refusal(definition, "must return logits, so its loss needs from_logits=True")
    if not model.trainable_weights:
        raise refusal(definition, "has no weight that its loss depends on")
    frozen = [w for layer in layers_of(model) if not layer.trainable for w in layer.weights]
    before = {weight.path: np.array(weight) for weight in frozen if not weight.trainable}
    with _refusing(definition, "fails in train_step((x, y, sample_weight)), which returns a dict"):
        step(model, sample_batch(definition, items))
    # A train_step of its own may still assign to one, as to a target network.
    return [w.path for w in frozen if np.array_equal(w, before.get(w.path, ()))]


def weights_by_name(definition: KerasModel, model: Any) -> dict[str, Any]:
    named = {weight.path: weight for weight in model.weights}
    if len(named) < len(model.weights):
        paths = [weight.path for weight in model.weights]
        twice = next(path for path in paths if paths.count(path) > 1)
        raise refusal(definition, f"has two weights named {twice}. Give each layer its own name")
    return named


def names_within(definition: KerasModel, model: Any, layers: tuple[str, ...]) -> list[str]:
    """The weights of these layers."""
    known = [layer for layer in layers_of(model) if layer.weights]
    if unknown := set(layers) - {layer.name for layer in known}:
        names = ", ".join(layer.name for layer in known)
        raise refusal(definition, f"has no layer {min(unknown)!r} with weights. It has {names}")
    chosen = (layer for layer in known if layer.name in layers)
    return list(dict.fromkeys(weight.path for layer in chosen for weight in layer.weights))
