"""A model sees features of items and of users, and those of users stay at home."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops

import experiments
from fedrec import FedrecError, KerasModel, Recommender, register_model
from fedrec.data.readers.features import read_features
from fedrec.federation.protocol import unpack
from fedrec.settings import FileOptions
from fedrec.store.files import read_arrays
from tests.clients.deployed import nodes
from tests.support import app, cli, generated_tastes, holds, listed, metrics, train, train_with

EVENTS = generated_tastes()
NEW = [f"new-{kind}" for kind in range(5)]
ITEMS = pd.DataFrame(
    {"item_id": [*map(str, range(1, 101)), *NEW], "kind": [*np.repeat(list("abcde"), 20), *"abcde"]}
)
USERS = pd.DataFrame(
    [(f"person-{n}", f"guild-{'abcde'[n % 5]}", 0.123456 + n / 1024) for n in range(1, 151)],
    columns=["user", "guild", "height"],
)
FILES = {"item_features": "kinds.csv", "user_features": "guilds.csv"}
QUICK = {"model": "guilds", "rounds": 3, "lists": "off", "split": "random"} | FILES
sizes = []


class Guilds(KerasModel):
    """It knows nothing but the features."""

    name, batch_size = "guilds", 64

    class Settings(KerasModel.Settings):
        gain: float = 1.0

    def build(self, items, users):
        sizes.append((items, len(self.catalogue.ids), len(self.item_features)))
        inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in ("user", "item")}
        inputs["user_features"] = keras.Input((self.user_feature_width,), name="user_features")
        table = layers.Embedding(
            *self.item_features.shape, weights=[self.item_features], trainable=False, name="table"
        )
        wanted = layers.Dense(
            self.item_features.shape[1], kernel_initializer="zeros", name="wanted"
        )
        wanted = wanted(inputs["user_features"])
        logits = ops.sum(table(inputs["item"]) * wanted[:, None], axis=-1) * self.settings.gain
        model = keras.Model(inputs, logits)
        model.compile(keras.optimizers.Adam(0.1), keras.losses.BinaryCrossentropy(True))
        return model


@pytest.fixture(autouse=True)
def files(keras_plug_ins):
    register_model(Guilds)
    for table, name in ((EVENTS, "events"), (ITEMS, "kinds"), (USERS, "guilds")):
        table.to_csv(f"{name}.csv", index=False)


def best_new_items(run, users=range(1, 6)):
    model = Recommender(run)
    return [listed(model.recommend(f"person-{n}", only=NEW, ranker="model"))[0] for n in users]


RIGHT = NEW[1:] + NEW[:1]


@pytest.mark.parametrize("clients", [3, "users"])
def test_an_item_with_no_rows_is_listed_by_its_features_and_without_the_files(clients):
    run = train("run", "events.csv", **QUICK, clients=clients)
    for name in FILES.values():
        Path(name).unlink()
    assert best_new_items(run) == RIGHT
    assert "new-1" in listed(Recommender(run).recommend("person-1", n=12))
    assert len(Recommender(run).recommend(ratings=[{"item": "1"}])["items"]) == 10
    assert set(sizes) <= {(105, 105, 105), (106, 106, 106)}


def test_no_user_feature_leaves_and_a_frozen_table_travels_once():
    sent, record = [], Path("wire")

    def client(message, context):
        reply = app(message, context)
        for packet in map(unpack, (message.content, reply.content)):
            sent.append(set(packet.arrays))
            with record.open("ab") as wire:
                wire.write(repr(packet.config).encode())
                wire.writelines(each.tobytes() for each in packet.arrays.values())
        return reply

    run = train_with(client, "run", "events.csv", **QUICK)
    height = np.float32(USERS.height[6]).tobytes()

    def has_height(folder):
        return any(height in file.read_bytes() for file in folder.rglob("*.npz"))

    assert has_height(run / "clients") and not has_height(run / "server")
    assert height not in record.read_bytes() and b"guild-" not in record.read_bytes()
    assert not holds(run / "server", "guild-") and "guild-" not in (run / "run.json").read_text()
    assert "weights/wanted/kernel" in set().union(*sent)
    assert "weights/table/embeddings" not in set().union(*sent)
    assert "weights/table/embeddings" in read_arrays(run / "server/model.npz")
    served = Recommender(run)
    before = served.recommend("person-99")["items"]
    assert served.export("person-7")["features"]["guild=guild-c"] == 1
    for number in range(2, 150, 5):
        served.forget(f"person-{number}")
    assert not holds(run, "guild-c")
    assert not has_height(run) and served.recommend("person-99")["items"] == before
    assert best_new_items(run, [1, 3]) == ["new-1", "new-3"]


def test_a_resume_equals_an_unbroken_run_and_refuses_other_features():
    whole = read_arrays(train("whole", "events.csv", **QUICK) / "server/checkpoint.npz")
    train("run", "events.csv", **QUICK | {"rounds": 2})
    resumed = read_arrays(train("run", "events.csv", **QUICK) / "server/checkpoint.npz")
    name = "model/weights/wanted/kernel"
    np.testing.assert_array_equal(whole[name], resumed[name])
    USERS[1:].to_csv("guilds.csv", index=False)  # as after an erasure
    train("run", "events.csv", **QUICK)
    ITEMS.replace({"a": "b", "b": "a"}).to_csv("kinds.csv", index=False)
    with pytest.raises(FedrecError, match="Cannot resume"):
        train("run", "events.csv", **QUICK | {"rounds": 4})


def test_a_warm_start_keeps_the_columns_and_takes_todays_features():
    train("first", "events.csv", **QUICK)
    more = pd.DataFrame({"item_id": ["0"], "kind": ["AA"]})
    pd.concat([more, ITEMS.replace({"new-1": "new-2", "new-2": "new-1"})]).to_csv(
        "kinds.csv", index=False
    )
    USERS[["user", "height", "guild"]].to_csv("guilds.csv", index=False)
    still = {"init_from": "first", "rounds": 1, "learning_rate": 1e-9}
    run = train("second", "events.csv", **QUICK | still)
    assert best_new_items(run, [1, 2, 3]) == ["new-2", "new-1", "new-3"]
    assert holds(run, "1 column(s) or categories of --item-features are new")


def test_nodes_agree_on_the_columns_of_the_servers_example(node_files):
    for node in range(3):  # each lacks some guilds
        own = USERS[(USERS.index + 1) % 5 % 3 == node]
        own.to_csv(f"guilds-{node}.csv", index=False)
        EVENTS[EVENTS.user.isin(own.user)].to_csv(f"{node}.csv", index=False)
    USERS[:5].assign(user=range(5), height=0).to_csv("guilds.csv", index=False)
    ITEMS[["item_id"]].assign(title=ITEMS.item_id).to_csv("items.csv", index=False)

    def client(message, context):
        path = f"guilds-{context.node_config['partition-id']}.csv"
        return nodes(others={"user_features_path": path}, user_features_path=path)(message, context)

    train_with(client, "run", "sample", **QUICK, exact=True, items="items.csv", assortment="shared")
    for name in ("kinds", "guilds", "guilds-1"):
        Path(f"{name}.csv").unlink()
    shutil.rmtree("run")
    assert best_new_items("node-1/runs/run", [1, 4]) == ["new-1", "new-4"]


@pytest.mark.slow(13)
def test_compare_gives_each_row_its_settings_and_only_a_plug_in_the_features():
    flags = "--dataset events.csv --models guilds,mf --gain 1,0 --rounds 2 --lists off --seeds 0"
    done = cli("fedrec", "compare", *flags.split(), "--clients", 2, "--split", "random",
               "--item-features", "kinds.csv", "--user-features", "guilds.csv")  # fmt: skip
    assert not done.failed, done.err
    table = pd.read_csv("comparison/table.csv")
    assert set(table.model[table.training == "federated"]) >= {"guilds", "mf"}
    assert "--negatives has no effect" in cli("fedrec", "compare", "--negatives", 3).err


def test_ids_without_a_row_are_counted():
    run = experiments.train(
        EVENTS, **QUICK | {"user_features": USERS[:100], "item_features": ITEMS[10:]}
    ).path
    assert holds(run, "50 of 150 users have no features") and holds(run, "10 of 105 items")
    assert metrics(run)["lists"]["ndcg"] > 0


@pytest.mark.parametrize("name", FILES.values())
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a\n1,2\n1,3\n", "line 3 repeats"),
        ("id,a\n1,2\nperson-1,inf\n", "line 3.*not a finite number"),
        ("id,a\n1,\nperson-1,2\n", "line 2.*not a finite number"),
        ("id,a\nx,1\n", "line 2.*the data has no"),
        ("Report,,\nA,B,C\nid,a,b\n1,x,2\nperson-1,y,3\n", "line 3 is a header"),
        ("id\n1\nperson-1\n", "no features"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(FedrecError, match=message):
        train("run", "events.csv", **QUICK)
    assert not Path("run").exists()


def test_swapped_files_are_refused():
    with pytest.raises(FedrecError, match="Give it as --item-features"):
        train("run", "events.csv", **QUICK | {"user_features": "kinds.csv"})


def test_a_night_follows_a_changed_file():
    assert not cli(
        "fedrec", "promote", train("run", "events.csv", **QUICK, test_size=0), "current"
    ).failed
    USERS.replace({"guild-b": "guild-c"}).to_csv("guilds.csv", index=False)
    done = cli("fedrec", "retrain", "current")
    assert "Nothing is new" not in done.out + done.err and "guilds.csv" in done.err


def test_features_need_a_model_that_takes_them():
    for model, message in (("svdpp", "of your own"), ("personal", "no use for --user-features")):
        with pytest.raises(FedrecError, match=message):
            train("run", "events.csv", **QUICK | {"model": model})
    with pytest.raises(FedrecError, match="needs --user-features"):
        train("run", "events.csv", **QUICK | {"user_features": None})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1|24|M|writer\n2|53|F|other\n", [[24, 0, 1, 0, 1], [53, 1, 0, 1, 0]]),
        ("id,0,1\n1,0.5,-1e-3\n2,1,2\n", [[0.5, -1e-3], [1, 2]]),
        (",0,1\n1,0.5,3\n2,1,2\n", [[0.5, 3], [1, 2]]),
        ("tags;user_id;x\nb|a;1;0,5\n;2;1\n", [[1, 1, 0.5], [0, 0, 1]]),
        ("user,vector\n1,1|2\n2,3|4\n", [[1, 2], [3, 4]]),
    ],
)
def test_numbers_stay_and_categories_become_one_hot(text, values):
    Path("table").write_text(text)
    features = read_features("table", "user", FileOptions(), [])
    np.testing.assert_allclose(features.of(["1", "2", "3"]), [*values, [0] * len(values[0])])
