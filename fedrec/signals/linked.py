"""The federation's signals as one member sees them: over its own items, and on its own scale.

A history goes through the member's links, and the scores come back through them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.histories import Histories
from fedrec.data.own_items import OwnData
from fedrec.signals.base import TRAINED, KnowsOwnItems, Need, Signal, Signals, Views, name_of
from fedrec.signals.scorer import POPULAR, Contributions, Reason, Scorer
from fedrec.signals.trained import TrainedSignal

# What a signal says of itself, which holds for every member.
TRAITS = ("name", "low_reason", "general_reason", "in_stars")


class LinkedScorer(Scorer):
    """A private item scores as the worst of the others, and no entry has a share in that."""

    def __init__(self, shared: Any, signals: LinkedSignals) -> None:
        self.shared, self.signals = shared, signals
        self.items, self.counts = signals.items, signals.counts
        vars(self).update({n: getattr(shared, n) for n in TRAITS if hasattr(shared, n)})

    def _there(self, histories: Histories) -> Histories:
        return self.items.shared_histories(histories)

    def _back(self, values: Array) -> Array:
        if values.shape[-1] != len(self.items.shared):  # the same for all items
            return values
        finite = np.where(np.isfinite(values), values, np.inf)
        return self.items.from_shared(values, np.nan_to_num(finite.min(-1, keepdims=True)), -1)

    def _entries(self, history: Histories) -> Array:
        """For each entry of one user's shared history, an entry of their own that it came from."""
        own = {row: n for n, row in enumerate(self.items.links[history.rows.items].tolist())}
        return np.array([own[row] for row in self._there(history).rows.items.tolist()], int)

    def _shares(self, history: Histories, items: Array, find: Callable[..., Any]) -> Any:
        """`find` gives [entries, items] from the shared history and items, or None."""
        linked = np.flatnonzero(~self.items.private[items])
        shares = np.zeros((len(history.rows.items), len(items)), np.float32)
        if len(linked):
            if (found := find(self._there(history), self.items.links[items[linked]])) is None:
                return None
            shares[np.ix_(self._entries(history), linked)] = found
        return shares

    @cached_property
    def preferred(self) -> Array:  # type: ignore[override]
        return self.items.from_shared(self.shared.preferred, False)

    def score(self, histories: Histories) -> Array:
        return self._back(self.shared.score(self._there(histories)))

    def contributions(self, history: Histories, items: Array) -> Contributions:
        baseline, together = self.score(history)[0, items], np.zeros(len(items))

        def find(there: Histories, rows: Array) -> Array:
            linked = ~self.items.private[items]
            baseline[linked], shares, together[linked] = self.shared.contributions(there, rows)
            return np.asarray(shares)

        shares = self._shares(history, items, find)
        return Contributions(baseline, shares, together)

    def reasons(self, history: Histories, items: Array, titles: Sequence[str]) -> list[Reason]:
        reasons, entries = [Reason(POPULAR)] * len(items), self._entries(history)
        there, linked = self._there(history), np.flatnonzero(~self.items.private[items])
        named = list(self.items.shared.titles)
        for row, own in zip(there.rows.items, history.rows.items[entries], strict=True):
            named[row] = titles[own]
        rows = self.items.links[items[linked]]
        found = self.shared.reasons(there, rows, named) if len(rows) else []
        for place, (text, cited) in zip(linked.tolist(), found, strict=True):
            reasons[place] = Reason(text, int(entries[cited]) if cited >= 0 else -1)
        return reasons

    def similar(self, item: int) -> Array:
        """Another size of the same product is no suggestion."""
        if (row := int(self.items.links[item])) < 0:
            return np.zeros(len(self.counts), np.float32)
        scores = self.items.from_shared(self.shared.similar(row))
        return np.asarray(scores * (self.items.links != row))

    def terminals(self, history: Histories, item: int) -> dict[str, float]:
        row = int(self.items.links[item])
        return dict(self.shared.terminals(self._there(history), row)) if row >= 0 else {}


class LinkedSignal(LinkedScorer, Signal):  # type: ignore[misc]
    """It adds nothing to a private item's sum in the blend."""

    def _added(self, scores: Array, onto: Array | None) -> Array:
        scores = self.items.from_shared(scores, 0, 1)
        return scores if onto is None else np.add(onto, scores, out=onto)

    def term(self, histories: Histories, views: Views, onto: Array | None = None) -> Array:
        return self._added(self.shared.term(self._there(histories), views), onto)

    def view_scores(self, view: str, histories: Histories) -> Array:
        return self._added(self.shared.view_scores(view, self._there(histories)), None)

    def term_shares(self, history: Histories, views: Views, items: Array) -> Array:
        def find(there: Histories, rows: Array) -> Array:
            return np.asarray(self.shared.term_shares(there, views, rows))

        return np.asarray(self._shares(history, items, find))

    def values(self, histories: Histories) -> Array:
        def find() -> Array:
            return self._back(np.asarray(self.shared.values(self._there(histories))))

        return histories.once((self, "values"), find)

    def value_shares(self, history: Histories, items: Array) -> Any:
        return self._shares(history, items, self.shared.value_shares)

    def words(self, history: Histories, entry: int, titles: Sequence[str]) -> Reason:
        reason: Reason = self.shared.words(history, entry, titles)
        return reason

    def penalties(self, histories: Histories, scores: Array | None = None) -> Array:
        """The graph's, as are their shares."""
        return self._added(self.shared.penalties(self._there(histories)), scores)

    def penalty_shares(self, history: Histories, items: Array) -> Array:
        return np.asarray(self._shares(history, items, self.shared.penalty_shares))


class LinkedModel(LinkedSignal, TrainedSignal):  # type: ignore[misc]
    """It predicts a private item's rating as that of an item outside the catalogue."""

    def __init__(self, shared: Any, signals: LinkedSignals) -> None:
        super().__init__(shared, signals)
        by_item = {"counts", "baseline_bias"} & shared.tables.keys()
        self.tables = shared.tables | {n: self.items.from_shared(shared.tables[n]) for n in by_item}
        self.scale = signals.scale

    def values(self, histories: Histories) -> Array:
        """As a factor in the blend, its worst value would bar every private item."""

        def find() -> Array:
            values = self.shared.values(self._there(histories))
            return self.items.from_shared(values, values.mean(1, keepdims=True), 1)

        return histories.once((self, "values"), find)

    def predicted(self, histories: Histories, wanted: Rows, times: Array | None = None) -> Array:
        wanted = wanted._replace(items=self.items.shared_rows(wanted.items))
        return np.asarray(self.shared.predicted(self._there(histories), wanted, times))


class LinkedSignals(Signals):
    def __init__(self, shared: Signals, own: OwnData) -> None:
        super().__init__(shared.kinds, own.items.catalogue, {})
        self.shared, self.own = shared, own
        self.items, self.scale = own.items, own.shard.scale
        self.counts, self.users = self.items.from_shared(shared.counts), shared.users
        # Nobody else has them, or too few to be counted.
        self.counts[self.items.private] = own.counts[self.items.private]
        self._add(shared.tables)

    def _is_own(self, name: str) -> bool:
        kind = self.kinds.get(name)
        return bool(
            kind
            and issubclass(kind, KnowsOwnItems)
            and (name in TRAINED or not self.items.are_shared)
        )

    def _add(self, tables: Mapping[str, Arrays]) -> None:
        for name in filter(self._is_own, tables):
            kind: Any = self.kinds[name]
            self.tables[name] = kind.own_tables(tables[name], self.own)

    def _over(self, shared: Signals, changed: Mapping[str, Any]) -> LinkedSignals:
        more = copy(self)
        more.shared, more.tables = shared, dict(self.tables)
        more._made = {name: each for name, each in self._made.items() if name not in changed}
        return more

    def including(self, tables: Mapping[str, Arrays]) -> LinkedSignals:
        more = self._over(self.shared.including(tables), tables)
        more._add(tables)
        return more

    def for_member(self, kept: Callable[[str], Arrays]) -> LinkedSignals:
        shared = self.shared.for_member(kept)
        return self if shared is self.shared else self._over(shared, {shared.model.name: None})

    @property
    def model(self) -> Any:
        return self.shared.model and self[self.shared.model.name]

    def has(self, need: Need) -> bool:
        if need == "titles" or name_of(need) in self._made or self._is_own(name_of(need)):
            return super().has(need)
        return self.shared.has(need)

    def __getitem__(self, need: Need) -> Any:
        name = name_of(need)
        if name not in self._made and not self._is_own(name):
            signal = self.shared[name]
            if name in TRAINED:
                signal = LinkedModel(signal, self)
            elif not self.items.are_shared:
                signal = LinkedSignal(signal, self)
            self._made[name] = signal
        return super().__getitem__(name)
