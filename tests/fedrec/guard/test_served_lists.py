"""The default search's terminals and fitness."""

from random import Random

import numpy as np
import pandas as pd
import pytest

from experiments.simulation.direct import Direct
from fedrec import Recommender
from fedrec.compute.arrays import Rows
from fedrec.evaluation.lists import relevant_items, user_measures
from fedrec.guard import list_terminals, time_tables
from fedrec.guard.candidates import Candidates
from fedrec.guard.context import Block, Peers, Statistics
from fedrec.guard.terminals import terminal
from fedrec.guard.variation import Variation
from fedrec.lists import build
from fedrec.serving.snapshot import Snapshot
from fedrec.store.run import RunFolder
from tests.support import generated_events, generated_items, listed


@pytest.mark.parametrize("fixture", ["events_run", "titled_run"])
def test_fitness_scores_the_lists_that_recommend_gives(request, fixture):
    run = request.getfixturevalue(fixture)
    snapshot, served = Snapshot(RunFolder(run)), Recommender(run)
    client = snapshot.clients[0]
    ranker, relevant = snapshot.scorer("guard", client), relevant_items(client.shard)
    users, names = np.flatnonzero(relevant.lengths), list_terminals.available(ranker.statistics)
    relevant = relevant.take(users)
    candidates = Candidates.of(ranker.fold_in(client.shard.histories.take(users)), names).marking(
        relevant
    )
    lists = np.full((len(users), 10), -1)
    for n, user in enumerate(users):
        given = served.recommend(client.shard.users[user], n=40, ranker="guard", with_held_out=True)
        rows = np.array([snapshot.catalogue.rows[item] for item in listed(given)])
        # The one difference: in fitness, a tie goes against the held-out item.
        scores, wanted = [-e["score"] for e in given["items"]], np.isin(rows, relevant.of(n)[0])
        lists[n, : len(rows)] = rows[np.lexsort((wanted, scores))][:10]
    formulas = [ranker.formula, *Variation(names, 9, Random(0)).ramped_half_and_half(20)]
    fitness = candidates.ndcg(formulas, np.arange(len(users)), relevant.lengths, 10)
    np.testing.assert_allclose(fitness[:, 0], user_measures(lists, relevant, 10)[:, 1], atol=1e-6)
    for column, formula in zip(fitness.T, formulas, strict=True):  # many of these are full of ties
        np.testing.assert_allclose(
            column, user_measures(candidates.ranked(formula, 10)[0], relevant, 10)[:, 1], atol=1e-6
        )
    assert fitness[:, 0].mean() > 0.05


def validation_terminals(table, **settings):
    table.to_csv("events.csv", index=False)
    generated_items(150).to_csv("items.csv", index=False)
    pooled = Direct.load(dataset="events.csv", items="items.csv", **settings).holding_out(
        "validation"
    )
    graph = build.final_graph(
        pooled,
        150,
        {
            "mix": np.ones(1),
            "mix_names": np.array(["one step" if build.CORE_ITEMS < 9 else "ease"]),
        },
    )
    pooled.publish("graph", graph.arrays)
    statistics = Statistics(
        None, graph, time_tables.build_time_tables(pooled, graph, "graph"), pooled.catalogue
    )
    block = Block(Peers(pooled.shard.stars, statistics), pooled.shard.histories)
    return (
        {name: terminal(block, name) for name in list_terminals.available(statistics)},
        pooled,
        statistics,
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
    _, pooled, statistics = validation_terminals(generated_events(), split="last")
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
        statistics.follows.cells(everything, everything),
        follows / (statistics.counts[:, None] + 10),
        atol=1e-4,
    )
    if core > 150:
        gram = np.transpose(damped) @ damped
        penalty = (
            time_tables.NEXT_PENALTY * (gram.diagonal() @ gram.diagonal() + 1) / (gram.trace() + 1)
        )
        expected = np.linalg.solve(gram + penalty * np.eye(150), follows)
        np.testing.assert_allclose(
            statistics.next_item.apply(Rows.of_table(everything[:, None])), expected, atol=1e-4
        )
