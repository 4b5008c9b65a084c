"""Signals of order and time, and the true histories that they get."""

import shutil

import numpy as np
import pandas as pd
import pytest

from experiments.simulation.pooled import pooled_data
from fedrec import Recommender
from fedrec.all_signals import BUILT_IN, build_signals, signals_from
from fedrec.compute.arrays import Rows
from fedrec.graph import build
from fedrec.guard.terminals import NOT_TERMINALS
from fedrec.signals.follows import NEXT_PENALTY
from tests.support import generated_events, generated_items, train

DAY = 86_400


def validation_terminals(table, **settings):
    table.to_csv("events.csv", index=False)
    generated_items(150).to_csv("items.csv", index=False)
    pooled = pooled_data(dataset="events.csv", items="items.csv", **settings).holding_out(
        "validation"
    )
    signals = signals_from(pooled.catalogue, {})
    part = np.array(["one step" if build.CORE_ITEMS < 9 else "ease"])
    signals.earlier = {"graph": {"mix": np.ones(1), "mix_names": part}}
    build_signals(pooled, signals, [name for name in BUILT_IN if name not in NOT_TERMINALS])
    return (
        {name: signals[name].values(pooled.shard.histories) for name in signals.names},
        pooled,
        signals,
    )


@pytest.mark.parametrize("core", [4096, 5])
def test_moving_or_changing_a_later_event_changes_no_terminal(monkeypatch, core):
    monkeypatch.setattr(build, "CORE_ITEMS", core)
    table = generated_events()
    later = table.groupby("user").time.rank(ascending=False) <= 2
    later &= table.groupby("user").time.transform("size") > 2
    changed = table.assign(
        time=table.time + later * 86_400 * 500, item=table.item.where(~later, "7")
    )
    (one, *_), (other, *_) = (validation_terminals(each, split="last") for each in (table, changed))
    assert len(one) >= 13
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)
    earlier = table.assign(time=table.time - (table.index % 7 == 0) * 86_400 * 30)
    moved = validation_terminals(earlier, split="last")[0]
    assert not any(
        np.allclose(one[name], moved[name]) for name in ("follows", "graph_recent", "trending")
    )


@pytest.mark.parametrize("core", [4096, 5])
def test_what_follows_what_equals_a_direct_count(monkeypatch, core):
    monkeypatch.setattr(build, "CORE_ITEMS", core)
    _, pooled, signals = validation_terminals(generated_events(), split="last")
    histories, follows, damped, nexts = pooled.shard.histories, np.zeros((150, 150)), [], []
    table = pd.DataFrame(
        {"user": histories.rows.owners, "item": histories.rows.items, "time": histories.times}
    )
    for items in table.sort_values("time").groupby("user").item.agg(list):
        for place in range(1, len(items)):
            damped.append(np.zeros(150))
            damped[-1][items[:place][::-1][:16]] = 0.8 ** np.arange(min(place, 16))
            nexts.append(np.eye(150)[items[place]])
    follows, everything = np.transpose(damped) @ nexts, np.arange(150)
    np.testing.assert_allclose(
        signals["follows"].matrix.cells(everything, everything),
        follows / (signals.counts[:, None] + 10),
        atol=1e-4,
    )
    np.testing.assert_allclose(
        signals["after"].matrix.cells(everything, everything), np.log1p(follows), atol=1e-3
    )
    np.testing.assert_allclose(
        signals["before"].matrix.cells(everything, everything), np.log1p(follows.T), atol=1e-3
    )
    if core > 150:
        gram = np.transpose(damped) @ damped
        penalty = NEXT_PENALTY * (gram.diagonal() @ gram.diagonal() + 1) / (gram.trace() + 1)
        expected = np.linalg.solve(gram + penalty * np.eye(150), follows)
        np.testing.assert_allclose(
            signals["next_item"].matrix.apply(Rows.of_table(everything[:, None])),
            expected,
            atol=1e-4,
        )


def test_events_stay_in_order_with_their_repeats():
    rows = [("u", item, time) for item, time in zip("CABAD", (9, 1, 2, 3, 3), strict=True)]
    table = pd.DataFrame(rows, columns=["user", "item", "time"])
    served = Recommender(train("run", table, clients=1, test_size=0, ties="file"))
    shard, signals = served.members.all[0].users.shard, served.trained.signals
    assert "".join("ABCD"[item] for item in shard.train.items) == "ABADC"
    assert shard.histories.events.rows.items.tolist() == shard.train.items.tolist()
    steps = np.expm1(signals["after"].matrix.cells(np.arange(4), np.arange(4)))
    assert steps[1, 0] > 0 and steps[0, 0] > 0 and steps[2].sum() == 0


def test_newer_events_weigh_more_and_trending_reads_the_newest_period():
    old, new = (
        [(f"{item}{n}", item, 1e9 + DAY * day) for n in range(20)]
        for item, day in (("old", 0), ("new", 50))
    )
    both = [("u", "old", 1e9), ("u", "between", 1e9 + 20 * DAY), ("u", "new", 1e9 + 50 * DAY)]
    table = pd.DataFrame(old + new + both, columns=["user", "item", "time"])
    served = Recommender(train("run", table, clients=1, test_size=0))
    signals, users, rows = (
        served.trained.signals,
        served.members.all[0].users,
        served.trained.catalogue.rows,
    )
    history, by_age = (
        users.shard.histories.take(np.array([users.rows["u"]])),
        [rows[n] for n in ("old", "between", "new")],
    )
    for name in ("graph_recent", "graph_last", "graph_by_date", "follows", "next_item"):
        weights = signals[name].weights(history)[by_age]
        assert weights[0] < weights[1] < weights[2] == 1, name
    trending = signals["trending"].values(history)
    assert trending[rows["new"]] == 1 and trending[rows["old"]] < 0.05


def test_the_default_list_knows_what_comes_next_and_a_live_event_moves_it(events_run):
    served = Recommender(shutil.copytree(events_run, "run"))
    measured = served.evaluate()["rankers"]
    assert measured["blend"]["ndcg"] > 1.3 * measured["graph"]["ndcg"]
    lists = []
    for user, items in (("up", (40, 100)), ("down", (100, 40))):
        served.add(
            [
                {"user": user, "item": i, "time": 1_605_000_000 + 86_400 * n}
                for n, i in enumerate(items)
            ]
        )
        lists.append(served.recommend(user, ranker="blend")["items"])
    near = [sum(0 < int(each["item"]) - 100 < 20 for each in entries) for entries in lists]
    assert near[0] > near[1]
    entries = served.recommend("person-2", ranker="blend")["items"]
    assert any(each["reason"].startswith("Often chosen after") for each in entries)
