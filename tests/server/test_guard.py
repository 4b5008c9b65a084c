import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from experiments import guard
from experiments.report.tables import mean_and_deviation
from experiments.studies.guard import run_guard
from fedrec import FedrecError, Recommender, Strategy
from fedrec.guard import list_terminals, terminals
from fedrec.store.run import RunFolder
from tests.support import cli, generated_events, generated_frame, generated_items, snapshot, train

QUICK = {"generations": 3, "population": 16, "relevant": 4}


def evolved(results):
    return results["formula"], results["front"], results["generations"]


def test_the_papers_protocol_on_the_sample_scores_its_own_formula_and_serves_it(sample_run):
    run = shutil.copytree(sample_run, "run")
    words = ("--variant", "nsga2", "--generations", 2, "--population", 20, "--table-items", 1500)
    assert not cli("fedrec", "guard", run, *words).failed
    results = json.loads(Path("run/guard/results.json").read_text())
    assert set(results["test"]["memory"]) == {"precision", "recall", "novelty", "diversity"}
    first, last = (results["generations"][n]["mean"][0] for n in (0, -1))
    assert (
        last > first + 0.03
        and results["test"]["guard"]["recall"] > results["test"]["popularity"]["recall"] + 0.05
    )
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


def test_where_order_matters_a_formula_wins_and_serves(events_run):
    results, served = RunFolder(events_run).read("guard"), Recommender(events_run)
    rows = results["lists"]["rows"]
    assert list(rows) == ["default", "best_terminal", "best_start", "random_start", "guard"]
    assert results["serves"] and rows["guard"]["ndcg"] > 1.3 * rows["default"]["ndcg"]
    measured = served.evaluate()
    assert measured["default"] == "guard" and 0 <= results["lists"]["missed"] < 0.2
    for row, ranker in (("guard", "guard"), ("default", "graph")):
        assert rows[row]["ndcg"] == pytest.approx(measured["rankers"][ranker]["ndcg"], abs=1e-6)
    reasons = [
        entry["reason"] for each in served.recommend_all(3, reasons=True) for entry in each["items"]
    ]
    assert any(text.startswith("Often follows") or "latest" in text for text in reasons)


def test_a_formula_that_does_not_win_leaves_the_default_in_place(own_run, monkeypatch):
    monkeypatch.setattr(list_terminals, "available", lambda statistics: ["graph"])
    done = cli("fedrec", "guard", own_run, "--generations", 1, "--population", 6)
    assert (
        "the default stays" in done.out
        and Recommender(own_run).recommend("person-1")["ranker"] == "graph"
    )


def test_init_from_keeps_the_formula_with_fresh_tables(events_run):
    later = train("later", generated_events(seed=1), items=generated_items(), init_from=events_run)
    old, new = (RunFolder(run).server.read("ranker") for run in (events_run, later))
    assert Recommender(later).recommend("person-1")["formula"] == str(old["formula"])
    assert old["activity"].sum() != new["activity"].sum()


def test_the_second_training_starts_from_the_earlier_model_too(
    small_run, ratings_file, monkeypatch
):
    run, starts, take_over = (
        train("run", ratings_file, init_from=small_run, rounds=1),
        [],
        Strategy.take_over,
    )
    monkeypatch.setattr(Strategy, "take_over", lambda *given: starts.append(take_over(*given)))
    guard(run, generations=1, population=4)
    assert len(starts) == 1


def test_resuming_a_finished_guard_changes_nothing(titled_run):
    run = Path(shutil.copytree(titled_run, "run"))
    before = snapshot(run)
    assert guard(run, resume=True)["formula"] and snapshot(run) == before
    with pytest.raises(FedrecError, match="has finished"):
        guard(run, resume=True, generations=9)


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


@pytest.mark.parametrize("variant", ["ndcg", "nsga2"])
def test_no_terminal_sees_a_validation_case(own_run, monkeypatch, variant):
    seen = []

    def spy(block):
        seen.append((block.users.model["counts"].sum(), block.statistics.counts.sum()))
        return block.statistics.counts

    monkeypatch.setitem(terminals._added, "spy", spy)
    results = guard(own_run, variant=variant, **QUICK)
    trained_on = Recommender(own_run).metrics["train_ratings"]
    assert seen[0][0] == seen[0][1] <= trained_on - results["cases"]["validation"]
    assert "spy" in results["generations"][0]["terminals"]


@pytest.mark.parametrize("variant", ["ndcg", "nsga2"])
@pytest.mark.parametrize("stop_at", ["Computing terminals", "Generation 2", "Scoring the test"])
def test_it_resumes_to_the_same_result(own_run, stop_at, variant):
    settings = QUICK | {"variant": variant}

    def interrupt(step):
        if step.startswith(stop_at):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_guard(RunFolder(own_run), settings, False, interrupt)
    with pytest.raises(FedrecError, match="--seed was 0, now 1"):
        guard(own_run, resume=True, seed=1)
    assert evolved(guard(own_run, resume=True)) == evolved(guard(own_run, **settings))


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
    saved = json.loads((own_run / "studies/paper/guard/table.json").read_text())["test"]
    for label, key in (("GUARD-P3, H", "p3/H"), ("GUARD-Lex3, D", "lex3/D")):
        cells = [
            mean_and_deviation([saved[f"{key}/{seed}"][m] for seed in range(5)], 3)
            for m in ("recall", "novelty", "diversity")
        ]
        assert re.search(" +".join([label, *cells]), done.out), done.err
    assert saved["p3/N/0"]["novelty"] > saved["p3/H/0"]["novelty"] and "Friedman" in done.out


def test_too_few_cases_get_a_clear_message(own_run):
    with pytest.raises(FedrecError, match="Lower --relevant"):
        guard(own_run, relevant=6)
