"""Lists of nothing but what each user has had before."""

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import Lists, best_of, tiers
from fedrec.data.histories import Histories
from fedrec.signals.scorer import Scorer


class OnlyRepeats:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.counts, self.blocks = scorer, scorer.counts, scorer.blocks

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists:
        scores, cells = self.scorer.score(histories), (histories.rows.owners, histories.rows.items)
        kept = np.full(scores.shape, -np.inf, np.float32)
        kept[cells] = scores[cells]
        return best_of(kept, n, excluded, tiers(self.scorer.preferred, allowed), losing_ties)
