"""What stands in for the federation's signals on a member's private items: its own."""

from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.histories import Histories
from fedrec.federation.local import Local
from fedrec.federation.tasks import Federation
from fedrec.settings import Settings
from fedrec.signals.base import LinearSignal, Signals
from fedrec.signals.ease import Ease
from fedrec.signals.neighbours import Cosine


class PrivateItems(LinearSignal):
    """EASE on the member's rows, or else its items' cosines, with 0 for each shared item."""

    name = "private_items"
    sums_of, views = ("own",), ("whole", "recent")

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return settings.assortment == "own" or bool(settings.client_files) or settings.hides_rare

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        assert isinstance(federation, Local)
        private = federation.own.items.private & (signals.counts > 0)
        return {"private": private} if private.any() else {}

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return cls.name in signals.tables and (signals.has(Ease) or signals.has(Cosine))

    @cached_property
    def matrix(self) -> Any:
        return self.signals[Ease if self.signals.has(Ease) else Cosine].matrix

    def product(self, histories: Histories, weights: Array, onto: Array | None = None) -> Array:
        scores = super().product(histories, weights) * self.tables["private"]
        return np.asarray(scores if onto is None else np.add(onto, scores, out=onto))

    def product_shares(self, history: Histories, weights: Array, items: Array) -> Array:
        shares = super().product_shares(history, weights, items)
        return np.asarray(shares * self.tables["private"][items])

    def completed(self, item: int, similar: Array) -> Array:
        """The federation's likenesses to an item, with the member's own where it has none."""
        own = self.matrix.apply(Rows.single(np.array([item]), np.ones(1)))[0]
        private = self.tables["private"]
        if private[item] or not similar.max() > 0:
            return np.asarray(own)
        return np.where(private, own * similar.max() / max(own.max(), 1e-9), similar)
