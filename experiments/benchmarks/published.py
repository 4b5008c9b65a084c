"""Published baselines: each user's last item, among 99 sampled items and among all."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.harness import Given, trained
from experiments.simulation.pooled import pooled_data
from experiments.studies.baselines import quality, sampled, tuned
from fedrec.cli.tables import Table
from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError
from fedrec.models.keras import examples
from fedrec.serving.recommender import Recommender

SAMPLED, AT = 99, 10
ALONE: Given = {"lists": "off"}
USERS: Given = {"lists": "off", "clients": "users", "rounds": 30}


class Run(NamedTuple):
    settings: Given
    rows: dict[str, str]  # a row's title, by the ranker that it shows
    rates: tuple[float, ...] = ()  # the learning rates that are tried


RUNS = {
    "ease": Run({"clients": 1}, {"ease": "EASE, tuned and pooled"}),
    "default": Run({}, {"popularity": "popularity", "blend": "fedrec's default"}),
    "mf": Run(ALONE | {"model": "mf"}, {"model": "mf"}),
    "ncf": Run(ALONE | {"model": "ncf"}, {"model": "ncf"}),
    "sasrec": Run({"model": "sasrec"}, {"model": "sasrec", "blend": "the blend with sasrec"}),
    "mf-users": Run(USERS | {"model": "mf"}, {"model": "FedMF"}, (4, 12, 36)),
    "ncf-users": Run(USERS | {"model": "ncf"}, {"model": "FedNCF"}, (0.33, 1, 3)),
    "pfedrec": Run(USERS | {"model": "pfedrec"}, {"model": "PFedRec"}, (1.3, 4, 12)),
    "gpfedrec": Run(
        USERS | {"model": "mf", "strategy": "flower:GPFedRec"}, {"model": "GPFedRec"}, (4, 12, 36)
    ),
    "fedrap": Run(USERS | {"model": "fedrap"}, {"model": "FedRAP"}, (1.3, 4, 12)),
    "leak": Run(USERS | {"model": "pfedrec"}, {"model": "PFedRec, with the leak"}),
}


@contextmanager
def leaking(settings: Given) -> Iterator[None]:
    """Negatives avoid each user's test item, which no honest client could know."""
    test = pooled_data(**settings | {"clients": 1}).shard.test
    spared = np.full(test.user_count, -1)
    spared[test.owners] = test.items

    class Leaking(examples.Pairs):
        def _avoiding(self, batch: examples.Batch, users: Array) -> examples.Batch:
            rows = self.histories.client_rows
            items = batch.inputs["item"][..., 1:]
            hit = items == spared[users if rows is None else rows[users]][..., None]
            items[hit] = (items[hit] + 1) % self.items
            return batch

        def batches(self, chosen: Array, random: np.random.Generator) -> examples.Batch:
            return self._avoiding(super().batches(chosen, random), self.owners[chosen])

        def fine_tuning_batches(self, steps: int, seed: int) -> examples.Batch:
            users = np.arange(len(self.histories))[:, None, None]
            return self._avoiding(super().fine_tuning_batches(steps, seed), users)

    examples.KINDS["pairs"] = Leaking
    try:
        yield
    finally:
        examples.KINDS["pairs"] = examples.Pairs


def _ease(settings: Given) -> list[float]:
    started, pooled = time.perf_counter(), pooled_data(**settings)
    shard, scores = pooled.shard, tuned("EASE", pooled)[1]
    _, ndcg, hit_rate = quality(scores, shard, AT)
    return [
        *sampled(scores, pooled, SAMPLED),
        hit_rate,
        ndcg,
        ndcg,
        0,
        0,
        time.perf_counter() - started,
    ]


def _measured(name: str, settings: Given, out: Path) -> dict[str, list[float]]:
    """By ranker: the five figures, the rounds, all of a client's megabytes, and the seconds."""
    if name == "ease":
        return {"ease": _ease(settings)}
    with leaking(settings) if name == "leak" else nullcontext():
        metrics = trained(out, **settings)
        rankers: Any = Recommender(out).evaluate(at=AT, sampled=SAMPLED)["rankers"]
    rounds, found = metrics["rounds"], {}
    sent = sum(each["bytes_up"] / each["clients"] for each in rounds) / 1e6
    sent += metrics.get("graph", {}).get("bytes_up", 0) / len(metrics["clients"]) / 1e6
    for ranker in RUNS[name].rows:
        whole, among = rankers[ranker], rankers[ranker]["sampled"]
        figures = [among["hit_rate"], among["ndcg"], whole["hit_rate"], whole["ndcg"]]
        plain = metrics.get("without_home_fit", whole) if ranker == "model" else whole
        found[ranker] = [*figures, plain["ndcg"], len(rounds), sent, metrics["seconds"]["total"]]
    return found


def _cells(by_seed: Array) -> list[str]:
    means = by_seed.mean(0)
    spread = [f" ± {each:.3f}" for each in by_seed.std(0, ddof=1)] if len(by_seed) > 1 else [""] * 5
    figures = [f"{mean:.3f}{each}" for mean, each in zip(means[:5], spread, strict=False)]
    rounds, sent, seconds = means[5:]
    return [*figures, f"{rounds:.0f}", f"{sent:.1f}", f"{seconds:.0f}"]


def _best_rate(name: str, settings: Given, scratch: Path) -> float:
    """By the sampled NDCG of each user's last training item. No test row is used."""

    def ndcg(rate: float) -> float:
        trial = settings | {"learning_rate": rate, "validation": 0.1}
        return _measured(name, trial, scratch / f"{name}-rate-{rate}")["model"][1]

    return max(RUNS[name].rates, key=ndcg)


def published(given: Given, scratch: Path) -> Table:
    """`runs=mf,leak` picks some of `RUNS`, and `seeds=1` makes each once."""
    names, seeds = given.pop("runs", ",".join(RUNS)).split(","), int(given.pop("seeds", 3))
    if unknown := set(names) - set(RUNS):
        raise FedrecError(f"There is no run {min(unknown)}. Choose from {', '.join(RUNS)}.")
    rows = []
    for name in names:
        settings = {"feedback": "events", "split": "last"} | RUNS[name].settings | given
        if RUNS[name].rates and "learning_rate" not in given:
            settings["learning_rate"] = _best_rate(name, settings, scratch)
        found = [
            _measured(name, settings | {"seed": seed}, scratch / f"{name}-{seed}")
            for seed in range(seeds)
        ]
        for ranker, title in RUNS[name].rows.items():
            cells = _cells(np.array([each[ranker] for each in found]))
            rows.append(
                [
                    title,
                    str(settings.get("clients", 5)),
                    *cells,
                    str(settings.get("learning_rate", "")),
                ]
            )
    figures = [f"{measure}, {among}" for among in ("sampled", "all") for measure in ("HR", "NDCG")]
    columns = ["Method", "Clients", *figures, "NDCG, as trained", "Rounds", "MB", "Seconds", "Rate"]
    return Table(f"Each user's last item, at 10: mean ± deviation of {seeds} seeds", columns, rows)
