"""A node against a server of the test's own, which asks for less protection than the node
demands.
"""

import json
import shutil
from pathlib import Path

import pytest

from clients.deployment.launch import check_node
from clients.node import Node, Refusal
from experiments import guard
from experiments.simulation.driver import simulate
from fedrec import FedrecError, Recommender
from fedrec.federation.noise import epsilon_of
from fedrec.models.svdpp import private
from fedrec.store.node import NodeFolder
from fedrec.store.run import RunFolder
from server import roll_call
from server.guard.job import GuardJob
from tests.clients.deployed import (
    PLAIN,
    TASKS,
    Exchange,
    ask,
    config_of,
    deployed,
    nodes,
    unmasked,
    write_node_json,
)
from tests.support import cli, metrics

pytestmark = pytest.mark.usefixtures("node_files")


@pytest.mark.parametrize(
    ("policy", "settings", "reason"),
    [
        ({}, {"secure": False}, "allow-unmasked"),
        ({"require_secure": True}, {"secure": False}, "allow-unmasked"),
        ({"require_secure": False}, {"secure": False}, "allow-unmasked"),
        ({"allow_exact": False}, {}, "allow-exact"),
        ({"no_item_pairs": True}, {"epsilon": 3}, "--lists low-rank"),
        ({}, {"epsilon": 30}, "on some rows, and allows 25.*max-epsilon"),
        ({"min_clients": 4}, {}, "needs 4 members"),
        ({}, {"min_item_rows": 2}, "--min-item-rows .*in a simulation only"),
        ({"max_epsilon": 3}, {}, "epsilon of at most 3"),
        ({"max_epsilon": 3}, {"epsilon": 3, "delta": 0.5}, "would have spent"),
    ],
)
def test_a_run_with_less_protection_gets_no_upload(policy, settings, reason):
    sent = []
    with pytest.raises(FedrecError, match=reason):
        deployed("run", policy, sent, PLAIN, **settings)
    assert not sent and not Path("run").exists()


@pytest.mark.parametrize(
    "policy",
    [{}, {"allow_exact": False}, {"min_clients": 4}, {"max_epsilon": 3}, {"no_item_pairs": True}],
    ids=str,
)
def test_the_policy_holds_for_every_task_of_a_run_that_the_node_has_joined(policy):
    run = deployed("run") if policy else unmasked("run")
    before = NodeFolder(Path("node-0/runs")).uploads()
    assert {"fedavg", "lists.basis", "evaluate"} <= {each["task"] for each in before}
    assert not any(TASKS[each["task"]].item_pairs for each in before)
    asked = [
        name for name, task in TASKS.items() if task.item_pairs or "no_item_pairs" not in policy
    ]
    assert {name.split(".")[0] for name in asked} >= {"lists", "guard", "deviation_products"}
    for name in set(asked) - {"bayes"}:
        with pytest.raises(Refusal):
            ask(run, name, policy, round=1, roster=[])
    if "no_item_pairs" not in policy:
        with pytest.raises(
            FedrecError, match="client 0: (this node takes part only|it needs 4|it uploads)"
        ):
            simulate(GuardJob(RunFolder(run), {}), 3, client=nodes(None, PLAIN, **policy))
    assert NodeFolder(Path("node-0/runs")).uploads() == before


def test_the_ledger_adds_runs_up_and_a_repeat_is_free():
    policy, ledger = {"max_epsilon": 3}, Node(config_of(0)).ledger
    for name in ("first", "second"):
        deployed(name, policy, epsilon=2)
    assert (
        2.8 < (spent := epsilon_of((each["noise"] for each in ledger.entries().values()), 1e-5)) < 3
    )
    deployed("second", policy, epsilon=2, resume=True)
    with pytest.raises(FedrecError, match="over all its runs"):
        deployed("third", policy, epsilon=2)
    write_node_json(0, **policy)
    assert (
        json.loads(cli("fedrec", "federation", "ledger", "node-0", "--json").out)["epsilon"]
        == spent
    )
    assert "masked among 3, noised" in cli("fedrec", "federation", "uploads", "node-0").out
    assert (
        metrics("first")["rmse"] is None
        and Recommender("node-0/runs/first").recommend("person-3")["ranker"] == "blend"
    )


def test_a_release_is_refused_at_the_exit_if_too_little_noise_would_hide_it():
    run = deployed("run", epsilon=3)  # joined before the policy was set
    model = RunFolder(run).server.read("model")
    with pytest.raises(Refusal, match="would have spent"):
        Exchange(run, max_epsilon=2).upload(0, "release", model, round=1, shape=[2])
    record = Path("node-0/runs/run/run.json")
    record.write_text(record.read_text().replace('"clients": 3', '"clients": 3000'))
    with pytest.raises(Refusal, match="not as many as its clients"):
        ask(run, "release", arrays=model, round=1, shape=[2], roster=[])


def test_deleting_or_restoring_runs_gives_no_budget_back():
    policy = {"max_epsilon": 3}
    deployed("first", policy, epsilon=2.5, lists="off")
    shutil.rmtree("node-0/runs")
    with pytest.raises(FedrecError, match="over all its runs"):
        deployed("second", policy, epsilon=2.5, lists="off")


def test_a_ledger_among_the_runs_counts_and_moves_beside_the_key():
    deployed("first", epsilon=2.5, lists="off")
    spent = json.loads(Path("node-0/ledger.json").read_text())
    Path("node-0/ledger.json").rename("node-0/runs/.ledger.json")
    with pytest.raises(FedrecError, match="over all its runs"):
        deployed("second", {"max_epsilon": 3}, epsilon=2.5, lists="off")
    check_node(Path(write_node_json(0)))
    assert json.loads(Path("node-0/ledger.json").read_text()) == spent
    assert not Path("node-0/runs/.ledger.json").exists()


@pytest.mark.parametrize(
    "dies_in", ["clients.budget.Budget.charge", "clients.dispatch.check_upload"]
)
def test_the_ledger_survives_a_kill_between_noising_and_sending(monkeypatch, dies_in):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dies_in, die)
        deployed("run", epsilon=2)
    home, first = (
        NodeFolder(Path("node-0/runs")),
        Path("node-0/runs/run/releases/1.npz").read_bytes(),
    )
    ledger = Node(config_of(0)).ledger
    assert len(ledger.entries()) == dies_in.endswith("upload") and not home.uploads()
    run = deployed("run", epsilon=2, resume=True)
    assert Path("node-0/runs/run/releases/1.npz").read_bytes() == first
    assert sorted(each["noise"] for each in ledger.entries().values()) == pytest.approx(
        sorted(r.noise for r in private.plan(RunFolder(run).settings()))
    )


def test_a_nodes_next_run_takes_in_its_live_events_and_forgotten_users():
    deployed("first")
    served = Recommender("node-0/runs/first")
    served.add(
        [{"user": "new", "item": item, "rating": 5} for item in ("1", "2", "not listed yet")]
    )
    served.forget("person-3")
    deployed("second", test_size=0)
    later = Recommender("node-0/runs/second")
    assert len(later.export("new")["history"]) == 3 and later.export("new")["vector"]
    assert "fallback" in later.recommend("person-3")
    simulate(
        GuardJob(RunFolder(Path("second")), {"generations": 1, "population": 4}),
        3,
        client=nodes(no_item_pairs=True),
    )
    assert Recommender("node-0/runs/second").recommend("new", ranker="guard")["items"]
    chosen = RunFolder(Path("second")).read("guard")["choices"]["hits"]["validation"]
    assert chosen["recall"] > 0 and chosen["diversity"] > 0
    with pytest.raises(FedrecError, match="fedrec federation guard"):
        guard("second")


def test_a_version_mismatch_is_named(monkeypatch):
    monkeypatch.setattr(roll_call, "PROTOCOL", 99)
    with pytest.raises(FedrecError, match=r"node 0 speaks protocol 2 and the server 99"):
        deployed("run")
