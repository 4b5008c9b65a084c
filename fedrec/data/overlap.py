"""Rows that two sources both hold, such as an export and the live events."""

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.ids import positions
from fedrec.data.interactions import Interactions

CLOCK_GAP = 60.0  # seconds by which two systems may stamp one event differently


def matched(
    pairs: Array, times: Array, known_pairs: Array, known_times: Array, gap: float = CLOCK_GAP
) -> Array:
    """Marks the rows whose pair and nearly whose time a known row has. None matches two."""
    found, near = np.zeros(len(pairs), bool), np.isin(known_pairs, pairs)
    waiting: dict[int, list[float]] = {}
    rows = zip(known_times[near].tolist(), known_pairs[near].tolist(), strict=True)
    for time, pair in sorted(rows, reverse=True):
        waiting.setdefault(pair, []).append(time)
    for row in np.argsort(times, kind="stable").tolist():
        known = waiting.get(pairs.item(row), [])
        while known and known[-1] < times[row] - gap:
            known.pop()
        if known and known[-1] <= times[row] + gap:
            found[row] = True
            known.pop()
    return found


def held_already(new: Interactions, data: Interactions) -> tuple[Array, int]:
    """Which new rows `data` has too, and of how many others that cannot be told."""
    users = positions(new.user_ids, data.user_ids)[new.users].astype(np.int64)
    items = positions(new.item_ids, data.item_ids)[new.items]
    pairs = np.where((users >= 0) & (items >= 0), users * len(data.item_ids) + items, -1)
    if data.times is None or new.times is None:
        return np.zeros(len(new), bool), int(np.isin(pairs, data.pairs).sum())
    if not data.is_events:  # a rating may be changed within a minute, and the latest counts anyway
        return np.zeros(len(new), bool), 0
    # A return is no repeat of its purchase, though both may have one date.
    known = matched(
        2 * pairs + (new.values < 0), new.times, 2 * data.pairs + (data.values < 0), data.times
    )
    recent = data.pairs[data.times >= new.times.min() - 86_400]
    return known, int(np.sum(~known & np.isin(pairs, recent) & ~np.isin(pairs, pairs[known])))
