"""SVD's weights from noised sums. `memory` holds the released item weights and their noise."""

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.models.svdpp.weights import Weights

CLIP = {"bias": 0.7, "factors": 0.6}  # a user's residuals are cut to this length, and scaled to 1
BIAS_VARIANCE = 0.15  # of item biases around their trend, in stars squared
RATING_VARIANCE = 0.1  # what one unit of weighted count adds to the variance of a bias sum
FACTOR_DAMPING = 60.0
MOST_GENRES = 20
# The prior precision of a user's weight on each kind of public column.
PRECISIONS = {"genre": 15.0, "age": 60.0, "bias": 12.0, "popularity": 80.0, "graph": 150.0}


def _standardised(columns: Array, weights: Array, spread: bool = True) -> Array:
    """Over the items that people have."""
    share = (weights + 1e-9) / (weights + 1e-9).sum()
    centred = columns - share @ columns
    return np.asarray(centred / (np.sqrt(share @ centred**2) + 1e-6) if spread else centred)


def _content(catalogue: Catalogue, weights: Array) -> dict[str, Array]:
    years = np.array([year or np.nan for year in catalogue.years], float)
    columns = {"genre": _standardised(catalogue.genre_table(MOST_GENRES)[1], weights, False)}
    if np.isfinite(years).any():
        ages = np.log(np.nanmax(years) + 3 - years)
        columns["age"] = _standardised(
            np.nan_to_num(ages, nan=np.nanmedian(ages))[:, None], weights
        )
    return columns


def _popularity(memory: Arrays) -> Array:
    return np.asarray(np.log(memory["weights"] + memory["weight_noise"] + 0.5))


def biases(
    model: Weights, memory: Arrays, released: Array, noise: float, catalogue: Catalogue
) -> Array:
    """Shrink each noisy estimate toward a regression on the item's popularity and content."""
    clip = CLIP["bias"]
    weights = clip * memory["weights"]  # clipping shortens most contributions
    sums = clip * released + weights * model["baseline_bias"]
    variance = (clip * noise) ** 2 + RATING_VARIANCE * weights
    content = _content(catalogue, weights).values()
    design = np.column_stack([np.ones(len(weights)), _popularity(memory), *content])
    precisions = weights / (variance + BIAS_VARIANCE * weights**2)
    ridge = np.diag([1.0, 1.0] + [30.0] * (design.shape[1] - 2))
    gram = (design * (precisions * weights)[:, None]).T @ design + ridge
    trend = design @ np.linalg.solve(gram, design.T @ (precisions * sums))
    precision = weights**2 / variance + 1 / BIAS_VARIANCE
    return np.asarray(trend + weights * (sums - weights * trend) / variance / precision)


def with_public_columns(model: Weights, catalogue: Catalogue, memory: Arrays) -> Weights:
    """More item factors, made of what is public or already released. A user's own solve weighs
    them, on the client, so they cost no budget."""
    weights = memory["weights"]
    columns = _content(catalogue, weights) | {
        "bias": _standardised(model["item_bias"], weights, False),
        "popularity": _standardised(_popularity(memory)[:, None], weights),
    }
    if "core" in memory:
        vectors = np.zeros((model.item_count, len(memory["spectrum"])))
        vectors[memory["core"]] = memory["basis"] / (weights[memory["core"], None] + 1) ** 0.25
        columns["graph"] = _standardised(vectors, weights) * memory["spectrum"]
    precisions = [PRECISIONS[kind] for kind, table in columns.items() for _ in table.T]
    size = model.factors
    return model.updated(
        item_factors=np.hstack([model["item_factors"], *columns.values()]).astype(np.float32),
        prior_precision=np.insert(model["prior_precision"], size, precisions),
        prior_per_rating=np.insert(model["prior_per_rating"], size, np.zeros(len(precisions))),
    )


def factor_step(model: Weights, weights: Array, gradient: Array, noise: float) -> Weights:
    """A Newton-like step on the learned factors, damped where the noise is large."""
    clip, counts, size = CLIP["factors"], weights[:, None], gradient.shape[1]
    factors = model["item_factors"].copy()
    ridge = FACTOR_DAMPING * (clip * noise) ** 2 / np.maximum(counts, 1e-3) + 0.3
    factors[:, :size] += (size * clip * gradient - ridge * factors[:, :size]) / (counts + ridge)
    return model.updated(item_factors=factors)
