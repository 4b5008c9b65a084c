import numpy as np
import pytest

from fedrec import Recommender
from fedrec.compute import item_matrix
from fedrec.compute.arrays import Rows
from fedrec.compute.item_matrix import ItemMatrix, dense_arrays, sparse_arrays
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


@pytest.mark.parametrize("users", [1, 100])
def test_a_sparse_table_and_a_basis_of_bytes_score_as_their_floats_do(users):
    random, items = np.random.default_rng(0), 700
    sizes = 10 ** random.uniform(-2, 2, (items, 1))  # so that each row needs its own unit
    table = random.normal(size=(items, items)) * (random.random((items, items)) < 0.02) * sizes
    table[[0, 350, -1]] = 0
    basis = (random.normal(size=(items, 16)) * sizes[::-1]).astype(np.float32)
    inward, spectrum = (random.random(size, np.float32) for size in (items, 16))
    sources, targets = table.nonzero()
    sparse = sparse_arrays(Rows.group(sources, targets, table[sources, targets], items))
    low_rank = item_matrix.rounded("basis", basis) | {"inward": inward, "spectrum": spectrum}
    assert sparse["partners"].nbytes + sparse["table"].nbytes == 3 * len(sources)
    assert low_rank["basis"].nbytes == basis.size
    taken = np.array([random.permutation(items)[:30] for _ in range(users)])
    weights, everything = random.random(taken.shape), np.arange(items)
    for arrays, exact in (
        (sparse, table),
        (low_rank, (inward[:, None] * basis * spectrum) @ basis.T),
    ):
        matrix = ItemMatrix(arrays, items)
        cells = matrix.cells(everything, everything)
        errors = np.linalg.norm(cells - exact, axis=1)
        assert (errors <= 0.02 * np.linalg.norm(exact, axis=1)).all()
        expected = np.einsum("uk,uki->ui", weights, cells[taken])
        scores = matrix.apply(Rows.of_table(taken, weights))
        np.testing.assert_allclose(scores, expected, atol=1e-5 * np.abs(expected).max())


def test_a_run_with_tables_of_bytes_lists_and_explains_as_one_with_floats(monkeypatch):
    exact = Recommender(train("exact", generated_events()))
    monkeypatch.setattr(item_matrix, "EXACT_ITEMS", 0)
    rounded = Recommender(run := train("rounded", generated_events()))
    assert RunFolder(run).server.read("signals")["follows/ridge/dense"].dtype == np.int8
    for name in ("cosine", "twins", "walk"):
        ours, theirs = (
            next(iter(each.members)).rankers.home.own[name] for each in (rounded, exact)
        )
        cells = [each.matrix.cells(np.arange(140), np.arange(140)) for each in (ours, theirs)]
        assert ours.matrix.arrays["table"].dtype == np.int8
        np.testing.assert_allclose(*cells, atol=0.02 * cells[1].max())
    for name in ("blend", "alone", "graph"):
        ours, theirs = (each.evaluate()["rankers"][name]["ndcg"] for each in (rounded, exact))
        assert ours == pytest.approx(theirs, rel=0.02)
