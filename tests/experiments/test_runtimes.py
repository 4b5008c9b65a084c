"""Flower's own engines, on loopback."""

import pytest

from clients.deployment import flower_internals as on_a_node
from experiments.flower import flwr_run
from fedrec import Recommender
from server.deployment import flower_internals
from tests.support import (
    PROJECT,
    assert_same_model,
    docs_file,
    generated_events,
    metrics,
    shell,
    train,
)


def test_flower_still_has_the_internals_that_are_used(monkeypatch):
    assert flower_internals.FLOWER.problems() == on_a_node.FLOWER.problems() == []
    monkeypatch.delattr("flwr.superlink.main.create_app")
    assert flower_internals.FLOWER.problems() == ["flwr.superlink.main:create_app is gone"]


@pytest.mark.slow(100)
def test_smoke_flwr_run_trains_the_sample(tmp_path, capfd):
    out = tmp_path / "flwr"
    flwr_run(PROJECT, 2, [f"out='{out}' rounds=8 lists='off'"])
    assert metrics(out)["rmse"] < metrics(out)["baselines"]["biases"]["rmse"]
    assert (out / "server/model.keras").exists() and (out / "report.html").exists()
    _, found, rest = capfd.readouterr().out.partition("Next: fedrec recommend")
    assert found and not any(word in rest for word in ("Ray", "actors"))
    assert_same_model(train("local", "sample", clients=2, rounds=8, lists="off"), out)


@pytest.mark.slow(150)
def test_flwr_run_builds_lists_and_runs_guard_on_events(tmp_path):
    generated_events().to_csv("events.csv", index=False)
    events = tmp_path / "events"
    configs = [
        f"out='{events}' dataset='{tmp_path}/events.csv' rounds=1",
        f"out='{events}' task='guard' guard-generations=1 guard-population=8",
    ]
    flwr_run(PROJECT, 2, configs)
    assert Recommender(events).recommend("person-1", ranker="guard")["items"]
    assert metrics(events)["lists"] == pytest.approx(
        metrics(train("same", "events.csv", clients=2, rounds=1))["lists"], abs=1e-3
    )


@pytest.mark.slow(120)
def test_ray_runs_the_manuals_strategy_and_the_lists_under_masks_as_threads_do(
    ratings_file, monkeypatch
):
    monkeypatch.setenv("FEDREC_PLUGINS", str(docs_file("als.py")))
    flags = ["--strategy", "als", "--ridge", 9, "--secure", "--clients", 3, "--rounds", 2]
    flags += ["--dataset", ratings_file]
    done = shell("experiment", "--runtime", "ray", "--out", "ray", *flags)
    assert done.returncode == 0, done.stderr
    local = train("local", ratings_file, strategy="als", ridge=9, secure=True, rounds=2)
    assert_same_model(local, "ray", 1e-5)
    assert metrics("ray")["lists"] == pytest.approx(metrics(local)["lists"], abs=1e-3)
