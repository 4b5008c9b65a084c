"""A signal is one way of scoring items for a history. This is what each one provides."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, ClassVar, Union

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.item_matrix import ItemMatrix
from fedrec.compute.parallel import kernel
from fedrec.compute.top_n import largest_outside
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Histories
from fedrec.data.own_items import OwnData
from fedrec.federation.tasks import Federation, SumTask
from fedrec.settings import Settings
from fedrec.signals.scorer import (
    POPULAR,
    Contributions,
    Reason,
    Scorer,
    citing,
    largest_shares,
)
from fedrec.signals.views import BY_STEPS, TIMELESS, by_date, by_rarity

FLOOR = 1e-3  # times popularity: it orders the items of which a history says nothing
TRAINED = ("rating", "model")  # the signals of SVD++ and of a Keras model

Need = Union[str, "type[Signal]"]
Views = Sequence[tuple[str, np.float32]]  # of a history, each with its weight in the blend


@kernel
def _scaled(scores: Array, largest: Array, popularity: Array) -> Array:
    scaled = np.empty(scores.shape, np.float32)
    for user in range(len(scores)):
        for item in range(len(popularity)):
            share = max(scores[user, item], np.float32(0)) / largest[user, 0]
            scaled[user, item] = share + np.float32(FLOOR) * popularity[item]
    return scaled


class Signal(Scorer):
    """One way of scoring items for a history. A subclass gives its `name` and `score`, and if it
    needs tables, the `tasks` that sum them and `build`. All else has a default."""

    name: ClassVar[str]
    # Any of "times", "ratings" and "titles", and the classes of the signals that it reads.
    needs: ClassVar[Collection[Need]] = ()
    tasks: ClassVar[tuple[SumTask, ...]] = ()
    # Whose sums it is built from for the blend: all clients', the member's own, or each in turn.
    sums_of: ClassVar[Collection[str]] = ("shared",)
    reason: ClassVar[str] = ""  # {} stands for the title of the history's strongest item
    general_reason: ClassVar[str] = POPULAR  # where no item of the history speaks for it
    low_reason: ClassVar[str] = ""  # where a formula rewards a low value of it

    def __init__(self, signals: Signals) -> None:
        self.signals, self.counts = signals, signals.counts
        self.tables = signals.tables.get(self.name, {})

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        """Its tables, from sums over all clients or over one. `signals` are those built so far."""
        return {}

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        """Whether a run with these settings has it at all."""
        return True

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        built = bool(signals.tables.get(cls.name)) or not cls.tasks
        return built and all(map(signals.has, cls.needs))

    def contributions(self, history: Histories, items: Array) -> Contributions:
        """Scores the history again without each entry."""
        count, parts = len(history.rows.items), []
        for block in self.blocks(count + 2):  # after the entries come all of them, and none
            copies = history.take(np.zeros(len(block), int))
            kept = (np.arange(count) != block[:, None]) & (block[:, None] <= count)
            parts.append(self.score(copies.where(kept.ravel()))[:, items])
        *_, whole, baseline = scores = np.concatenate(parts)
        shares = whole - scores[:count]
        return Contributions(baseline, shares, whole - baseline - shares.sum(0))

    def reasons(self, history: Histories, items: Array, titles: Sequence[str]) -> list[Reason]:
        return [self.words(history, entry, titles) for entry in self._cited(history, items)]

    def _cited(self, history: Histories, items: Array) -> list[int]:
        return largest_shares(self.contributions(history, items).shares, history)

    def words(self, history: Histories, entry: int, titles: Sequence[str]) -> Reason:
        return citing(history, entry, titles, self.reason, self.general_reason)

    def scores(self, histories: Histories) -> Array:
        """`score`, computed once for these histories. The caller must not change it."""
        return histories.once((self, "scores"), lambda: np.asarray(self.score(histories)))

    def _largest_unseen(self, histories: Histories) -> Array:
        return histories.once(
            (self, "largest"), lambda: largest_outside(self.scores(histories), histories.rows)
        )

    def values(self, histories: Histories) -> Array:
        """As a formula sees it: 1 for a user's best unseen item, so that one formula suits long
        and short histories. It need only broadcast to [users, items]."""
        return _scaled(
            self.scores(histories), self._largest_unseen(histories), self.signals.popularity
        )

    def value_shares(self, history: Histories, items: Array) -> Array | None:
        return np.asarray(self.contributions(history, items).shares / self._largest_unseen(history))


class Summand(Signal):
    """A signal that the blend can add to its weighted sum."""

    @classmethod
    @abstractmethod
    def blend_views(cls, timed: bool) -> list[str]:
        """The views of the history, each of which gets a weight."""

    @abstractmethod
    def term(self, histories: Histories, views: Views, onto: Array | None = None) -> Array:
        """Its part of the sum, added to `onto` if that is given."""

    @abstractmethod
    def term_shares(self, history: Histories, views: Views, items: Array) -> Array:
        """Each history entry's share in that."""

    def view_scores(self, view: str, histories: Histories) -> Array:
        """`term` of one view alone."""
        return self.term(histories, [(view, np.float32(1))])


class KnowsOwnItems:
    """Marks a signal that is made anew over a member's own items. Any other is asked through the
    member's links, and knows nothing of a private item."""

    @classmethod
    def own_tables(cls, tables: Arrays, own: OwnData) -> Arrays:
        """The shared tables over a member's items."""
        return {}


class LinearSignal(Summand):
    """A weight for each history entry, times a matrix of items by items. Its shares are exact."""

    views: ClassVar[Collection[str]] = ()  # of the history, each with a weight in the blend

    @classmethod
    def blend_views(cls, timed: bool) -> list[str]:
        if "times" in cls.needs and not timed:
            return []
        return [name for name in cls.views if timed or name in (*TIMELESS, "rare")]

    def view(self, name: str, histories: Histories) -> Array:
        def weigh() -> Array:
            if name == "by date":
                if not self.signals.has("times"):  # a member may have no training rows at all
                    return histories.strengths.values
                calendar = self.signals["trending"].calendar
                return by_date(histories, calendar.start, calendar.end)
            if name == "rare":
                return by_rarity(histories, self.counts)
            return (TIMELESS | BY_STEPS)[name](histories)

        return histories.once((self.signals if name in ("by date", "rare") else None, name), weigh)

    def _weighted(self, histories: Histories, views: Views) -> Array:
        def add_up() -> Array:
            return reduce(np.add, [weight * self.view(view, histories) for view, weight in views])

        return histories.once((self, *views), add_up)

    def term(self, histories: Histories, views: Views, onto: Array | None = None) -> Array:
        return self.product(histories, self._weighted(histories, views), onto)

    def term_shares(self, history: Histories, views: Views, items: Array) -> Array:
        return self.product_shares(history, self._weighted(history, views), items)

    def view_scores(self, view: str, histories: Histories) -> Array:
        weights = self.view(view, histories)  # two views may weigh these users alike
        return histories.once((self, weights.tobytes()), lambda: self.product(histories, weights))

    @cached_property
    def matrix(self) -> Any:
        return ItemMatrix(self.tables, len(self.counts))

    def weights(self, histories: Histories) -> Array:
        return histories.strengths.values

    def product(self, histories: Histories, weights: Array, onto: Array | None = None) -> Array:
        rows = histories.rows.with_values(weights)
        if len(histories) > 1 and not weights.all():
            rows = rows.where(weights != 0)
        return np.asarray(self.matrix.apply(rows, onto))

    def product_shares(self, history: Histories, weights: Array, items: Array) -> Array:
        return np.asarray(weights[:, None] * self.matrix.cells(history.rows.items, items))

    def score(self, histories: Histories) -> Array:
        return self.product(histories, self.weights(histories))

    def contributions(self, history: Histories, items: Array) -> Contributions:
        shares = self.product_shares(history, self.weights(history), items)
        return Contributions(np.zeros(len(items)), shares, np.zeros(len(items)))


class GeneralSignal(Signal):
    """One that no single entry of a history moves, such as popularity."""

    @abstractmethod
    def values(self, histories: Histories) -> Array: ...

    def score(self, histories: Histories) -> Array:
        shape = (len(histories), len(self.counts))
        return np.broadcast_to(self.values(histories), shape).astype(np.float32, order="C")

    def contributions(self, history: Histories, items: Array) -> Contributions:
        shares = np.zeros((len(history.rows.items), len(items)))
        return Contributions(self.score(history)[0, items], shares, np.zeros(len(items)))

    def _cited(self, history: Histories, items: Array) -> list[int]:
        return [-1] * len(items)

    def value_shares(self, history: Histories, items: Array) -> None:
        return None


def name_of(need: Need) -> str:
    """Of the signal that meets a need."""
    if isinstance(need, str):
        return {"times": "trending", "ratings": "rating"}.get(need, need)
    return need.name


class Signals:
    """The signals that one set of sums gives. `tables` are by the name of the signal."""

    def __init__(
        self,
        kinds: Mapping[str, type[Signal]],
        catalogue: Catalogue,
        tables: Mapping[str, Arrays],
    ) -> None:
        self.kinds, self.catalogue, self.tables = kinds, catalogue, dict(tables)
        self.earlier: Mapping[str, Arrays] = {}
        self._made: dict[str, Any] = {}

    def including(self, tables: Mapping[str, Arrays]) -> Signals:
        """With further tables. The signals that were made of the present ones are shared."""
        more = Signals(self.kinds, self.catalogue, self.tables | dict(tables))
        more._made = {name: each for name, each in self._made.items() if name not in tables}
        return more

    def with_signal(self, signal: Signal) -> Signals:
        more = self.including({})
        more.kinds, more._made[signal.name] = {signal.name: type(signal), **self.kinds}, signal
        return more

    def for_member(self, kept: Callable[[str], Arrays]) -> Signals:
        """With that member's private layers in the model, if it has any."""
        own = self.model and self.model.with_private_layers(kept)
        if not own:
            return self
        more = self.including({own.name: own.tables})
        more._made[own.name] = own
        return more

    @property
    def model(self) -> Any:
        """The signal that was trained in rounds, if there is one."""
        return next((self[n] for n in self.kinds if n in TRAINED and n in self.tables), None)

    def has(self, need: Need) -> bool:
        if need == "titles":
            return self._described
        name = name_of(need)
        return name in self._made or (name in self.kinds and self.kinds[name].is_ready(self))

    @cached_property
    def _described(self) -> bool:
        return self.catalogue.titles != self.catalogue.ids or any(self.catalogue.genres)

    @property
    def names(self) -> list[str]:
        return [name for name in self.kinds if self.has(name)]

    def __getitem__(self, need: Need) -> Any:
        if (name := name_of(need)) not in self._made:
            self._made[name] = self.kinds[name](self)
        return self._made[name]

    @cached_property
    def counts(self) -> Array:
        """How many users have each item."""
        counted = (self.tables.get(name, {}) for name in ("popularity", "graph", *self.tables))
        return next(each["counts"] for each in counted if "counts" in each)

    @cached_property
    def users(self) -> float:
        """How many users were counted; 0 where that is not known."""
        counted = (self.tables.get(name, {}) for name in ("popularity", "graph", *self.tables))
        return next((float(each["users"][0]) for each in counted if "users" in each), 0.0)

    @cached_property
    def popularity(self) -> Array:
        return np.asarray((self.counts + 1) / (self.counts.max() + 1), np.float32)
