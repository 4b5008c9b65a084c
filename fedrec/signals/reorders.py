"""What the customer buys again: how often and how lately, and how often anyone re-orders it."""

from collections.abc import Collection
from functools import cached_property
from typing import ClassVar

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.histories import Histories
from fedrec.data.own_items import OwnData
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.settings import Settings
from fedrec.signals.base import FLOOR, KnowsOwnItems, LinearSignal, Signals
from fedrec.signals.scorer import Contributions
from fedrec.signals.views import ages

# The half-life of a purchase in each view, as a share of the data's period.
HALF_LIVES = {"often": np.inf, "lately": 1 / 3, "last weeks": 1 / 10, "just now": 1 / 50}
DAMPING = 10.0  # customers' worth of the common rate, in each item's


class Diagonal:
    """A matrix under which an item speaks for itself alone."""

    def __init__(self, values: Array) -> None:
        self.values = values.astype(np.float32)

    def apply(self, rows: Rows, onto: Array | None = None) -> Array:
        scores = np.zeros((rows.user_count, len(self.values)), np.float32) if onto is None else onto
        scores[rows.owners, rows.items] += rows.values * self.values[rows.items]
        return scores

    def cells(self, sources: Array, targets: Array) -> Array:
        return np.asarray((sources[:, None] == targets) * self.values[targets])


def purchases(
    histories: Histories, half_life: float = np.inf, period: tuple[float, float] = (0, 1)
) -> Array:
    """For each entry, the number of its events, each faded by its age at its user's latest.

    The half-life is a share of the training rows' period.
    """
    return histories.once(
        ("purchases", half_life, period), lambda: _purchases(histories, half_life, period)
    )


def _purchases(histories: Histories, half_life: float, period: tuple[float, float]) -> Array:
    events, entries = histories.wanted_events
    weights = None
    if events.times is not None and half_life < np.inf:
        last = events.times[events.rows.starts[1:][events.rows.owners] - 1]
        weights = 0.5 ** (ages(events.times, last, *period) / (half_life * (period[1] - period[0])))
    return np.bincount(entries, weights, len(histories.rows.items)).astype(np.float32)


def _reorders(client: Client, request: Packet) -> Arrays:
    histories = client.shard.histories
    return {"again": histories.rows.item_sums(purchases(histories) > 1, request["items"])}


REORDERS = SumTask(
    "reorders",
    lambda request: {"again": (request["items"],)},
    _reorders,
    reveals="how many users have each item more than once",
    receives=(checks.item_count,),
)


class Reordered(LinearSignal, KnowsOwnItems):
    name = "reordered"
    tasks: ClassVar[tuple[SumTask, ...]] = (REORDERS,)
    sums_of: ClassVar[Collection[str]] = ("shared", "own")
    views: ClassVar[Collection[str]] = ("often", "lately", "unweighted")

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return settings.repeats == "yes"

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        again = federation.sum(REORDERS, items=len(signals.counts))["again"].round()
        common = again.sum() / max(signals.counts.sum(), 1)
        return {"rate": (again + DAMPING * common) / (signals.counts + DAMPING)}

    @classmethod
    def own_tables(cls, tables: Arrays, own: OwnData) -> Arrays:
        return {"rate": own.items.from_shared(tables["rate"], tables["rate"].mean())}

    @classmethod
    def blend_views(cls, timed: bool) -> list[str]:
        return [name for name in cls.views if timed or HALF_LIVES.get(name, np.inf) == np.inf]

    @cached_property
    def matrix(self) -> Diagonal:
        return Diagonal(self.tables["rate"])

    def view(self, name: str, histories: Histories) -> Array:
        if name not in HALF_LIVES:
            return super().view(name, histories)
        if not self.signals.has("times"):
            return purchases(histories)
        calendar = self.signals["trending"].calendar
        return purchases(histories, HALF_LIVES[name], (calendar.start, calendar.end))

    def weights(self, histories: Histories) -> Array:
        return purchases(histories)


class Frequency(Reordered):
    """The baseline for re-orders. Popularity settles its ties."""

    name = "frequency"
    needs, tasks = (Reordered,), ()
    # "last weeks" gains nothing beside these, and is only in stored blends.
    sums_of, views = ("own",), ("often", "lately", "just now", "whole", "unweighted")

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        return {}

    @cached_property
    def matrix(self) -> Diagonal:
        return Diagonal(np.ones(len(self.counts)))

    def score(self, histories: Histories) -> Array:
        return np.asarray(super().score(histories) + FLOOR * self.signals.popularity)

    def contributions(self, history: Histories, items: Array) -> Contributions:
        return (
            super()
            .contributions(history, items)
            ._replace(baseline=FLOOR * self.signals.popularity[items])
        )


SIGNALS = (Reordered, Frequency)
