"""One user on each client, drop-outs, fewer bits, poisoning, and time effects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedrec import FedrecError, Recommender
from fedrec.compute.arrays import Rows
from fedrec.data.attackers import attacking
from fedrec.data.dataset import Simulation
from fedrec.models.svdpp import time_effects
from fedrec.strategies import resolve
from tests.support import assert_same_model, cli, generated_frame, metrics, train

BASE = {"lists": "off", "factors": 4, "rounds": 6}


def test_each_user_as_a_client_equals_real_clients_of_one_user(monkeypatch):
    table = generated_frame(900, 60, 40)
    same = BASE | {"model": "biases", "rounds": 2}
    played, real = (
        train("played", table, clients="users", **same),
        train("real", table, clients=60, **same),
    )
    assert_same_model(played, real, 0.01)
    assert [each["clients"] for each in metrics(played)["rounds"]] == [60, 60]
    assert len(list(Path("played/clients").iterdir())) == 1


def test_users_learn_with_defaults_and_the_compiled_loop_equals_the_plain_one(ratings_file):
    run = train("run", ratings_file, clients="users", fraction=0.5, factors=4)
    found = metrics(run)
    assert (
        abs(found["rmse"] - metrics(train("five", ratings_file, factors=4, lists="off"))["rmse"])
        < 0.005
    )
    assert (
        len(found["rounds"]) == 60
        and 60 < np.mean([each["clients"] for each in found["rounds"]]) < 90
    )
    assert Recommender(run).recommend("person-1")["ranker"] == "graph"
    compiled, plain = (
        train(str(bits), ratings_file, clients="users", upload_bits=bits, **BASE)
        for bits in (32, 16)
    )
    assert_same_model(compiled, plain, 1e-3)


def test_a_rounds_error_is_over_all_clients_and_drop_outs_are_missing(ratings_file):
    whole, thin = (
        metrics(train(str(p), ratings_file, clients=10, dropout=p, **BASE))["rounds"]
        for p in (0, 0.6)
    )
    assert 2 < np.mean([each["clients"] for each in thin]) < 6
    assert max(abs(a["rmse"] - b["rmse"]) for a, b in zip(whole, thin, strict=True)) < 0.01


def test_a_lower_concentration_makes_clients_differ_more(ratings_file):
    def sizes(concentration):
        settings = resolve(
            {
                "dataset": str(ratings_file),
                "partition": "dirichlet",
                "concentration": concentration,
                "clients": 20,
            }
        )
        return np.bincount(list(Simulation(settings).homes.values()))

    assert sizes(0.01).std() > 2 * sizes(1000).std() and sizes(0.01).min() > 0


@pytest.mark.parametrize("secure", [False, True])
def test_eight_bits_cost_a_quarter_of_the_bytes_and_little_else(ratings_file, secure):
    whole, lean = (
        metrics(train(str(bits), ratings_file, upload_bits=bits, secure=secure, **BASE))
        for bits in (32, 8)
    )
    assert lean["rounds"][-1]["bytes_up"] < 0.27 * whole["rounds"][-1]["bytes_up"]
    assert 0 < abs(lean["rmse"] - whole["rmse"]) < 0.002


def test_a_promoted_item_is_exposed_unless_defended(ratings_file):
    table = generated_frame()
    target = table.groupby("item").rating.agg(["mean", "size"]).query("size > 25")["mean"].idxmin()
    same = BASE | {"clients": 10, "target_item": target, "rounds": 3}
    assert metrics(train("clean", ratings_file, **same))["exposure"] < 0.05
    same |= {"attack": "promote", "attackers": 0.1}
    found = {
        how: metrics(train(how, ratings_file, aggregate=how, **same))["exposure"]
        for how in ("sum", "clipped", "median")
    }
    assert found["sum"] > 0.8 and max(found["clipped"], found["median"]) < 0.1
    with pytest.raises(FedrecError, match="own update"):
        train("masked", ratings_file, aggregate="median", secure=True)


@pytest.mark.parametrize(
    "study",
    [
        {"clients": "users", "fraction": 0.3, "dropout": 0.2},
        {
            "partition": "dirichlet",
            "dropout": 0.3,
            "upload_bits": 4,
            "attack": "noise",
            "aggregate": "clipped",
        },
    ],
)
def test_a_seed_gives_one_result_on_one_worker_or_two(ratings_file, monkeypatch, study):
    for workers in "12":
        monkeypatch.setenv("FEDREC_WORKERS", workers)
        train(workers, ratings_file, **BASE, **study)
    assert_same_model("1", "2")


def test_the_users_time_effect_equals_a_direct_sum():
    random = np.random.default_rng(0)
    times, residuals, when = random.uniform(0, 500, 9), random.normal(size=9), np.array([250.0])
    found = time_effects._nearby_means(
        Rows.single(np.arange(9), residuals),
        times,
        Rows.single(np.arange(1), when),
        when,
        np.array([(100, 4, 0.5)]),
    )
    closeness = (1 + ((times - 250) / 100) ** 2) ** -1.5
    assert found[0] == pytest.approx(0.5 * closeness @ residuals / (closeness.sum() + 4), rel=1e-5)


@pytest.mark.parametrize("strategy", ["fedavg", "bayes"])
def test_time_effects_find_the_mood_of_a_sitting_and_are_explained(strategy):
    table, random = generated_frame(), np.random.default_rng(0)
    sitting = random.integers(3, size=len(table))
    table = table.assign(
        rating=table.rating + sitting,
        time=10**9 + sitting * 10**7 + random.integers(200, size=len(table)),
    )
    plain, timed = (
        train(str(on), table, time_effects=on, strategy=strategy, **BASE) for on in (False, True)
    )
    assert metrics(timed)["rmse"] < metrics(plain)["rmse"] - 0.1
    served = Recommender(timed)
    low, high = served.predict(
        pd.DataFrame({"user": "person-1", "item": "5", "time": [10**9, 10**9 + 2 * 10**7]})
    ).prediction
    why, now = (
        served.explain("person-1", "5"),
        served.predict(pd.DataFrame({"user": ["person-1"], "item": "5"})),
    )
    assert high > low + 0.3 and why["prediction"] == pytest.approx(now.prediction[0], abs=1e-5)
    assert "from the time" in cli("fedrec", "explain", timed, "--user", "person-1", "--item", 5).out


def test_compare_has_baselines_and_draws_quality_against_a_setting(ratings_file):
    words = "--clients 3 --seeds 0 --rounds 2 --factors 4 --lists off --upload-bits 4,32"
    assert not cli("fedrec", "compare", "--dataset", ratings_file, *words.split()).failed
    table = pd.read_csv("comparison/table.csv")
    lean, whole = table[table.training == "federated"].itertuples()
    assert lean.bytes_up < whole.bytes_up / 6 and whole.rmse_spread > 0
    assert (
        table[table.training == "baseline"].set_index("strategy").ndcg[["popularity", "EASE"]]
        > 0.05
    ).all()
    assert "upload bits" in Path("comparison/setting-rmse.svg").read_text()


def test_a_tiny_share_of_user_clients_still_has_an_attacker():
    given = {"clients": "users", "attack": "noise", "attackers": 1e-6}
    users = [f"person-{n}" for n in range(100)]
    assert attacking(resolve(given), 0, users).sum() == 1
    assert not attacking(resolve({"clients": "users"}), 0, users).any()
