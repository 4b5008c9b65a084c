"""A run's figures user by user, from which intervals and paired tests are made."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from experiments.studies import baselines
from fedrec.data.split import id_hashes
from fedrec.federation.local import Local
from fedrec.serving.evaluation import lists_of
from fedrec.serving.recommender import Recommender
from fedrec.store.run import RunFolder

Result = dict[str, Any]
OF_LISTS = ("hit_rate", "sampled_hit_rate", "sampled_ndcg", "ndcg_without_home_fit")
COLUMNS = ["user", "client", "ndcg", "recall", "count", "squares", "absolutes"]


def measure(run: RunFolder, sampled: int | None = None) -> Result:
    """A simulation can read each client's own figures, which secure aggregation never sends."""
    served, metrics, parts = Recommender(run.path), run.read("metrics"), []
    ranker, common = metrics["lists"]["ranker"], served.trained.scale
    for index, member in enumerate(served.members):
        scale = member.trained.scale
        shard, model = member.users.shard, member.rankers.signals.model
        lists = lists_of(member.rankers, [ranker], shard, served.trained.settings.at)[ranker]
        table = np.full((len(shard.users), 5), np.nan)
        table[lists.users, :2] = lists.by_user()[:, 1::-1]
        if scale and common:
            predicted = model.predicted(shard.histories, shard.test, shard.test_times)
            errors = (scale.clipped(predicted) - shard.test.values) * (common.star / scale.star)
            table[:, 2:] = np.transpose(
                [shard.test.user_sums(np.abs(errors) ** p) for p in (0, 2, 1)]
            )
        keys = (id_hashes(shard.users, 0, "comparison") >> np.uint64(12)).tolist()
        parts += [
            [key, index, *(None if np.isnan(v) else v for v in row)]
            for key, row in zip(keys, table.tolist(), strict=True)
        ]
    by_rating = metrics.get("ranking", dict.fromkeys(("ndcg", "recall", "coverage")))
    among: Any = (
        served.evaluate(sampled=sampled, at=run.settings().at)["rankers"][ranker]["sampled"]
        if sampled
        else {}
    )
    figure = "rmse" if common else "ndcg"
    return {f"rating_{name}": by_rating[name] for name in ("ndcg", "recall", "coverage")} | {
        **{f"sampled_{name}": value for name, value in among.items()},
        "hit_rate": metrics["lists"]["hit_rate"],
        "ndcg_without_home_fit": metrics.get("without_home_fit", {}).get("ndcg"),
        "curve": {figure: [each.get(figure) for each in metrics["rounds"]]},
        "coverage": metrics["lists"]["coverage"],
        "train_seconds": metrics["seconds"]["train"],
        "list_seconds": metrics["seconds"]["lists"],
        "users": parts,
        "bytes_up": sum(each["bytes_up"] for each in metrics["rounds"])
        + metrics.get("graph", {}).get("bytes_up", 0),
        "exposure": metrics.get("exposure"),
        "rankers": {name: each["ndcg"] for name, each in metrics["rankers"].items()},
    }


def merged(parts: list[tuple[int, Result]]) -> Result:
    """Several clients' own runs as one result."""
    sizes = [sum(row[2] is not None for row in part["users"]) for _, part in parts]

    def average(key: str) -> float | None:
        known = [
            (part[key], size)
            for (_, part), size in zip(parts, sizes, strict=True)
            if part.get(key) is not None
        ]
        return sum(value * size for value, size in known) / sum(sizes) if known else None

    return {key: average(key) for key in ("rating_ndcg", "rating_recall", *OF_LISTS)} | {
        "rating_coverage": None,
        "coverage": None,
        **{key: sum(part[key] for _, part in parts) for key in ("train_seconds", "list_seconds")},
        "users": [[row[0], client, *row[2:]] for client, part in parts for row in part["users"]],
    }


def by_user(results: list[Result]) -> pd.DataFrame:
    """Each user's figures, averaged over the seeds."""
    rows = [row for result in results for row in result["users"]]
    return pd.DataFrame(rows, columns=COLUMNS, dtype=float).groupby("user").mean()


def totals(users: pd.DataFrame) -> dict[str, float | None]:
    count = users["count"].sum()
    figures = {name: users[name].mean() for name in ("ndcg", "recall")}
    if count:
        figures |= {
            "rmse": (users.squares.sum() / count) ** 0.5,
            "mae": users.absolutes.sum() / count,
        }
    known = {name: float(value) for name, value in figures.items() if not np.isnan(value)}
    return dict.fromkeys(("rmse", "mae", "ndcg", "recall")) | known


def influences(users: pd.DataFrame, name: str) -> pd.Series:
    """A value for each user whose mean is the figure. For RMSE, by the delta method."""
    if name != "rmse":
        return users[name].dropna()
    users = users[users["count"] > 0]
    rmse = (users.squares.sum() / max(users["count"].sum(), 1)) ** 0.5
    return rmse + (users.squares - rmse**2 * users["count"]) / (
        2 * max(rmse, 1e-9) * users["count"].mean()
    )


def interval(values: pd.Series) -> float | None:
    """Half the width of the 95% interval of their mean."""
    return float(stats.t.ppf(0.975, len(values) - 1) * values.sem()) if len(values) > 1 else None


def paired_p(differences: pd.Series) -> float | None:
    if len(differences) < 2:
        return None
    return float(stats.ttest_1samp(differences, 0).pvalue) if differences.std() > 1e-12 else 1.0


def measure_baseline(name: str, pooled: Local, sampled: int | None) -> Result:
    started = time.perf_counter()
    scores = baselines.tuned(name, pooled)[1]
    users, found = baselines.by_user(scores, pooled.shard, pooled.settings.at)
    among = baselines.sampled(scores, pooled, sampled).tolist() if sampled else (None, None)
    keys = (id_hashes(pooled.shard.users, 0, "comparison") >> np.uint64(12))[users].tolist()
    rows = [
        [key, 0, ndcg, recall, None, None, None]
        for key, (recall, ndcg, _) in zip(keys, found.tolist(), strict=True)
    ]
    unknown: Result = dict.fromkeys(("rating_ndcg", "rating_recall", "rating_coverage", "coverage"))
    return unknown | {
        "hit_rate": float(found[:, 2].mean()) if len(found) else None,
        "sampled_hit_rate": among[0],
        "sampled_ndcg": among[1],
        "train_seconds": 0.0,
        "list_seconds": time.perf_counter() - started,
        "users": rows,
    }
