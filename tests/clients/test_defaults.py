"""A deployment's members, masks and checks. test_noise.py has what it does with no flag."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import RecordDict

from clients.config import read_node
from clients.deployment.launch import check_node
from experiments.simulation.driver import simulate
from experiments.simulation.grid import FIRST_NODE, LocalGrid
from fedrec import FedrecError
from fedrec.deployment import credentials
from fedrec.deployment.credentials import fingerprint
from fedrec.models.svdpp import private
from fedrec.store.run import RunFolder
from server import roll_call, transport
from server.job import TrainingJob
from tests.clients.deployed import (
    PUBLIC,
    deployed,
    identities,
    nodes,
    unmasked,
    write_node_json,
)
from tests.support import assert_same_model, cli, metrics, train, train_with, unpacked

pytestmark = pytest.mark.usefixtures("node_files")
QUICK = {"lists": "off"}


def protections(node=0):
    listed = cli("fedrec", "federation", "uploads", write_node_json(node), "--json").out
    return {each["protection"] for each in json.loads(listed)["uploads"]}


def trust(node, *flags):
    return cli("fedrec", "federation", "trust", write_node_json(node), *flags)


def test_an_exact_deployment_is_masked_and_gives_the_simulations_model():
    run = deployed("run", rounds=3, **QUICK)
    assert protections() == {"masked among 3"}
    files = {"client_files": "0.csv,1.csv,2.csv", "rounds": 3, "min_users": 5}
    assert_same_model(run, train("simulated", "sample", **PUBLIC | QUICK | files), 1e-5)


def test_plain_uploads_need_the_flag_and_every_owners_consent():
    unmasked("run", **QUICK)
    assert protections() == {"none"}
    with pytest.raises(FedrecError, match=r"client 1, 2: .*allow-unmasked"):
        deployed("other", {"allow_unmasked": True}, secure=False)


def test_two_nodes_need_both_owners_consent():
    for node in range(2):
        Path(f"node-{node}/partners/{credentials.file_name(*identities(2))}.pub").unlink()
    consent, two = {"min_clients": 2}, {"clients": 2, **QUICK}
    with pytest.raises(FedrecError, match="client 1: with two nodes, masks hide nothing from"):
        deployed("run", consent, **two)
    deployed("run", consent, others=consent, **two)
    assert protections() == {"masked among 2"}
    assert "not from the partner" in cli("fedrec", "federation", "init", "f", "--nodes", 2).err


def test_init_gives_each_folder_its_partners_keys():
    assert not cli("fedrec", "federation", "init", "f", "--nodes", 4).failed
    everyone = {Path(f"f/node-{n}/node.pub").read_text() for n in range(4)}
    assert [read_node(Path(f"f/node-{n}")).partners.pinned() for n in range(4)] == [everyone] * 4


def test_a_node_keeps_the_partners_that_it_first_sees_and_a_change_needs_trust(caplog):
    shutil.rmtree("node-0/partners")
    assert trust(0).failed
    deployed("first", **QUICK)
    before = fingerprint(*identities())
    assert before in trust(0).out and before in trust(1).out
    credentials.write_node_key(Path("node-2"))
    Path("node-2/partners").rename("unused")
    for _ in range(2):
        with pytest.raises(FedrecError, match=r"client 0, 1: .*fedrec federation trust"):
            deployed("second", **QUICK)
    assert trust(0, "--fingerprint", before).failed and "NEW" in trust(0, "--show").out
    unasked = trust(0)  # there is no terminal
    assert f"{fingerprint(*identities(2))}  NEW" in unasked.out and "LEAVES" in unasked.out
    assert unasked.failed and "--fingerprint" in unasked.err and "NEW" in trust(0, "--show").out
    assert not trust(0, "--fingerprint", fingerprint(*identities())).failed
    with pytest.raises(FedrecError, match="client 1: "):
        deployed("second", **QUICK)
    assert not trust(1, "--fingerprint", fingerprint(*identities())).failed
    assert metrics(deployed("second", **QUICK))["rmse"]


@pytest.fixture
def away(monkeypatch):
    """The numbers of the nodes that are switched off."""
    numbers = set()
    monkeypatch.setattr(roll_call, "GRACE_SECONDS", 0)
    monkeypatch.setattr(
        LocalGrid,
        "get_node_ids",
        lambda grid: [node for node in grid.contexts if node - FIRST_NODE not in numbers],
    )
    return numbers


def test_a_node_that_is_away_at_the_start_is_left_out_only_if_the_others_allow(away):
    away.add(1)
    with pytest.raises(FedrecError, match=r"only 2 of 3 .*min-clients"):
        deployed("run", {"min_clients": 2}, timeout=0.3, **QUICK)
    fewer = {"policy": {"min_clients": 2}, "others": {"min_clients": 2}, **QUICK}
    run = deployed("run", **fewer)
    away.clear()
    deployed("run", resume=True, rounds=2, **fewer)
    assert RunFolder(run).record()["members"] == [0, 2] and len(metrics(run)["rounds"]) == 2
    assert not Path("node-1/runs").exists()


def with_admitted(name, numbers, clients, **policy):
    job = TrainingJob(RunFolder(Path(name)), PUBLIC | QUICK | {"exact": True, "timeout": 0.3})
    job.given |= {"clients": len(numbers)}
    job.admitted, job.export = identities(*numbers), lambda run: None
    simulate(job, clients, client=nodes(None, policy, **policy))


def test_an_offer_lists_the_admitted_members_and_not_those_who_came(away):
    credentials.write_node_key(Path("node-3"))
    shutil.copy("0.csv", "3.csv")
    away.add(2)
    with pytest.raises(FedrecError, match="not among its partners"):
        with_admitted("run", range(4), 4, min_clients=3)
    shown = trust(0, "--show").out
    assert f"{fingerprint(*identities(2))}  partner" in shown and "LEAVES" not in shown
    assert f"{fingerprint(*identities(3))}  NEW" in shown


def test_a_revoked_member_is_marked_as_leaving_though_runs_go_on_without_it():
    revoked = credentials.write_node_key(Path("node-3"))
    for node in range(3):
        credentials.write_public_keys(Path(f"node-{node}/partners"), [revoked])
    with_admitted("run", range(3), 3, min_clients=3)
    assert f"{fingerprint(revoked)}  LEAVES" in trust(0, "--show").out


def test_a_node_that_stays_away_stops_the_run_and_nothing_is_lost(away):
    asked, same = nodes(), PUBLIC | QUICK | {"rounds": 4, "exact": True}

    def client(message, context):
        if unpacked(message)[0].get("round") == 2:
            away.add(2)
        return asked(message, context)

    with pytest.raises(FedrecError, match=r"needs node 2, .* --resume"):
        train_with(client, "run", "sample", **same, timeout=2)
    with pytest.raises(FedrecError, match=r"all 3 of its nodes, and \[2\]"):
        deployed("run", resume=True, **same, timeout=0.3)
    away.clear()
    assert RunFolder(Path("run")).progress() == "stopped, with 2 of 4 rounds done"
    assert_same_model(deployed("run", resume=True, **same, timeout=60), deployed("whole", **same))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"max-epsilom": 3}, '"max-epsilom". The nearest is "max-epsilon"'),
        ({"requires-secure": True}, 'nearest is "require-secure"'),
        ({"min-clients": "many"}, "min-clients many"),
        ({"allow-unmasked": True, "require-secure": True}, "contradicts"),
    ],
)
def test_a_wrong_key_stops_the_node(policy, message):
    done = cli("fedrec", "federation", "node", write_node_json(0, **policy))
    assert done.failed and message in done.err
    with pytest.raises(FedrecError, match="only 2 of 3"):
        deployed("run", policy, timeout=0.3)


def test_a_policy_outside_config_stops_the_node():
    file = Path(write_node_json(0), "node.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"max-epsilon": 1}))
    with pytest.raises(FedrecError, match='belongs inside "config"'):
        read_node(file.parent)


def test_epsilon_holds_against_the_server(ratings_file):
    spent = metrics(train("run", ratings_file, epsilon=10, **QUICK))["privacy"]
    assert spent["epsilon_against_server"] == spent["epsilon"] == pytest.approx(10, rel=1e-3)
    refused = cli("experiment", "--dataset", ratings_file, "--epsilon", 10, "--no-secure")
    assert refused.failed and "only under masks" in refused.err


@pytest.mark.parametrize(("clients", "share"), [(1, 1), (2, 1), (5, 0.5)])
def test_any_members_but_one_add_all_the_noise(ratings_file, monkeypatch, clients, share):
    monkeypatch.setattr(
        private, "clipped_sum", lambda *given, real=private.clipped_sum: 0 * real(*given)
    )
    run = train("run", ratings_file, epsilon=10, clients=clients, **QUICK)
    planned = private.plan(RunFolder(run).settings())
    own = np.load(run / f"clients/0/releases/{len(planned)}.npz")["release"]
    assert own.std() == pytest.approx(share * planned[-1].noise, rel=0.2)


def test_a_run_that_cannot_work_is_refused_when_it_is_submitted():
    assert not cli("fedrec", "federation", "init", "f").failed
    assert "--items" in cli("fedrec", "federation", "train", "f").err
    for flags in (["--model", "mf"], ["--strategy", "bayes"], ["--learning-rate", 0.1]):
        train = ["fedrec", "federation", "train", "f", "--items", "items.csv", *flags]
        assert "give --exact" in cli(*train).err
        assert "is not running" in cli(*train, "--exact").err
    assert "cannot be combined" in cli(*train[:6], "--exact", "--epsilon", 3).err


def test_a_node_checks_its_file_when_it_starts_and_never_joins_without_it():
    home = Path(write_node_json(0))
    check_node(home)
    pd.read_csv("0.csv").drop(columns="rating").to_csv("0.csv", index=False)
    with pytest.raises(FedrecError, match="Some nodes hold ratings and some events"):
        deployed("events", epsilon=3)
    assert not Path("node-0/ledger.json").exists()
    Path("0.csv").write_text("")
    with pytest.raises(FedrecError, match="node-0 cannot read its data"):
        check_node(home)


def test_a_request_that_was_lost_in_a_quick_restart_is_sent_again(monkeypatch):
    monkeypatch.setattr(transport, "GREETING_SECONDS", 0)
    pull, lost = LocalGrid.pull_messages, set()

    def losing(grid, ids):
        if lost.intersection(ids):
            return []
        replies = pull(grid, [each for each in ids if each in grid._queued | grid._started])
        if replies and "masked" in unpacked(replies[0])[1] and not lost:
            lost.update(ids)
            grid.contexts[FIRST_NODE].state = RecordDict()
            return []
        return replies

    monkeypatch.setattr(LocalGrid, "pull_messages", losing)
    assert metrics(deployed("run", **QUICK))["rmse"] and lost
