"""What is true of one member's data. It is recorded with the run, and only put into words later."""

from typing import TypedDict

import numpy as np

from fedrec.data.own_items import OwnData

EARLIEST = 10**8  # a smaller time is a place in a sequence, not a date


class Facts(TypedDict):
    users: int  # who have a training row
    pairs: int  # of a user and an item, in training
    items: int  # in those
    private: int  # of those items, the ones without a link
    scale: list[float] | None
    period: list[float] | None  # the first and the last time, of training and held-out rows


def facts_of(own: OwnData) -> Facts:
    shard, rows = own.shard, own.shard.histories.rows
    parts = (shard.times, shard.test_times, shard.later and shard.later.times)
    times = np.concatenate([np.zeros(0), *(each for each in parts if each is not None)])
    times, had = times[times > EARLIEST], np.unique(rows.items)
    return {
        "users": int(np.count_nonzero(rows.lengths)),
        "pairs": len(rows.items),
        "items": len(had),
        "private": int(own.items.private[had].sum()),
        "scale": list(shard.scale) if shard.scale else None,
        "period": [float(times.min()), float(times.max())] if len(times) else None,
    }
