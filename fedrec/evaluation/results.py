"""All that a client measures of a finished run, and the figures of metrics.json."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedrec.compute.arrays import Arrays, prefixed, unprefixed
from fedrec.data.shard import Shard
from fedrec.evaluation import errors
from fedrec.evaluation.lists import list_figures, list_shapes, list_sums
from fedrec.federation.protocol import Shapes
from fedrec.models.scorer import Scorer
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.weights import Weights

RANKING_AT = 10  # metrics.json's "ranking" is the predicted rating's, at this length


def _measured(rankers: list[str], at: int) -> dict[str, tuple[str, int]]:
    names = {name: (name, at) for name in rankers}
    return names | ({"ranking": ("rating", RANKING_AT)} if "rating" in rankers else {})


def result_shapes(rankers: list[str], item_count: int) -> Shapes:
    shapes: Shapes = {"sizes": (4,)} | (errors.SHAPES if "rating" in rankers else {})
    for name in _measured(rankers, 0):
        shapes |= {f"{name}/{key}": shape for key, shape in list_shapes(item_count).items()}
    return shapes


def result_sums(
    rankers: Mapping[str, Scorer], users: UserVectors | None, shard: Shard, at: int
) -> Arrays:
    training, held_out = shard.histories.rows, shard.held_out.rows
    sizes = [
        len(shard.users),
        np.count_nonzero(training.lengths),
        len(training.items),
        len(held_out.items),
    ]
    sums = {"sizes": np.array(sizes, np.float64)} | (
        errors.error_sums(users, shard) if users is not None else {}
    )
    measured = _measured(list(rankers), at)
    found = {(name, n): list_sums(rankers[name], shard, n) for name, n in set(measured.values())}
    for key, which in measured.items():
        sums |= prefixed(key, found[which])
    return sums


def default_ranker(rankers: list[str]) -> str:
    """Before GUARD has a say."""
    return next(name for name in ("graph", "rating", "popularity") if name in rankers)


def figures(
    sums: Arrays, rankers: list[str], model: Weights | None, at: int, all_users: float = 0
) -> dict[str, Any]:
    """`all_users` is the federation's number of users, where `sums` are one client's."""
    users, trained, train, test = (round(size) for size in sums["sizes"].tolist())
    result: dict[str, Any] = {"rmse": None, "mae": None, "test_ratings": test}
    result |= {"users": users, "train_ratings": train}
    lists = {
        name: list_figures(unprefixed(name, sums), all_users or trained)
        for name in _measured(rankers, at)
    }
    if model is not None:
        result |= errors.figures(sums, model.scale.star, model.is_bayesian)
        ranking = lists.pop("ranking")
        result["ranking"] = {"at": RANKING_AT} | {
            k: ranking[k] for k in ("ndcg", "recall", "coverage")
        }
    default = default_ranker(rankers)
    return result | {"lists": {"ranker": default, "at": at} | lists[default], "rankers": lists}
