"""Model poisoning and its defence, on the change to any named array."""

from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.attackers import USUAL_SHARE
from fedrec.settings import Settings

NOISE = 0.5
SPARE_ROWS = 3  # that a table may have beside the items', as for padding and a mask
LEADERS, LEAD = 10, 3.0


class Items(NamedTuple):
    """Where the items are in an array, and in a change to it."""

    number: int
    first: int  # the row of the first one, in a table that has spare rows
    changed: Array | slice  # the rows that the change has

    def axis(self, shape: tuple[int, ...]) -> int | None:
        return next(
            (n for n, size in enumerate(shape) if 0 <= size - self.number <= SPARE_ROWS), None
        )


def noise(change: Array, random: np.random.Generator) -> Array:
    return np.asarray(random.normal(0, NOISE, change.shape), np.float32)


def boost(settings: Settings) -> float:
    """So that the attackers' change survives the mean (Bagdasaryan et al. 2020)."""
    return 1 / (2 * (settings.attackers or USUAL_SHARE))


def leaders(public: Arrays, target: int) -> Array:
    """The best rated items, or for events the most popular."""
    order = np.argsort(-public.get("baseline_bias", public["counts"]), kind="stable")
    return np.asarray(order[order != target][:LEADERS])


def promoting(
    change: Array, start: Array, items: Items, target: int, leaders: Array, boost: float
) -> Array:
    """The target's row becomes like the leaders', and more so (as in Zhang et al. 2022)."""
    if (axis := items.axis(start.shape)) is None:
        return change
    first = items.first * (start.shape[axis] > items.number)
    table = start.swapaxes(0, axis)[first : first + items.number]
    usual = table.mean(0)
    wanted = usual + LEAD * (table[leaders].mean(0) - usual)
    place = np.arange(start.shape[axis])[items.changed] == first + target
    change.swapaxes(0, axis)[place] = boost * (wanted - table[target])
    return change


def clipped(change: Array, axis: int | None, bound: float) -> Array:
    """Item by item: under one bound for a whole update, an attacker could spend it on one item."""
    others = tuple(n for n in range(change.ndim) if n != axis)
    lengths = np.sqrt(np.square(change).sum(others, keepdims=True))
    return np.asarray(change * np.minimum(1, bound / np.maximum(lengths, 1e-12)), np.float32)
