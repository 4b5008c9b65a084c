import itertools
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import experiments
from clients.app import app
from experiments import guard
from experiments.simulation.grid import LocalGrid
from fedrec import FedrecError, Recommender, limits
from fedrec.federation.protocol import ROWS, Packet
from fedrec.store.run import RunFolder
from server.transport import Channel
from tests.support import (
    assert_same_model,
    generated_frame,
    metrics,
    snapshot,
    tapped,
    train,
    train_with,
    unpacked,
    weights,
)


@pytest.mark.parametrize(
    ("optimizer", "moved"),
    [
        ("plain", 2 * 0.225),
        ("momentum", 0.225 + 1.7 * 0.225),
        ("adam", 0.01 * 0.5 * 0.225 * (1 / (0.0225 + 1e-3) + 1.5 / (0.225 * 0.0199**0.5 + 1e-3))),
    ],
)
def test_fedavg_is_the_mean_weighted_by_ratings(ratings_file, optimizer, moved):
    """Changes of 0.1, 0.2 and 0.3 from 10, 10 and 20 ratings average to 0.225."""

    def dictate(client, request, reply):
        if request["task"] != "fedavg":
            return None
        count, change = (10.0, 10.0, 20.0)[client], 0.1 * (client + 1)
        return {
            "item_bias": np.full((160, 1), count * change),
            "examples": np.array([count]),
            "progress": np.ones(4),
        }

    model = weights(
        train_with(
            tapped(dictate),
            "run",
            ratings_file,
            model="biases",
            rounds=2,
            server_optimizer=optimizer,
        )
    )
    np.testing.assert_allclose(model["item_bias"][:, 0] - model["baseline_bias"], moved, atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda a: a | {"implicit": a["implicit"] * np.nan}, "NaN"),
        (lambda a: a | {"item_factors": a["item_factors"][:, :3]}, "shape"),
        (lambda a: a | {"implicit" + ROWS: np.array([999], np.int32)}, "rows"),
        (lambda a: {}, "holds"),
    ],
)
def test_a_bad_reply_is_dropped_and_reported(ratings_file, damage, reason):
    def spoil(who):
        return tapped(
            lambda c, request, reply: (
                damage(unpacked(reply)[1]) if request["task"] == "fedavg" and c in who else None
            )
        )

    last = metrics(train_with(spoil({1}), "one", ratings_file, rounds=2))["rounds"][-1]
    assert (
        last["clients"] == 2
        and last["dropped"][0]["client"] == 1
        and reason in last["dropped"][0]["reason"]
    )
    with pytest.raises(FedrecError, match="needs 2 of 3 clients"):
        train_with(spoil({0, 1}), "two", ratings_file, rounds=2)
    assert not Path("two/metrics.json").exists() and not Path("two/server/model.npz").exists()


def test_a_silent_client_is_not_waited_for(small_run, ratings_file, monkeypatch):
    push = LocalGrid.push_messages
    pull = LocalGrid.pull_messages

    def losing(grid, messages):
        return [
            "lost"
            if m.metadata.dst_node_id == 102 and unpacked(m)[0]["task"] == "fedavg"
            else push(grid, [m])[0]
            for m in messages
        ]

    monkeypatch.setattr(LocalGrid, "push_messages", losing)
    monkeypatch.setattr(
        LocalGrid, "pull_messages", lambda grid, ids: [] if ids == ["lost"] else pull(grid, ids)
    )
    dropped = metrics(train("run", ratings_file, rounds=1, timeout=2))["rounds"][0]["dropped"]
    assert dropped == [{"client": 2, "reason": "no answer within 2 s (--timeout)"}]


def test_a_model_too_large_to_copy_from_its_message_trains_the_same(ratings_file, monkeypatch):
    same = {"rounds": 2, "proximal": 0.1, "lists": "off"}
    small = train("small", ratings_file, **same)
    monkeypatch.setattr("fedrec.federation.protocol.COPIED_BYTES", 0)
    assert_same_model(train("large", ratings_file, **same), small, 1e-6)


def test_a_node_that_leaves_in_mid_task_is_not_waited_for(tmp_path, monkeypatch):
    grid = LocalGrid(lambda message, context: None, 1)
    channel, seen = Channel(grid, RunFolder(tmp_path), "run", 30, "session"), iter([[100]])
    monkeypatch.setattr(grid, "get_node_ids", lambda: next(seen, []))
    monkeypatch.setattr(grid, "pull_messages", lambda ids: [])
    assert next(channel.ask("fedavg", [(100, Packet({}))])).reason == "it lost its connection"


def test_workers_and_the_order_of_replies_do_not_matter(small_run, ratings_file, monkeypatch):
    monkeypatch.setenv("FEDREC_WORKERS", "1")
    assert_same_model(train("one", ratings_file, rounds=8), small_run)
    monkeypatch.setenv("FEDREC_WORKERS", "2")
    last_first = tapped(lambda client, request, reply: time.sleep(0.02 * (2 - client)))
    assert_same_model(train_with(last_first, "reversed", ratings_file, rounds=8), small_run)


@pytest.mark.slow(20)
def test_few_replies_exist_at_once_among_a_thousand_clients(monkeypatch):
    monkeypatch.setenv("FEDREC_WORKERS", "2")
    generated_frame(5000, 1000, 60).to_csv("r.csv", index=False)
    lock, alive, pull = threading.Lock(), [0, 0], LocalGrid.pull_messages

    def counting(message, context):
        with lock:
            alive[:] = alive[0] + 1, max(alive[1], alive[0] + 1)
        return app(message, context)

    def collected(grid, ids):
        replies = pull(grid, ids)
        with lock:
            alive[0] -= len(replies)
        return replies

    monkeypatch.setattr(LocalGrid, "pull_messages", collected)
    run = train_with(counting, "run", "r.csv", clients=1000, rounds=1, test_size=0, lists="off")
    assert metrics(run)["rounds"][0]["clients"] == 1000 and alive[1] <= 5


@pytest.mark.parametrize(
    "settings", [{"server_optimizer": "adam", "fraction": 0.7}, {"strategy": "bayes", "factors": 4}]
)
def test_five_rounds_and_five_more_equal_ten(ratings_file, settings):
    train("resumed", ratings_file, rounds=5, **settings)
    assert_same_model(
        train("resumed", ratings_file, rounds=10),
        train("straight", ratings_file, rounds=10, **settings),
    )


def test_resume_names_what_changed_and_changes_nothing(own_run, ratings_file):
    before = snapshot(own_run)
    with pytest.raises(FedrecError, match="--factors was 32, now 8"):
        train(own_run, ratings_file, factors=8)
    with pytest.raises(FedrecError, match="the data"):
        train(own_run, generated_frame()[1:])
    with RunFolder(own_run).locked(), pytest.raises(FedrecError, match="Another process"):
        train(own_run, ratings_file, rounds=9)
    assert snapshot(own_run) == before


def test_a_resume_keeps_its_timeout_and_never_goes_back_or_starts_again(ratings_file, monkeypatch):
    run, timeouts, start = train("run", ratings_file, rounds=3, timeout=77), [], Channel.__init__
    monkeypatch.setattr(
        Channel, "__init__", lambda *given: timeouts.append(given[4]) or start(*given)
    )
    train(run, ratings_file, rounds=4)
    assert timeouts == [77]
    before = snapshot(run)
    with pytest.raises(FedrecError, match="has done 4 rounds"):
        train(run, ratings_file, rounds=2)
    assert snapshot(run) == before
    (run / "server/checkpoint.npz").unlink()
    with pytest.raises(FedrecError, match="checkpoint.npz is missing"):
        train(run, ratings_file)
    assert (run / "server/model.npz").read_bytes() == before[run / "server/model.npz"]


@pytest.mark.parametrize(
    "name", ["ratings.npz", "users.npz", "run.json", "graph.npz", "catalogue.json"]
)
def test_a_resume_mends_a_missing_client_file(own_run, small_run, ratings_file, name):
    (own_run / "clients/1" / name).unlink()
    train(own_run, ratings_file)
    mended, whole = (Recommender(run / "clients/1") for run in (own_run, small_run))
    user = whole.users()[0]
    assert mended.explain(user, "1") == whole.explain(user, "1")


def test_a_damaged_client_stops_a_simulation_and_its_advice_works(own_run, small_run, ratings_file):
    (own_run / "clients/1/ratings.npz").write_bytes(b"cut short")
    with pytest.raises(FedrecError, match="ratings.npz is damaged.*delete it"):
        train(own_run, ratings_file, rounds=9)
    assert_same_model(own_run, small_run)
    (own_run / "clients/1/ratings.npz").unlink()
    assert_same_model(
        train(own_run, ratings_file, rounds=9), train("straight", ratings_file, rounds=9)
    )


def test_a_failed_keras_export_costs_nothing_else(ratings_file, monkeypatch):
    from fedrec.models.svdpp import keras_graph

    monkeypatch.setattr(keras_graph, "saved", lambda model: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        experiments.train(ratings_file, out="run", rounds=1)
    assert metrics("run")["rmse"] and Recommender("run/clients/0").recommend("nobody")["items"]


@pytest.mark.slow(30)
def test_a_write_that_fails_at_any_point_loses_nothing(monkeypatch):
    """Each attempt fails one write later than the last, through training, lists and GUARD."""
    generated_frame(1500, 60, 60).to_csv("r.csv", index=False)
    writes, failing = itertools.count(), [-1]

    def fsync(descriptor):
        if next(writes) == failing[0]:
            raise OSError(28, "No space left on device")

    def everything(run):
        if not (Path(run, "guard").exists() or Path(run, "server/guard-work").exists()):
            train(run, "r.csv", clients=2, rounds=2, factors=4)
        results = guard(run, resume=True, generations=1, population=4, relevant=3)
        found = {key: metrics(run)[key] for key in ("rmse", "lists", "incomplete")}
        return found, results["lists"], Recommender(run).recommend("person-1", ranker="guard")

    monkeypatch.setattr("os.fsync", fsync)
    straight, count = everything("straight"), next(writes)
    assert count > 30
    for failing[0] in range(count):
        writes = itertools.count()
        with pytest.raises(FedrecError, match="No space left"):
            everything(f"run-{failing[0]}")
        assert everything(f"run-{failing[0]}") == straight, failing


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"strategy": "bayes", "factors": 512}, "--factors"),
        ({"strategy": "bayes", "factors": 128}, "--factors"),
        ({"rank": 2048}, "--rank"),
    ],
)
def test_a_run_that_would_not_fit_is_refused_with_a_setting_that_would(
    monkeypatch, settings, advice
):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1.3e9)
    with pytest.raises(FedrecError, match=rf"{advice} \d+ would fit"):
        train("run", "sample", **settings)
    assert not Path("run").exists()


def test_the_test_file_has_no_say_in_the_model():
    table = generated_frame()
    test = table.sample(500, random_state=0)
    changed = pd.concat(
        [test.assign(rating=99.0), pd.DataFrame([("new", "new", 1.0)], columns=test.columns)]
    )
    assert_same_model(
        *(train(name, table, test=t, rounds=3) for name, t in (("a", test), ("b", changed)))
    )


def test_wild_data_converges_and_a_wild_rate_stops_clearly(ratings_file):
    table = generated_frame().assign(rating=1.0)
    table.loc[0, "rating"] = 660
    for strategy in ("fedavg", "bayes"):
        assert metrics(train(strategy, table, rounds=6, strategy=strategy, factors=4))["rmse"] < 25
    with pytest.raises(FedrecError, match="--learning-rate"):
        train("rate", ratings_file, learning_rate=50)
    assert not Path("rate/server/model.npz").exists()


def test_a_warm_start_carries_over_to_new_users_and_items():
    table = pd.read_csv(Path(__file__).parents[2] / "fedrec/data/sample/ratings.csv.gz")
    earlier = train(
        "earlier", table[table.timestamp < table.timestamp.quantile(0.9)], rounds=20, lists="off"
    )
    warm, cold = (
        train("warm", table, init_from=earlier, rounds=3, lists="off"),
        train("cold", table, rounds=3, lists="off"),
    )
    assert weights(warm).item_count > weights(earlier).item_count
    assert metrics(warm)["rmse"] < metrics(cold)["rmse"] - 0.004
    with pytest.raises(FedrecError, match="--factors 32"):
        train("other", table, init_from=earlier, factors=8)
