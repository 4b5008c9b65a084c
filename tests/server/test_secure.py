import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from clients import dispatch
from clients.context import Context
from clients.node import Node
from fedrec import FedrecError, SumTask
from fedrec.federation import masking, participant
from fedrec.federation.packing import FixedPoint, Packing
from fedrec.federation.participant import ProtocolError
from fedrec.federation.protocol import BadUpload, Packet
from server.secure import Advertised, SecureSum
from tests.support import assert_same_model, metrics, train

SIZE = 4096
TASK = SumTask("upload", lambda request: {"x": (SIZE,)}, None, "")
LAYOUT = FixedPoint({"x": (SIZE,)}, Packing(), 5)
STEPS = ["secure.keys", "secure.share", "upload", "secure.reveal"]


@pytest.fixture(autouse=True)
def seeded_secrets(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(masking, "new_secret", lambda: random.bytes(16))


class Clients:
    """Five clients; client c uploads c + 0.5 in every cell. `lost` says who goes at which step."""

    def __init__(self, lost=()):
        self.lost, self.memory, self.said = dict(lost), [{} for _ in range(5)], {}
        self.ahead, self.steps = Advertised(), []

    def ask(self, task, requests, dropped):
        self.steps.append(task)
        for client, packet in requests.items():
            memory, node = self.memory[client], Node({"partition-id": client})
            context = Context(node, Packet(packet.config | {"task": task, "session": ""}))
            if task == "upload":
                context.asked = lambda: "the same"
                reply = dispatch._masked(TASK, context, memory, {"x": np.full(SIZE, client + 0.5)})
            else:
                reply = dispatch.answer(context, memory)
            self.said[task, client] = reply
            if self.lost.get(client) == task:
                dropped[client] = "lost"
            else:
                yield client, reply

    def run(self):
        self.server = SecureSum(self.ask, list(range(5)), 0, {}, self.ahead, True)
        return self.server.run("upload", Packet(), {"x": (SIZE,)})


def is_uniform(vector):
    return chisquare(np.bincount(vector.view(np.uint8), minlength=256)).pvalue > 1e-9


@pytest.mark.parametrize("first", STEPS)
@pytest.mark.parametrize("second", STEPS)
def test_dropouts_at_any_steps_leave_the_right_sum(first, second):
    lost = {1: first, 3: second}
    sums, members = Clients(lost).run()
    assert members == [c for c in range(5) if lost.get(c, STEPS[-1]) == STEPS[-1]]
    assert (sums["x"] == sum(c + 0.5 for c in members)).all()


@pytest.mark.parametrize("step", STEPS)
def test_below_the_threshold_there_is_no_sum(step):
    assert Clients(dict.fromkeys(range(3), step)).run() == ({}, [])


def test_an_upload_is_uniform_and_its_mask_is_never_used_again():
    clients, seen = Clients({0: "secure.reveal"}), []
    for _ in range(2):
        clients.run()
        seen.append(clients.said["upload", 2].arrays["masked"])
    assert is_uniform(seen[0]) and is_uniform(seen[0] - seen[1])
    assert not is_uniform(LAYOUT.encoded({"x": np.full(SIZE, 2.5)}, 0))
    with pytest.raises(ProtocolError):
        participant.mask(clients.memory[2], clients.server.exchange, {}, seen[0], "")


def test_an_upload_that_comes_after_its_sender_was_declared_lost_stays_hidden():
    clients = Clients({4: "upload"})
    clients.run()
    late, exchange = clients.said["upload", 4].arrays["masked"], clients.server.exchange
    shares = {
        c: bytes.fromhex(clients.said["secure.reveal", c].config["shares"]["4"]) for c in range(3)
    }
    key = masking.private_key(masking.join_secret(shares))
    for other in range(4):
        public = clients.said["secure.keys", other].config["keys"][1]
        masking.apply_mask(
            late, masking.agree(key, public), clients.said["upload", 4]["binding"], add=True
        )
    assert is_uniform(late)
    with pytest.raises(ProtocolError):
        participant.reveal(clients.memory[0], exchange, list("01234"), {})
    # Only the sender's own mask was left, which shows that the pairwise ones were truly removed.
    masking.apply_mask(late, bytes.fromhex(clients.memory[4]["own_mask"]), exchange, add=False)
    assert (LAYOUT.decoded(late)["x"] == 4.5).all()


@pytest.mark.parametrize("value", [1e11, -1e11, np.nan])
def test_a_value_out_of_range_is_an_error(value):
    with pytest.raises(BadUpload):
        LAYOUT.encoded({"x": np.array([1, value])}, 0)


def test_a_secure_run_gives_the_plain_model_and_no_client_figures(small_run, ratings_file):
    run = train("run", ratings_file, rounds=8, secure=True)
    assert_same_model(run, small_run, tolerance=1e-5)
    assert metrics(run)["clients"] == [] and metrics(run / "clients" / "0")["rmse"] > 0
    with pytest.raises(FedrecError, match="three clients"):
        train("two", ratings_file, clients=2, secure=True)


def test_a_second_sum_needs_two_messages():
    clients = Clients()
    assert (clients.run()[0]["x"] == clients.run()[0]["x"]).all()
    assert clients.steps == STEPS + STEPS[2:]


@given(st.binary(min_size=16, max_size=16), st.permutations(range(9)), st.integers(3, 9))
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, order, threshold):
    shares = masking.split_secret(secret, threshold, 9)
    assert masking.join_secret({n: shares[n] for n in order[:threshold]}) == secret
    assert masking.join_secret({n: shares[n] for n in order[: threshold - 1]}) != secret
