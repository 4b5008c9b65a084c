"""From scores to lists."""

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.parallel import kernel


@kernel
def _fill(scores: Array, open_items: Array, chosen: Array, filled: int) -> int:
    """Put the best open items after the first `filled` places. The earlier item wins a tie."""
    count = filled
    for item in range(len(scores)):
        if count == len(chosen) and scores[item] <= scores[chosen[-1]]:
            continue
        if not open_items[item]:
            continue
        count = min(count + 1, len(chosen))
        place = count - 1
        while place > filled and scores[item] > scores[chosen[place - 1]]:
            chosen[place] = chosen[place - 1]
            place -= 1
        chosen[place] = item
    return count


@kernel
def _top(scores: Array, seen: Rows, also_seen: Rows, preferred: Array, lists: Array) -> None:
    for user in range(len(scores)):
        filled = 0
        for first_choice in (True, False):
            open_items = preferred == first_choice
            for rows in (seen, also_seen):
                for item in rows.items[rows.starts[user] : rows.starts[user + 1]]:
                    if item >= 0:
                        open_items[item] = False
            filled = _fill(scores[user], open_items, lists[user], filled)
            if filled == lists.shape[1]:
                break


def top_items(scores: Array, seen: Rows, also_seen: Rows, preferred: Array, length: int) -> Array:
    """Each user's best unseen items, padded with -1. Items not `preferred` only fill a list up."""
    lists = np.full((len(scores), min(length, scores.shape[1])), -1, np.int32)
    _top(np.ascontiguousarray(scores, np.float32), seen, also_seen, preferred, lists)
    return lists
