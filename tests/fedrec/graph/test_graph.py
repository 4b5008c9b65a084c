"""The federated item graph against dense NumPy."""

import numpy as np
import pandas as pd
import pytest

from fedrec import Recommender
from fedrec.compute.item_matrix import ItemMatrix
from fedrec.graph import build, filters, tuning
from fedrec.store.run import RunFolder
from tests.support import generated_events, listed, metrics, tapped, train, train_with

EVENTS = generated_events(6000, 400, 120).drop(columns="time")


def dense_graph(r, mix, rank, core):
    """W, written out from its definition. Every other item is a partner."""
    degrees, per_user, size = r.sum(0), r.sum(1, keepdims=True), r.shape[1]
    s = r / np.sqrt(per_user * degrees)
    vectors = np.linalg.eigh(s.T @ s)[1][:, ::-1][:, :rank]
    knots = {int(name.split()[1]): weight for name, weight in mix.items() if "eigenvector" in name}
    spectrum = np.interp(np.log(np.arange(rank) + 1), np.log(list(knots)), list(knots.values()))
    w = (vectors * spectrum) @ vectors.T * np.sqrt(degrees / degrees[:, None])
    if "one step" in mix:
        p = s.T @ s * (1 - np.eye(size))
        w += (mix["one step"] * p + mix["two steps"] * (p @ p) * (p > 0)) * (
            degrees / degrees.mean()
        ) ** 0.2
    if "ease" in mix:
        gram = (r / np.sqrt(per_user)).T[core] @ r[:, core]
        own = gram.diagonal()
        typical = own @ own / own.sum()
        inverse = np.linalg.inv(gram + np.diag(2 * np.sqrt(typical * (own + typical / 100))))
        w[np.ix_(core, core)] += mix["ease"] * (np.eye(len(core)) - inverse / inverse.diagonal())
    logs = np.log(degrees + 1)
    return w * np.exp(mix["popularity exponent"] * (logs - logs @ degrees / degrees.sum()))


@pytest.mark.parametrize(
    ("core", "lists", "parts"),
    [
        (4096, "graph", {"ease"}),
        (80, "graph", {"ease", "one step"}),
        (5, "graph", {"one step"}),
        (5, "low-rank", set()),
    ],
)
def test_the_federated_graph_is_the_dense_one(monkeypatch, core, lists, parts):
    for name, value in (("CORE_ITEMS", core), ("WARM_ITERATIONS", 400), ("UPLOAD_CELLS", 256 * 50)):
        monkeypatch.setattr(build, name, value)
    run = RunFolder(train("run", EVENTS, test_size=0, rank=4, lists=lists, rounds=400, clients=2))
    graph, ids = run.server.read("graph"), run.server.catalogue().ids
    mix, r = (
        build.description(graph)["mix"],
        pd.crosstab(EVENTS.user, EVENTS.item)[ids].to_numpy(float),
    )
    assert {"ease", "one step"} & set(mix) == parts
    expected, everything = dense_graph(r, mix, 4, graph.get("core")), np.arange(len(ids))
    np.testing.assert_allclose(
        ItemMatrix(graph, len(ids)).cells(everything, everything),
        expected,
        atol=5e-3 * abs(expected).max(),
    )


def test_the_mix_is_tuned_without_the_rarest_items_but_the_served_table_has_them(monkeypatch):
    cores, ease_on = [], build.ease_on

    def watched(federation, task, core, *others):
        cores.append(core)
        return ease_on(federation, task, core, *others)

    monkeypatch.setattr(build, "ease_on", watched)
    monkeypatch.setattr(build, "SMALL_CATALOGUE", 50)
    monkeypatch.setattr(build.Sizes, "of", lambda *_: build.Sizes(rank=4, core=120, partners=8))
    graph = RunFolder(train("run", EVENTS, test_size=0, clients=2)).server.read("graph")
    trial, counts = cores[0], graph["counts"]
    assert len(graph["core"]) == np.count_nonzero(counts) > len(trial)
    assert counts[trial].sum() / counts.sum() == pytest.approx(0.95, abs=0.015)


@pytest.mark.slow(9)
def test_clients_and_secure_sums_do_not_matter_and_tuning_helps(monkeypatch):
    monkeypatch.setattr(build, "CORE_ITEMS", 5)
    cases = [{"clients": 1}, {"clients": 40, "partition": "uneven"}, {"secure": True}]
    found = [
        metrics(train(str(n), EVENTS, rank=16, **case))["rankers"]["graph"]["ndcg"]
        for n, case in enumerate(cases)
    ]
    monkeypatch.setattr(tuning, "GENERATIONS", 0)
    assert (
        np.ptp(found) < 2e-3
        and found[0]
        > metrics(train("untuned", EVENTS, rank=16))["rankers"]["graph"]["ndcg"] + 0.005
    )


def test_the_approximate_index_finds_most_of_the_exact_partners(monkeypatch):
    random = np.random.default_rng(0)
    basis = (
        random.normal(size=(30, 16)).repeat(100, 0) + 0.5 * random.normal(size=(3000, 16))
    ).astype(np.float32)
    exact = filters.nearest(basis, np.ones(3000), 10)
    for name, value in (("EXACT_ITEMS", 100), ("CELL_ITEMS", 50), ("SEARCHED_ITEMS", 400)):
        monkeypatch.setattr(filters, name, value)
    found = filters.nearest(basis, np.ones(3000), 10)
    assert (found[:, :, None] == exact[:, None]).any(2).mean() > 0.95 and (
        found != np.arange(3000)[:, None]
    ).all()


def test_changing_the_test_rows_changes_no_lists_order():
    tests, rest = (EVENTS[::10], EVENTS[1::10]), EVENTS[EVENTS.index % 10 > 1]
    one, other = (Recommender(train(str(n), rest, test=t)) for n, t in enumerate(tests))
    for user in rest.user.unique()[:20]:
        assert listed(one.recommend(user, with_held_out=True)) == listed(
            other.recommend(user, with_held_out=True)
        )


def test_a_resume_goes_on_from_the_tuned_mix():
    EVENTS.to_csv("events.csv", index=False)
    asked = []

    def watch(client, request, reply):
        asked.append((request["task"], request.get("held_out")))
        if asked[-1] == ("lists.gram", "test") and not stopped:
            stopped.append(True)
            raise KeyboardInterrupt

    stopped = []
    with pytest.raises(KeyboardInterrupt):
        train_with(tapped(watch), "run", "events.csv")
    asked.clear()
    run = train_with(tapped(watch), "run", "events.csv", resume=True)
    assert "validation" not in dict(asked).values()
    assert metrics(run)["lists"] == metrics(train("straight", "events.csv"))["lists"]


@pytest.mark.parametrize("telling", [False, True])
def test_validation_rows_decide_whether_weights_count(telling):
    """Each user has six items of one group, and ten of chance."""
    random, rows = np.random.default_rng(0), []
    for user in range(600):
        group = 10 * (user % 20) + random.choice(10, 6, replace=False)
        chance = random.choice(np.setdiff1d(np.arange(200), group), 10, replace=False)
        heavy, light = (group, chance) if telling else (chance, group)
        rows += [(user, item, 50.0) for item in heavy] + [(user, item, 0.1) for item in light]
    events = pd.DataFrame(rows, columns=["user", "item", "weight"])
    served = Recommender(train("run", events, weight_column="weight"))
    one, other = (
        served.recommend(ratings=[{"item": "0", "weight": w}, {"item": "10"}], ranker="graph")
        for w in (0.1, 50)
    )
    assert (one != other) == telling


def test_isolated_clusters_cannot_give_the_first_eigenvectors_a_huge_weight():
    # Each has an eigenvalue of 1, and none is among a tested user's candidates.
    islands = [(f"islander {n}", f"island {n}", 1_600_000_000) for n in range(300)]
    rows = pd.concat([generated_events(), pd.DataFrame(islands, columns=["user", "item", "time"])])
    run = RunFolder(train("run", rows[["user", "item", "time"]], split="random"))
    mix = build.description(run.server.read("graph"))["mix"]
    assert max(abs(mix["eigenvector 1"]), abs(mix["eigenvector 8"])) < 2 * mix["ease"]
