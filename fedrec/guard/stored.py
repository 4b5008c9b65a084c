"""The file "ranker": a formula, and those of its tables that the run does not have anyway."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from fedrec.all_signals import by_signal, in_one_file
from fedrec.compute.arrays import Array, Arrays
from fedrec.data.shard import Shard
from fedrec.guard.formulas.formula import Formula, text
from fedrec.guard.paper.context import Peers, Statistics
from fedrec.guard.paper.ranker import PaperRanker
from fedrec.guard.pool import Pool
from fedrec.guard.served.ranker import ServedRanker
from fedrec.guard.terminals import NOT_TERMINALS
from fedrec.ranking.home import Home
from fedrec.signals.base import Signals
from fedrec.signals.linked import LinkedScorer, LinkedSignals
from fedrec.signals.scorer import Scorer

AT_HOME = "at_home"  # marks a formula whose tables are of one member's rows
FORMAT_2_NAMES = {
    "activity": "trending/activity",
    "period": "trending/period",
    "next_item/core": "follows/ridge/core",
    "next_item/dense": "follows/ridge/dense",
}


def terminal_signals(signals: Signals) -> list[str]:
    return [name for name in signals.kinds if name not in NOT_TERMINALS]


def served_arrays(formula: str, tables: Mapping[str, Arrays], serves: bool) -> Arrays:
    marks = {"formula": formula, "candidates": True, "serves": serves}
    return in_one_file(tables) | {name: np.array(value) for name, value in marks.items()}


def paper_arrays(formula: Formula, tables: Arrays) -> Arrays:
    kept = {name: table for name, table in tables.items() if name != "distances"}
    return kept | {"formula": np.array(text(formula))}


class StoredFormula:
    def __init__(self, arrays: Arrays, signals: Signals) -> None:
        self.arrays, self.signals, self.text = arrays, signals, str(arrays["formula"])
        self.serves, self.of_paper = bool(arrays.get("serves", True)), "candidates" not in arrays

    @cached_property
    def _statistics(self) -> Statistics:
        model = self.signals.model.model
        return Statistics(model, self.arrays, self.signals.catalogue)

    @cached_property
    def _tables(self) -> dict[str, Arrays]:
        renamed = {FORMAT_2_NAMES.get(name, name): array for name, array in self.arrays.items()}
        return by_signal(renamed)

    @cached_property
    def signals_with_tables(self) -> Signals:
        return self.signals.including(self._tables)

    def ranker(
        self, own: Signals, shard: Shard, home: Home | None, sold: Array | None, default: Scorer
    ) -> Scorer:
        """For one member. The paper's terminals look for neighbours in its shard."""
        if self.of_paper and isinstance(own, LinkedSignals) and not own.items.are_shared:
            peers = Peers(own.items.shared_shard(shard).stars, self._statistics)
            return LinkedScorer(PaperRanker(self.text, peers, own.shared.model), own)
        if self.of_paper:
            return PaperRanker(self.text, Peers(shard.stars, self._statistics), default)
        signals = self.signals_with_tables if own is self.signals else own.including(self._tables)
        return ServedRanker(self.text, Pool(signals, home, sold, shard.repeats))
