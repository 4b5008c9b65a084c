"""A server that sends real nodes whatever it likes, with all but two of them on its side."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from clients.node import Node, Refusal
from fedrec import FedrecError
from fedrec.deployment import credentials
from fedrec.federation import masking
from fedrec.federation.masking import Announcement, Members, ProtocolError
from fedrec.store.run import RunFolder
from tests.clients.deployed import PUBLIC, Exchange, ask, config_of, deployed, identities, nodes
from tests.support import generated_frame, train_with

pytestmark = pytest.mark.usefixtures("node_files")
COUNTS = {"items": 160}


def test_naming_one_survivor_three_times_gets_nothing():
    exchange = Exchange(deployed("run", lists="off"))
    first, second, _ = exchange.roster
    with pytest.raises(ProtocolError, match="all of the run's members"):
        exchange.upload(1, "counts", roster=[first, second, second, second], **COUNTS)
    exchange.upload(1, "counts", **COUNTS)
    for step in ("secure.confirm", "secure.reveal", "secure.share"):
        with pytest.raises(Refusal, match="does not know the request"):
            exchange.ask(1, step, survivors=["0", "1", "1", "1"])


def test_two_stories_of_who_takes_part_get_nothing():
    run = deployed("run", lists="off")
    exchange = Exchange(run, min_clients=2)
    for node, story in ((0, [0, 2]), (1, [1, 2])):
        with pytest.raises(ProtocolError, match="all of the run's members"):
            exchange.upload(node, "counts", roster=[exchange.roster[n] for n in story], **COUNTS)
        with pytest.raises(Refusal, match="not those that it began with"):
            exchange.ask(node, "secure.key", members=identities(*story), client=0)


def test_a_copied_key_does_not_cancel_a_mask():
    memories = [{}, {}]
    low, middle = (masking.announce(memories[n], n, None) for n in range(2))
    vector = np.zeros(8, np.uint64)
    masking.mask(vector, memories[1], 1, None, [low, middle, low._replace(client=2)], 1, "")
    assert vector.all()


HONEST, MEMBERS, STRANGER = (0, 1), (0, 1, 2, 3), 4
SETS = st.sampled_from(
    [MEMBERS] * 6 + [(0, 1, 2), (0, 2, 3), (0, 1, 2, 2), (1, 0, 2, 3), (0, 4, 2, 3), (*MEMBERS, 4)]
)
POLICY = {"min_clients": 3}  # so that only the run's own members stand in the way of a smaller set


class Server(RuleBasedStateMachine):
    """Nodes 0 and 1 are honest. The server holds the keys of 2 and 3, and of a stranger.

    Every mask that an honest node applies is recorded, which no real server could do.
    """

    run = applied = None
    completed = 0

    def __init__(self):
        super().__init__()
        self.memories = {node: {} for node in HONEST}
        self.heard = {node: [] for node in HONEST}
        self.sent, self.uploads = [], {node: [] for node in HONEST}
        self.session, self.number = "first", 0
        for node in HONEST:
            self.announce(node, MEMBERS)
        self.own = {client: self._forged(client, client, MEMBERS) for client in (2, 3)}

    def _forged(self, client, signer, members):
        key = credentials.read_node_key(Path(f"node-{signer}/node.key"))
        run_id = RunFolder(self.run).record()["run_id"]
        return masking.announce({}, client, Members(run_id, identities(*members), key))

    def _ask(self, node, task, **config):
        self.sent.append((node, task, config))
        self.applied.clear()
        try:
            reply = ask(self.run, task, POLICY, self.memories[node], node=node, **config)
        except FedrecError:
            return
        if task == "secure.key":
            self.heard[node].append(reply["announcement"])
        else:
            self.uploads[node].append((config, list(self.applied)))

    @rule(node=st.sampled_from(HONEST), members=SETS)
    def announce(self, node, members):
        self._ask(node, "secure.key", members=identities(*members), session=self.session)

    @rule(node=st.sampled_from(HONEST))
    def restart(self, node):
        self.memories[node] = {}

    @rule()
    def resume(self):
        self.session, self.number = self.session + "+", 0
        for node in HONEST:
            self.announce(node, MEMBERS)

    @rule(data=st.data())
    def replay(self, data):
        node, task, config = data.draw(st.sampled_from(self.sent))
        self._ask(data.draw(st.sampled_from([node, node, 1 - node])), task, **config)

    def _sum(self, asked, roster, members, number, **more):
        for node in asked:
            config = {"roster": roster, "sum": number, "members": identities(*members)}
            self._ask(node, "counts", session=self.session, **config | COUNTS | more)

    def _latest(self):
        return [self.heard[0][-1], self.heard[1][-1], self.own[2], self.own[3]]

    @rule(step=st.sampled_from([1, 1, 0, -1, 0.5]))
    def sum_by_the_book(self, step):
        self.number += step
        self._sum(HONEST, self._latest(), MEMBERS, self.number)
        self.number = int(self.number)

    @rule(data=st.data(), node=st.sampled_from(HONEST), members=SETS)
    def bent_sum(self, data, node, members):
        roster, other = self._latest(), 1 - node
        bend = data.draw(
            st.sampled_from(["old", "forged", "copied", "short", "repeated", "long", "turned"])
        )
        if bend == "old":
            roster[other] = data.draw(st.sampled_from(self.heard[other]))
        elif bend == "forged":
            roster[other] = self._forged(other, data.draw(st.sampled_from([2, STRANGER])), members)
        elif bend == "copied":
            roster[2] = roster[other]._replace(client=2)
        elif bend == "short":
            del roster[data.draw(st.sampled_from([other, 3]))]
        elif bend == "repeated":
            roster[other] = roster[2]
        elif bend == "long":
            roster.append(self._forged(4, STRANGER, members))
        else:
            roster[:2] = roster[1]._replace(client=0), roster[0]._replace(client=1)
        self.number += 1
        client = data.draw(st.sampled_from([node, node, other]))
        self._sum([node], roster, members, self.number, client=client)

    @invariant()
    def no_mask_is_used_twice(self):
        for node in HONEST:
            masks = [mask[:2] for _, masks in self.uploads[node] for mask in masks]
            assert len(set(masks)) == len(masks)

    @invariant()
    def every_upload_is_part_of_a_sum_of_all_and_under_a_mask_that_the_server_lacks(self):
        for node in HONEST:
            for config, masks in self.uploads[node]:
                roster = [Announcement(*each) for each in config["roster"]]
                assert config["members"] == identities(*MEMBERS)
                assert [each.client for each in roster] == list(MEMBERS) and len(masks) == 3
                assert roster[1 - node].key in {each.key for each in self.heard[1 - node]}

    @invariant()
    def that_mask_cancels_only_against_the_other_nodes_answer_to_the_same_request(self):
        for (one, masks), (other, others) in product(*self.uploads.values()):
            if masks[0][:2] == others[0][:2]:
                assert one | {"client": None} == other | {"client": None}
                assert masks[0][2] != others[0][2]
                Server.completed += 1


def test_no_sequence_of_messages_reuses_a_mask_or_sums_over_another_set(monkeypatch):
    for node in (3, STRANGER):
        credentials.write_node_key(Path(f"node-{node}"))
    for node in MEMBERS:
        credentials.write_public_keys(Path(f"node-{node}/partners"), identities(*MEMBERS))
    generated_frame(seed=1).to_csv("3.csv", index=False)
    run = train_with(nodes(), "run", "sample", **PUBLIC, clients=4, lists="off", exact=True)
    applied, apply_mask = [], masking.apply_mask

    def recorded(vector, shared, purpose, add):
        applied.append((shared, purpose, add))
        apply_mask(vector, shared, purpose, add)

    monkeypatch.setattr(masking, "apply_mask", recorded)
    for name, value in (("run", run), ("applied", applied), ("completed", 0)):
        monkeypatch.setattr(Server, name, value)
    run_state_machine_as_test(
        Server, settings=settings(max_examples=25, stateful_step_count=20, phases=[Phase.generate])
    )
    assert Server.completed  # honest sums did go through


def test_a_run_that_has_no_members_on_record_gets_them_at_its_next_sum():
    run = deployed("run", lists="off")
    Path("node-0/runs/run/members.json").unlink()
    shutil.rmtree("node-0/partners")
    deployed("run", lists="off", resume=True, rounds=2)
    assert RunFolder(Path("node-0/runs/run")).read("members")["identities"] == identities()
    assert Node(config_of(0)).partners.pinned() == set(identities()) and run.exists()
