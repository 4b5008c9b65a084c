"""Each user as a Flower node; a client's own model; and attacks on any model."""

from operator import itemgetter

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.clientapp.mod import LocalDpMod
from flwr.serverapp import strategy as flower
from flwr.supercore.privacy_accounting import NeighboringRelation, PrivacyConfig, SamplingMethod
from flwr.supercore.privacy_accounting.rdp_accountant import RdpAccountant

import experiments
from fedrec import FedrecError, Recommender
from fedrec.store.files import read_arrays
from tests.support import cli, generated_frame, generated_tastes, metrics, train

TASTES, RATINGS = generated_tastes(60), generated_frame(1500, 50, 60)
MF = {"model": "mf", "lists": "off", "factors": 8, "split": "random", "rounds": 3}
USERS = MF | {"clients": "users"}
TABLE, BIASES = "weights/items/embeddings", "weights/biases/embeddings"


def table(run, name=TABLE):
    return read_arrays(run / "server/checkpoint.npz")[f"model/{name}"]


def passing(message, context, call_next):
    return call_next(message, context)


@pytest.mark.slow(7)
@pytest.mark.parametrize("mods", [[], [passing]])
@pytest.mark.parametrize(
    ("data", "same", "name"),
    [(TASTES, USERS, TABLE), (RATINGS, USERS | {"model": "svdpp"}, "item_factors")],
    ids=["mf", "svdpp"],
)
def test_flowers_fedavg_is_our_plain_mean(data, same, name, mods, monkeypatch):
    monkeypatch.setattr("fedrec.training.sampling.CrossDevice.are_small", lambda *_: False)
    ours = train("ours", data, **same, server_optimizer="plain")
    theirs = train("theirs", data, **same, strategy=flower.FedAvg(), mods=mods)
    np.testing.assert_allclose(table(theirs, name), table(ours, name), atol=1e-5)
    assert [each["clients"] for each in metrics(theirs)["rounds"]] == [data.user.nunique()] * 3


def accounted(users=60):
    config = PrivacyConfig(
        target_delta=1e-5,
        population_size=users,
        neighboring_relation=NeighboringRelation.ADD_OR_REMOVE_ONE,
        sampling_method=SamplingMethod.NO_AMPLIFICATION,
    )
    return flower.DifferentialPrivacyServerSideFixedClipping(
        flower.FedAvg(), 0.5, 2.0, users, accountant=RdpAccountant(config)
    )


@pytest.mark.parametrize(
    "part",
    [
        lambda: {"strategy": flower.FedMedian()},
        lambda: {"strategy": flower.Krum(num_malicious_nodes=2)},
        lambda: {"strategy": flower.QFedAvg(1.0)},
        lambda: {"strategy": accounted()},
        lambda: {"mods": [LocalDpMod(2.0, 0.1, 10, 1e-5)]},
    ],
    ids=["median", "krum", "qfedavg", "accounted", "local"],
)
def test_flowers_parts_learn_what_is_popular(part):
    np.random.seed(0)  # Flower's noise
    # Everyone has most of the first ten items, and two of the others.
    rows = [
        (f"person-{user}", item)
        for user in range(60)
        for item in {*range(10), 10 + user % 20, 10 + (user * 7 + 3) % 20} - {user % 10}
    ]
    events = pd.DataFrame(rows, columns=["user", "item"])
    biases = table(train("run", events, **USERS | {"rounds": 5} | part()), BIASES)[:, 0]
    assert biases[:10].mean() > biases[10:].mean() + 0.05


def test_the_stored_epsilon_is_dp_accountings_and_survives_a_resume():
    reference = dp_accounting.rdp.RdpAccountant()
    reference.compose(dp_accounting.GaussianDpEvent(0.5), 3)
    for _ in range(2):
        spent = metrics(train("run", TASTES, **USERS, strategy=accounted()))["strategy_privacy"]
        assert spent["epsilon"] == pytest.approx(reference.get_epsilon(1e-5))
        assert "for one user" in spent["covers"]
    with pytest.raises(FedrecError, match="has not counted"):
        train("run", TASTES, **USERS | {"rounds": 4}, strategy=accounted())


def test_each_user_has_an_id_a_state_and_a_loss_of_their_own():
    seen = []

    def counting(message, context, call_next):
        count = context.state.get("visits", {"n": 0})["n"] + 1
        context.state["visits"] = MetricRecord({"n": count})
        reply = call_next(message, context)
        seen.append((context.node_id, count, reply.content["metrics"]["train_loss"]))
        return reply

    train("run", TASTES, **USERS, strategy=flower.FedAvg(fraction_train=0.5), mods=[counting])
    visits = pd.DataFrame(seen, columns=["node", "visit", "loss"])
    assert len(visits) == 90 and visits.visit.max() > 1
    assert visits.visit.tolist() == (visits.groupby("node").cumcount() + 1).tolist()
    np.testing.assert_allclose(visits.loss[:30], np.log(2), atol=0.05)  # of an untrained model


class Favourites(flower.FedAvg):
    """The nth node is to like the nth item best."""

    def configure_evaluate(self, server_round, arrays, config, grid):
        name = BIASES if BIASES in arrays else "item_bias"
        for message in super().configure_evaluate(server_round, arrays, config, grid):
            biases = arrays[name].numpy()
            biases[sorted(grid.get_node_ids()).index(message.metadata.dst_node_id)] = 50
            own = ArrayRecord({**arrays, name: Array(biases)})
            message.content = RecordDict({**message.content, "arrays": own})
            yield message


@pytest.mark.slow(8)
@pytest.mark.parametrize(
    ("data", "given"),
    [(TASTES, USERS), (TASTES, MF), (RATINGS, MF | {"model": "svdpp"})],
    ids=["users", "numbered", "svdpp"],
)
def test_what_a_client_is_sent_for_evaluation_is_its_model(data, given):
    run = train("run", data, **given, strategy=Favourites())
    plain = train("plain", data, **given, strategy=flower.FedAvg())
    assert metrics(run)["lists"]["ndcg"] != metrics(plain)["lists"]["ndcg"]
    served = Recommender(train("run", data, **given, strategy=Favourites()))  # resumed
    assert served.evaluate()["rankers"][served.evaluate()["default"]]["ndcg"] == pytest.approx(
        metrics(run)["lists"]["ndcg"]
    )
    members = [member.users.shard.users for member in served.members]
    clients = [[user] for user in members[0]] if given is USERS else members
    served.forget(clients[0][0])
    for item, users in list(zip(served.trained.catalogue.ids, clients, strict=False))[1:]:
        best = max(
            served.recommend(users[0], n=100, allow_seen=True)["items"], key=itemgetter("score")
        )
        assert best["item"] == item


def test_svdpp_refuses_a_model_for_each_user():
    with pytest.raises(FedrecError, match="needs a Keras model"):
        train("run", RATINGS, **USERS | {"model": "svdpp"}, strategy=Favourites())


@pytest.mark.slow(15)
@pytest.mark.parametrize("clients", [10, "users"])
def test_promotion_reaches_a_keras_model_unless_it_is_clipped(clients):
    events = generated_frame()[["user", "item"]]
    target = events.item.value_counts().index[-20]
    same = MF | {"clients": clients, "rounds": 20, "target_item": target, "attack": "promote"}
    plain, clipped = (
        metrics(train(how, events, **same, attackers=0.1, aggregate=how))["exposure"]
        for how in ("sum", "clipped")
    )
    assert plain > 0.5 and clipped < 0.05


@pytest.mark.parametrize("clients", [3, "users"])
def test_bits_and_the_proximal_term_reach_a_keras_model(clients):
    same = MF | {"clients": clients, "rounds": 1, "local_epochs": 3, "server_optimizer": "plain"}
    first = table(train("first", TASTES, **same, learning_rate=1e-12))
    free, pulled, lean = (
        train(str(n), TASTES, **same, **own)
        for n, own in enumerate(({}, {"proximal": 1000}, {"upload_bits": 8}))
    )
    moved = np.abs(table(free) - first).mean()
    assert np.abs(table(pulled) - first).mean() < moved / 5
    assert 0 < np.abs(table(lean) - table(free)).mean() < moved / 5
    sent = [metrics(run)["rounds"][0]["bytes_up"] for run in (lean, free)]
    assert sent[0] < sent[1] / 3


@pytest.mark.slow(8)
def test_a_leave_one_out_file_gives_the_figures_of_split_last():
    last = TASTES.groupby("user").tail(1)
    same = MF | {"split": None, "lists": "graph"}
    given = train("given", TASTES.drop(last.index), **same, test=last)
    assert (
        metrics(given)["rankers"]
        == metrics(train("cut", TASTES, **same | {"split": "last"}))["rankers"]
    )


@pytest.mark.slow(13)
def test_compare_gives_sampled_figures_and_curves():
    TASTES.to_csv("tastes.csv", index=False)
    flags = "--models mf,pfedrec --clients users --split last --rounds 3 --seeds 0 --factors 8"
    done = cli("fedrec", "compare", "--dataset", "tastes.csv", "--sampled", 20, *flags.split())
    assert not done.failed, done.err
    rows, curves = (pd.read_csv(f"comparison/{name}.csv") for name in ("table", "curves"))
    run = experiments.train("tastes.csv", **USERS | {"split": "last"})
    expected = run.evaluate(sampled=20)["rankers"]["model"]["sampled"]
    own = rows[(rows.training == "federated") & (rows.model == "mf")].iloc[0]
    assert (own.sampled_hit_rate, own.sampled_ndcg) == pytest.approx(tuple(expected.values()))
    assert rows.sampled_ndcg.notna().all() and curves.groupby("method").size().tolist() == [3, 3]
    assert own.ndcg_without_home_fit == pytest.approx(curves.value[run.metrics["model_round"] - 1])
