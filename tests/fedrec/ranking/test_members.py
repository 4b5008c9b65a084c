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
from fedrec.ranking.blend import Blend
from fedrec.signals import neighbours
from fedrec.store.run import RunFolder
from tests.clients.deployed import nodes
from tests.support import (
    cli,
    generated_frame,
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


@pytest.mark.slow(6)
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
        assert (small["verdict"] == "gains") == (name == "helped") and small["gain"] > -0.05
        assert name == "noise" or abs(small["partners"]["large"]) > 0.05


@pytest.mark.parametrize(
    ("alone", "joined", "alike"), [(0.05, 0.06, 0.5), (0.3, 0.33, 0.7), (0.1, 0.2, 0.2)]
)
def test_the_intervals_cover_the_truth_at_every_size_that_has_them(alone, joined, alike):
    random, worth, given = np.random.default_rng(0), 1 / np.log2(np.arange(10) + 2), {}
    for size in (7, 20, 60, 200, 400, 1500):
        covered = []
        for _ in range(1000):
            draws, places = random.random((2, size)), random.integers(0, 10, (2, size))
            same = random.random(size) < alike
            draws[1, same], places[1, same] = draws[0, same], places[0, same]
            own, both = (draws < [[alone], [joined]]) * worth[places]
            if ends := (found := gain_of("", both, own, own))["interval"]:
                covered.append(ends[0] < joined / alone - 1 < ends[1])
            assert (found["verdict"] == "too few users to tell") == (not ends)
        given[size] = len(covered)
        assert len(covered) < 100 or 0.93 <= np.mean(covered) < 0.99, size
    assert given[20] == 0 and given[1500] == 1000


def test_equal_scores_do_not_say_that_a_member_serves_its_own_lists():
    nothing = np.zeros(7)
    assert gain_of("", nothing, nothing, nothing)["verdict"] == "too few users to tell"
    assert gain_of("", nothing, nothing, nothing, False)["verdict"] == "serves its own lists"


def test_a_member_whose_rows_were_all_left_out_is_named():
    rows = "".join(
        f"{user},{item},{shop}\n"
        for user, shop in (("a", "north"), ("b", "south"), ("", "west"))
        for item in "xyz"
    )
    Path("rows.csv").write_text("user,item,shop\n" + rows)
    done = cli(
        "experiment",
        "--dataset",
        "rows.csv",
        "--client-column",
        "shop",
        "--skip-bad-rows",
        "--out",
        "run",
    )
    assert "No member was made of west" in done.err
    assert "No member was made of west" in Path("run/report.html").read_text()


@pytest.mark.slow(6)
def test_nodes_get_the_lists_of_the_simulation():
    shops = generated_members()
    files = member_files(Path(), dict(zip("012", shops.values(), strict=True)))
    generated_items(150).to_csv("items.csv", index=False)
    same = {"items": "items.csv", "lists": "low-rank", "split": "last", "secure": True}
    for number in range(3):
        credentials.write_node_key(Path(f"node-{number}"))
    simulated = Recommender(train("simulated", "sample", client_files=files, min_users=5, **same))
    train_with(nodes(), "run", "sample", exact=True, **same)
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


@pytest.mark.parametrize("noise", [{}, {"epsilon": 100}], ids=str)
def test_only_exact_predicted_ratings_scale_the_blend(noise):
    member = next(iter(Recommender(train("run", generated_frame(), **noise)).members))
    home, histories = member.rankers.home, member.users.shard.histories
    graph_alone = {"terms": np.array(["shared/graph/whole"]), "weights": np.ones(1)}
    scores = Blend(home.shared, home.own, graph_alone, None).score(histories)
    plain = home.shared["graph"].matrix.apply(histories.strengths)
    assert np.allclose(scores, plain, atol=2e-3) == bool(noise)
