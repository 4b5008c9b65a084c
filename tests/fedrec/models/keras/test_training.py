from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from fedrec import FedrecError, KerasModel, Model, Recommender, register_model
from fedrec.compute.arrays import Rows
from fedrec.data.histories import Histories
from fedrec.models.keras import examples as examples_module
from fedrec.models.keras import model as keras_model
from fedrec.models.keras.alone import UsersAlone
from fedrec.models.keras.building import built
from fedrec.models.keras.engine import Steps
from fedrec.models.keras.examples import examples_of
from fedrec.models.keras.named import keras_model_named
from fedrec.models.keras.update import engine_for
from fedrec.store.files import read_arrays
from fedrec.strategies import resolve
from tests.clients.deployed import deployed
from tests.support import (
    generated_events,
    generated_tastes,
    metrics,
    numbered,
    shell,
    snapshot,
    tapped,
    train,
    train_with,
    unpacked,
)

EVENTS = generated_events()


def test_no_message_holds_a_private_layer_or_a_user_id():
    EVENTS.to_csv("events.csv", index=False)
    sent = []

    def record(client, request, reply):
        text = reply.content["text"]
        sent.append((text["config"] + text["layout"]).encode() + text["payload"])
        sent.extend(each.tobytes() for each in unpacked(reply)[1].values())

    run = train_with(tapped(record), "run", "events.csv", model="personal", rounds=3)
    secrets = [b"person-", b"taste", b"head"]
    for file in run.glob("clients/*/factors/*"):
        state = read_arrays(file)
        secrets += [state["own/head/kernel"].tobytes()]
        secrets += [row.tobytes() for row in state["users/taste/embeddings"][:20]]
    outside = b"".join([*sent, *snapshot(run / "server").values()])
    assert b"weights/embedding/embeddings" in outside and len(secrets) > 100
    assert not [secret for secret in secrets if secret in outside]


def test_a_clients_scores_use_its_private_layers():
    run = train("run", EVENTS, model="personal", rounds=3, lists="off")
    user = Recommender(run).members.all[0].users.shard.users[0]
    before = Recommender(run).recommend(user)["items"][0]["score"]
    private = dict(read_arrays(file := run / "clients/0/private.npz"))
    for name in ("own/head/bias", "users/taste/embeddings"):
        np.savez(file, **private | {name: private[name] + 1})
        assert Recommender(run).recommend(user)["items"][0]["score"] != before


def test_with_one_client_a_round_is_model_fit_on_the_same_batches(monkeypatch):
    seen, make = [], examples_module.Pairs.batches

    def recorded(self, chosen, random):
        batches = make(self, chosen, random)
        seen.extend([batches] if chosen.ndim == 2 else [])
        return batches

    monkeypatch.setattr(examples_module.Pairs, "batches", recorded)
    run = train("run", EVENTS, model="personal", clients=1, rounds=1, lists="off")
    shared = read_arrays(run / "server/model.npz")
    definition = keras_model_named("personal")(resolve({"model": "personal"}), numbered(0), {})
    model = built(definition, len(shared["counts"]), 256)
    inputs = {
        n: np.concatenate([b.inputs[n].reshape(-1, 5) for b in seen]) for n in ("user", "item")
    }
    labels = np.concatenate([each.labels.reshape(-1, 5) for each in seen])
    model.fit(inputs, labels, batch_size=64, shuffle=False, verbose=0)
    fitted = {weight.path: np.array(weight) for weight in model.weights}
    name = "embedding/embeddings"
    np.testing.assert_allclose(shared[f"weights/{name}"], fitted[name], atol=2e-3)
    private = read_arrays(run / "clients/0/private.npz")
    np.testing.assert_allclose(private["own/head/kernel"], fitted["head/kernel"], atol=2e-3)


def test_users_who_are_clients_each_start_from_the_servers_weights():
    engine = engine_for(resolve({"model": "personal", "clients": "users"}), numbered(20), {})
    rows = Rows.group(np.array([0, 0, 1, 1, 1]), np.array([1, 2, 2, 5, 7]), np.ones(5), 2)
    shared = {name: engine.layout.first[name] for name in engine.layout.shared}

    def changes(*shares):
        examples = examples_of(
            engine.definition, Histories(rows, None, None), 20, np.arange(20) == 19
        )
        users, how = np.arange(2), Steps(1, None, 0, np.random.default_rng(0))
        alone = UsersAlone(engine, shared, engine.own_weights({}, users, {}), examples, users, how)
        return alone.summed(users, np.array(shares))

    [both], [first], [second] = (changes(*each).values() for each in ((1, 3), (1, 0), (0, 1)))
    np.testing.assert_allclose(both, first + 3 * second, atol=1e-5)
    assert np.flatnonzero(first.any(1)).tolist() == [1, 2, 19]


def test_negatives_are_not_the_users_own_and_windows_hold_each_step_once():
    rows = Rows.group(np.repeat([0, 1], [20, 3]), np.array([*range(20), 4, 8, 9]), np.ones(23), 2)
    histories, random = Histories(rows, np.arange(23.0), None), np.random.default_rng(0)
    items = examples_of(keras_model_named("personal"), histories, 90).batches(np.arange(20), random)
    assert (items.inputs["item"][:, 1:] >= 20).all() and (items.labels == [1, 0, 0, 0, 0]).all()
    sequences = examples_of(keras_model_named("recurrent"), histories, 90)
    batch = sequences.batches(np.arange(len(sequences.owners)), random)
    used = batch.weights > 0
    steps = list(zip(batch.inputs["history"][used] - 1, batch.labels[used], strict=True))
    assert steps == [*zip(range(19), range(1, 20), strict=True), (4, 8), (8, 9)]
    assert sequences.inputs()["history"][1].tolist() == [0, 0, 0, 0, 0, 5, 9, 10]


@pytest.mark.slow(9)
@pytest.mark.usefixtures("node_files")
def test_deployed_and_masked_it_gives_the_simulations_model():
    same = {"model": "multvae", "scale": "", "rounds": 2, "lists": "low-rank"}
    run = deployed("run", **same)
    files = {"client_files": "0.csv,1.csv,2.csv", "items": "items.csv", "factors": 4}
    simulated = train("simulated", "sample", **same | files)
    ours, theirs = (metrics(each)["rankers"]["model"]["ndcg"] for each in (run, simulated))
    assert ours == pytest.approx(theirs, abs=0.01)
    assert Recommender("node-0/runs/run").recommend("person-3", ranker="model")["items"]


@pytest.mark.slow(60)
def test_it_trains_on_ray():
    EVENTS.to_csv("events.csv", index=False)
    flags = "--dataset events.csv --model multvae --rounds 2 --clients 2 --lists off"
    for runtime in ("ray", "local"):
        done = shell("experiment", *flags.split(), "--runtime", runtime, "--out", runtime)
        assert done.returncode == 0, done.stderr
    assert metrics("ray")["rankers"] == metrics("local")["rankers"]


def compiled(model):
    model.compile("sgd", "mse")
    return model


def pairs(score):
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("user", "item")}
    return compiled(keras.Model(inputs, score(inputs["user"], inputs["item"])))


def matched(items, users, names=("user_table", "item_table")):
    tables = [
        layers.Embedding(n, 2, name=name) for n, name in zip((users, items), names, strict=True)
    ]
    return lambda user, item: keras.ops.sum(tables[0](user) * tables[1](item), axis=-1)


def with_stray_layer(items, users):
    stray = layers.Dense(items, name="stray")
    stray.build((None, items))
    return compiled(keras.Sequential([layers.Dense(items), layers.Lambda(lambda x: stray(x))]))


def on_probabilities(items, users):
    model = pairs(matched(items, users))
    model.compile("sgd", "binary_crossentropy")
    return model


class OwnStep(keras.Model):
    """Its loss is in its step alone, under a name of its own."""

    def __init__(self, items):
        super().__init__()
        self.dense = layers.Dense(items)

    def call(self, history):
        return self.dense(history)

    def train_step(self, data):
        history, labels, _ = data
        with tf.GradientTape() as tape:
            loss = keras.ops.mean((self(history) - labels) ** 2)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"squares": loss}


class TwoParts(OwnStep):
    def train_step(self, data):
        history, labels = data


def registered(name, build, **attributes):
    body = {"name": name, "build": lambda self, items, users: build(items, users)}
    keras_model.added.pop(name, None)
    register_model(type("Registered", (KerasModel,), body | attributes))


def test_a_step_of_its_own_gives_the_loss_and_may_have_a_schedule():
    def build(items, users):
        model = OwnStep(items)
        schedule = keras.optimizers.schedules.ExponentialDecay(0.01, 10, 0.9)
        model.compile(keras.optimizers.Adam(schedule))
        return model

    registered("own", build, examples="histories", personal=("dense",))
    run = train("run", EVENTS, model="own", rounds=3, lists="off")
    losses = [each["loss"] for each in metrics(run)["rounds"]]
    assert losses[0] > losses[1] > losses[2] > 0
    with pytest.raises(FedrecError, match="schedule of step sizes"):
        train("other", EVENTS, model="own", learning_rate=0.1)


@pytest.mark.parametrize(("name", "scale"), [("renamed", 1), ("user_table", 3)])
def test_a_plug_in_that_was_edited_does_not_serve(name, scale):
    def edition(name, scale):
        def build(items, users):
            score = matched(items, users, (name, "item_table"))
            return pairs(lambda user, item: scale * (1 + score(user, item)))

        registered("edited", build, private=(name,))

    edition("user_table", 1)
    run = train("run", EVENTS, model="edited", rounds=1, lists="off")
    edition(name, scale)
    with pytest.raises(FedrecError, match="plug-in as it was"):
        Recommender(run).recommend("person-1")


def test_a_warm_start_leaves_rows_that_are_no_items_where_they_are():
    def build(items, users):
        table = layers.Embedding(items + 2, 2, name="table")
        model = keras.Sequential([table, layers.Dense(items)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
        return model

    registered("marked", build, examples="sequences", length=3)
    same = {"model": "marked", "rounds": 1, "lists": "off", "split": "last"}
    first = train("first", EVENTS[EVENTS.item.astype(str) != "7"], **same)
    warm = train("warm", EVENTS, init_from=first, learning_rate=1e-9, **same)

    def rows(run):
        arrays = read_arrays(run / "server/model.npz")
        [table] = (each for name, each in arrays.items() if "table/" in name)
        names = ["padding", *Recommender(run).trained.catalogue.ids, "mask"]
        return dict(zip(names, table, strict=True))

    before, after = rows(first), rows(warm)
    assert len(after) == len(before) + 1
    for name, row in before.items():
        np.testing.assert_allclose(after[name], row, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("attributes", "build", "message"),
    [
        (
            {},
            lambda i, u: pairs(matched(i, u)),
            "user_table/embeddings, which grows with its users",
        ),
        ({"private": ("usr",)}, lambda i, u: pairs(matched(i, u)), "no layer 'usr'.*user_table"),
        ({"examples": "histories"}, with_stray_layer, "stray/kernel, which is not among its own"),
        (
            {"examples": "histories"},
            lambda i, u: compiled(keras.Sequential([layers.Dense(3)])),
            r"must return \(2, 1\d\d\).* not \(2, 3\)",
        ),
        (
            {"examples": "histories"},
            lambda i, u: compiled(keras.Sequential([keras.Input((9,)), layers.Dense(i)])),
            "fails on histories of the shape",
        ),
        ({}, lambda i, u: keras.Sequential([layers.Dense(i)]), "that it has compiled"),
        ({"private": ("user_table",)}, on_probabilities, "needs from_logits=True"),
        ({"examples": "histories"}, lambda i, u: compiled(TwoParts(i)), "fails in train_step"),
        ({"examples": "triples"}, None, "choose from pairs"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_in_words(attributes, build, message):
    with pytest.raises(FedrecError, match=message):
        registered("wrong", build, **attributes)
        train("run", EVENTS, model="wrong")
    assert not Path("run").exists()


def test_a_layer_in_a_profile_is_refused():
    dense = layers.Dense(2)
    with pytest.raises(FedrecError, match="weights in it would be lost"):
        register_model(Model("layered", ("taste",), lambda rows, deviation: dense(rows["taste"])))


@pytest.mark.parametrize("flag", [{"penalty": 1}, {"strategy": "bayes"}, {"epsilon": 1}])
def test_what_only_svdpp_has_is_refused(flag):
    with pytest.raises(FedrecError, match="--model multvae"):
        resolve({"model": "multvae"} | flag)


def test_a_model_never_learns_from_the_validation_rows(monkeypatch):
    from fedrec.models.keras import update

    learnt, examples_of = {}, update.examples_of

    def noting(kind, histories, *more):
        learnt[len(histories)] = len(histories.rows.items)
        return examples_of(kind, histories, *more)

    monkeypatch.setattr(update, "examples_of", noting)
    run = train("run", generated_tastes(), model="mf", clients=1, rounds=1, lists="off")
    shard = Recommender(run).members.all[0].users.shard
    assert shard.validation.any() and learnt == {len(shard.users): np.sum(~shard.validation)}
