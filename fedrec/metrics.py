"""A client's held-out errors as sums, and the figures that the sums of all clients give."""

from typing import Any

import numpy as np

from fedrec.arrays import Array, Arrays
from fedrec.data.shard import Shard
from fedrec.model.scoring import Population
from fedrec.model.solve import spreads
from fedrec.model.user import baseline_biases
from fedrec.parallel import kernel
from fedrec.ranking import top_items

PREDICTORS = ("model", "biases", "user_mean", "global_mean")
GROUP_STARTS = (0, 5, 20, 50, 200, 1000)
LIST_LENGTH = 10
LIKED_STARS = 4.0
INTERVAL = 1.6449  # standard deviations either side of a 90% interval


def evaluation_shapes(item_count: int) -> dict[str, tuple[int, ...]]:
    groups = (len(GROUP_STARTS), 3)
    return {
        "errors": (len(PREDICTORS), 3), "by_activity": groups, "by_popularity": groups,
        "progress": (4,), "ranking": (3,), "listed": (item_count,), "covered": (1,), "users": (1,),
    }  # fmt: skip


def _moments(errors: Array) -> list[float]:
    return [len(errors), float(np.square(errors).sum()), float(np.abs(errors).sum())]


@kernel
def _squared_error(scores: Array, stars: Array) -> float:
    summed = 0.0
    for place in range(len(scores)):
        summed += (min(max(scores[place], 1.0), 5.0) - stars[place]) ** 2
    return summed


def progress_sums(population: Population, shard: Shard) -> Array:
    """Count and squared error, in stars, of the training and of the held-out ratings."""
    sums = np.zeros(4)
    for place, rows in ((0, population.stars), (2, shard.test_stars)):
        sums[place : place + 2] = (
            len(rows.items),
            _squared_error(population.score(rows), rows.values),
        )
    return sums


def evaluate(population: Population, shard: Shard) -> Arrays:
    """Errors are in stars, so that their sums have the same range on every scale."""
    model, test, train, scale = population.model, shard.test, shard.stars, shard.scale
    owners, known = test.owners, test.items >= 0
    means = np.where(
        train.lengths > 0, train.user_sums(train.values) / np.maximum(train.lengths, 1), model.mean
    )
    biases = baseline_biases(model, train)[owners] + model["baseline_bias"][test.items] * known
    scores = (population.score(test), model.mean + biases, means[owners], np.array(model.mean))
    errors = [(scale.clipped(score) - test.values) / scale.star for score in scores]

    def grouped(sizes: Array) -> Array:
        groups = np.searchsorted(GROUP_STARTS, sizes, side="right") - 1
        return np.array([_moments(errors[0][groups == g]) for g in range(len(GROUP_STARTS))])

    covered = 0
    if model.is_bayesian:
        covered = int(np.sum(np.abs(errors[0]) <= INTERVAL * spreads(model, train, test)))
    return _ranking_sums(population, shard) | {
        "errors": np.array([_moments(each) for each in errors]),
        "by_activity": grouped(train.lengths[owners]),
        "by_popularity": grouped(model["counts"][test.items] * known),
        "progress": progress_sums(population, shard),
        "covered": np.array([covered], np.float64),
        "users": np.array([len(shard.users)], np.float64),
    }


def _ranking_sums(population: Population, shard: Shard) -> Arrays:
    """Top-10 lists over the whole catalogue, for the users who like a held-out item."""
    model = population.model
    liked = shard.test.where(shard.test_stars.values >= LIKED_STARS)
    users = np.flatnonzero(liked.lengths)
    population, liked = population.take(users), liked.take(users)
    gains = 1 / np.log2(np.arange(LIST_LENGTH) + 2)
    sums, listed = np.zeros(3), np.zeros(model.item_count)
    for span in population.blocks():
        rows = np.arange(span.start, span.stop)
        seen, wanted = population.stars.take(rows), liked.take(rows)
        lists = top_items(population.score_all(span), seen, seen, model.well_rated, LIST_LENGTH)
        relevant = np.zeros((len(rows), model.item_count + 1), bool)
        relevant[wanted.owners, wanted.items] = True
        hits = np.take_along_axis(relevant, lists, 1) & (lists >= 0)
        ideal = np.cumsum(gains)[np.minimum(wanted.lengths, LIST_LENGTH) - 1]
        ndcg = hits @ gains[: lists.shape[1]] / ideal
        sums += len(rows), ndcg.sum(), (hits.sum(1) / wanted.lengths).sum()
        listed += np.bincount(lists[lists >= 0], minlength=model.item_count)
    return {"ranking": sums, "listed": listed}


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


def client_figures(sums: Arrays, star: float) -> dict[str, Any]:
    return error_figures(sums["errors"][0], star) | {
        "users": round(sums["users"][0]),
        "train_ratings": round(sums["progress"][0]),
        "baseline_rmse": error_figures(sums["errors"][1], star)["rmse"],
    }


def figures(sums: Arrays, star: float, bayesian: bool) -> dict[str, Any]:
    ends = [f"-{start - 1}" for start in GROUP_STARTS[1:]] + ["+"]
    listed_users, ndcg, recall = sums["ranking"]
    result = client_figures(sums, star) | {
        "baselines": {
            name: error_figures(moments, star)
            for name, moments in zip(PREDICTORS[1:], sums["errors"][1:], strict=True)
        },
        "ranking": {
            "at": LIST_LENGTH,
            "ndcg": ratio(ndcg, listed_users),
            "recall": ratio(recall, listed_users),
            "coverage": float(np.mean(sums["listed"] > 0.5)) if listed_users > 0.5 else None,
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
