"""The contract that every signal and every ranker keeps, the manual's plug-in included."""

import json
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import experiments
import fedrec
from experiments.simulation.pooled import pooled_data
from fedrec import FedrecError, Recommender
from fedrec.all_signals import BUILT_IN, build_signals, signals_from
from fedrec.compute.arrays import Rows
from fedrec.guard.served.ranker import ServedRanker
from fedrec.registry import COMBINED
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.support import cli, docs_file, generated_events, generated_orders, listed, shell, train

ON_RATINGS = ("rating", "graph", "blend", "alone", "guard")
CASES = [
    f"shop_run {name}"
    for name in (*BUILT_IN, *COMBINED, "rp3beta")
    if name not in ("rating", "deeper", "model", "private_items")  # the last two have own tests
]
CASES += [f"titled_run {name}" for name in (*ON_RATINGS, "deeper")]
# Their shares keep the weights of the other entries, which fade by position, as they are.
EXACT = {"graph", "rating", "popularity", "rp3beta", "cosine", "twins", "walk", "ease_at_home"}
EXACT |= {"basket", "reordered", "frequency", "trending", "best_sellers"}


@pytest.fixture(params=CASES)
def case(request, monkeypatch):
    run, name = request.param.split()
    run = request.getfixturevalue(run)
    if name == "rp3beta":
        monkeypatch.setenv("FEDREC_PLUGINS", str(docs_file("rp3beta.py")))
        run = train("run", generated_events(1500, 100, 60), rounds=1)
    member = Recommender(run).members.all[0]
    scorer = member.rankers[name] if name in member.rankers.names else member.rankers.signal(name)
    return scorer, member.users.shard.histories.take(np.arange(6)), name, member.trained.catalogue


def test_scores_lists_shares_and_reasons(case):
    scorer, histories, name, catalogue = case
    block, history = scorer.score(histories), histories.take(np.array([4]))
    assert block.shape == (6, len(catalogue)) and not np.isnan(block).any()
    np.testing.assert_allclose(scorer.score(history)[0], block[4], rtol=2e-3, atol=1e-4)
    empty = scorer.score(histories.where(np.zeros(len(histories.rows.items), bool)))
    assert np.isfinite(empty).any() and np.allclose(empty, empty[0])

    allowed = np.arange(len(catalogue)) % 3 > 0
    lists = scorer.best(histories, 5, histories.rows, allowed)
    assert not Rows.of_table(lists.items).shares_pair_with(histories.rows).any()
    assert allowed[lists.items].all() and (np.diff(lists.scores) <= 0).all()
    np.testing.assert_allclose(lists.scores, np.take_along_axis(block, lists.items, 1), rtol=1e-4)
    if name != "guard":  # a formula ranks its candidates alone
        block[histories.rows.owners, histories.rows.items] = -np.inf
        block[:, ~(scorer.preferred & allowed)] = -np.inf
        np.testing.assert_allclose(lists.scores, -np.sort(-block)[:, :5], rtol=1e-5)

    items = np.append(
        lists.items[4],
        history.rows.items[np.isfinite(scorer.score(history)[0, history.rows.items])][:2],
    )
    whole, parts = scorer.score(history)[0, items], scorer.contributions(history, items)
    added_up = parts.baseline + parts.shares.sum(0) + parts.together
    np.testing.assert_allclose(added_up, whole, rtol=1e-3, atol=1e-4)
    entries = np.arange(len(history.rows.items))
    assert parts.shares.shape == (len(entries), len(items))
    for entry in entries if name in EXACT else ():
        without = scorer.score(history.where(entries != entry))[0, items]
        there = np.isfinite(without)
        np.testing.assert_allclose(parts.shares[entry, there], (whole - without)[there], atol=2e-3)

    for place, (text, cited) in enumerate(scorer.reasons(history, items, catalogue.titles)):
        assert text and "{" not in text
        if cited >= 0:
            assert (
                catalogue.titles[history.rows.items[cited]] in text and not history.disliked[cited]
            )
            liked = parts.shares[history.stars.values >= 4, place]  # no other is cited
            assert name == "guard" or parts.shares[cited, place] == liked.max() > 0


def test_a_formulas_share_is_its_fall_without_that_entry(shop_run):
    """Its `together` is what the shares leave, so their sum proves nothing."""
    member = Recommender(shop_run).members.all[0]
    graph, squared = (
        member.rankers["graph"],
        ServedRanker("graph * graph", member.rankers["guard"].pool),
    )
    history = member.users.shard.histories.take(np.array([4]))
    items = graph.best(history, 5, history.rows).items[0]
    whole, value = graph.score(history)[0, items], graph.values(history)[0, items]
    entries, shares = (
        np.arange(len(history.rows.items)),
        squared.contributions(history, items).shares,
    )
    for entry in entries:
        fall = (whole - graph.score(history.where(entries != entry))[0, items]) / whole[0]
        expected = value**2 - np.maximum(value - fall, 0) ** 2
        np.testing.assert_allclose(shares[entry], expected, atol=1e-3)
    assert np.abs(shares).max() > 0.05


def test_tables_from_one_client_are_those_of_the_federation():
    generated_events().to_csv("events.csv", index=False)
    settings = {"split": "last", "repeats": "yes"}
    federated, pooled = (
        Recommender(train("run", "events.csv", **settings)).trained.signals,
        pooled_data(dataset="events.csv", **settings),
    )
    local = signals_from(pooled.catalogue, {"graph": federated.tables["graph"]})
    built = build_signals(pooled, local, federated.tables)
    assert built.keys() == {"trending", "follows", "reordered"}
    for name, tables in built.items():
        for key, table in tables.items():
            np.testing.assert_allclose(table, federated.tables[name][key], atol=1e-4, err_msg=key)


def test_a_signal_of_any_form_gets_its_shares_from_its_score():
    @fedrec.register_signal
    class Last(fedrec.Signal):
        name = "after_the_highest"

        def score(self, histories):
            highest = (
                histories.strengths.with_values(histories.rows.items)
                .matrix(len(self.counts))
                .max(1)
                .toarray()
            )
            return -np.abs(np.arange(len(self.counts)) - highest.reshape(-1, 1) - 1.0)

    served = Recommender(train("run", generated_events(1500, 100, 60), rounds=1))
    why = served.explain(item="8", ratings=[{"item": "3"}, {"item": "7"}], ranker=Last.name)[
        "ranking"
    ]
    assert [(each["item"], each["share"]) for each in why["contributions"]] == [("7", 4), ("3", 0)]
    assert (why["reason"], why["score"], why["baseline"]) == ("Goes with 7", 0, -6)


@pytest.mark.slow(9)
def test_the_manuals_signal_works_everywhere(monkeypatch):
    monkeypatch.setenv("FEDREC_PLUGINS", str(plug_in := docs_file("rp3beta.py")))
    assert len(plug_in.read_text().splitlines()) < 40
    generated_orders().drop(columns="time").to_csv("events.csv", index=False)
    run = train("run", "events.csv", secure=True, rounds=2)
    measured = json.loads(cli("fedrec", "evaluate", run, "--json").out)["rankers"]
    assert measured["rp3beta"]["ndcg"] > 2 * measured["popularity"]["ndcg"]
    compared = cli(
        "fedrec", "compare", "--dataset", "events.csv", "--clients", 2, "--seeds", 0, "--rounds", 1
    )
    assert "rp3beta" in compared.out and "rp3beta" in Path("comparison/rankers.csv").read_text()
    client = TestClient(create_app(Service(run)), base_url="http://localhost")
    served = client.get("/v1/users/person-1/recommendations?ranker=rp3beta").json()
    assert listed(served) == listed(Recommender(run).recommend("person-1", ranker="rp3beta"))
    assert all(each["reason"].startswith("A short walk from") for each in served["items"])
    results = experiments.guard(run, generations=1, population=8)
    assert "rp3beta" in results["generations"][0]["terminals"]
    monkeypatch.delenv("FEDREC_PLUGINS")
    assert (
        shell("fedrec", "recommend", run, "--user", "person-1", "--ranker", "blend").returncode == 0
    )


@pytest.mark.parametrize("name", ["graph", "counts", "blend", "svdpp", "ease", "sqrt", "join"])
def test_a_name_that_is_taken_is_an_error(name):
    with pytest.raises(FedrecError, match="is taken"):
        fedrec.register_signal(type("TrainedEvents", (fedrec.LinearSignal,), {"name": name}))


def test_so_is_a_task_or_a_terminal_that_would_hide_another():
    def graph(block):
        return 1

    task = fedrec.SumTask("counts", dict, dict, "")
    for register, plug_in in (
        (fedrec.register_terminal, graph),
        (fedrec.register_strategy, type("S", (fedrec.Strategy,), {"name": "s", "tasks": (task,)})),
        (fedrec.register_signal, type("S", (fedrec.Signal,), {"name": "s", "tasks": (task,)})),
    ):
        with pytest.raises(FedrecError, match="is taken"):
            register(plug_in)
