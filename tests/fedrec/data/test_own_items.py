"""The way between a member's rows and the catalogue's, against the same done with dicts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import STARS, Catalogue, Scale
from fedrec.data.own_items import OwnItems
from fedrec.data.shard import Shard

OWN, SHARED = (Catalogue.empty().including(ids) for ids in ("abcdef", "xyz"))


@given(
    st.lists(st.integers(-1, 2), min_size=6, max_size=6),
    st.dictionaries(st.tuples(st.integers(0, 2), st.integers(0, 5)), st.integers(1, 5), min_size=1),
    st.booleans(),
)
def test_a_shared_shard_holds_each_linked_row_and_no_other(links, table, rated):
    (users, items), values = np.array(sorted(table)).T, np.array([table[k] for k in sorted(table)])
    rows, times = Rows.group(users, items, values, 3), -np.arange(len(users), dtype=float)
    shard = Shard(list("uvw"), rows, rows, STARS if rated else None, times, values > 3)
    shared = OwnItems(OWN, np.array(links, np.int32), SHARED).shared_shard(shard)
    wanted = {}
    for (user, item), value in sorted(table.items(), reverse=True):  # oldest first
        if links[item] >= 0:
            wanted[user, links[item]] = value + (0 if rated else wanted.get((user, links[item]), 0))
    found = shared.histories.rows
    assert (
        dict(zip(zip(found.owners, found.items, strict=True), found.values, strict=True)) == wanted
    )
    assert (shared.validation == (shared.train.values > 3)).all()
    assert (shared.test.items >= 0).all()


@pytest.mark.parametrize(
    ("ratings", "scale"),
    [
        ([0.5, 5], (0.5, 5)),
        ([2, 10] * 50, (2, 10)),
        ([0, 10], (0, 10)),
        ([3, 5] * 50, (1, 5)),
        ([3, 4], (1, 5)),
        ([1, 4] * 50, (1, 4)),
        ([-1, 1], (-1, 1)),
    ],
)
def test_a_members_scale_allows_for_an_end_that_nobody_has_used(ratings, scale):
    assert Scale.of_member(np.array(ratings, np.float32)) == scale
