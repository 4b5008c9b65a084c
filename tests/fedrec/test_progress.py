"""Naming a long step again."""

import queue

from fedrec import progress


def test_a_long_step_is_named_again_and_ever_more_rarely():
    told, now = [], 0
    steps = progress.Steps(told.append, clock=lambda: now)
    for now in range(100):
        if now in (8, 12):
            steps(f"step {now}")
        steps.remind()
    seconds = (5, 10, 15, 20, 25, 32, 40, 50, 63, 79)
    assert told == ["step 8", "step 12", *(f"step 12 ({each} s)" for each in seconds)]


def test_that_needs_no_call_from_the_step_itself(monkeypatch):
    monkeypatch.setattr(progress, "LEAST_SILENCE", 0.01)
    told = queue.Queue()
    with progress.telling_of_steps(told.put) as step:
        step("Reading")
        assert told.get() == "Reading" and told.get(timeout=60).startswith("Reading (")
