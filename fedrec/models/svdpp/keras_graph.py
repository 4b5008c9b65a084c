"""The models as Keras graphs, built of stock layers so that plain Keras can load them."""

import os
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
from keras import layers, ops

from fedrec.models.svdpp.variants import Model
from fedrec.models.svdpp.weights import Weights


def profile_sum(variant: Model, rows: dict[str, Any], deviation: Any, mask: Any) -> Any:
    """The sum of what some ratings add to their user's taste."""
    assert variant.profile
    deviation = ops.expand_dims(deviation, -1)
    # Keras refuses an unconnected input, and a profile need not use the deviation.
    weight = ops.expand_dims(mask, -1) + 0.0 * deviation
    return ops.sum(variant.profile(rows, deviation) * weight, axis=-2)


def score(variant: Model, rows: dict[str, Any], user: Any, history: Any, near: Any) -> Any:
    """The score less the global mean, for the saved model and for the keras engine alike.

    `rows` are the items' rows of each table, `user` is [p_u, b_u], and `history` the implicit sum.
    `near` is the integrated model's mask and deviations.
    """
    result = rows["item_bias"][..., 0] + user[..., -1:]
    if variant.factors:
        taste = user[..., :-1] * float(variant.personal) + history
        result = result + ops.sum(rows["item_factors"] * ops.expand_dims(taste, -2), axis=-1)
    if variant.neighbours:
        rated, deviation = near
        terms = (rows["neighbour_weights"] * deviation + rows["neighbour_offsets"]) * rated
        found = ops.maximum(ops.sum(rated, axis=-1), 1.0)
        result = result + ops.sum(terms, axis=-1) / ops.sqrt(found)
    return result


def build(model: Weights) -> keras.Model:
    """Unclipped scores of `items`, in the data's units. `keras_inputs` describes the inputs."""
    variant, size = model.variant, model.factors
    inputs = {
        "user": keras.Input((size + 1,), name="user"),
        "items": keras.Input((None,), dtype="int32", name="items"),
    }
    tables = {}

    def rows(name: str, items: keras.KerasTensor) -> keras.KerasTensor:
        tables[name] = layers.Embedding(*model[name].shape, name=name)
        return tables[name](items)

    def given(name: str, *shape: int | None, dtype: str = "float32") -> keras.KerasTensor:
        inputs[name] = keras.Input(shape, dtype=dtype, name=name)
        return inputs[name]

    history, near = 0.0, None
    if variant.profile:
        rated, mask = given("history", None, dtype="int32"), given("history_mask", None)
        own = {name: rows(name, rated) for name in variant.tables}
        history = profile_sum(variant, own, given("history_deviation", None), mask)
        history = history / ops.sqrt(ops.maximum(ops.sum(mask, axis=1, keepdims=True), 1.0))
    if variant.neighbours:
        width = model["neighbours"].shape[1]
        near = given("neighbour_mask", None, width), given("neighbour_deviation", None, width)
    names = [name for name in variant.weight_names if name not in variant.tables]
    stars = score(
        variant, {n: rows(n, inputs["items"]) for n in names}, inputs["user"], history, near
    )
    tables["mean"] = layers.Embedding(1, 1, name="mean", trainable=False)
    stars = stars + tables["mean"](inputs["items"] * 0)[:, :, 0]
    units = layers.Rescaling(model.scale.star, float(model.scale.from_stars(0)), name="to_ratings")
    graph = keras.Model(inputs, units(stars), name=variant.name)
    for name, layer in tables.items():
        layer.set_weights([model[name].reshape(layer.input_dim, layer.output_dim)])
    return graph


def saved(model: Weights) -> bytes:
    """The content of a .keras file."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.keras"
        build(model).save(path)
        return path.read_bytes()
