"""With no flag, nothing exact leaves a node, and no row is spent for ever."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clients import dispatch
from clients.context import Context, clear_caches
from clients.data import load_node
from clients.deployment.launch import check_node
from clients.node import Node, Refusal
from fedrec import FedrecError, Recommender
from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Histories
from fedrec.federation import noise
from fedrec.federation.protocol import Packet, unpack
from fedrec.models.svdpp import private
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from fedrec.strategies import resolve
from tests.clients.deployed import (
    NO_CONSENT,
    TASKS,
    Exchange,
    ask,
    config_of,
    nodes,
    noised,
    write_node_json,
)
from tests.clients.test_own_items import ITEMS, SECRET_ID, shops, sku
from tests.support import cli, generated_frame, metrics, train_with

pytestmark = pytest.mark.usefixtures("node_files")
FRESH = {"announcement", "binding", "start"}  # made of keys that are new in each run
RELEASES = {task.name for task in private.RELEASES}


def recorded_run(name, **settings):
    """Each request that node 0 got, with its reply."""
    messages, asked = [], nodes(None, NO_CONSENT, **NO_CONSENT)

    def client(message, context):
        reply = asked(message, context)
        if context.node_config["partition-id"] == 0:
            messages.append((unpack(message.content), unpack(reply.content)))
        return reply

    train_with(client, name, "sample", items="items.csv", **settings)
    return messages


def ledger(node=0):
    return json.loads(cli("fedrec", "federation", "ledger", write_node_json(node), "--json").out)


@pytest.mark.parametrize("columns", [["user", "item", "rating"], ["user", "item", "time"]])
def test_all_that_depends_on_a_nodes_rows_is_a_noised_release(columns):
    tables = [pd.read_csv(f"{n}.csv").assign(time=lambda t: 1e9 + t.index) for n in range(3)]
    for n, table in enumerate(tables):
        table[columns].to_csv(f"{n}.csv", index=False)
    table, seen = tables[0], []
    odd = table.assign(item=table.item.where(table.index > 0, 999), rating=table.rating * 3)
    for n, data in enumerate((table, odd, odd[:2], odd[:40])):
        data[columns].to_csv("0.csv", index=False)
        messages = recorded_run(f"run{n}")
        sent = [(request["task"], reply) for request, reply in messages]
        assert {task for task, reply in sent if reply.arrays} <= RELEASES
        seen.append(
            [
                (task, reply.config | dict.fromkeys(FRESH & reply.config.keys()))
                + tuple(array.shape for array in reply.arrays.values())
                for task, reply in sent
            ]
        )
    assert len(seen[0]) > 6 and all(each == seen[0] for each in seen)
    assert metrics("run0")["privacy"]["epsilon"] == pytest.approx(10, rel=1e-3)
    uploads = json.loads(cli("fedrec", "federation", "uploads", write_node_json(0), "--json").out)
    assert {each["protection"] for each in uploads["uploads"]} == {"masked among 3, noised"}
    assert Recommender("node-1/current").recommend("person-1")["ranker"] == "blend"


def test_what_is_uploaded_has_the_noise_of_two_honest_members(monkeypatch):
    exact = private.clipped_sum
    monkeypatch.setattr(private, "clipped_sum", lambda *given: 0 * exact(*given))
    monkeypatch.setattr(noise.os, "urandom", np.random.default_rng(0).bytes)
    run = noised("run")
    planned = private.plan(RunFolder(run).settings())
    number = [each.kind for each in planned].index("pairs") + 1
    honest = sum(np.load(f"node-{n}/runs/run/releases/{number}.npz")["release"] for n in (0, 1))
    assert honest.std() == pytest.approx(planned[number - 1].noise, rel=0.04)


def releases_of(rows, messages):
    """Node 0 joins the recorded run anew with these rows, and makes each release."""
    rows.to_csv("0.csv", index=False)
    shutil.rmtree("node-0/runs")
    Path("node-0/ledger.json").unlink(missing_ok=True)
    clear_caches()
    found, node = [], Node(config_of(0))
    for request, _ in messages:
        if request["task"] == "join":
            dispatch.answer(Context(node, request), {})
        elif request["task"] in RELEASES:
            found.append(TASKS[request["task"]].compute(Context(node, request), request)["release"])
    return found


@pytest.mark.parametrize("rated", [True, False])
def test_one_user_moves_each_release_by_at_most_one(rated, monkeypatch):
    """With own ids, an own scale, private items, and two own items that are one shared item."""
    tables = list(shops(rated).values())
    for n, rows in enumerate(tables):
        rows = rows.assign(time=1e9 + 999 * np.arange(len(rows)))
        tables[n] = rows.assign(rating=2 * rows.rating) if rated else rows
        tables[n].to_csv(f"{n}.csv", index=False)
    monkeypatch.setattr(private, "with_noise_share", lambda total, *_: total)
    messages, others = recorded_run("run"), tables[0]
    without, moves = releases_of(others, messages), []
    assert len(without) > 1 and all(np.linalg.norm(each) > 1 for each in without)
    titles = [*ITEMS.title, "Unheard of"]
    row = st.tuples(
        st.sampled_from([*(sku(0, n) for n in range(1, 161)), SECRET_ID, "new", "NEW-2"]),
        st.sampled_from(titles),
        st.sampled_from([-50, 1, 10, 660] if rated else [1]),
        st.sampled_from([1, 1e9, 1.2e9, 4e9]),
    )

    @settings(max_examples=12)
    @given(st.lists(row, min_size=1, max_size=120), st.booleans())
    def add(rows, first):
        user = pd.DataFrame(rows, columns=["item", "title", "rating", "time"]).assign(user="added")
        parts = [user[others.columns], others]
        with_them = releases_of(pd.concat(parts if first else parts[::-1]), messages)
        moves.extend(np.linalg.norm(a - b) for a, b in zip(with_them, without, strict=True))
        assert max(moves) <= 1 + 1e-6

    add()
    assert max(moves) > 0.3


def test_a_node_links_its_own_ids_by_the_titles_that_it_has_settled():
    for n, rows in enumerate(shops().values()):
        rows.to_csv(f"{n}.csv", index=False)
    noised("run")
    links = pd.read_csv("node-1/current/links.csv", dtype=str, index_col="item").shared
    assert links[sku(1, 7)] == "7" and links.notna().mean() > 0.9


def test_a_scale_is_settled_once_and_a_rating_outside_it_is_clipped(said):
    check_node(Path(write_node_json(0)))
    table = pd.read_csv("0.csv")
    table.assign(rating=table.rating.where(table.index > 0, 50)).to_csv("0.csv", index=False)
    noised("run", test_size=0)
    shard = ClientStore(RunFolder(Path("node-0/current"))).shard
    assert shard.scale.high == shard.train.values.max() == 5
    assert "such as 50 by user 'person-" in said.text


@pytest.mark.slow(19)
def test_a_fifth_run_uses_no_row_of_the_first(monkeypatch, said):
    rows, used, exact = pd.read_csv("0.csv").assign(time=1e9), [], private.clipped_sum
    for n in range(3):
        pd.read_csv(f"{n}.csv").assign(time=1e9).to_csv(f"{n}.csv", index=False)

    def noting(kind, arrays, histories, factors):
        used[-1].update(histories.times.round().tolist())
        return exact(kind, arrays, histories, factors)

    monkeypatch.setattr(private, "clipped_sum", noting)
    clock = [2e9]
    monkeypatch.setattr("clients.budget.time.time", lambda: clock[0])
    future = rows[:30].assign(user="early bird", time=3e9)
    for run in range(6):
        rows = pd.concat([rows, generated_frame(seed=run).assign(time=clock[0] + 512)])
        rows.loc[rows.time == clock[0] + 512, "user"] += f"-{run}"
        clock[0] += 1024
        pd.concat([rows, future]).to_csv("0.csv", index=False)
        used.append(set())
        noised(f"run{run}", test_size=0, lists="off")
    assert used[3] > used[0] and len(used[0]) == 2 and 3e9 not in set.union(*used)
    assert len(used[4]) == len(used[5]) == 4 and not used[4] & used[0] and not used[5] & used[1]
    assert "have used up their privacy budget" in said.text
    spent = ledger()
    assert 24 < spent["row_epsilon"] <= 25 == spent["max_row_epsilon"] < spent["epsilon"]


@pytest.mark.slow(8)
def test_a_fifth_run_with_no_new_rows_does_not_replace_the_served_tables(said):
    for n in range(3):
        pd.read_csv(f"{n}.csv").assign(time=1e9).to_csv(f"{n}.csv", index=False)
    for run in range(5):
        noised(f"run{run}", lists="off")
    assert RunFolder(Path("node-0/current")).record()["shared"]["name"] == "run3"
    assert "only 0 of this node's" in said.text and "too few rows left" in said.text


@pytest.mark.slow(8)
def test_rows_without_times_are_used_up_after_four_runs_and_the_remedy_works():
    for run in range(4):
        noised(f"run{run}", lists="off")
    spent = ledger()
    with pytest.raises(FedrecError, match="have no times, and their privacy budget is used up"):
        noised("fifth", lists="off")
    assert ledger() == spent
    more = {"max_epsilon": 30}
    assert metrics(noised("fifth", more, more, lists="off"))["privacy"]


def test_runs_that_were_all_joined_first_cannot_overspend_a_row():
    def joining_only(message, context, asked=nodes()):  # noqa: B008
        if unpack(message.content)["task"] == "secure.key":
            raise KeyboardInterrupt
        return asked(message, context)

    with pytest.raises(KeyboardInterrupt):
        train_with(joining_only, "held", "sample", items="items.csv", epsilon=20, lists="off")
    assert ledger()["epsilon"] == 0
    noised("other", epsilon=24.9, lists="off")
    model = RunFolder(Path("other")).server.read("model")
    with pytest.raises(Refusal, match="on some rows"):
        Exchange(Path("held")).upload(0, "release", model, round=2, shape=[160])


def test_the_server_can_neither_name_what_a_node_serves_nor_send_it_a_formula():
    run, replies = noised("run", lists="off"), set()
    served = Path("node-0/current").resolve()
    for name in (served.name, served.name.replace("2", "3"), "live-data"):
        request = Packet({"run": name, "run_id": "x", "session": "s", "task": "secure.key"})
        with pytest.raises(Refusal) as refusal:
            dispatch.answer(Context(Node(config_of(0)), request), {})
        replies.add(str(refusal.value))
    assert len(replies) == 1
    with pytest.raises(Refusal, match="takes no formula"):
        ask(run, "receive", name="ranker", offset=0, last=True)


def test_rows_outside_a_runs_window_and_guests_have_no_say_in_a_release():
    def released(old_rows, guests_rows):
        rows = [("a", item, 100 + item) for item in range(1, 6)]
        rows += [("a", 50 + n, n) for n in range(old_rows)] + [("a", 9, 999)]
        rows += [(f"u{n}", 7, 1) for n in range(6)] + [("0", 1, 150)] * guests_rows
        pd.DataFrame(rows, columns=["user", "item", "time"]).to_csv("0.csv", index=False)
        window, run = {"since": 100, "until": 200}, RunFolder(Path("none"))
        data = load_node(Node(config_of(0)), resolve({"epsilon": 1}), run, window).dataset
        catalogue = Catalogue.empty().including(map(str, range(99)))
        return data.shard(catalogue, None).releasable(window).train.items.tolist()

    assert released(0, 0) == released(20, 0) == released(20, 2) == [1, 2, 3, 4]


def test_a_tiny_weight_spoils_no_release():
    rows = Rows.single(np.array([1, 2]), np.array([1e-30, 1e-30]))
    arrays = {"core": np.arange(4), "counts": np.ones(4), "basis": np.eye(4, 2, dtype=np.float32)}
    for kind in ("pairs", "basis"):
        assert (
            np.linalg.norm(private.clipped_sum(kind, arrays, Histories(rows, None, None), 4)) <= 1
        )


def test_a_node_checks_its_links_against_the_catalogue_when_it_starts(said):
    noised("run", lists="off")
    Path("node-0/links.csv").write_text("item,shared\n1,nowhere\n")
    with pytest.raises(FedrecError, match="'nowhere' is not in the shared catalogue"):
        check_node(Path(write_node_json(0, links_path="links.csv")))
    noised("second", {"links_path": "node-0/links.csv"}, lists="off")
    store = ClientStore(RunFolder(Path("node-0/runs/second")))
    assert len(store.user_ids()) == 50 and "such as 'nowhere'" in store.record["notes"][-1]
