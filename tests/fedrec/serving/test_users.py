"""A served user's history, and the lists of many users at a time."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedrec import Recommender
from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import STARS
from fedrec.data.histories import Events, Histories
from fedrec.serving.users import _history
from fedrec.signals import scorer
from tests.support import generated_events, listed, train

ROWS = st.lists(
    st.tuples(st.integers(-1, 9), st.sampled_from([-1, 1, 2, 3]), st.integers(0, 5)), max_size=4
)


def columns(rows):
    items, values, times = np.array(rows).reshape(-1, 3).T
    return items.astype(np.int32), values.astype(np.float32), times.astype(float)


@given(ROWS, ROWS, st.sampled_from([None, STARS]))
def test_the_short_way_to_a_history_gives_what_the_general_one_does(trained, live, scale):
    items, values, times = columns(trained + live)
    expected = Histories.of(Events(Rows.single(items, values), times).sorted_by(times), scale)
    found = _history([columns(trained), columns(live)], scale)
    np.testing.assert_equal([*found.rows, found.times], [*expected.rows, expected.times])
    np.testing.assert_equal(found.log and [*found.log.rows], expected.log and [*expected.log.rows])


def test_lists_that_are_made_in_many_blocks_are_each_their_own_users(monkeypatch):
    served = Recommender(train("run", generated_events(), clients=2))
    served.add([{"user": user, "item": "7"} for user in ("person-3", "new")])
    monkeypatch.setattr(scorer, "BLOCK_CELLS", 1000)
    lists = list(served.recommend_all(3))
    assert len(lists) == 201
    assert all(listed(each) == listed(served.recommend(each["user"], n=3)) for each in lists)
