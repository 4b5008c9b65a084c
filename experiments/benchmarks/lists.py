"""The default lists beside pooled peers."""

import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from experiments.benchmarks.harness import Given, experiment, process, require_peer, trained
from experiments.simulation.pooled import pooled_data
from experiments.studies.baselines import quality, tuned_ease
from fedrec.cli.tables import Table, number
from fedrec.graph import build
from fedrec.serving.recommender import Recommender
from fedrec.signals import graph


def _rows(metrics: dict[str, Any]) -> list[list[str]]:
    return [
        [name, *(number(each[k]) for k in ("recall", "ndcg", "hit_rate"))]
        for name, each in metrics["rankers"].items()
    ]


def ease(given: Given, scratch: Path) -> Table:
    name, figures = tuned_ease(pooled_data(**given))
    rows = [*_rows(trained(scratch, **given)), [name, *map(number, figures)]]
    return Table(
        "The default lists beside a tuned, pooled EASE",
        ["Ranker", "Recall", "NDCG", "Hit rate"],
        rows,
    )


def time_lists(run: str) -> None:
    recommender = Recommender(run)
    next(recommender.recommend_all(20))  # loads the kernels
    started = time.perf_counter()
    for _ in recommender.recommend_all(20):
        pass
    print(time.perf_counter() - started)


def fitted_als(matrix: Any, factors: int, iterations: int = 15) -> Any:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    # implicit has threads of its own. The limit reaches only a BLAS that is already loaded.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors, regularization=30, alpha=20, iterations=iterations, random_state=0
        )
        model.fit(matrix, show_progress=False)
    return model


def als(given: Given, scratch: Path) -> Table:
    """Training, and then top-20 lists for everyone. Both sides have all cores."""
    from scipy.sparse import csr_matrix

    require_peer("implicit")
    whole, metrics = experiment(scratch, given | {"at": 20})
    lists = process("-c", f"import {__name__} as b; b.time_lists({str(scratch)!r})")
    pooled = pooled_data(**given)
    matrix = csr_matrix(pooled.shard.histories.strengths.matrix(len(pooled.catalogue)))
    started = time.perf_counter()
    model = fitted_als(matrix, 256)
    fitted = time.perf_counter()
    model.recommend(np.arange(matrix.shape[0]), matrix, N=20)
    theirs, ours = (
        [fitted - started, time.perf_counter() - fitted],
        [metrics["seconds"]["lists"], float(lists.output)],
    )
    recall, ndcg, _ = quality(
        lambda users: model.user_factors[users] @ model.item_factors.T, pooled.shard, 20
    )
    rows = [
        ["implicit ALS, pooled", number(recall), number(ndcg),
         *(f"{t:.0f}" for t in theirs), "1", "-"],
        [
            "fedrec", *(number(metrics["lists"][key]) for key in ("recall", "ndcg")),
            *(f"{t:.0f}" for t in ours), f"{sum(ours) / sum(theirs):.2f}",
            f"{max(whole.gigabytes, lists.gigabytes):.1f}",
        ],
    ]  # fmt: skip
    columns = [
        "Tool",
        "Recall@20",
        "NDCG@20",
        "Training (s)",
        "Lists (s)",
        "Times ALS's time",
        "Peak GB",
    ]
    return Table(f"Beside ALS. The whole `experiment` took {whole.seconds:.0f} s", columns, rows)


def clients(given: Given, scratch: Path) -> Table:
    cases: dict[str, Given] = {
        "1": {"clients": 1},
        "5, secure": {"secure": True},
        "100": {"clients": 100},
    }
    cases["5, low-rank"] = {"lists": "low-rank"}
    rows = [
        [name, *_rows(trained(scratch / name, **given | own))[0][1:]] for name, own in cases.items()
    ]
    return Table("By number of clients", ["Clients", "Recall", "NDCG", "Hit rate"], rows)


def defaults(given: Given, scratch: Path) -> Table:
    """The graph's constants, one at a time, on validation rows. The test part is not used."""
    given, rows = given | {"validation": 0.15, "clients": 1}, []
    trials = [(build, "EASE_PENALTY", value) for value in (1.0, 2.0, 4.0)]
    if trained(scratch / "first", **given)["rmse"] is not None:
        trials += [(graph, "RATING_POWER", value) for value in (0, 1, 2, 3)]
    for module, name, value in trials:
        with mock.patch.object(module, name, value):
            lists = trained(scratch / f"{name}-{value}", **given)["lists"]
        rows.append([name, f"{value:g}", number(lists["ndcg"])])
    return Table("On validation rows", ["Constant", "Value", "NDCG"], rows)
