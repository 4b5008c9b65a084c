"""Views of a history: ways of weighing its entries, such as fading them with age."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.histories import Histories

HISTORY_SHARE = 1 / 6  # the half-life of the view by date, as a share of the data's period
FAINTEST = 2e-3  # a smaller weight counts as none


def by_steps(histories: Histories, decay: float) -> Array:
    """Each entry's strength, times `decay` for each step back from its user's latest."""
    if histories.times is None:
        return histories.strengths.values

    def find_steps() -> Array:
        steps, owners = histories.steps_back, histories.rows.owners
        nearest = np.full(len(histories), np.inf)
        np.minimum.at(nearest, owners, steps)  # a large last basket is still the last
        return np.asarray(steps - nearest[owners])

    weights = histories.strengths.values * decay ** histories.once("steps", find_steps)
    return np.asarray(weights * (weights > FAINTEST), np.float32)


def by_date(histories: Histories, period: float) -> Array:
    """Each entry's strength, faded by its age at its user's latest."""
    if histories.times is None:
        return histories.strengths.values
    last = np.full(len(histories), -np.inf)
    np.maximum.at(last, histories.rows.owners, histories.times)
    ages = last[histories.rows.owners] - histories.times
    weights = histories.strengths.values * 0.5 ** (ages / (HISTORY_SHARE * period))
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
