"""Generated ratings, for tests of scale.

They say nothing about accuracy on real data.
"""

import numpy as np

from fedrec.data.interactions import Interactions

LABEL = "These ratings are generated. They show speed and memory, not accuracy."
TASTES = 6


def generate(
    ratings: int = 10_000_054, users: int = 69_878, items: int = 10_677, seed: int = 0
) -> Interactions:
    """Half stars from a low-rank model, with long tails of activity and of popularity."""
    if not users <= ratings <= users * items // 2:
        raise ValueError("ratings must lie between one and half the items for each user")
    random = np.random.default_rng(seed)
    least, most = min(20, ratings // users), items * 3 // 4
    activity = random.lognormal(0, 1.2, users)
    counts = np.full(users, least)
    while missing := ratings - int(counts.sum()):
        room = activity * (counts < most)
        counts = np.minimum(counts + random.multinomial(missing, room / room.sum()), most)
    popularity = random.permutation((np.arange(items) + items / 50) ** -1.7).astype(np.float32)
    item_tastes = random.normal(0, 0.45, (items, TASTES))
    item_biases = random.normal(0, 0.4, items)
    chosen, values = [], []
    for count in counts:
        # The smallest of exponential / weight are a weighted draw without replacement.
        keys = random.standard_exponential(items, np.float32) / popularity
        rated = np.sort(np.argpartition(keys, count - 1)[:count]).astype(np.int32)
        liking = item_biases[rated] + item_tastes[rated] @ random.normal(0, 0.45, TASTES)
        noisy = random.normal(3.5, 0.4) + liking + random.normal(0, 0.75, count)
        chosen.append(rated)
        values.append(np.clip(np.round(2 * noisy) / 2, 0.5, 5).astype(np.float32))
    return Interactions(
        [str(number + 1) for number in range(users)],
        [str(number + 1) for number in range(items)],
        np.repeat(np.arange(users, dtype=np.int32), counts),
        np.concatenate(chosen),
        np.concatenate(values),
        random.integers(8 * 10**8, 12 * 10**8, ratings).astype(np.float64),
        notes=[LABEL],
        understanding={"format": "generated"},
    ).where(np.ones(ratings, bool))
