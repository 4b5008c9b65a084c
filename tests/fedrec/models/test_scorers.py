"""The contract that every Scorer keeps."""

import numpy as np
import pytest

from fedrec.compute.arrays import Rows
from fedrec.serving.snapshot import Snapshot
from fedrec.store.files import read_arrays, write_arrays
from fedrec.store.run import RunFolder

CASES = ["titled_run " + name for name in ("popularity", "rating", "graph", "guard")]
CASES += ["events_run graph", "events_run guard"]


@pytest.fixture(params=CASES)
def case(request):
    run, name = request.param.split()
    snapshot = Snapshot(RunFolder(request.getfixturevalue(run)))
    client = snapshot.clients[0]
    return snapshot.scorer(name, client), client.shard.histories.take(np.arange(6)), name


def scores(scorer, histories):
    return scorer.score(scorer.fold_in(histories))


def test_a_user_scores_the_same_alone_as_in_a_block(case):
    scorer, histories, _ = case
    block = scores(scorer, histories)
    assert block.shape == (6, len(scorer.counts)) and not np.isnan(block).any()
    np.testing.assert_allclose(
        scores(scorer, histories.take(np.array([4])))[0], block[4], rtol=1e-3, atol=1e-5
    )
    empty = scores(scorer, histories.where(np.zeros(len(histories.rows.items), bool)))
    assert np.isfinite(empty).any() and np.allclose(empty, empty[0])


def test_it_survives_a_file(case, tmp_path):
    scorer, histories, _ = case
    write_arrays(tmp_path / "scorer.npz", scorer.as_arrays())
    loaded = type(scorer).from_arrays(read_arrays(tmp_path / "scorer.npz"))
    np.testing.assert_array_equal(scores(loaded, histories), scores(scorer, histories))


def test_its_lists_are_its_best_scores_less_what_is_excluded(case):
    scorer, histories, name = case
    lists, table = (
        scorer.best(scorer.fold_in(histories), 5, histories.rows),
        scores(scorer, histories),
    )
    assert not Rows.of_table(lists.items).shares_pair_with(histories.rows).any()
    np.testing.assert_allclose(lists.scores, np.take_along_axis(table, lists.items, 1), rtol=1e-4)
    assert (np.diff(lists.scores) <= 0).all()
    if name != "guard":  # a formula ranks its candidates alone
        table[histories.rows.owners, histories.rows.items], table[:, ~scorer.preferred] = (
            -np.inf,
            -np.inf,
        )
        np.testing.assert_allclose(lists.scores, -np.sort(-table)[:, :5], rtol=1e-5)


def test_contributions_add_up_and_each_is_what_removing_its_entry_does(case):
    scorer, histories, name = case
    history = histories.take(np.array([1]))
    items = scorer.best(scorer.fold_in(history), 3, history.rows).items[0]
    whole, parts = scores(scorer, history)[0, items], scorer.split(scorer.fold_in(history), items)
    np.testing.assert_allclose(
        parts.baseline + parts.shares.sum(0) + parts.together, whole, rtol=1e-3, atol=1e-4
    )
    entries = np.arange(len(history.rows.items))
    assert parts.shares.shape == (len(entries), 3)
    for entry in (
        entries if name != "guard" else ()
    ):  # a formula's shares keep its terminals' scales
        without = scores(scorer, history.where(entries != entry))[0, items]
        np.testing.assert_allclose(parts.shares[entry], whole - without, atol=1e-3)
