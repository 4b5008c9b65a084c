"""Run folders of format 2 keep opening."""

import json
import shutil

import pytest

from experiments.report.page import write_report
from fedrec import Recommender
from fedrec.store.run import RunFolder
from tests.support import PROJECT, listed, metrics, train

STORED = PROJECT / "tests" / "stored" / "format-2"


@pytest.mark.parametrize("kind", ["ratings", "events"])
def test_a_stored_run_opens_whole_and_resumes(kind):
    run = shutil.copytree(STORED / kind, "run")
    served, expected = Recommender(run), json.loads((STORED / "expected.json").read_text())[kind]
    for case, items in expected.items():
        user, ranker = case.split()
        assert listed(served.recommend(user, n=3, ranker=ranker)) == items, case
    assert listed(served.search("Comet (2020)")) == ["new"]
    assert "popular" in write_report(RunFolder(served.path)).read_text()
    train(run, STORED / f"{kind}.csv", items=STORED / "items.csv", clients=2)
    assert metrics(run)["lists"]["users"]
    assert "fallback" in Recommender(run).recommend("person-2")
    assert "fallback" not in Recommender(run).recommend("live")
