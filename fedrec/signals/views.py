"""Views of a history: ways of weighing its entries, such as fading them with age."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.compute.parallel import kernel
from fedrec.data.histories import Histories

HISTORY_SHARE = 1 / 6  # the half-life of the view by date, as a share of the data's period
LOOKAHEAD = 0.25  # of the data's period
FAINTEST = 2e-3  # a smaller weight counts as none


@kernel
def _faded(starts: Array, strengths: Array, steps: Array, decay: float) -> Array:
    weights = np.zeros(len(steps), np.float32)
    for user in range(len(starts) - 1):
        nearest = np.inf  # a large last basket is still the last
        for place in range(starts[user], starts[user + 1]):
            nearest = min(nearest, steps[place])
        for place in range(starts[user], starts[user + 1]):
            weight = strengths[place] * decay ** (steps[place] - nearest)
            weights[place] = weight if weight > FAINTEST else 0
    return weights


def by_steps(histories: Histories, decay: float) -> Array:
    """Each entry's strength, times `decay` for each step back from its user's latest."""
    if histories.times is None:
        return histories.strengths.values
    starts, strengths = histories.rows.starts, histories.strengths.values
    return _faded(starts, strengths, histories.steps_back, decay)


def ages(times: Array, last: Array, start: float, end: float) -> Array:
    """How long before their user's `last` time some rows were. Time stands still soon after the
    period of the training rows, or one event years after an old export would fade all of it."""
    horizon = end + LOOKAHEAD * (end - start)
    return np.asarray(np.minimum(last, horizon) - np.minimum(times, horizon))


def by_date(histories: Histories, start: float, end: float) -> Array:
    """Each entry's strength, faded by its age at its user's latest."""
    if histories.times is None:
        return histories.strengths.values
    age = ages(histories.times, histories.last_times[histories.rows.owners], start, end)
    weights = histories.strengths.values * 0.5 ** (age / (HISTORY_SHARE * (end - start)))
    return np.asarray(weights * (weights > FAINTEST), np.float32)


def by_rarity(histories: Histories, counts: Array) -> Array:
    """An item that few people have says more about them."""
    return np.asarray(
        histories.strengths.values * (counts[histories.rows.items] + 1) ** -0.5, np.float32
    )


TIMELESS: dict[str, Callable[[Histories], Array]] = {
    "whole": lambda histories: histories.strengths.values,
    "unweighted": lambda histories: (histories.strengths.values > 0).astype(np.float32),
}
BY_STEPS: dict[str, Callable[[Histories], Array]] = {
    name: partial(by_steps, decay=decay)
    for name, decay in (("last", 1e-4), ("latest", 0.6), ("recent", 0.9))
}
IN_ORDER = ("whole", *BY_STEPS)
EVERY_VIEW = (*TIMELESS, *BY_STEPS, "by date")
