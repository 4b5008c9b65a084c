"""What leaves a client, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pytest

from clients.context import Context
from clients.dispatch import answer
from clients.node import Node, Refusal, SimulatedNode
from experiments import guard
from experiments.simulation.driver import simulate
from fedrec import FedrecError
from fedrec.federation.protocol import Packet
from fedrec.graph import build
from fedrec.registry import tasks_of
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from server.guard.job import GuardJob
from tests.clients.deployed import deployed
from tests.support import (
    generated_frame,
    generated_orders,
    metrics,
    snapshot,
    tapped,
    train,
    train_with,
    unpacked,
    weights,
)


@pytest.mark.parametrize("settings", [{}, {"strategy": "bayes"}, {"epsilon": 5}, {"secure": True}])
def test_no_message_holds_a_user_id_a_rating_or_a_user_factor(ratings_file, settings, monkeypatch):
    monkeypatch.setattr(build, "CORE_ITEMS", 120)  # so that the graph has all of its parts
    sent, tasks = [], set()
    if not settings:
        ratings_file = "timed.csv"
        generated_frame().assign(time=lambda t: 1e9 + 7919 * t.index % 10**7).to_csv(
            ratings_file, index=False
        )

    def record(client, request, reply):
        text = reply.content["text"]
        sent.append(
            ((text["config"] + text["layout"]).encode() + text["payload"], unpacked(reply)[1])
        )
        tasks.add(request["task"])

    run = train_with(tapped(record), "run", ratings_file, rounds=2, factors=4, **settings)
    if not settings:
        simulate(
            GuardJob(RunFolder(run), {"generations": 1, "relevant": 4, "paper_baselines": True}),
            3,
            client=tapped(record),
        )
        generated_orders().to_csv("orders.csv", index=False)
        train_with(tapped(record), "shop", "orders.csv", repeats="yes", rounds=2)
        unused = {
            "release",
            "release.pairs",
            "deviation_products",
            "fedavg.errors",
            "fedavg.votes",
            "exposure",
            "misfit",
            "periods",
        }
        unused |= {"model.update", "model.errors", "model.keep"}  # a Keras model's
        assert tasks >= tasks_of("fedavg").keys() - unused
    secrets, private_sizes = [b"person-", "person-".encode("utf-32-le")], set()
    for folder in (run / "clients").iterdir():
        shard = ClientStore(RunFolder(folder)).shard
        vectors = [
            np.load(folder / "users.npz")["vectors"],
            *(np.load(f)["factors"] for f in folder.glob("factors/*")),
        ]
        secrets += [row[:3].tobytes() for table in vectors for row in table if row[:3].all()]
        secrets += [
            rows.of(user)[1].tobytes()
            for rows in (shard.train, shard.stars)
            for user in range(50)
            if rows.lengths[user] > 12
        ]
        private_sizes |= {len(shard.users), len(shard.train.items), len(shard.test.items)}
    outside = b"".join([raw for raw, _ in sent] + list(snapshot(run / "server").values()))
    assert len(sent) > 20 and not [secret for secret in secrets if secret in outside]
    assert not private_sizes & {
        size for _, arrays in sent for array in arrays.values() for size in array.shape
    }
    assert (run / "clients" / "0").stat().st_mode & 0o077 == 0


def test_factors_survive_a_skipped_round_and_a_restart(tmp_path):
    for number in (1, 2):
        state = {"factors": np.full((2, 2), number)}
        ClientStore(RunFolder(tmp_path)).save_state("test", number, state)
    assert (ClientStore(RunFolder(tmp_path)).state_before("test", 5)["factors"] == 2).all()
    assert (ClientStore(RunFolder(tmp_path)).state_before("test", 2)["factors"] == 1).all()


def ask(run, task, arrays=None, memory=None, **config):
    record = json.loads((run / "run.json").read_text())
    header = {
        "run": str(run),
        "run_id": record["run_id"],
        "session": task,
        "task": task,
    }
    return answer(
        Context(
            SimulatedNode({"partition-id": 0, "num-partitions": 3}),
            Packet(header | config, arrays or {}),
        ),
        {} if memory is None else memory,
    )


def test_a_private_run_is_noisy_and_releases_nothing_more(ratings_file):
    run, twin = (train(name, ratings_file, epsilon=2) for name in "ab")
    assert not np.allclose(weights(run)["item_bias"], weights(twin)["item_bias"])
    assert 1.99 < metrics(run)["privacy"]["epsilon"] <= 2
    model = weights(run).arrays
    first = (run / "clients/0/releases/2.npz").read_bytes()
    memory = {}
    roster = [ask(run, "secure.key", memory=memory)["announcement"]]
    ask(run, "release", model, memory, round=2, shape=[160], roster=roster, sum=1)
    assert (run / "clients/0/releases/2.npz").read_bytes() == first
    for task, config in (
        ("release", {"round": 10}),
        ("counts", {"items": 160}),
        ("guard.census", {}),
    ):
        with pytest.raises(Refusal):
            ask(run, task, roster=[], **config)
    made = snapshot(run / "clients/0/releases")
    train(run, ratings_file)
    assert snapshot(run / "clients/0/releases") == made
    with pytest.raises(FedrecError, match="private run"):
        guard(run)


def test_a_secure_client_uploads_nothing_unmasked(ratings_file):
    with pytest.raises(Refusal, match="unmasked"):
        ask(train("run", ratings_file, secure=True, rounds=1), "counts", items=160)


def test_a_node_reads_only_its_own_files():
    node = Node({"data-path": "own.csv", "delimiter": ";"})
    own = node.own_settings(Settings(dataset="theirs", test="theirs"))
    assert (own.dataset, own.test, own.delimiter) == ("own.csv", None, ";")


def test_a_deployed_nodes_errors_stay_at_home(node_files):
    Path("0.csv").write_text("alice,1,3\nalice,2,secret\n")
    with pytest.raises(FedrecError, match="own log") as failure:
        deployed("run")
    assert "secret" not in str(failure.value)
