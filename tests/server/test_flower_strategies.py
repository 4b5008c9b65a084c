"""Flower's own strategies and mods, unchanged."""

from pathlib import Path

import numpy as np
import pytest
from flwr.clientapp.mod import LocalDpMod, fixedclipping_mod
from flwr.serverapp import strategy as flower

import experiments
from fedrec import FedrecError, plugins
from fedrec.store.files import read_arrays
from tests.clients.deployed import deployed
from tests.support import generated_frame, generated_tastes, metrics, train

RATINGS = generated_frame()
SHORT = {"rounds": 4, "lists": "off", "clients": 5, "factors": 4}
CLIPPED = "flower:DifferentialPrivacyClientSideFixedClipping(FedAvg(), 0.01, 0.1, 5)"


def rmse(out, **settings):
    return experiments.train(RATINGS, out=out, **SHORT | settings).metrics["rmse"]


def apart(one, other):
    tables = [read_arrays(Path(run, "server/model.npz"))["item_factors"] for run in (one, other)]
    return np.abs(np.subtract(*tables)).max()


def test_flowers_fedavg_is_ours():
    ours, theirs = rmse("ours"), rmse("theirs", strategy=flower.FedAvg())
    assert theirs == pytest.approx(ours, abs=1e-5) and apart("ours", "theirs") < 1e-6
    curves = [[each["rmse"] for each in metrics(run)["rounds"]] for run in ("ours", "theirs")]
    np.testing.assert_allclose(*curves, atol=1e-5)


def test_flowers_fedavg_is_ours_for_a_keras_model():
    same = {"model": "mf", "rounds": 3, "lists": "off"}
    runs = [train(s[:6], generated_tastes(), strategy=s, **same) for s in ("fedavg", "flower")]
    tables = [read_arrays(run / "server/model.npz")["weights/items/embeddings"] for run in runs]
    np.testing.assert_allclose(*tables, atol=1e-4)


@pytest.mark.parametrize(
    ("strategy", "mods"),
    [
        (flower.FedYogi(), []),
        (flower.FedTrimmedAvg(), []),
        (flower.Krum(), []),
        (flower.FedAvg(fraction_train=0.5), []),
        (flower.QFedAvg(1.0, q=2), []),
        (
            flower.DifferentialPrivacyClientSideFixedClipping(flower.FedAvg(), 0.01, 0.1, 5),
            [fixedclipping_mod],
        ),
        (None, [LocalDpMod(0.1, 0.01, 10, 1e-5)]),
        (CLIPPED, "fixedclipping_mod"),
        (None, "LocalDpMod(0.1, 0.01, epsilon=10, delta=1e-5), message_size_mod"),
    ],
)
def test_each_part_runs_and_changes_the_result(strategy, mods):
    np.random.seed(0)  # Flower's noise
    changed = rmse("changed", mods=mods, **({"strategy": strategy} if strategy else {}))
    assert abs(changed - rmse("plain")) < 0.5 and apart("changed", "plain") > 1e-4


def test_a_subclass_sees_each_clients_weights_and_no_users():
    seen = []

    class Looking(flower.FedAvg):
        def aggregate_train(self, server_round, replies):
            seen.extend(reply.content for reply in replies)
            return super().aggregate_train(server_round, replies)

    rmse("run", strategy=Looking())
    assert len(seen) == 20
    assert set(seen[0]["arrays"]) == {"item_bias", "item_factors", "implicit"}
    rows = sum(client["train_ratings"] for client in metrics("run")["clients"])
    assert sum(each["metrics"]["num-examples"] for each in seen[:5]) == rows


def test_a_resumed_run_is_the_straight_one_though_the_strategy_remembers():
    rmse("resumed", strategy="flower:FedYogi", rounds=2)
    resumed = rmse("resumed", strategy="flower:FedYogi", resume=True)
    assert resumed == rmse("straight", strategy="flower:FedYogi")
    assert apart("resumed", "straight") == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": flower.Krum(), "secure": True}, "each client's own update"),
        ({"mods": [fixedclipping_mod], "epsilon": 1}, "each client's own update"),
        ({"strategy": "flower:Krum", "aggregate": "median"}, "Give one of them"),
        ({"strategy": "flower:Krum", "fraction": 0.5}, "--fraction has no effect"),
        ({"strategy": "flower:Yogi"}, "no Yogi. Choose from .*FedYogi"),
        ({"strategy": "flower:FedYogi(rate=1)"}, "unexpected keyword argument 'rate'"),
        ({"strategy": "flower:open('x', 'w')"}, "no open"),
        ({"strategy": "flower:FedAvg(min_train_nodes=9)"}, "wait for ever"),
        ({"strategy": "flower:FedProx(proximal_mu=0.1)"}, "--proximal 0.1"),
        ({"strategy": CLIPPED, "mods": "message_size_mod"}, "Give --mods fixedclipping_mod"),
        ({"strategy": "flower:FedAvg,Krum"}, "takes one strategy"),
        ({"mods": [LocalDpMod]}, "functions and objects"),
        ({"on_round": 5}, "on_round is a function"),
        ({"mods": "LocalDpMod"}, "missing 4 required"),
        ({"mods": "message_size_mod", "strategy": "bayes"}, "--mods has no effect"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(settings, message):
    with pytest.raises(FedrecError, match=message):
        rmse("run", **settings)
    assert not Path("run").exists()


@pytest.mark.usefixtures("node_files")
@pytest.mark.parametrize("secure", [True, False])
def test_a_deployment_refuses_them(secure):
    with pytest.raises(FedrecError, match="each client's own update"):
        deployed("run", strategy="flower:Krum", secure=secure)


def test_an_object_is_not_used_twice_nor_swapped_for_another_and_each_round_is_told():
    used, told = flower.FedYogi(eta=0.5), []
    rmse("run", strategy=used, rounds=2)
    with pytest.raises(FedrecError, match="remembers an earlier run"):
        rmse("again", strategy=used)
    with pytest.raises(FedrecError, match="other settings.*eta=0.5"):
        rmse("run", strategy=flower.FedYogi(eta=0.1), resume=True)
    rmse("run", strategy=flower.FedYogi(eta=0.5), resume=True, on_round=told.append)
    assert [each["round"] for each in told] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "flower:Bulyan(num_malicious_nodes=1)"}, "gave no weights in round 1"),
        ({"mods": [lambda message, context, call_next: None]}, "must return the reply"),
    ],
)
def test_a_round_that_trains_nothing_ends_the_run(settings, message):
    with pytest.raises(FedrecError, match=message):
        rmse("run", **settings)


@pytest.mark.slow(7)
def test_a_comparison_takes_them_by_name_and_notices_an_edited_plug_in(monkeypatch):
    monkeypatch.setenv("FEDREC_PLUGINS", "own.py")
    monkeypatch.setattr(plugins, "defined", {})
    source = "from flwr.serverapp.strategy import FedYogi\nclass Own(FedYogi):\n"
    source += "    def __init__(self, a, b): super().__init__(eta={})\n"
    found = []
    for eta in (0.5, 0.001):
        Path("own.py").write_text(source.format(eta))
        monkeypatch.setattr(plugins, "_loaded", set())
        table = experiments.compare(RATINGS, strategies=["flower:Own(1, 2)"], seeds=[0], **SHORT)
        found += table[table.training == "federated"].rmse.tolist()
    assert len(set(found)) == 2
    with pytest.raises(FedrecError, match="by name"):
        experiments.sweep(RATINGS, strategy=flower.FedAvg(), factors=[2, 4])
