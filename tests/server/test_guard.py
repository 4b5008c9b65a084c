import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments import guard
from experiments.report.tables import mean_and_deviation
from experiments.simulation.driver import simulate
from experiments.studies.guard import run_guard
from fedrec import FedrecError, Recommender, register_terminal
from fedrec.guard import terminals
from fedrec.guard.formulas.formula import parse
from fedrec.store.run import RunFolder
from fedrec.training.strategy import BaseStrategy
from server.guard.job import GuardJob
from tests.support import (
    cli,
    generated_events,
    generated_frame,
    generated_items,
    snapshot,
    tapped,
    train,
)

QUICK = {"generations": 3, "population": 16, "relevant": 4}


def evolved(results):
    return results["formula"], results["front"], results["generations"]


@pytest.mark.slow(9)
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
            why["ranking"]["score"] == pytest.approx(listed["items"][0]["score"])
            and why["terminals"]
        )
    assert served.recommend(1, ranker="rating")["ranker"] == "rating"
    assert "Pareto front" in Path("run/report.html").read_text()


def test_the_search_starts_from_the_blend_and_scores_what_is_served(events_run):
    results, served = RunFolder(events_run).read("guard"), Recommender(events_run)
    rows = results["lists"]["rows"]
    assert list(rows)[:5] == ["default", "best_terminal", "best_start", "random_start", "guard"]
    measured = served.evaluate()
    assert rows["default"]["formula"] == "blend"
    assert rows["guard"]["ndcg"] > 1.3 * measured["rankers"]["graph"]["ndcg"]
    assert (
        measured["default"] == ("guard" if results["serves"] else "blend")
        and 0 <= results["lists"]["missed"] < 0.2
    )
    for row, ranker in (("guard", "guard"), ("default", "blend")):
        assert rows[row]["ndcg"] == pytest.approx(measured["rankers"][ranker]["ndcg"], abs=1e-6)
    reasons = [
        entry["reason"]
        for each in served.recommend_all(3, "guard", reasons=True)
        for entry in each["items"]
    ]
    assert any(text.startswith("Often") or "latest" in text for text in reasons)


def test_a_formula_that_does_not_win_leaves_the_default_in_place(own_run, monkeypatch):
    monkeypatch.setattr("server.guard.served.served_terminals", lambda signals: ["popularity"])
    done = cli("fedrec", "guard", own_run, "--generations", 1, "--population", 6)
    assert (
        "the default stays" in done.out
        and Recommender(own_run).recommend("person-1")["ranker"] == "blend"
    )


def test_init_from_keeps_the_formula_with_fresh_tables(events_run):
    earlier, table = shutil.copytree(events_run, "earlier"), generated_events(seed=1)
    later = train("later", table, items=generated_items(), init_from=earlier, split="random")
    old, new = (RunFolder(run).server for run in (events_run, later))
    formula = Recommender(later).recommend("person-1", ranker="guard")["formula"]
    assert formula == str(old.read("ranker")["formula"])
    assert (
        old.read("signals")["trending/activity"].sum()
        != new.read("ranker")["trending/activity"].sum()
    )


def test_a_formula_that_beats_the_blend_serves_and_is_short():
    """Each user takes up items of their own parity, which only the plug-in's terminal knows."""

    @register_terminal
    def parity(block):
        numbers = np.array([int(item) % 2 for item in block.catalogue.ids])
        return 0.01 + ((block.stars.user_sums(numbers[block.stars.items]) > 0)[:, None] == numbers)

    random = np.random.default_rng(0)
    rows = [
        (user, 2 * item + user % 2) for user in range(900) for item in random.choice(150, 2, False)
    ]
    run = train("run", pd.DataFrame(rows, columns=["user", "item"]), lists="low-rank", rank=1)
    results = guard(run, generations=4, population=20)
    assert "parity" in results["formula"] and results["serves"]
    assert Recommender(run).recommend("1")["ranker"] == "guard"
    assert len(parse(results["formula"], results["generations"][0]["terminals"])) <= 15


def test_the_default_search_uploads_none_of_the_papers_tables_of_pairs(own_run):
    asked = set()
    job = GuardJob(RunFolder(own_run), QUICK)
    simulate(job, 3, client=tapped(lambda _, request, __: asked.add(request["task"])))
    test = RunFolder(own_run).read("guard")["test"]
    assert "guard.products" not in asked and test["ease"]["recall"] is None
    assert test["guard"]["recall"] > 0.2
    assert guard(own_run, paper_baselines=True, **QUICK)["test"]["ease"]["recall"] > 0.2


def test_a_point_of_the_front_is_served_and_drawn(own_run):
    words = ("--choose", "novel", "--keep", 0.9, "--generations", 8, "--population", 16)
    assert not cli("fedrec", "guard", own_run, *words).failed
    results, measured = RunFolder(own_run).read("guard"), Recommender(own_run).evaluate()
    front = np.array(
        [[each["validation"][k] for k in ("ndcg", "novelty")] for each in results["front"]]
    )
    assert len(np.unique(front[:, 0])) > 3 and np.corrcoef(front.T)[0, 1] < 0
    novel, blend = (measured["rankers"][name] for name in ("guard", "blend"))
    assert measured["default"] == "guard" and novel["coverage"] > 1.1 * blend["coverage"]
    assert (
        novel["novelty"] > blend["novelty"]
        and "Pareto front" in (own_run / "report.html").read_text()
    )


def test_the_second_training_starts_from_the_earlier_model_too(own_run, ratings_file, monkeypatch):
    run, starts, warm_start = (
        train("run", ratings_file, init_from=own_run, rounds=1),
        [],
        BaseStrategy.warm_start,
    )
    monkeypatch.setattr(
        BaseStrategy, "warm_start", lambda *given: starts.append(warm_start(*given))
    )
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
        if variant == "nsga2":
            counts = block.users.model["counts"], block.statistics.counts
        else:
            counts = (block.terminals[name].signal.counts for name in ("svdpp", "graph"))
        seen.append([each.sum() for each in counts])
        return np.arange(len(block.catalogue))

    monkeypatch.setitem(terminals.added, "spy", spy)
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
    assert not cli(
        "fedrec", "guard", run, "--pooled", "--generations", 1, "--relevant", 4, "--paper-baselines"
    ).failed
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
