import numpy as np
import pandas as pd
import pytest

from fedrec import Recommender
from fedrec.compute.arrays import Rows
from fedrec.compute.item_matrix import ItemMatrix
from fedrec.federation import noise
from fedrec.graph import noised
from tests.support import train


def rows_of(table):
    rows = Rows.of_table(np.tile(np.arange(table.shape[1]), (len(table), 1)), table)
    return rows.where(rows.values != 0)


def test_the_pairs_are_those_of_centred_histories_and_use_all_of_a_users_length():
    random = np.random.default_rng(0)
    weights, history = random.uniform(1, 50, 30), (random.random(30) < 0.3).astype(np.float32)
    common, scaled = weights**0.75 / np.linalg.norm(weights**0.75), history * weights**-0.25
    centred = scaled - common * (common @ scaled)
    pairs = np.outer(centred, centred)[np.tril_indices(30, -1)]
    found = noised.pair_sum(rows_of(history[None]), weights)
    assert found == pytest.approx(pairs / np.linalg.norm(pairs), abs=1e-5)


@pytest.mark.parametrize("gap", [0, 1e-7, 1e-4, 1e-2, 0.3])
def test_a_history_that_is_nearly_the_average_one_keeps_the_bound(gap):
    history = 1 + gap * np.random.default_rng(0).normal(size=(1, 8))
    assert np.linalg.norm(noised.pair_sum(rows_of(history), np.full(8, 7.0))) <= 1


def test_a_pair_too_faint_for_an_eigenvector_is_kept_as_a_cell():
    size, random = 200, np.random.default_rng(0)
    memory = {"core": np.arange(size, dtype=np.int32), "basis": np.zeros((size, 4))}
    memory |= {"weights": np.full(size, 20.0), "weight_noise": np.array(1.0)}
    pairs, first = np.zeros((size, size)), np.arange(0, 40, 2)
    pairs[first + 1, first] = 7
    released = pairs[np.tril_indices(size, -1)] + random.normal(size=size * (size - 1) // 2)
    graph = noised.graph(memory["weights"], memory | noised.from_pairs(released, 1.0, memory))
    cells = ItemMatrix(graph, size).cells(first, np.arange(size))
    assert np.mean(cells.argmax(1) == first + 1) >= 0.9


def test_short_histories_get_a_larger_core():
    memory = {"weights": np.full(1000, 10.0), "weight_noise": 1.0, "total_weight": 1e4}
    assert [noised._core_size(memory | {"users": n}) for n in (1000, 4000)] == [599, 1000]


@pytest.mark.parametrize("users", [6, 120])
def test_the_blend_serves_and_lists_items_that_the_noised_graph_lacks(users, monkeypatch):
    """Each user has most of one group of items, and the core is far too small for all groups."""
    monkeypatch.setattr(noise.os, "urandom", np.random.default_rng(0).bytes)
    monkeypatch.setattr(noised, "_core_size", lambda memory: 4)
    random, groups = np.random.default_rng(0), max(users // 12, 2)
    rows = [
        (f"u{user}", f"g{user % groups}-{item}")
        for user in range(users)
        for item in random.choice(10, 7, replace=False)
    ]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv("r.csv", index=False)
    served = Recommender(train("run", "r.csv", epsilon=10, clients=1, feedback="events"))
    assert served.members.largest.rankers.default == "blend"
    lists = list(served.recommend_all(1, with_held_out=True))
    right = [e["items"][0]["item"].startswith(f"g{int(e['user'][1:]) % groups}-") for e in lists]
    assert np.mean(right) > 0.8
    blend, ids = served.members.largest.rankers["blend"], served.trained.signals.catalogue.ids
    assert all(blend.similar(item).max() > 0 for item in range(len(ids)))
