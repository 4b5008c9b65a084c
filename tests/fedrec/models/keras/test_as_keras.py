"""A model trains as plain Keras would, or is refused; and it has hyperparameters of its own."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import experiments
from fedrec import FedrecError, KerasModel, Recommender, register_model
from fedrec.models.keras import examples
from fedrec.models.keras.building import built
from fedrec.models.keras.update import engine_for
from fedrec.store.files import read_arrays
from fedrec.strategies import resolve
from tests.support import cli, generated_events, listed, metrics, numbered, train

EVENTS = generated_events(900, 60, 40)
SGD, LOGITS = keras.optimizers.SGD, keras.losses.BinaryCrossentropy(from_logits=True)


def dense(items, *middle, optimizer=None, loss=LOGITS, size=4):
    stack = [keras.Input((items,)), layers.Dense(size), *middle, layers.Dense(items)]
    model = keras.Sequential(stack)
    model.compile(optimizer or SGD(0.5), loss)
    return model


def registered(make, **attributes):
    """A model named "mine", which `make` builds from the number of items."""
    usual = {"name": "mine", "examples": "histories", "batch_size": 10}
    usual["build"] = lambda self, items, users: make(items)
    return register_model(type("Mine", (KerasModel,), usual | attributes))


def trained(out="run", **settings):
    return train(out, EVENTS, **{"model": "mine", "rounds": 1, "lists": "off"} | settings)


class Halving(keras.Sequential):
    def train_step(self, data):
        return super().train_step((data[0] / 2, *data[1:]))


def with_own_step(items):
    model = Halving([keras.Input((items,)), layers.Dense(items)])
    model.compile(SGD(0.5), LOGITS)
    return model


UNLIKE = {
    "normalised": lambda items: dense(items, layers.BatchNormalization()),
    "frozen": lambda items: dense(items, layers.Dense(4, trainable=False)),
    "wrapped": lambda items: dense(items, optimizer=keras.optimizers.LossScaleOptimizer(SGD(0.5))),
    "scheduled": lambda items: dense(
        items, optimizer=SGD(keras.optimizers.schedules.ExponentialDecay(2.0, 2, 0.5))
    ),
    "averaged": lambda items: dense(items, optimizer=SGD(2.0, use_ema=True, ema_momentum=0.9)),
    "own step": with_own_step,
}


@pytest.mark.parametrize("name", UNLIKE)
def test_one_client_gets_the_weights_of_model_fit(name, monkeypatch):
    seen, make = [], examples.WholeHistories.batches

    def recorded(self, chosen, random):
        batch = make(self, chosen, random)
        seen.extend(batch.labels if chosen.ndim == 2 else [])
        return batch

    monkeypatch.setattr(examples.WholeHistories, "batches", recorded)
    kind = registered(UNLIKE[name])
    shared = read_arrays(trained(clients=1) / "server/model.npz")
    items, rows = len(shared["counts"]), np.vstack(seen)
    model = built(kind(resolve({"model": "mine"}), numbered(items), {}), items, 1)
    first = np.array(model.weights[-1])
    model.fit(rows, rows, batch_size=10, shuffle=False, verbose=0)
    assert np.abs(model.weights[-1] - first).max() > 1e-3
    for weight in model.weights:
        np.testing.assert_allclose(shared[f"weights/{weight.path}"], weight, atol=2e-5)


def test_moving_averages_get_the_plain_mean_under_any_server_optimiser():
    registered(lambda items: dense(items, layers.BatchNormalization(momentum=0.1, name="norm")))
    name = "model/weights/sequential/norm/moving_variance"
    plain, bold = (
        read_arrays(
            trained(kind, server_optimizer=kind, server_rate=rate) / "server/checkpoint.npz"
        )
        for kind, rate in (("plain", 1), ("momentum", 3))
    )
    np.testing.assert_array_equal(plain[name], bold[name])
    assert metrics(trained("long", server_optimizer="momentum", rounds=4))["rounds"][-1]["ndcg"] > 0
    with pytest.raises(FedrecError, match="moving_variance fell below zero"):
        trained("flower", strategy="flower:FedAvgM(server_momentum=0.9)", rounds=4)


def test_a_learning_rate_reaches_a_wrapped_optimiser():
    registered(UNLIKE["wrapped"])
    replica = engine_for(resolve({"model": "mine"}), numbered(40), {}).replica()
    replica.load({}, rate=0.125)
    assert float(replica.model.optimizer.inner_optimizer.learning_rate) == 0.125


def test_mixed_precision_trains_and_serves():
    def build(self, items, users):
        inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("user", "item")}
        user, item = (
            layers.Embedding(rows, 4, name=f"{name}s", dtype="mixed_bfloat16")(inputs[name])
            for name, rows in (("user", users), ("item", items))
        )
        model = keras.Model(inputs, keras.ops.sum(user * item, axis=-1))
        model.compile(SGD(0.5), LOGITS)
        return model

    registered(None, build=build, examples="pairs", private=("users",))
    assert len(listed(Recommender(trained()).recommend("person-1"))) == 10


def short_table(items):
    model = keras.Sequential([layers.Embedding(items, 4), layers.Dense(items)])
    model.compile(SGD(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.parametrize(
    ("make", "attributes", "words"),
    [
        (short_table, {"examples": "sequences"}, "fails on the last item"),
        (lambda n: dense(n, loss="categorical_crossentropy"), {}, "from_logits=True"),
        (lambda n: dense(n, layers.Hashing(9, name="hash")), {}, r"layer hash \(Hashing\)"),
        (lambda n: layers.Dnese(n), {}, r"test_as_keras.py, line \d+: AttributeError"),
        (None, {"build": lambda self, *_: self.settings.rounds}, "self.settings has no rounds"),
    ],
)
def test_it_is_refused_before_anything_is_written(make, attributes, words):
    registered(make, **attributes)
    with pytest.raises(FedrecError, match=words):
        trained()
    assert not Path("run").exists()


def test_another_backend_is_named(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    command = [Path(sys.executable).with_name("experiment"), "--model", "multvae"]
    assert "needs TensorFlow" in subprocess.run(command, capture_output=True, text=True).stderr


def with_a_width():
    class Settings(KerasModel.Settings):
        width: int = 4

    def build(self, items, users):
        return dense(items, size=self.settings.width)

    return registered(None, build=build, Settings=Settings)


@pytest.mark.slow(7)
def test_a_setting_of_its_own_is_a_flag_and_holds_for_serving_and_a_resume():
    with_a_width()
    EVENTS.to_csv("events.csv", index=False)
    common = "experiment", "--dataset", "events.csv", "--out", "run"
    flags = "--model", "mine", "--lists", "off", "--width", 7, "--batch-size", 5
    assert not cli(*common, *flags, "--rounds", 1).failed
    assert not cli(*common, "--resume", "--rounds", 2).failed
    assert "--width was 7, now 3" in cli(*common, "--resume", "--width", 3).err
    engine = Recommender("run").members.all[0].rankers.signals.model.engine
    assert engine.definition.batch_size == 5
    assert engine.layout.first["sequential/dense/bias"].shape == (7,)


def test_a_sweep_tries_its_setting():
    with_a_width()
    table = experiments.sweep(
        EVENTS, out="sweep", model="mine", width=[2, 4], rounds=1, lists="off", clients=2
    )
    assert set(table["width"].dropna().astype(int)) == {2, 4}


def test_a_setting_without_an_effect_or_with_one_of_our_names_is_refused():
    class Settings(KerasModel.Settings):
        penalty: float = 0.1

    with pytest.raises(FedrecError, match="cannot have its own --penalty"):
        registered(dense, Settings=Settings)
    with_a_width()
    with pytest.raises(FedrecError, match="--width belongs to a Keras model, as --model mine"):
        resolve({"model": "mf", "width": 3})
    with pytest.raises(FedrecError, match="--negatives needs a model of pairs"):
        resolve({"model": "mine", "negatives": 3})
