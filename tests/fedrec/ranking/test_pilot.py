"""In a large catalogue, a pilot on a few users says whether the blend is worth fitting."""

import numpy as np
import pytest

from fedrec.ranking import weighing
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from tests.support import generated_events, train


def trained(name, monkeypatch, **settings):
    """Client 0's blend file, and the users for whom any client scored shared signals."""
    scored, make = [], weighing.validation_cases

    def counted(client, sides, *rest):
        cases = make(client, sides, *rest)
        scored.extend([int(cases["users"])] * ("shared" in sides))
        return cases

    with monkeypatch.context() as patch:
        patch.setattr(weighing, "validation_cases", counted)
        run = RunFolder(train(name, generated_events(), clients=2, **settings))
    return ClientStore(run.client(0)).read("blend"), scored


def with_a_pilot(monkeypatch):
    for name, value in (("MANY_ITEMS", 0), ("PILOT_USERS", 60), ("FEWEST_USERS", 0)):
        monkeypatch.setattr(weighing, name, value)


def test_a_run_that_needs_no_blend_stops_at_the_pilot_and_keeps_its_rival(monkeypatch):
    monkeypatch.setattr(weighing, "LEAST_GAIN", 10)
    whole, everyone = trained("whole", monkeypatch, split="random")
    with_a_pilot(monkeypatch)
    early, few = trained("early", monkeypatch, split="random")
    assert few == [30, 30] and min(everyone) > 60
    assert early["blend/terms"].tolist() == ["shared/graph/whole"]
    np.testing.assert_array_equal(early["alone/weights"], whole["alone/weights"])


def test_a_run_that_needs_a_blend_gets_the_same_after_a_pilot(monkeypatch):
    whole, _ = trained("whole", monkeypatch, split="last")
    with_a_pilot(monkeypatch)
    after, scored = trained("after", monkeypatch, split="last")
    assert scored[:2] == [30, 30] and len(after["blend/terms"]) > 1
    assert after["blend/weights"] == pytest.approx(whole["blend/weights"])
