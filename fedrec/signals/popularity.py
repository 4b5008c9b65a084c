"""The same list for everyone: the items that most users have."""

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.pair_tables import core_places
from fedrec.compute.top_n import Lists, best_of, tiers
from fedrec.data.histories import Histories
from fedrec.federation.tasks import Federation
from fedrec.graph.tasks import DEGREES
from fedrec.signals.base import GeneralSignal, KnowsOwnItems, Signals


class Popularity(GeneralSignal, KnowsOwnItems):
    name = "popularity"
    sums_of, low_reason = ("shared", "own"), "Less well known, and may suit you"

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        """The item graph and the model of ratings have counted already."""
        if signals.tables:
            return {}
        total = federation.sum(DEGREES, items=len(signals.catalogue))
        return {
            "counts": total["counts"].round().astype(np.float32),
            "users": total["users"].round(),
        }

    def values(self, histories: Histories) -> Array:
        return self.signals.popularity

    def score(self, histories: Histories) -> Array:
        return np.tile(self.counts.astype(np.float32), (len(histories), 1))

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists:
        """Only items as popular as the last that a list could need are looked at."""
        needed = min(n + int(excluded.lengths.max(initial=0)), len(self.counts))
        counts = self.counts if allowed is None else np.where(allowed, self.counts, -1)
        head = np.flatnonzero(counts >= np.partition(counts, -needed)[-needed])
        places = core_places(head, len(self.counts) + 1)
        excluded = excluded._replace(items=places[excluded.items])
        ties = losing_ties and losing_ties._replace(items=places[losing_ties.items])
        found = best_of(
            np.tile(self.counts[head].astype(np.float32), (len(histories), 1)),
            n,
            excluded,
            tiers(self.preferred, allowed)[head],
            ties,
        )
        return Lists(
            np.where(found.items < 0, -1, head[found.items]).astype(np.int32), found.scores
        )


class BestSellers(Popularity):
    """A member's own, as the rival of its lists. They often tie, and if the relevant item lost
    each tie, as it does for other rankers, the member's gain would be overstated."""

    def best(
        self,
        histories: Histories,
        n: int,
        excluded: Rows,
        allowed: Array | None = None,
        losing_ties: Rows | None = None,
    ) -> Lists:
        return super().best(histories, n, excluded, allowed)
