"""Published baselines: each user's last item, among 99 sampled items and among all."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.harness import Given, trained
from experiments.simulation.pooled import pooled_data
from experiments.studies.baselines import Scores, quality, tuned
from fedrec.cli.tables import Table
from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import Lists, best_of
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.evaluation.sampled import sampled_by_user
from fedrec.models.keras import examples
from fedrec.serving.recommender import Recommender
from fedrec.signals.scorer import user_blocks

SAMPLED, AT = 99, 10
ALONE: Given = {"lists": "off"}
USERS: Given = {"lists": "off", "clients": "users"}


class Run(NamedTuple):
    settings: Given
    rows: dict[str, str]  # a row's title, by the ranker that it shows


RUNS = {
    "ease": Run({"clients": 1}, {"ease": "EASE, tuned and pooled"}),
    "default": Run({}, {"popularity": "popularity", "blend": "fedrec's default"}),
    "mf": Run(ALONE | {"model": "mf"}, {"model": "mf"}),
    "ncf": Run(ALONE | {"model": "ncf"}, {"model": "ncf"}),
    "sasrec": Run({"model": "sasrec"}, {"model": "sasrec", "blend": "the blend with sasrec"}),
    "mf-users": Run(USERS | {"model": "mf"}, {"model": "mf"}),
    "ncf-users": Run(USERS | {"model": "ncf"}, {"model": "ncf"}),
    "pfedrec": Run(USERS | {"model": "pfedrec"}, {"model": "pfedrec"}),
    "leak": Run(USERS | {"model": "pfedrec"}, {"model": "pfedrec, with the leak"}),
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


class Pooled:
    """Scores of the pooled users, as a ranker."""

    def __init__(self, scores: Scores, counts: Array) -> None:
        self.scores, self.counts = scores, counts

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists:
        assert histories.client_rows is not None
        scores = self.scores(histories.client_rows).astype(np.float32)
        return best_of(scores, n, excluded, self.counts > 0, losing_ties)

    def blocks(self, users: int) -> list[Array]:
        return user_blocks(users, len(self.counts))


def _ease(settings: Given) -> list[float]:
    started, pooled = time.perf_counter(), pooled_data(**settings)
    shard, scores = pooled.shard, tuned("EASE", pooled)[1]
    counts = np.bincount(shard.train.items, minlength=len(pooled.catalogue))
    _, ndcg, hit_rate = quality(scores, shard, AT)
    how = {"count": SAMPLED, "at": AT, "stars": 0, "seed": settings["seed"]}
    sampled = sampled_by_user({"ease": (Pooled(scores, counts), None)}, shard, counts > 0, **how)
    return [*sampled["ease"].mean(0), hit_rate, ndcg, 0, 0, time.perf_counter() - started]


def _measured(name: str, settings: Given, out: Path) -> dict[str, list[float]]:
    """By ranker: the four figures, the rounds, a client's megabytes in them, and the seconds."""
    if name == "ease":
        return {"ease": _ease(settings)}
    with leaking(settings) if name == "leak" else nullcontext():
        metrics = trained(out, **settings)
        rankers: Any = Recommender(out).evaluate(at=AT, sampled=SAMPLED)["rankers"]
    rounds, found = metrics["rounds"], {}
    sent = sum(each["bytes_up"] / each["clients"] for each in rounds) / 1e6
    for ranker in RUNS[name].rows:
        whole, sampled = rankers[ranker], rankers[ranker]["sampled"]
        figures = [sampled["hit_rate"], sampled["ndcg"], whole["hit_rate"], whole["ndcg"]]
        found[ranker] = [*figures, len(rounds), sent, metrics["seconds"]["total"]]
    return found


def _cells(by_seed: Array) -> list[str]:
    means = by_seed.mean(0)
    spread = [f" ± {each:.3f}" for each in by_seed.std(0, ddof=1)] if len(by_seed) > 1 else [""] * 4
    figures = [f"{mean:.3f}{each}" for mean, each in zip(means[:4], spread, strict=False)]
    rounds, sent, seconds = means[4:]
    return [*figures, f"{rounds:.0f}", f"{sent:.1f}", f"{seconds:.0f}"]


def published(given: Given, scratch: Path) -> Table:
    """`runs=mf,leak` picks some of `RUNS`, and `seeds=1` makes each once."""
    names, seeds = given.pop("runs", ",".join(RUNS)).split(","), int(given.pop("seeds", 3))
    if unknown := set(names) - set(RUNS):
        raise FedrecError(f"There is no run {min(unknown)}. Choose from {', '.join(RUNS)}.")
    rows = []
    for name in names:
        settings = {"feedback": "events", "split": "last"} | RUNS[name].settings | given
        found = [
            _measured(name, settings | {"seed": seed}, scratch / f"{name}-{seed}")
            for seed in range(seeds)
        ]
        for ranker, title in RUNS[name].rows.items():
            cells = _cells(np.array([each[ranker] for each in found]))
            rows.append([title, str(settings.get("clients", 5)), *cells])
    figures = [f"{measure}, {among}" for among in ("sampled", "all") for measure in ("HR", "NDCG")]
    columns = ["Method", "Clients", *figures, "Rounds", "MB", "Seconds"]
    return Table(f"Each user's last item, at 10: mean ± deviation of {seeds} seeds", columns, rows)
