"""GUARD in simulation: on a run as it is, on its pooled data, and as the paper's whole table."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from flwr.serverapp import Grid

from clients.context import clear_caches
from experiments.inputs import as_files
from experiments.report.tables import mean_and_deviation
from experiments.simulation.driver import simulate, train_quietly
from experiments.simulation.frames import data_of, method_of
from experiments.simulation.home import HomeAggregator
from fedrec.cli.tables import Table
from fedrec.errors import FedrecError
from fedrec.guard.formulas.formula import Formula, text
from fedrec.guard.paper.evolution import Evolution
from fedrec.guard.paper.terminals import BASELINES
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from server.guard.job import GuardJob, reconnect, require_guardable
from server.guard.paper import SampledEvaluator

OnStep = Callable[[str], None]
PAPER_TEST_SIZE = 0.014
VARIANTS, SEEDS = ("p", "p3", "lex3"), range(5)
PICKS = {
    "H": "hits",
    "N": "most_novel",
    "D": "most_diverse",
    "novel": "novel",
    "diverse": "diverse",
}
MEASURES = ("recall", "novelty", "diversity")


def _require_simulated(run: RunFolder) -> None:
    require_guardable(run)
    if run.record()["deployed"]:
        raise FedrecError(
            f"The ratings of {run.path} are on its nodes, and this needs them all on one machine. "
            "Use `fedrec federation guard`, or on a node a plain `fedrec guard NODE/current`."
        )


def run_guard(
    run: RunFolder, given: Mapping[str, Any], resume: bool, on_step: OnStep = lambda text: None
) -> dict[str, Any]:
    run = RunFolder(run.path.resolve()) if run.path.is_symlink() else run  # a night may move it
    job = GuardJob(run, given, resume, on_step)
    if run.is_a_nodes:
        try:
            job.search(lambda: HomeAggregator.of(run))
        finally:
            clear_caches()
    else:
        _require_simulated(run)
        job.settings()
        simulate(job, run.settings().clients)
    return dict(run.read("guard"))


def pooled_run(run: RunFolder, paper: bool) -> RunFolder:
    """The same ratings on one client: with the same split, or split anew as in the paper."""
    _require_simulated(run)
    data: dict[str, Any] = data_of(run, run.clients())
    if paper and run.settings().feedback == "events":
        raise FedrecError(f"The paper's protocol needs ratings, and {run.path} holds events.")
    if paper:
        data["dataset"] = pd.concat([data["dataset"], data.pop("test", None)])
        data["dataset"] = data["dataset"][data["dataset"]["item"].isin(data["items"]["item"])]
        data["dataset"] = data["dataset"].drop(columns="time", errors="ignore")
        data |= {"test_size": PAPER_TEST_SIZE, "split": "random", "lists": "off", "rank": None}
    with as_files(method_of(run) | data) as given:
        return train_quietly(run.study("paper" if paper else "pooled").path, given)


def paper_table(run: RunFolder, given: Mapping[str, Any], on_step: OnStep) -> list[Table]:
    """Terminals are computed once; all fifteen evolutions end before the test part is scored."""
    from scipy.stats import friedmanchisquare

    started, study = time.perf_counter(), pooled_run(run, paper=True)
    settings = GuardSettings.of({"terminals": "paper", "sample_users": 1000, **given})
    formulas: dict[str, Formula] = {}
    test: dict[str, dict[str, float]] = {}

    def job(grid: Grid) -> None:
        with study.locked():
            evaluator = SampledEvaluator(reconnect(grid, study), settings, on_step)
            evaluator.begin(resume=False)
            evaluator.prepare()
            for variant in VARIANTS:
                for seed in SEEDS:
                    on_step(f"Evolving {variant}, seed {seed}")
                    own = settings.changed(variant=variant, seed=seed)
                    evolution = Evolution(
                        own, evaluator.terminals, study.read("metrics")["train_ratings"]
                    )
                    while not evolution.finished:
                        evolution.step(evaluator.validate)
                    chosen = evolution.choices()
                    formulas.update({f"{variant}/{k}/{seed}": chosen[v] for k, v in PICKS.items()})
            test.update(evaluator.test(formulas, evaluator.paper_tables(evaluator.federation)))
            evaluator.tidy()

    simulate(job, 1)
    if not test:
        raise FedrecError("The 1.4% held out has no relevant rating. Use more data.")

    def runs(variant: str, pick: str, measure: str) -> list[float]:
        return [test[f"{variant}/{pick}/{seed}"][measure] for seed in SEEDS]

    rows = [[name, *(f"{test[name][m]:.3f}" for m in MEASURES)] for name in BASELINES]
    rows += [
        [f"GUARD-{v.title()}, {pick}", *(mean_and_deviation(runs(v, pick, m), 3) for m in MEASURES)]
        for v in VARIANTS
        for pick in ("H" if v == "p" else PICKS)
    ]
    tests = []
    for measure in MEASURES:
        samples = [runs(variant, "H", measure) for variant in VARIANTS]
        alike = all(sample == samples[0] for sample in samples)
        statistic, chance = (0.0, 1.0) if alike else friedmanchisquare(*samples)
        tests.append([measure, f"{statistic:.2f}", f"{chance:.3f}"])
    seconds = time.perf_counter() - started
    tables = [
        Table(
            f"At 20, over five seeds ({seconds:.0f} s)", ["Ranker", *map(str.title, MEASURES)], rows
        ),
        Table("Friedman's test of the three H formulas", ["Measure", "Chi-squared", "p"], tests),
    ]
    sources = {name: text(formula) for name, formula in formulas.items()}
    study.write_guard_table(
        {"test": test, "formulas": sources, "seconds": seconds},
        "\n".join(f"{t.title}\n\n{t.markdown()}" for t in tables),
    )
    return tables
