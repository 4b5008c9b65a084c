"""Members that differ: their assortments, their blends, and what they gain."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from fedrec import Recommender
from fedrec.deployment import credentials
from fedrec.errors import NotFound
from fedrec.evaluation.gains import gain_of
from fedrec.ranking import likelihood
from fedrec.signals import neighbours
from fedrec.store.run import RunFolder
from tests.clients.deployed import nodes
from tests.support import (
    cli,
    generated_items,
    generated_members,
    listed,
    member_files,
    train,
    train_with,
)


def test_a_member_lists_only_what_it_sells(members_run):
    served = Recommender(members_run)
    for shop, table in generated_members().items():
        sold, user = set(table.item), table.user.iloc[0]
        lists = [
            served.recommend(user, n=150, ranker=name) for name in served.describe()["rankers"]
        ]
        lists += [
            served.recommend("visitor", client=shop),
            served.similar("70", 150, client=shop),
            served.search("", 150, client=shop),
        ]
        assert all(listed(each) and set(listed(each)) <= sold for each in lists)
    assert served.recommend("visitor", client="north") != served.recommend(
        "visitor", client="south"
    )
    with pytest.raises(NotFound, match="does not sell"):
        served.explain("north-1", "149")


def test_gains_finds_the_small_members_gain_and_claims_none_from_noise():
    def pairs(shop, users, seed):
        """Each user has most of one of forty groups of five items."""
        random = np.random.default_rng(seed)
        groups = random.integers(40, size=users)
        return pd.DataFrame(
            [
                (f"{shop}-{u}", 5 * g + i)
                for u, g in enumerate(groups)
                for i in random.permutation(5)[:3]
            ],
            columns=["user", "item"],
        )

    shops = {"large": pairs("large", 1500, 0), "small": pairs("small", 120, 1)}
    noise = shops["large"].assign(item=np.random.default_rng(0).integers(200, size=4500))
    for name, own in (("helped", shops), ("noise", shops | {"large": noise})):
        run = train(
            name, "sample", client_files=member_files(Path(), own), clients=2, test_size=0.3
        )
        small = json.loads(
            cli("fedrec", "gains", run, "--json", *["--partners"] * (name == "helped")).out
        )["clients"][1]
        assert (small["interval"][0] > 0) == (name == "helped") and small["gain"] > -0.05
        assert name == "noise" or abs(small["partners"]["large"]) > 0.05


def test_the_intervals_cover_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(600):
        draws = random.random((2, 400))
        alone, joined = (
            draws[0] < 0.3,
            np.where(draws[1] < 0.7, draws[0], random.random(400)) < 0.33,
        )
        low, high = gain_of("", joined * 0.6, alone * 0.6, alone * 0.6)["interval"]
        covered += low < 0.1 < high
    assert 0.92 < covered / 600 < 0.98


def test_nodes_get_the_lists_of_the_simulation():
    shops = generated_members()
    files = member_files(Path(), dict(zip("012", shops.values(), strict=True)))
    generated_items(150).to_csv("items.csv", index=False)
    same = {"items": "items.csv", "lists": "low-rank", "split": "last", "secure": True}
    for number in range(3):
        credentials.write_node_key(Path(f"node-{number}"))
    simulated = Recommender(train("simulated", "sample", client_files=files, min_users=5, **same))
    train_with(nodes(), "run", "sample", **same)
    for number, table in enumerate(shops.values()):
        node = Recommender(f"node-{number}/runs/run")
        for user in [*table.user.unique()[:5], "visitor"]:
            assert listed(node.recommend(user)) == listed(simulated.recommend(user, client=number))
        assert node.gains()["clients"][0]["gain"] == simulated.gains()["clients"][number]["gain"]


def test_a_member_whose_items_hardly_match_is_told():
    shops = generated_members()
    shops["south"]["item"] = "SKU-" + shops["south"].item
    run = RunFolder(train("run", "sample", client_files=member_files(Path(), shops), rounds=1))
    told = [
        "hardly matches" in " ".join(client.record().get("notes", [])) for client in run.clients()
    ]
    assert told == [False, True, False]


def test_the_blends_likelihood_and_gradient_equal_a_slow_version():
    random = np.random.default_rng(0)
    terms, hits = random.random((6, 9, 3)).astype(np.float32), np.tile(np.arange(9) < 2, (6, 1))
    cases, trial = (
        likelihood.Cases(terms, np.ones((6, 9), np.float32), hits, np.full(6, 2)),
        np.array([0.7, 1.2, 0.3, 2.0]),
    )

    def slow(x):
        logits = x[3] * np.arcsinh(
            terms[..., :2] @ x[:2] * np.exp(x[2] * terms[..., 2].astype(float))
        )
        return (logits - np.log(np.exp(logits).sum(1, keepdims=True)))[hits].sum() / 2

    found = likelihood.measures(cases, trial[None], 2, 10)
    assert found.likelihood[0] == pytest.approx(slow(trial), rel=1e-4)
    np.testing.assert_allclose(found.gradient[0], approx_fprime(trial, slow), atol=1e-3)
    assert np.linalg.eigvalsh(found.curvature[0]).min() > 0


def test_an_own_signal_that_was_weighed_is_built_again_from_all_rows(monkeypatch):
    # Histories are under this length without their validation rows, and over it with them.
    monkeypatch.setattr(neighbours, "LONG_HISTORY", 19.5)
    random = np.random.default_rng(0)
    pairs = [(u, i) for u in range(120) for i in random.permutation(40)[:25] + u % 2 * 20]
    table = pd.DataFrame(pairs, columns=["user", "item"])
    for member in Recommender(train(Path("run"), dataset=table, clients=2)).members:
        home = member.rankers.home
        assert "own/cosine/whole" in home.arrays["alone/terms"] and home.own.has("cosine")
