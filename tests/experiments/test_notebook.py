from pathlib import Path

import pandas as pd
import pytest

import experiments
from fedrec import FedrecError, Recommender
from tests.support import cli, generated_events, generated_frame, metrics

QUICK = {"clients": 2, "lists": "off", "factors": 4}


def test_each_round_is_told_once_with_its_figures_across_a_stop(ratings_file):
    told = []

    def stopping(entry):
        told.append(entry)
        if entry["round"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        experiments.train(ratings_file, out="run", rounds=4, on_round=stopping, **QUICK)
    for rounds in (4, 4, 5):
        run = experiments.train(out="run", resume=True, rounds=rounds, on_round=told.append)
    assert [entry["round"] for entry in told] == run.rounds["round"].tolist() == [1, 2, 3, 4, 5]
    assert [entry["rmse"] for entry in told] == pytest.approx(run.rounds.rmse.tolist(), abs=1e-3)
    assert told[-1] == run.metrics["rounds"][-1]


def test_a_run_without_rounds_has_an_empty_table(events_run):
    assert Recommender(events_run).rounds["round"].empty


def test_tensorboard_gets_every_round(ratings_file):
    import tensorflow as tf

    words = "--out run --rounds 3 --lists off --tensorboard"
    assert (
        "tensorboard --logdir" in cli("experiment", "--dataset", ratings_file, *words.split()).out
    )
    [file] = Path("run/tensorboard").iterdir()
    records = tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
    events = map(tf.compat.v1.Event.FromString, records)
    found = {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "rmse"}
    assert found == pytest.approx({r["round"]: r["rmse"] for r in metrics("run")["rounds"]})


def test_compare_returns_its_table():
    table = experiments.compare(
        generated_frame(), strategy="fedavg", seeds=[0], rounds=2, **QUICK | {"factors": [2, 4]}
    )
    pd.testing.assert_frame_equal(table, pd.read_csv("comparison/table.csv"))
    assert table.query("training == 'federated'").settings.tolist() == ["factors 2", "factors 4"]
    with pytest.raises(FedrecError, match="--factor"):
        experiments.compare(generated_events(), factor="2,4", out="misspelt")


def test_sweep_returns_its_trials_best_first():
    table = experiments.sweep(generated_frame(), penalty=[2, 0.05], rounds=3, **QUICK)
    assert sorted(table.penalty) == [0.05, 2] and table.validation_rmse.is_monotonic_increasing
    assert Recommender(table.attrs["run"]).trained.settings.penalty == table.penalty[0]
    for wrong in ({}, {"penalty": []}, {"test_size": [0.1, 0.2]}):
        with pytest.raises(FedrecError, match="values"):
            experiments.sweep(generated_frame(), **wrong)
