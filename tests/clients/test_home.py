"""A node retrains and evolves formulas at home, and its owner decides what it serves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from clients.adoption import offer_formula
from clients.node import Node
from experiments.simulation.driver import simulate
from fedrec import Recommender
from fedrec.guard.stored import served_arrays
from fedrec.retraining import list_checks
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from server.guard.job import GuardJob
from tests.clients.deployed import config_of, deployed, nodes, noised, write_node_json
from tests.support import cli, generated_events, listed, snapshot

pytestmark = pytest.mark.usefixtures("node_files", "seeded_noise")
LINK, DAY = Path("node-0/current"), 86_400


@pytest.fixture
def orders():
    """Node 0's export. The others have such rows too."""
    for n in range(3):
        generated_events(seed=n).to_csv(f"{n}.csv", index=False)
    write_node_json(0)
    return pd.read_csv("0.csv", dtype={"item": str})


def night(rows, *flags):
    rows.to_csv("0.csv", index=False)
    return cli("fedrec", "retrain", LINK, *flags)


def one_more_day(rows, customer):
    """A new customer, and a new product for half of those who have a common one."""
    now, last = rows.time.max() + DAY, rows.sort_values("time").groupby("user").item.last()
    fans = rows.user[rows.item == last.mode()[0]].unique()[::2]
    new = [(user, "brand new", now) for user in fans]
    new += [(customer, item, now) for item in rows.item[rows.user == "person-7"][:5]]
    return pd.concat([rows, pd.DataFrame(new, columns=rows.columns)])


def shared_name():
    return RunFolder(LINK).record()["shared"]["name"]


def sent():
    return [Path("node-0", name).read_bytes() for name in ("ledger.json", "runs/.uploads.jsonl")]


@pytest.mark.slow(7)
def test_five_nights_serve_what_is_new_and_upload_nothing(orders):
    noised("first", test_size=0)
    before, tables = sent(), (LINK / "graph.npz").read_bytes()
    assert "Nothing is new" in night(orders).out
    for number in range(5):
        orders, served = one_more_day(orders, f"new-{number}"), LINK.resolve()
        done = night(orders[: len(orders) // 2] if number == 2 else orders, "--keep", 2)
        assert done.failed == (number == 2) == (LINK.resolve() == served), done
        if not done.failed:
            morning = Recommender(LINK)
            assert "fallback" not in morning.recommend(f"new-{number}")
            assert any("brand new" in listed(each) for each in morning.recommend_all())
    assert sent() == before and (LINK / "graph.npz").read_bytes() == tables
    assert len(list(Path("node-0/runs").glob("current-*"))) == 2
    with TestClient(create_app(Service(LINK)), "http://127.0.0.1") as web:
        assert "fedrec_check_passed 1.0" in web.get("/metrics").text


@pytest.mark.slow(16)
def test_a_rollback_holds_against_nights_and_the_server_until_the_owner_says_otherwise(
    orders, said
):
    noised("first")
    good = LINK.resolve()
    second = noised("second")
    assert shared_name() == "second" and "The shared run second serves" in said.text
    assert not cli("fedrec", "promote", good, LINK, "--force").failed
    noised(second, resume=True)
    assert not night(one_more_day(orders, "new")).failed
    noised("third")
    assert shared_name() == "first" and LINK.resolve() != good
    assert (
        "rolled it back"
        in json.loads(Path("node-0/.current.nights.json").read_text())["check"]["verdict"]
    )
    assert not cli("fedrec", "federation", "accept", "node-0").failed
    noised("fourth")
    assert shared_name() == "fourth"


def test_a_shared_run_on_a_broken_export_does_not_serve_and_the_remedy_works(orders, said):
    noised("first")
    orders[: len(orders) // 3].to_csv("0.csv", index=False)
    noised("second")
    assert shared_name() == "first" and "The shared run second is refused" in said.text
    remedy = said.text.split("node-0/current stays; `fedrec ")[-1].split("`")[0]
    assert not cli("fedrec", *remedy.split()).failed
    assert shared_name() == "second" and not RunFolder(LINK).takes_requests


def test_a_night_takes_in_live_events_and_keeps_the_forgotten_out(orders):
    noised("first")
    served = Recommender(LINK)
    served.add([{"user": "walk-in", "item": "7"}])
    served.forget("person-3")
    assert not night(orders).failed
    users = ClientStore(RunFolder(LINK)).user_ids()
    assert "walk-in" in users and "person-3" not in users


@pytest.mark.slow(16)
@pytest.mark.parametrize("settings", [{}, {"model": "mf", "scale": ""}, {"lists": "off"}], ids=str)
def test_a_night_keeps_a_model_of_exact_totals_and_its_users_places(settings):
    deployed("first", test_size=0, **settings)
    write_node_json(0)
    rows, before = pd.read_csv("0.csv"), Recommender(LINK)
    assert not night(pd.concat([rows, rows[rows.user == "person-3"].assign(user="a-first")])).failed
    after = Recommender(LINK)
    for user in ("person-3", "person-9"):
        assert listed(after.recommend(user, ranker="model")) == listed(
            before.recommend(user, ranker="model")
        )
    assert after.explain("a-first")["neighbors"]


@pytest.mark.slow(7)
def test_weights_move_only_on_rows_that_the_shared_tables_lack(orders):
    old = orders.time <= orders.time.quantile(0.8)
    orders[old].to_csv("0.csv", index=False)
    deployed("first", test_size=0, scale="", rounds="", factors="", min_users=1)
    store = ClientStore(RunFolder(LINK))
    poor = {"blend/terms": np.array(["shared/graph/whole"]), "blend/weights": np.array([-1.0])}
    store.write("blend", store.read("blend") | poor)
    for new, stay in ((orders[~old].nsmallest(3, "time"), True), (orders[~old], False)):
        assert not night(pd.concat([orders[old], new]), "--force").failed
        store = ClientStore(RunFolder(LINK))
        assert (~store.shard.in_shared).sum() == len(new)
        assert (store.read("blend")["blend/weights"][0] == -1) == stay


@pytest.mark.slow(12)
@pytest.mark.parametrize("rated", [True, False])
def test_guard_at_home_uploads_nothing_and_its_formula_lasts(rated):
    if not rated:
        for n in range(3):
            generated_events(seed=n).to_csv(f"{n}.csv", index=False)
    noised("first")
    write_node_json(0)
    before, rows = sent(), pd.read_csv("0.csv")
    flags = ["--generations", 4, "--population", 12, "--choose", "novel"]
    done = cli("fedrec", "guard", LINK, *flags)
    assert not done.failed and sent() == before, done
    formula = RunFolder(LINK).read("guard")["formula"]
    assert not night(pd.concat([rows, rows[rows.user == "person-3"].assign(user="new")])).failed
    noised("second")
    served = Recommender(LINK).recommend("new")
    assert shared_name() == "second" and served["ranker"] == "guard" and len(served["items"]) == 10
    assert str(RunFolder(LINK).public().read("ranker")["formula"]) == formula


@pytest.mark.parametrize("passes", [True, False])
def test_the_servers_formula_serves_only_if_it_passes_the_nodes_checks(passes, said, monkeypatch):
    run = deployed("first")
    before, compared = snapshot(served := LINK.resolve()), list_checks.compared
    fault = None if passes else "NDCG@10 fell."
    monkeypatch.setattr(list_checks, "compared", lambda *a: compared(*a)._replace(fault=fault))
    given = {"generations": 1, "population": 6, "choose": "novel"}
    simulate(GuardJob(RunFolder(run), given), 3, client=nodes())
    for folder in (LINK, "node-0/runs/first"):
        assert Recommender(folder).recommend("person-3")["ranker"] == (
            "guard" if passes else "blend"
        )
    assert ("is refused. NDCG@10 fell." in said.text) != passes and snapshot(served) == before


def test_after_a_night_a_formula_must_still_match_the_served_ranker(said):
    deployed("first", test_size=0)
    rows = pd.read_csv("0.csv")
    write_node_json(0)
    more = [rows.assign(user=rows.user + f"-{n}") for n in range(2)]
    assert not night(pd.concat([rows, *more]), "--force").failed
    run = RunFolder(Path("node-0/runs/first"))
    offer_formula(Node(config_of(0)), run, served_arrays("popularity", {}, serves=True))
    assert "popularity is refused" in said.text
    assert Recommender(LINK).recommend("person-3")["ranker"] == "blend"
    assert "fedrec gains" in cli("fedrec", "gains", LINK).err
