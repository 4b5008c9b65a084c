"""The models as Keras graphs, built of stock layers so that plain Keras can load them."""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
from keras import layers, ops

from fedrec.model.shared import SharedModel
from fedrec.storage import replacing


def build(model: SharedModel, in_stars: bool = False) -> keras.Model:
    """Unclipped scores of `items`; `fedrec.model.keras_inputs` describes the inputs."""
    family, size = model.family, model.factors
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

    score = rows("item_bias", inputs["items"])[:, :, 0] + inputs["user"][:, size:]
    if family.factors:
        taste = inputs["user"][:, :size] * float(family.personal)
        if family.profile:
            history = given("history", None, dtype="int32")
            present = given("history_mask", None)
            # Keras refuses an unconnected input, and a profile need not use the deviation.
            deviation = ops.expand_dims(given("history_deviation", None), -1)
            weight = ops.expand_dims(present, -1) + 0.0 * deviation
            added = family.profile({name: rows(name, history) for name in family.tables}, deviation)
            count = ops.maximum(ops.sum(present, axis=1, keepdims=True), 1.0)
            taste = taste + ops.sum(added * weight, axis=1) / ops.sqrt(count)
        factors = rows("item_factors", inputs["items"])
        score = score + ops.sum(factors * ops.expand_dims(taste, 1), axis=-1)
    if family.neighbours:
        width = model["neighbours"].shape[1]
        rated = given("neighbour_mask", None, width)
        terms = rows("neighbour_weights", inputs["items"])
        terms = terms * given("neighbour_deviation", None, width)
        terms = (terms + rows("neighbour_offsets", inputs["items"])) * rated
        found = ops.maximum(ops.sum(rated, axis=-1), 1.0)
        score = score + ops.sum(terms, axis=-1) / ops.sqrt(found)
    tables["mean"] = layers.Embedding(1, 1, name="mean", trainable=False)
    score = score + tables["mean"](inputs["items"] * 0)[:, :, 0]
    if not in_stars:
        scale = model.scale
        score = layers.Rescaling(scale.star, float(scale.from_stars(0)), name="to_ratings")(score)
    graph = keras.Model(inputs, score, name=family.name)
    for name, layer in tables.items():
        layer.set_weights([model[name].reshape(layer.input_dim, layer.output_dim)])
    return graph


def save(model: SharedModel, path: Path) -> None:
    # Keras insists on the file's suffix, which the partial file beside `path` does not have.
    with replacing(path) as stream, tempfile.TemporaryDirectory() as scratch:
        written = Path(scratch) / path.name
        build(model).save(written)
        stream.write(written.read_bytes())
