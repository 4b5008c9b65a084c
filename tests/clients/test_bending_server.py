"""Nodes against servers that bend the protocol."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clients import dispatch, finishing
from clients.context import Context
from clients.node import Node, Refusal
from experiments.simulation.driver import simulate
from fedrec import FedrecError, Recommender
from fedrec.federation import checks
from fedrec.federation.protocol import BadRequest, Packet, digest_of, unpack
from fedrec.graph import build
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from server.guard.job import GuardJob
from tests.clients.deployed import PLAIN, PUBLIC, TASKS, Exchange, ask, config_of, deployed, nodes
from tests.support import generated_orders, metrics, train_with

pytestmark = pytest.mark.usefixtures("node_files")


def test_a_sum_of_different_requests_is_noise():
    run = deployed("run", lists="off")
    real, blank = (
        {"basis": np.full((160, 2), v, np.float32), "degrees": np.full(160, 30.0)} for v in (0.1, 0)
    )

    def total(*requests):
        exchange = Exchange(run)
        uploads = [exchange.upload(n, "lists.basis", each) for n, each in enumerate(requests)]
        return np.abs(sum(uploads).view(np.int64) / 2.0**24)

    assert 0 < total(real, real, real).max() < 10
    assert np.median(total(real, blank, blank)) > 1e9


def test_a_request_that_fails_on_one_nodes_data_looks_like_any_other():
    pd.read_csv("0.csv").query("item != 1").to_csv("0.csv", index=False)
    exchange, basis = Exchange(deployed("run", lists="off")), np.zeros((160, 2), np.float32)
    basis[0] = 1e14  # too large to upload, for a node that has item 1
    request = {"basis": basis, "degrees": np.ones(160)}
    uploads = [exchange.upload(node, "lists.basis", request) for node in range(3)]
    assert len({each.shape for each in uploads}) == 1
    assert np.median(np.abs(sum(uploads).view(np.int64))) > 2**60


def test_an_earlier_request_cannot_empty_a_nodes_rows():
    asked = nodes()

    def client(message, context):
        if (request := unpack(message.content))["task"] == "describe":
            request["settings"]["test_size"] = 0.99
            message.content["text"]["config"] = json.dumps(request.config)
        return asked(message, context)

    bent = train_with(client, "bent", "sample", **PUBLIC, lists="off", exact=True)
    assert metrics(bent)["train_ratings"] == metrics(deployed("run", lists="off"))["train_ratings"]


def test_the_server_hears_only_the_total_of_what_does_not_fit(caplog):
    table = pd.read_csv("0.csv")
    table.assign(item=table.item.where(table.index > 9, 900 + table.index)).to_csv(
        "0.csv", index=False
    )
    run = deployed("run", lists="off", test_size=0, min_users=1)
    assert RunFolder(run).server.read("model")["counts"].sum() == 5990
    assert {"900", "909"} <= set(ClientStore(RunFolder(Path("node-0/runs/run"))).catalogue().ids)
    with pytest.raises(FedrecError, match="of the nodes' ratings are outside their scale"):
        deployed("narrow", scale="1,4")


def test_a_node_that_was_given_other_files_uploads_nothing(said):
    asked = nodes()

    def client(message, context):
        request = unpack(message.content)
        if request["task"] == "blend.sizes" and context.node_config["partition-id"] == 0:
            files = RunFolder(Path("node-0/runs/run")).public()
            graph = files.read("lists.graph")
            files.write("lists.graph", graph | {"spectrum": 0 * graph["spectrum"]})
        return asked(message, context)

    with pytest.raises(FedrecError, match="could not make its upload"):
        train_with(
            client,
            "run",
            "sample",
            items="items.csv",
            scale="0.5,5",
            rounds=1,
            factors=4,
            exact=True,
        )
    assert "not the one that the request names" in said.text


def test_a_finish_that_fails_on_one_nodes_rows_does_not_show_in_its_next_reply(monkeypatch):
    run, finish = deployed("run", lists="off"), finishing._write_blend
    monkeypatch.setattr(finishing, "_write_blend", lambda c: finish(c) if c.index else 1 / 0)
    exchange, model = Exchange(run), RunFolder(run).server.read("model")
    files = {"files": {"model": digest_of(None, model)}, "sources": {"model": "model"}}
    evaluate = {"round": 1, "rankers": ["rating"], "items": 160, "rated": True, "sum": 1}
    replies = []
    for node in range(3):
        assert exchange.ask(node, "finish", round=1, blend=[], **files) == Packet()
        replies.append(exchange.ask(node, "evaluate", roster=exchange.roster, **evaluate).config)
    assert replies[0] == replies[1] == replies[2]
    assert [Path(f"node-{n}/runs/run/evaluation.npz").exists() for n in range(3)] == [0, 1, 1]


@pytest.mark.slow(8)
def test_tables_that_break_only_some_nodes_lists_get_the_same_reply_from_all():
    pd.read_csv("0.csv").query("item != 1").to_csv("0.csv", index=False)
    run = deployed("run", epsilon=1)
    model, graph = map(RunFolder(run).server.read, ("model", "graph"))
    model["item_factors"][0], graph["spectrum"] = 1e14, graph["spectrum"][:-1]
    files = {"model": digest_of(None, model), "graph": digest_of(None, graph)}
    asked = {"files": files, "sources": {name: name for name in files}, "round": 99, "blend": []}
    for node in range(3):
        for name, arrays in (("model", model), ("graph", graph)):
            RunFolder(Path(f"node-{node}/runs/run")).public().write(name, arrays)
        assert ask(run, "finish", node=node, **asked) == Packet()
        with pytest.raises(Refusal, match="does not know the request"):
            ask(run, "done", node=node)
        assert Recommender(f"node-{node}/current").recommend("person-3")["items"]


def honest_requests():
    """The last request of each kind that a node was sent, in runs that use every task."""
    found, asked = {}, nodes(others=PLAIN, **PLAIN)

    def client(message, context):
        request = unpack(message.content)
        if request["task"] in TASKS and context.node_config["partition-id"] == 0:
            found[request["task"]] = request
        return asked(message, context)

    return found, client


def spoilt(array, fault):
    if fault == "short":
        return array[:-1] if array.ndim else array[None]
    if fault == "kind":
        return array.astype(np.float16)
    changed = array.copy()
    changed.flat[-1:] = {"f": {"wild": np.nan, "large": np.inf}, "i": {"wild": -7, "large": 10**8}}[
        array.dtype.kind
    ][fault]
    return changed


@pytest.mark.slow(25)
def test_every_task_refuses_spoilt_requests_and_the_node_lives(monkeypatch):

    monkeypatch.setattr(build, "CORE_ITEMS", 50)
    (found, client), public = (
        honest_requests(),
        {"items": "items.csv", "rounds": 1, "lists": "graph", "secure": False},
    )
    rated = public | {"scale": "0.5,5", "factors": 4}
    for n in range(3):
        pd.read_csv(f"{n}.csv").assign(time=lambda t: 1e9 + 9999 * t.index).to_csv(
            f"{n}.csv", index=False
        )
    run = train_with(
        client,
        "rated",
        "sample",
        model="integrated",
        time_effects=True,
        aggregate="clipped",
        **rated,
    )
    simulate(
        GuardJob(
            RunFolder(run),
            {"generations": 1, "population": 4, "relevant": 4, "paper_baselines": True},
        ),
        3,
        client=client,
    )
    train_with(client, "bayes", "sample", **rated | {"strategy": "bayes", "lists": "off"})
    train_with(client, "private", "sample", epsilon=3, **rated | {"secure": True})
    for n, part in generated_orders().groupby(lambda row: row // 1700):
        part.assign(user=part.user + f"-{n}").to_csv(f"{min(n, 2)}.csv", index=False)
    train_with(client, "shop", "sample", repeats="yes", **public)
    of_keras = {"model.update", "model.errors", "model.keep"}
    simulated = {"exposure", "flower.players"}
    assert TASKS.keys() - found.keys() == {"fedavg.errors", "misfit", *simulated, *of_keras}

    def answer(config, arrays):
        return dispatch.answer(Context(Node(config_of(0, **PLAIN)), Packet(config, arrays)), {})

    for request in found.values():
        for name, array in [each for each in request.arrays.items() if each[0] != "round"]:
            for fault in (
                ("wild", "large", "kind") if array.size and array.dtype.kind in "fi" else ()
            ):
                with pytest.raises(BadRequest):
                    answer(request.config, request.arrays | {name: spoilt(array, fault)})

    @settings(max_examples=400)
    @given(st.sampled_from(sorted(found)), st.data())
    def fuzz(task, data):
        config, arrays = dict(found[task].config), dict(found[task].arrays)
        name = data.draw(
            st.sampled_from(sorted({*arrays, *config} - {"run", "run_id", "session", "task"}))
        )
        if name in arrays:
            arrays[name] = data.draw(
                st.sampled_from([spoilt(arrays[name], "short"), arrays[name].T, arrays[name][None]])
            )
        else:
            config[name] = data.draw(
                st.sampled_from([-1, 0, 10**12, np.nan, "x", None, [], [10**9, 10**9]])
            )
        try:
            reply = answer(config, arrays)
        except Exception:  # any refusal will do; a crash would end this process
            return
        assert all(np.isfinite(each).all() for each in reply.arrays.values())

    fuzz()


def test_a_published_file_is_checked_before_it_is_kept():
    run = deployed("run", lists="off")
    for name, arrays, error in (
        ("graph", {"core": np.array([160]), "dense": np.zeros((1, 1))}, BadRequest),
        ("signals", {"a/starts": np.zeros(161, int), "a/partners": np.array([9999])}, BadRequest),
        ("lists.weights-private", {}, Refusal),
    ):
        np.savez("file.npz", **arrays)
        with pytest.raises(error):
            ask(
                run,
                "receive",
                {},
                None,
                {"piece": np.fromfile("file.npz", np.uint8)},
                name=name,
                offset=0,
                last=True,
            )
    assert not Path("node-0/runs/run/graph.npz").exists()


def test_an_empty_data_file_is_a_message():
    Path("1.csv").write_text("")
    with pytest.raises(FedrecError, match="client 1: it could not read"):
        deployed("run", timeout=1)


@pytest.mark.parametrize(("secure", "clients"), [(True, 3), (False, 10**6)])
def test_no_server_counts_each_members_users_through_the_masks(secure, clients):
    def ask(secure, clients):
        known = checks.Known(10, Settings(clients=3, secure=secure), checks.tables)
        checks.check_request(Packet({"clients": clients}), known, TASKS["flower.players"].receives)

    ask(False, 3)
    with pytest.raises(BadRequest):
        ask(secure, clients)
