"""EASE on a member's own rows: each item as a ridge regression on the others."""

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.compute.item_matrix import dense_arrays
from fedrec.compute.pair_tables import core_items
from fedrec.federation.tasks import Federation
from fedrec.graph import build, tasks
from fedrec.signals.base import LinearSignal, Signals

PENALTY = 6.0  # heavier than the shared graph's, whose eigenvectors make up for a light one
FEWEST_ITEMS = 1024  # past this, its table has at most three items for every two users


class Ease(LinearSignal):
    name, tasks = "ease_at_home", (tasks.GRAM,)
    sums_of, views = ("own",), ("whole", "unweighted", "latest", "recent", "by date")

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        counts, size = signals.counts, max(FEWEST_ITEMS, int(1.5 * signals.users))
        core = np.sort(core_items(counts, min(size, build.CORE_ITEMS)))
        is_minor = counts[core].sum() <= build.CORE_SHARE * counts.sum()
        if not len(core) or (is_minor and cls.name not in signals.earlier):
            return {}
        return dense_arrays(core, build.ease_on(federation, tasks.GRAM, core, len(counts), PENALTY))
