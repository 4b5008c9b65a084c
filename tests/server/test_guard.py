import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from experiments import guard
from experiments.studies.guard import run_guard
from fedrec import FedrecError, Recommender
from fedrec.guard import terminals
from fedrec.store.run import RunFolder
from tests.support import cli, generated_frame, train

QUICK = {"generations": 3, "population": 16, "relevant": 4}


def evolved(results):
    return results["formula"], results["front"], results["generations"]


def test_a_few_generations_on_the_sample_then_serve(sample_run):
    run = shutil.copytree(sample_run, "run")
    assert not cli(
        "fedrec", "guard", run, "--generations", 2, "--population", 20, "--table-items", 1500
    ).failed
    results = json.loads(Path("run/guard/results.json").read_text())
    assert set(results["test"]["memory"]) == {"precision", "recall", "novelty", "diversity"}
    assert results["test"]["guard"]["recall"] > results["test"]["popularity"]["recall"] + 0.05
    served = Recommender(run)
    for who in ({"user": 1}, {"ratings": pd.DataFrame({"item": [1, 260], "rating": 5})}):
        listed = served.recommend(**who)
        why = served.explain(item=listed["items"][0]["item"], **who)
        assert listed["ranker"] == why["ranker"] == "guard" and why["formula"] == results["formula"]
        assert (
            why["formula_score"] == pytest.approx(listed["items"][0]["score"]) and why["terminals"]
        )
    assert served.recommend(1, ranker="rating")["ranker"] == "rating"
    assert "Pareto front" in Path("run/report.html").read_text()


def test_one_seed_gives_one_formula_whatever_the_test_ratings():
    table = generated_frame()
    test = table.sample(900, random_state=0)
    runs = [
        train(n, table, test=t, rounds=3)
        for n, t in (("a", test), ("b", test.assign(rating=5.5 - test.rating)))
    ]
    one, other = (guard(run, **QUICK) for run in runs)
    assert evolved(one) == evolved(other) and one["test"] != other["test"]
    assert evolved(guard(runs[0], seed=1, **QUICK)) != evolved(one)


def test_no_terminal_sees_a_validation_case(own_run, monkeypatch):
    seen = []

    def spy(block):
        seen.append((block.users.model["counts"].sum(), block.site.tables["counts"].sum()))
        return block.site.item_means

    monkeypatch.setitem(terminals._added, "spy", spy)
    results = guard(own_run, **QUICK)
    trained_on = Recommender(own_run).metrics["train_ratings"]
    assert seen[0][0] == seen[0][1] <= trained_on - results["cases"]["validation"]
    assert "spy" in results["generations"][0]["terminals"]


@pytest.mark.parametrize("stop_at", ["Computing terminals", "Generation 2", "Scoring the test"])
def test_it_resumes_to_the_same_result(own_run, stop_at):
    def interrupt(step):
        if step.startswith(stop_at):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_guard(RunFolder(own_run), QUICK, False, interrupt)
    with pytest.raises(FedrecError, match="--seed was 0, now 1"):
        guard(own_run, resume=True, seed=1)
    assert evolved(guard(own_run, resume=True)) == evolved(guard(own_run, **QUICK))


def test_it_works_on_a_secure_bayesian_run_and_pooling_keeps_the_item_baselines(ratings_file):
    run = train("run", ratings_file, strategy="bayes", secure=True, rounds=3, factors=4)
    federated = guard(run, variant="lex3", terminals="paper", **QUICK)
    assert not cli("fedrec", "guard", run, "--pooled", "--generations", 1, "--relevant", 4).failed
    pooled = json.loads((run / "studies/pooled/guard/results.json").read_text())
    for name in ("ease", "popularity"):
        assert federated["test"][name] == pytest.approx(pooled["test"][name], abs=2e-3)


def test_the_papers_table(own_run):
    done = cli(
        "fedrec",
        "guard",
        own_run,
        "--paper-table",
        "--generations",
        1,
        "--population",
        6,
        "--relevant",
        4,
    )
    assert "GUARD-Lex3, D" in done.out and "Friedman" in done.out, done.err


def test_too_few_cases_get_a_clear_message(own_run):
    with pytest.raises(FedrecError, match="Lower --relevant"):
        guard(own_run, relevant=6)
