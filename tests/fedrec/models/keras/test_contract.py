"""The contract that every trained model keeps, SVD++ included."""

import json
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient

import experiments
from fedrec import Recommender
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from fedrec.store.files import read_arrays
from tests.support import (
    cli,
    generated_events,
    generated_frame,
    generated_tastes,
    holds,
    listed,
    metrics,
    train,
)

PAIRWISE, RECURRENT = (
    pytest.param(name, marks=pytest.mark.slow(10)) for name in ("pairwise", "recurrent")
)
MODELS = ["svdpp", "multvae", "personal", PAIRWISE, "stars", RECURRENT]
ON_RATINGS = ("svdpp", "stars")


def trained(out, name, data=None, **settings):
    rated = name in ON_RATINGS
    data = (generated_frame() if rated else generated_tastes()) if data is None else data
    usual = {"model": name, "rounds": 6, "split": "last" if name == "recurrent" else "random"}
    return train(out, data, **usual | settings)


def stored(run, file="server/model.npz"):
    return {name: each for name, each in read_arrays(run / file).items() if each.dtype.kind == "f"}


def assert_same(one, other, tolerance=0.0):
    assert one.keys() == other.keys() and one
    for name in one:
        np.testing.assert_allclose(one[name], other[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.slow(10)
@pytest.mark.parametrize("name", MODELS)
def test_it_learns_ranks_explains_and_forgets(name):
    run = trained("run", name)
    found, served = metrics(run), Recommender(run)
    if name in ON_RATINGS:
        assert found["rmse"] < 0.97 * found["baselines"]["user_mean"]["rmse"]
    else:
        assert found["rankers"]["model"]["ndcg"] > 2 * found["rankers"]["popularity"]["ndcg"]
        assert "shared/model/whole" in found["graph"]["blend"]
        best = max(reversed(found["rounds"]), key=lambda entry: entry["validation_ndcg"])
        assert found["model_round"] == best["round"]
    measured = served.evaluate()["rankers"]
    for ranker, figures in found["rankers"].items():
        assert measured[ranker]["ndcg"] == pytest.approx(figures["ndcg"], abs=2e-3), ranker

    rating = {"rating": 5} if name in ON_RATINGS else {}
    history = [{"item": item, "time": 1e9 + int(item)} | rating for item in ("3", "4", "5")]
    for who in ({"user": "person-7"}, {"ratings": history}):
        first = served.recommend(**who, ranker="model")["items"][0]
        why = served.explain(**who, item=first["item"], ranker="model")["ranking"]
        assert why["score"] == pytest.approx(first["score"], abs=1e-3)
        assert why["reason"] == first["reason"]
    largest = why["contributions"][0]
    rest = [event for event in history if event["item"] != largest["item"]]
    without = served.recommend(ratings=rest, ranker="model", only=[first["item"]])["items"][0]
    assert first["score"] - without["score"] == pytest.approx(largest["share"], abs=2e-3)
    assert largest["share"] != 0

    everyone = {each["user"]: listed(each) for each in served.recommend_all(ranker="model")}
    assert everyone["person-7"] == listed(served.recommend("person-7", ranker="model"))
    member = served.members.home_of("person-7")
    gone = member.users.shard.users[0 if member.users.rows["person-7"] else 1]
    served.forget(gone)
    for opened in (served, Recommender(run)):
        assert listed(opened.recommend("person-7", ranker="model")) == everyone["person-7"]
    for file in [*member.store.path.glob("factors/*"), *member.store.path.glob("private.npz")]:
        by_user = [a for n, a in read_arrays(file).items() if n.startswith(("users/", "factors"))]
        assert {len(each) for each in by_user} == {len(member.store.user_ids())}


@pytest.mark.parametrize("name", MODELS)
def test_ten_rounds_are_five_and_a_resume_and_masks_change_next_to_nothing(name):
    straight = trained("straight", name, rounds=10, lists="off")
    trained("resumed", name, rounds=5, lists="off")
    resumed = trained("resumed", name, rounds=10, lists="off")
    assert_same(stored(straight), stored(resumed))
    assert metrics(straight)["rankers"] == metrics(resumed)["rankers"]
    plain, masked = (
        trained(str(on), name, rounds=1, lists="off", secure=on) for on in (False, True)
    )
    assert_same(stored(plain), stored(masked), 1e-4)


@pytest.mark.slow(6)
@pytest.mark.parametrize("name", MODELS)
def test_the_held_out_rows_change_no_trained_weight(name):
    table = generated_frame() if name in ON_RATINGS else generated_tastes()
    rows, test = table[table.index % 5 > 0], table[table.index % 5 == 0]
    other = test.assign(item=test.item.to_numpy()[::-1])
    other = other[~(other.user + "/" + other.item).isin(rows.user + "/" + rows.item)]
    one, two = (
        trained(str(n), name, rows, test=part, rounds=3, lists="off")
        for n, part in enumerate((test, other.drop_duplicates(["user", "item"])))
    )
    assert_same(stored(one), stored(two))


@pytest.mark.slow(7)
@pytest.mark.parametrize(
    "settings",
    [
        {"fraction": 0.7, "dropout": 0.2},
        {"upload_bits": 8, "secure": True},
        {"clients": "users", "rounds": 3},
        {"server_optimizer": "adam"},
        {"aggregate": "median"},
    ],
    ids=str,
)
def test_a_keras_model_gets_what_svdpp_has(settings):
    run = trained("run", "personal", lists="off", **settings)
    rounds = metrics(run)["rounds"]
    assert rounds[-1]["loss"] < rounds[0]["loss"]
    assert len(Recommender(run).recommend("person-1")["items"]) == 10


@pytest.mark.slow(10)
@pytest.mark.parametrize("name", ["personal", "multvae", RECURRENT])
def test_a_warm_start_follows_each_item_to_its_new_row(name):
    table = generated_tastes()
    first = trained("first", name, table, lists="off")
    wider = table.assign(item=table.item.where(table.index % 500 > 0, "0"))
    warm = trained("warm", name, wider, init_from=first, rounds=1, lists="off")
    cold = trained("cold", name, wider, rounds=1, lists="off")
    assert metrics(warm)["rounds"][0]["loss"] < 0.9 * metrics(cold)["rounds"][0]["loss"]


@pytest.mark.slow(14)
def test_the_manuals_model_works_everywhere():
    assert len(Path("multvae.py").read_text().splitlines()) <= 50
    generated_tastes().assign(rating=4.5).to_csv("rows.csv", index=False)
    flags = "--dataset rows.csv --model multvae --rounds 6 --secure --split last --out run"
    done = cli("experiment", *flags.split())
    assert not done.failed and "every row counts as an event" in done.err
    assert Path("run/server/model.keras").exists() and not holds("run/server", "person-")
    results = experiments.guard("run", generations=1, population=8)
    assert "model" in results["generations"][0]["terminals"]
    http = TestClient(create_app(Service(Path("run"))), base_url="http://localhost")
    for ranker in ("model", "blend", "guard"):
        body = {"events": [{"item": "3"}, {"item": "4"}], "ranker": ranker}
        answer = http.post("/v1/recommendations", json=body).raise_for_status().json()
        assert len(answer["items"]) == 10 and all(each["reason"] for each in answer["items"])
    assert "model" in json.loads(cli("fedrec", "evaluate", "run", "--json").out)["rankers"]
    assert not cli("fedrec", "explain", "run", "--user", "person-1").failed


def test_a_run_that_makes_no_round_says_so():
    generated_events(1500, 100, 60).to_csv("events.csv", index=False)
    done = cli("experiment", "--dataset", "events.csv", "--rounds", 100)
    assert "--rounds had no effect" in done.err and "--model" in done.err
