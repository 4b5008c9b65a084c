"""Run folders, live data and ledgers of format 4 keep opening."""

import json
import tarfile

import pytest

from fedrec import Recommender
from tests.support import PROJECT, cli, listed

STORED = PROJECT / "tests" / "stored" / "format-4"


def unpack_format_4():
    with tarfile.open(STORED / "shop.tar.gz") as archive:
        archive.extractall(filter="tar")


@pytest.fixture(autouse=True)
def stored(in_scratch):
    unpack_format_4()


def test_the_stored_runs_give_the_same_lists():
    for case, items in json.loads((STORED / "expected.json").read_text()).items():
        run, user, ranker = case.split()
        assert listed(Recommender(run).recommend(user, n=3, ranker=ranker)) == items, case


@pytest.mark.parametrize("nights", [0, 1])
def test_its_live_data_is_whole_also_after_a_night(nights):
    for _ in range(nights):
        assert not cli("fedrec", "retrain", "current").failed
    served = Recommender("current")
    assert listed(served.recommend("live", where="price>90")) == ["new"]
    assert listed(served.recommend("live", where="price<1")) == ["4"]
    assert not served.recommend("live", only="3")["items"]
    assert [row["item"] for row in served.export("live")["history"]] == ["5"]
    assert "fallback" in served.recommend("north-2")


def test_its_node_retrains_at_home_and_keeps_its_ledger():
    before = json.loads(cli("fedrec", "federation", "ledger", "node-0", "--json").out)
    assert before["row_epsilon"] == before["epsilon"] == pytest.approx(10, rel=1e-3)
    assert not cli("fedrec", "retrain", "node-0/current").failed
    assert Recommender("node-0/current").export("live")["vector"]
