"""The default search's fitness, its measures, its plainer formulas and its reasons."""

from random import Random

import numpy as np
import pytest

from fedrec import Recommender
from fedrec.data.own_items import OwnData, OwnItems
from fedrec.evaluation.lists import relevant_items, user_measures
from fedrec.guard.formulas.formula import parse, text
from fedrec.guard.formulas.rewriting import algebraic
from fedrec.guard.formulas.variation import Variation
from fedrec.guard.served import measures
from fedrec.guard.served.candidates import gather
from fedrec.guard.served.ranker import ServedRanker
from fedrec.guard.served.search import FormulaSearch
from fedrec.settings import GuardSettings
from tests.support import listed


@pytest.mark.parametrize("fixture", ["events_run", "titled_run"])
def test_fitness_scores_the_lists_that_recommend_gives(request, fixture):
    served = Recommender(request.getfixturevalue(fixture))
    ranker, shard = served.members.all[0].rankers["guard"], served.members.all[0].users.shard
    users, names = np.flatnonzero(relevant_items(shard).lengths), list(ranker.pool.terminals)
    relevant, lists = relevant_items(shard).take(users), np.full((len(users), 10), -1)
    candidates = gather(ranker.pool, shard.histories.take(users), names).marking(relevant)
    for n, user in enumerate(users):
        given = served.recommend(shard.users[user], n=40, ranker="guard", with_held_out=True)
        rows = np.array([served.trained.catalogue.rows[item] for item in listed(given)])
        # The one difference: in fitness, a tie goes against the held-out item.
        scores, wanted = [-e["score"] for e in given["items"]], np.isin(rows, relevant.of(n)[0])
        lists[n, : len(rows)] = rows[np.lexsort((wanted, scores))][:10]
    formulas, everyone = (
        [ranker.tree, *Variation(names, 9, Random(0)).ramped_half_and_half(20)],
        np.arange(len(users)),
    )
    fitness = candidates.ndcg(formulas, everyone, relevant.lengths, 10)
    np.testing.assert_allclose(fitness[:, 0], user_measures(lists, relevant, 10)[:, 1], atol=1e-6)
    assert fitness[:, 0].mean() > 0.05
    traits = measures.ItemTraits.of(
        OwnData(OwnItems.all_of(ranker.pool.signals.catalogue), shard), ranker.pool.signals
    )
    sums = {
        k: np.zeros(shape)
        for k, shape in measures.shapes(len(formulas), len(traits.novelty)).items()
    }
    measures.add_measures(sums, candidates, formulas, everyone, relevant.lengths, traits, 10)
    for n, formula in enumerate(formulas):  # many of these are full of ties
        lists = candidates.ranked(formula, 10)[0]
        recall, ndcg, hit = user_measures(lists, relevant, 10).T
        np.testing.assert_allclose(fitness[:, n], ndcg, atol=1e-6)
        cosines = np.einsum("uad,ubd->uab", *[traits.directions[lists]] * 2)[
            :, ~np.eye(10, dtype=bool)
        ]
        novelty = np.average(traits.novelty[lists], 1, 0.85 ** np.arange(10))
        expected = np.sum(
            [ndcg, novelty, 1 - cosines.mean(1), recall, recall * relevant.lengths / 10, hit], 1
        )
        np.testing.assert_allclose(sums["sums"][n], expected, rtol=1e-4, atol=1e-5)
        assert (
            sums["listed"][n].tolist()
            == np.bincount(lists.ravel(), minlength=len(traits.novelty)).tolist()
        )


def test_powers_are_folded_and_a_part_that_costs_nothing_is_dropped():
    folded = algebraic(parse("a * (a * (a * a) * b + b)", "ab"))
    assert len(folded) <= 9 and "pow(a, " in text(folded)
    search = FormulaSearch(GuardSettings(), ["a", "b", "c"])
    search.populations = {"seeded": [winner := parse("a * pow(b, 0.4321) + c * 0.0123", "abc")]}
    search.fitness = {winner: 1.0}

    def score(formulas, _):
        return np.array([1.0 if {"a", "b", "pow"} <= set(each) else 0.9 for each in formulas])

    assert text(search.plainest(score)).count(" ") <= 3 and "c" not in search.plainest(score)


@pytest.mark.parametrize(
    "formula", ["graph_by_date * rising + follows", "(content + graph) * trending"]
)
def test_removing_the_signal_that_a_reason_names_lowers_the_item_most(shop_run, formula):
    member = Recommender(shop_run).members.all[0]
    ranker, titles, named = (
        ServedRanker(formula, member.rankers["guard"].pool),
        member.trained.catalogue.titles,
        set(),
    )
    for user in range(20):
        history = member.users.shard.histories.take(np.array([user]))
        candidates = gather(ranker.pool, history, ranker.names)
        items, table = candidates.rows.items, candidates.table(0)
        best, places = np.argsort(-ranker.apply(table))[:5], {}
        for row, name in enumerate(ranker.names):
            without = table.copy()
            without[row] = np.median(table[row])
            scores = ranker.apply(without)
            places[name] = (scores >= scores[best, None]).sum(1)
        for n, reason in enumerate(ranker.reasons(history, items[best], titles)):
            block, worst = ranker.block(history), max(each[n] for each in places.values())
            causes = [name for name, each in places.items() if each[n] == worst]
            assert reason in [
                block.terminals[c].reasons(block, items[best[[n]]], titles)[0] for c in causes
            ]
            named |= set(causes)
    assert len(named) > 1


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("graph / pow(popularity, 9)", "Less well known"),
        ("graph * pow(popularity, 9)", "Popular with"),
        ("graph / pow(trending, 9)", "Goes with"),
    ],
)
def test_an_item_that_a_low_value_raised_is_not_said_to_have_a_high_one(shop_run, formula, words):
    member = Recommender(shop_run).members.all[0]
    ranker = ServedRanker(formula, member.rankers["guard"].pool)
    history = member.users.shard.histories.take(np.array([0]))
    first = ranker.best(history, 1, history.rows).items[0]
    [reason] = ranker.reasons(history, first, member.trained.catalogue.titles)
    assert reason.text.startswith(words)
