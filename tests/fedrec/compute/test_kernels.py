import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Rows
from fedrec.compute.sparse import dense_product, product_on, weighted_sums
from fedrec.compute.top_n import largest_outside, top_items
from tests.support import random_problem

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 120), st.sampled_from([3, 1000]), st.sampled_from([100, 1000]))
def test_top_items_is_a_stable_sort_of_the_open_items(seed, n, levels, width):
    random, excluded = np.random.default_rng(seed), random_problem(seed, items=100)[1]
    scores, preferred = (
        random.integers(levels, size=(7, width)).astype(np.float32),
        random.random(width) < 0.3,
    )
    scores[:, ::9] = -np.inf
    for user, found in enumerate(top_items(scores, excluded, preferred, n)):
        items = [i for i in range(width) if i not in excluded.of(user)[0] and i % 9]
        expected = sorted(items, key=lambda i, row=scores[user]: (not preferred[i], -row[i]))[:n]
        assert found.tolist() == expected + [-1] * (len(found) - len(expected))


@given(seeds)
def test_the_largest_score_leaves_out_the_excluded_and_is_positive(seed):
    excluded = random_problem(seed)[1]
    scores = np.random.default_rng(seed).normal(-1, 1, (7, 12)).astype(np.float32)
    expected = np.where(excluded.matrix(12).toarray() != 0, 0, scores).max(1).clip(1e-9)
    np.testing.assert_allclose(largest_outside(scores, excluded)[:, 0], expected)


@given(seeds)
def test_weighted_sums_are_the_product_for_many_users_and_for_one(seed):
    rows, table = random_problem(seed)[1], np.random.default_rng(seed).normal(size=(12, 5))
    expected = rows.matrix(12) @ table
    alone = [weighted_sums(rows.view(slice(n, n + 1)), table)[0] for n in range(rows.user_count)]
    for found in (weighted_sums(rows, table), alone):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@given(seeds)
def test_sparse_products_equal_dense_ones(seed):
    rows = random_problem(seed)[1]
    dense, cells = rows.matrix(12).toarray(), np.random.default_rng(seed).integers(12, size=(12, 4))
    gram = dense.T @ dense
    np.testing.assert_allclose(dense_product(rows.by_item(12), rows, 12), gram)
    found = product_on(rows.by_item(12), rows, Rows.of_table(cells), 12)
    np.testing.assert_allclose(found, np.take_along_axis(gram, cells, 1).ravel())
    np.testing.assert_allclose(
        pair_tables.unpack(pair_tables.products(rows, np.arange(12), 12)), gram
    )
