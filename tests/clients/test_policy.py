"""A node against a server of the test's own, which asks for less protection than the node
demands.
"""

import json
from pathlib import Path

import pytest

from clients.node import Refusal
from experiments import guard
from experiments.simulation.driver import simulate
from fedrec import FedrecError, Recommender
from fedrec.federation.noise import epsilon_of
from fedrec.store.node import NodeFolder
from fedrec.store.run import RunFolder
from fedrec.strategies import private
from server import enrolment
from server.guard.job import GuardJob
from tests.clients.deployed import TASKS, ask, config_of, deployed, nodes
from tests.support import cli, metrics

pytestmark = pytest.mark.usefixtures("node_files")


@pytest.mark.parametrize(
    ("policy", "settings", "reason"),
    [
        ({"require_secure": True}, {}, "only with secure"),
        ({"min_clients": 4}, {"secure": True}, "4 or more"),
        ({"max_epsilon": 3}, {"secure": True}, "epsilon of at most 3"),
        ({"max_epsilon": 3}, {"secure": True, "epsilon": 3, "delta": 0.5}, "would have spent"),
        ({"max_epsilon": 3}, {"epsilon": 3}, "only its own noise"),
    ],
)
def test_a_run_with_less_protection_gets_no_upload(policy, settings, reason):
    sent = []
    with pytest.raises(FedrecError, match=reason):
        deployed("run", policy, sent, **settings)
    assert not sent


@pytest.mark.parametrize(
    "policy",
    [{"require_secure": True}, {"min_clients": 4}, {"max_epsilon": 3}, {"no_item_pairs": True}],
    ids=str,
)
def test_the_policy_holds_for_every_task_of_a_run_that_the_node_has_joined(policy):
    run, before = deployed("run"), NodeFolder(Path("node-0/runs")).uploads()
    assert {"fedavg", "lists.basis", "evaluate"} <= {each["task"] for each in before}
    assert not any(TASKS[each["task"]].item_pairs for each in before)
    asked = [
        name for name, task in TASKS.items() if task.item_pairs or "no_item_pairs" not in policy
    ]
    assert {name.split(".")[0] for name in asked} >= {"lists", "guard", "deviation_products"}
    for name in set(asked) - {"bayes"}:
        with pytest.raises(Refusal):
            ask(run, name, policy, round=1)
    if "min_clients" in policy:
        with pytest.raises(Refusal, match="4 or more"):
            ask(run, "counts", policy, {"threshold": 3}, sealed={}, items=160)
    if "no_item_pairs" not in policy:
        with pytest.raises(FedrecError, match="this node takes part only"):
            simulate(GuardJob(RunFolder(run), {}), 3, client=nodes(**policy))
    assert NodeFolder(Path("node-0/runs")).uploads() == before


def test_the_ledger_adds_runs_up_and_a_repeat_is_free():
    policy, home = {"max_epsilon": 3}, NodeFolder(Path("node-0/runs"))
    for name in ("first", "second"):
        deployed(name, policy, secure=True, epsilon=2)
    assert 2.8 < (spent := epsilon_of((each["noise"] for each in home.ledger().values()), 1e-5)) < 3
    deployed("second", policy, secure=True, epsilon=2, resume=True)
    with pytest.raises(FedrecError, match="over all its runs"):
        deployed("third", policy, secure=True, epsilon=2)
    Path("node-0/node.json").write_text(
        json.dumps({"config": config_of(0, **policy) | {"runs-path": "runs"}})
    )
    assert (
        json.loads(cli("fedrec", "federation", "ledger", "node-0", "--json").out)["epsilon"]
        == spent
    )
    assert "masked among 3 or more, noised" in cli("fedrec", "federation", "uploads", "node-0").out
    assert (
        metrics("first")["rmse"] is None
        and Recommender("node-0/runs/first").recommend("person-3")["ranker"] == "graph"
    )


def test_a_server_that_overstates_the_clients_or_lowers_the_threshold_is_refused_at_the_exit():
    run = deployed("run", epsilon=3)  # unmasked, and joined before the policy was set
    model = RunFolder(run).server.read("model")
    with pytest.raises(Refusal, match="would have spent"):
        ask(run, "release", {"max_epsilon": 3}, arrays=model, round=1, shape=[2])
    record = Path("node-0/runs/run/run.json")
    record.write_text(record.read_text().replace('"clients": 3', '"clients": 3000'))
    with pytest.raises(Refusal, match="would have spent"):
        ask(
            run,
            "release",
            {"max_epsilon": 10},
            {"threshold": 3000, "keys": range(3000)},
            model,
            round=1,
            shape=[2],
            sealed={},
        )


@pytest.mark.parametrize(
    "dies_in", ["clients.policy.Policy.charge", "clients.dispatch.check_upload"]
)
def test_the_ledger_survives_a_kill_between_noising_and_sending(monkeypatch, dies_in):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dies_in, die)
        deployed("run", secure=True, epsilon=2)
    home, first = (
        NodeFolder(Path("node-0/runs")),
        Path("node-0/runs/run/releases/1.npz").read_bytes(),
    )
    assert len(home.ledger()) == dies_in.endswith("upload") and not home.uploads()
    run = deployed("run", secure=True, epsilon=2, resume=True)
    assert Path("node-0/runs/run/releases/1.npz").read_bytes() == first
    assert sorted(each["noise"] for each in home.ledger().values()) == pytest.approx(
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
    assert len(later.export("new")["history"]) == 2 and later.export("new")["vector"]
    assert "fallback" in later.recommend("person-3")
    simulate(
        GuardJob(RunFolder(Path("second")), {"generations": 1, "population": 4}),
        3,
        client=nodes(no_item_pairs=True),
    )
    assert Recommender("node-0/runs/second").recommend("new", ranker="guard")["items"]
    chosen = RunFolder(Path("second")).read("guard")["choices"]["hits"]["validation"]
    assert chosen["recall"] > 0 and chosen["diversity"] > 0
    with pytest.raises(FedrecError, match="on its nodes"):
        guard("second")


def test_a_version_mismatch_is_named(monkeypatch):
    monkeypatch.setattr(enrolment, "code_version", lambda: "9.9")
    with pytest.raises(FedrecError, match=r"runs fedrec 0\.1.*, and the server 9\.9"):
        deployed("run")
