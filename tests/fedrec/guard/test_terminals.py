"""Terminals and list metrics against slow, direct versions."""

import numpy as np
import pytest

from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.histories import Histories
from fedrec.data.shard import Shard
from fedrec.federation.local import Local
from fedrec.guard import terminals
from fedrec.guard.paper import context, tables
from fedrec.guard.paper.cases import Negatives
from fedrec.guard.paper.context import PeerBlock, Peers, Statistics
from fedrec.guard.paper.evaluator import Cases
from fedrec.guard.paper.terminals import BUILT_IN, paper_terminals
from fedrec.settings import GuardSettings, Settings
from tests.support import random_problem

USERS, ITEMS, NEAR = 25, 300, 4


@pytest.fixture
def peers(monkeypatch):
    for module in (tables, context):
        monkeypatch.setattr(module, "NEIGHBOURS", NEAR)
    monkeypatch.setattr(tables, "PURESVD_FACTORS", 3)
    model, stars = random_problem(0, users=USERS, items=ITEMS)
    # Ratings of any value, so that no two similarities tie; some are the top one.
    stars = stars.with_values(np.random.default_rng(0).uniform(1, 6, len(stars.items)).clip(1, 5))

    names = list(map(str, range(ITEMS)))
    catalogue = Catalogue(
        names, names, [[f"g{i % 3}", f"h{i % 2}"] for i in range(ITEMS)], [None] * ITEMS
    )
    shard = Shard(names[:USERS], stars, stars, Scale(1, 5))
    built = tables.build_tables(
        Local(Settings(), shard, catalogue), ITEMS, GuardSettings(ease_penalty=5)
    )
    return Peers(shard.stars, Statistics(model, built, catalogue))


def block_of(peers, users):
    histories = Histories(peers.stars.take(users), None, Scale(1, 5), users)
    return PeerBlock(histories, peers.statistics.catalogue, paper_terminals(), peers)


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1)


def nearest(weights, own):
    weights = np.where(np.arange(len(weights)) == own, 0, weights).clip(0)
    return np.where(weights >= np.sort(weights)[-NEAR], weights, 0)


def direct_terminals(peers, a):
    r = peers.stars.matrix(ITEMS).toarray().astype(float)
    rated, mu = r > 0, r[r > 0].mean()
    user_mean, item_mean = r.sum(1) / rated.sum(1), r.sum(0) / rated.sum(0)
    item_bias = ((r - mu) * rated).sum(0) / (rated.sum(0) + 5)
    user_bias = (r[a] - mu - item_bias)[rated[a]].sum() / (rated[a].sum() + 5)
    found = {
        "user_mean": user_mean[a],
        "item_mean": item_mean,
        "user_bias": user_bias,
        "item_bias": item_bias,
        "baseline": mu + user_bias + item_bias,
        "user_deviation": r[a, rated[a]].std(),
        "all_users": USERS,
        "all_items": ITEMS,
        "user_count": rated[a].sum(),
        "item_count": rated.sum(0),
    }
    centred = (r - user_mean[:, None]) * rated
    for name, rows in (("pearson", centred), ("midpoint", (r - 3) * rated), ("neighbour", r)):
        both = rated[a] & rated if name != "neighbour" else np.ones_like(rated)
        weights = nearest([cosine(rows[a, both[u]], rows[u, both[u]]) for u in range(USERS)], a)
        found |= {f"{name}_opinion": weights @ centred, f"{name}_support": weights @ rated}
    found["memory"] = user_mean[a] + weights @ centred / weights.sum()
    unit = r / np.linalg.norm(r, axis=0)
    alike = np.array([nearest(unit[:, i] @ unit, i) for i in range(ITEMS)])
    found |= {
        "item_opinion": alike @ ((r[a] - item_mean) * rated[a]),
        "item_support": alike @ rated[a],
    }
    scores = peers.vectors.score_all()
    weights = nearest(1 / (1 + np.abs(scores.clip(1, 5) - scores[a].clip(1, 5)).mean(1)), a)
    x, top = (r / 5) ** 3, np.linalg.svd(r)[2][:3]
    inverse = np.linalg.inv(x.T @ x + 5 * np.eye(ITEMS))
    genres = peers.statistics.catalogue.genre_table()[1]
    return found | {
        "svdpp": scores[a], "l1_vote": weights @ r / weights.sum(), "puresvd": r[a] @ top.T @ top,
        "ease": x[a] @ (np.eye(ITEMS) - inverse / inverse.diagonal()),
        "genre_match": [cosine(x[a] @ genres, row) for row in genres],
    }  # fmt: skip


def test_every_terminal(peers):
    users, names = np.array([2, 7]), list(BUILT_IN)
    wanted = Rows.group(
        np.repeat([0, 1], ITEMS), np.tile(np.arange(ITEMS), 2), np.zeros(2 * ITEMS), 2
    )
    values = terminals.terminal_values(block_of(peers, users), names, wanted)
    for user, table in zip(users, values.reshape(2, len(names), ITEMS), strict=True):
        expected = direct_terminals(peers, user)
        for name, row in zip(names, table, strict=True):
            np.testing.assert_allclose(
                row, np.broadcast_to(expected[name], ITEMS), atol=2e-3, err_msg=name
            )


def direct_figures(peers, scores, items):
    """One case; its target is the last item, and loses every tie."""
    r = peers.stars.matrix(ITEMS).toarray()
    top = sorted(range(len(items)), key=lambda n: -scores[n])[:20]
    listed, discount = items[top], 0.85 ** np.arange(len(top))
    spreads = []
    for k, item in enumerate(listed):
        others = [m for m in range(len(top)) if m != k]
        apart = [1 - cosine(1.0 * (r[:, item] == 5), 1.0 * (r[:, listed[m]] == 5)) for m in others]
        spreads.append(np.average(apart, weights=[0.85 ** (max(1, m - k) - 1) for m in others]))
    novelty = np.average(1 - (r[:, listed] > 0).mean(0), weights=discount)
    return np.array([len(items) - 1 in top, novelty, np.average(spreads, weights=discount)])


@pytest.mark.parametrize(("negatives", "levels"), [(8, 1000), (40, 5), (280, 12), (280, 1000)])
def test_hits_novelty_and_diversity(peers, negatives, levels):
    random = np.random.default_rng(negatives)
    items = random.permutation(ITEMS)[: negatives + 15].astype(np.int32)
    scores = random.integers(levels, size=len(items)).astype(np.float32)
    scores[-5:] += levels // 2
    cases = Cases(Negatives(np.array([0, len(items)]), items, np.array([negatives])), ["x"], scores)
    singles = ([*range(negatives), target] for target in range(negatives, len(items)))
    expected = sum(direct_figures(peers, scores[case], items[case]) for case in singles)
    np.testing.assert_allclose(
        cases.score([("x",)], tables.list_measures(peers.statistics.tables))[0], expected, atol=1e-4
    )


def test_constant_and_nan_formulas_never_hit(peers, monkeypatch):
    monkeypatch.setitem(terminals.added, "broken", lambda block: np.nan)
    candidates = Negatives(np.array([0, 200]), np.arange(200, dtype=np.int32), np.array([150]))
    block = block_of(peers, np.array([0]))
    cases = Cases(
        candidates, ["broken"], terminals.terminal_values(block, ["broken"], candidates.rows)
    )
    formulas = [(3.0,), ("broken",), ("/", "broken", "broken"), ("log", "broken")]
    assert not cases.score(formulas, tables.list_measures(peers.statistics.tables))[:, 0].any()
