"""A model is a signal that trains in rounds. Its tables are a run's file "model"."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Scale
from fedrec.data.histories import Histories
from fedrec.data.shard import Shard
from fedrec.evaluation.errors import error_sums
from fedrec.signals.base import Signal, Signals


class TrainedSignal(Signal):
    def __init__(self, signals: Signals) -> None:
        super().__init__(signals)
        self.counts = self.tables["counts"]
        self.scale = Scale(*self.tables["scale"].tolist()) if "scale" in self.tables else None
        self.in_stars = self.scale is not None

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return cls.name in signals.tables

    def with_private_layers(self, kept: Callable[[str], Arrays]) -> Signal | None:
        """One member's own version of it, if that differs. `kept` reads the member's files."""
        return None

    def predicted(self, histories: Histories, wanted: Rows, times: Array | None = None) -> Array:
        """For a model of ratings: the unclipped stars of each wanted pair, at its time or now.

        An item of -1 is outside the catalogue.
        """
        raise NotImplementedError

    def spreads(self, histories: Histories, wanted: Rows) -> Array | None:
        """The standard deviation of each of those, if the model has one."""
        return None

    def time_effects(self, histories: Histories, wanted: Rows) -> Array:
        """The part of `predicted` that has no say in the order of a list."""
        return np.zeros(len(wanted.items))

    def errors(self, shard: Shard) -> Arrays:
        """The sums of a model of ratings' held-out errors."""
        predicted = self.predicted(shard.histories, shard.test, shard.test_times)
        sums = error_sums(shard, self.tables, predicted, self.spreads(shard.histories, shard.test))
        return sums | {"progress": np.zeros(4)}

    def files_at_home(self, shard: Shard) -> dict[str, Arrays]:
        """What a member keeps of its users once the model is final, by file."""
        return {}

    def user_vectors(self, shard: Shard, read: Callable[[str], Arrays]) -> Any:
        """From those files, if the model finds neighbours by vectors. Else None."""
        return None
