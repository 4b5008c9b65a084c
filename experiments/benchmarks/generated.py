"""Generated events. They show speed and memory, and say nothing about accuracy."""

import numpy as np

from fedrec.data.generate import LABEL
from fedrec.data.interactions import Interactions


def generate_events(pairs: int, users: int, items: int, seed: int = 0) -> Interactions:
    """Like check-ins: items lie on a ring, and a user visits popular ones near one point of it."""
    random = np.random.default_rng(seed)
    drawn = 2 * pairs  # many draws repeat a pair
    activity = random.lognormal(0, 0.8, users)
    owners = np.concatenate(
        [np.arange(users), random.choice(users, drawn, p=activity / activity.sum())]
    )
    popularity = np.cumsum(random.lognormal(0, 0.9, items))
    places = random.random(users)[owners] + random.standard_t(2, len(owners)) * 40 / items
    chosen = np.searchsorted(popularity, places % 1 * popularity[-1]).clip(max=items - 1)
    cells, first = np.unique(owners * items + chosen, return_index=True)
    owners, chosen = np.divmod(np.sort(cells[np.argsort(first)[:pairs]]), items)
    return Interactions(
        [str(number + 1) for number in range(users)],
        [str(number + 1) for number in range(items)],
        owners.astype(np.int32), chosen.astype(np.int32), np.ones(len(owners), np.float32),
        is_events=True, notes=[LABEL.replace("ratings", "events")],
    ).where(np.ones(len(owners), bool))  # fmt: skip
