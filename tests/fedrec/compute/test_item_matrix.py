import numpy as np
import pytest

from fedrec import Recommender
from fedrec.compute import item_matrix
from fedrec.compute.arrays import Rows
from fedrec.compute.item_matrix import ItemMatrix, dense_arrays
from fedrec.store.run import RunFolder
from tests.support import generated_events, train


@pytest.mark.parametrize("users", [1, 3, 400])  # one row, a few, and enough to copy strips out
def test_a_table_of_bytes_is_within_half_a_unit_and_is_read_as_it_is_stored(users):
    random, items = np.random.default_rng(0), 1200
    core = np.sort(random.permutation(items)[:1100]).astype(np.int32)
    table = (random.normal(size=(1100, 1100)) * random.random((1100, 1))).astype(np.float32)
    table[7] = 0
    matrix, whole = ItemMatrix(dense_arrays(core, table), items), np.zeros((items, items))
    whole[np.ix_(core, core)] = rounded = matrix.dense_values()
    assert matrix.arrays["dense"].nbytes == table.size
    assert (np.abs(rounded - table) <= np.abs(table).max(1, keepdims=True) / 253).all()
    taken = np.array([random.permutation(items)[:30] for _ in range(users)])
    weights = random.random(taken.shape)
    expected = np.einsum("uk,uki->ui", weights, whole[taken])
    np.testing.assert_allclose(matrix.apply(Rows.of_table(taken, weights)), expected, atol=1e-4)
    cells = matrix.cells(taken[0], np.arange(items))
    np.testing.assert_allclose(cells, whole[taken[0]], atol=1e-6)


def test_a_run_with_tables_of_bytes_lists_and_explains_as_one_with_floats(monkeypatch):
    exact = Recommender(train("exact", generated_events()))
    monkeypatch.setattr(item_matrix, "EXACT_ITEMS", 0)
    rounded = Recommender(run := train("rounded", generated_events()))
    assert RunFolder(run).server.read("signals")["follows/ridge/dense"].dtype == np.int8
    for name in ("blend", "alone", "graph"):
        ours, theirs = (each.evaluate()["rankers"][name]["ndcg"] for each in (rounded, exact))
        assert ours == pytest.approx(theirs, rel=0.02)
