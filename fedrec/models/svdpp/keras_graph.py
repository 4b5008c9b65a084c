"""SVD++ as a Keras model, of stock layers so that plain Keras can load it.

    rating(u, i) = mean + b_u + b_i + q_i . (p_u + |N(u)|^-1/2 * sum of y_j over j in N(u))

N(u) holds the items that u rated: the implicit feedback. The variants leave a part out, or add one.

`score` and `implicit_sum` are the formula. `--engine keras` trains through them, and `build` makes
model.keras from them. The default engine, the reported errors and serving use a Numba
reimplementation; docs/code-map.md says how to make those follow an edit.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from fedrec.compute.arrays import Rows
from fedrec.models.svdpp.keras_inputs import keras_inputs
from fedrec.models.svdpp.score import UserVectors, history_vectors
from fedrec.models.svdpp.variants import Model
from fedrec.models.svdpp.weights import Weights, blank_weights
from fedrec.plugins import require_tensorflow  # that module also quietens it

try:
    import keras
    from keras import layers, ops
except ModuleNotFoundError:  # perhaps of another backend
    require_tensorflow()
    raise


def implicit_sum(variant: Model, rows: dict[str, Any], deviation: Any, mask: Any) -> Any:
    """The sum of y_j over the rated items that `mask` keeps; `rows` are theirs of each table."""
    assert variant.profile
    deviation = ops.expand_dims(deviation, -1)
    # Keras refuses an unconnected input, and a profile need not use the deviation.
    weight = ops.expand_dims(mask, -1) + 0.0 * deviation
    return ops.sum(variant.profile(rows, deviation) * weight, axis=-2)


def score(variant: Model, rows: dict[str, Any], user: Any, implicit: Any, neighbours: Any) -> Any:
    """One user's ratings of some items, in stars, less the global mean.

    Args:
        variant: Which parts the model has.
        rows: The items' rows of each table: [..., items, columns].
        user: [p_u, b_u]: [..., factors + 1].
        implicit: |N(u)|^-1/2 times `implicit_sum`: [..., factors].
        neighbours: In the integrated model: marks of those that u rated, and the deviations.
    """
    result = rows["item_bias"][..., 0] + user[..., -1:]  # b_i + b_u
    if variant.factors:
        taste = user[..., :-1] * float(variant.personal) + implicit
        result = result + ops.sum(rows["item_factors"] * ops.expand_dims(taste, -2), axis=-1)
    if variant.neighbours:
        rated, deviation = neighbours
        terms = (rows["neighbour_weights"] * deviation + rows["neighbour_offsets"]) * rated
        result = result + ops.sum(terms, axis=-1) / _root_of_count(rated)
    return result


def _root_of_count(mask: Any) -> Any:
    return ops.sqrt(ops.maximum(ops.sum(mask, axis=-1), 1.0))


def build(weights: Weights) -> keras.Model:
    """Unclipped ratings of `items`, in the data's units. `keras_inputs` describes the inputs."""
    variant = weights.variant
    tables = {
        name: layers.Embedding(*weights[name].shape, weights=[weights[name]], name=name)
        for name in variant.weight_names
    }
    # A user's p_u and b_u never leave their client, so they are an input and not a layer.
    user = keras.Input((weights.factors + 1,), name="user")
    items = keras.Input((None,), dtype="int32", name="items")
    inputs, implicit, neighbours = [user, items], 0.0, []
    if variant.profile:
        history = keras.Input((None,), dtype="int32", name="history")
        mask = keras.Input((None,), name="history_mask")
        deviation = keras.Input((None,), name="history_deviation")
        inputs += [history, mask, deviation]
        rated = {name: tables.pop(name)(history) for name in variant.tables}
        implicit = implicit_sum(variant, rated, deviation, mask) / _root_of_count(mask)[:, None]
    if variant.neighbours:
        shape = (None, weights["neighbours"].shape[1])
        neighbours = [
            keras.Input(shape, name=f"neighbour_{name}") for name in ("mask", "deviation")
        ]

    rows = {name: table(items) for name, table in tables.items()}
    stars = score(variant, rows, user, implicit, neighbours)
    stars = layers.Rescaling(1.0, float(weights.mean), name="mean")(stars)
    zero_stars = float(weights.scale.from_stars(0))
    ratings = layers.Rescaling(weights.scale.star, zero_stars, name="to_ratings")(stars)
    return keras.Model(
        {each.name: each for each in inputs + neighbours}, ratings, name=variant.name
    )


def is_edited(name: str) -> bool:
    """Whether the formula differs from the kernel's, on large random weights of both signs."""
    random, weights = np.random.default_rng(0), blank_weights(name, 16, 4)
    tables = {n: random.normal(0, 1, weights[n].shape) for n in weights.variant.weight_names}
    weights = weights.updated(**{n: table.astype(np.float32) for n, table in tables.items()})
    items, stars = np.arange(16), Rows.single(np.arange(8), np.linspace(1, 5, 8))
    inputs = keras_inputs(weights, stars, items)
    inputs["user"][0, :-1] = random.normal(0, 1, weights.factors) * weights.variant.personal
    model, gaps = build(weights), []
    for sign in (1, -1):
        inputs["user"] *= sign
        user = UserVectors(weights, stars, inputs["user"] + history_vectors(weights, stars))
        expected = weights.scale.from_stars(user.score(Rows.of_table(items[None])))
        gaps.append(np.abs(model(inputs)[0] - expected).max())
    return bool(max(gaps) > 1e-3)


def saved(weights: Weights) -> bytes:
    """The content of a .keras file."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.keras"
        build(weights).save(path)
        return path.read_bytes()
