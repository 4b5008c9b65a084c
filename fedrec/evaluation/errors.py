"""A client's held-out errors as sums, and the figures that the sums of all clients give."""

from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.parallel import kernel
from fedrec.data.shard import Shard
from fedrec.federation.protocol import Shapes
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import spreads
from fedrec.models.svdpp.time_effects import time_effects
from fedrec.models.svdpp.weights import baseline_biases

PREDICTORS = ("model", "biases", "user_mean", "global_mean")
GROUP_STARTS = (0, 5, 20, 50, 200, 1000)
INTERVAL = 1.6449  # standard deviations either side of a 90% interval
SHAPES: Shapes = {
    "errors": (len(PREDICTORS), 3),
    "by_activity": (len(GROUP_STARTS), 3),
    "by_popularity": (len(GROUP_STARTS), 3),
    "progress": (4,),
    "covered": (1,),
}


def _moments(errors: Array) -> list[float]:
    return [len(errors), float(np.square(errors).sum()), float(np.abs(errors).sum())]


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


def held_out_scores(users: UserVectors, shard: Shard) -> Array:
    effects = time_effects(users, shard.histories.times, shard.test, shard.test_times)
    return np.asarray(users.score(shard.test) + effects)


def error_sums(users: UserVectors, shard: Shard) -> Arrays:
    """Errors are in stars, so that their sums have the same range on every scale."""
    model, test, train, scale = users.model, shard.test, shard.stars, users.model.scale
    owners, known = test.owners, test.items >= 0
    means = np.where(
        train.lengths > 0, train.user_sums(train.values) / np.maximum(train.lengths, 1), model.mean
    )
    biases = baseline_biases(model, train)[owners] + model["baseline_bias"][test.items] * known
    scores = (
        held_out_scores(users, shard),
        model.mean + biases,
        means[owners],
        np.array(model.mean),
    )
    errors = [(scale.clipped(score) - test.values) / scale.star for score in scores]

    def grouped(sizes: Array) -> Array:
        groups = np.searchsorted(GROUP_STARTS, sizes, side="right") - 1
        return np.array([_moments(errors[0][groups == g]) for g in range(len(GROUP_STARTS))])

    covered = 0
    if model.is_bayesian:
        covered = int(np.sum(np.abs(errors[0]) <= INTERVAL * spreads(model, train, test)))
    return {
        "errors": np.array([_moments(each) for each in errors]),
        "by_activity": grouped(train.lengths[owners]),
        "by_popularity": grouped(model["counts"][test.items] * known),
        "progress": progress_sums(users, shard),
        "covered": np.array([covered], np.float64),
    }


def ratio(total: float, count: float) -> float | None:
    return float(total / count) if count > 0.5 else None


def root_mean(count: float, squares: float, star: float) -> float | None:
    return float(star * np.sqrt(max(squares, 0) / count)) if count > 0.5 else None


def error_figures(moments: Array, star: float) -> dict[str, Any]:
    count, squares, absolutes = moments
    return {
        "rmse": root_mean(count, squares, star),
        "mae": ratio(star * absolutes, count),
        "test_ratings": round(count),
    }


def figures(sums: Arrays, star: float, bayesian: bool) -> dict[str, Any]:
    ends = [f"-{start - 1}" for start in GROUP_STARTS[1:]] + ["+"]
    result = error_figures(sums["errors"][0], star) | {
        "baseline_rmse": error_figures(sums["errors"][1], star)["rmse"],
        "baselines": {
            name: error_figures(moments, star)
            for name, moments in zip(PREDICTORS[1:], sums["errors"][1:], strict=True)
        },
    }
    for key in ("by_activity", "by_popularity"):
        result[key] = [
            {"ratings": f"{start}{end}"} | error_figures(moments, star)
            for start, end, moments in zip(GROUP_STARTS, ends, sums[key], strict=True)
            if moments[0] > 0.5
        ]
    if bayesian:
        result["interval_coverage"] = ratio(sums["covered"][0], sums["errors"][0, 0])
    return result
