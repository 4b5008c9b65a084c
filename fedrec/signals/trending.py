"""When each item was taken up: what is in demand now, and what was at a user's last visit."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.histories import Histories
from fedrec.data.odd_rows import usual_period
from fedrec.data.own_items import OwnData
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.signals.base import GeneralSignal, KnowsOwnItems, Signals

DAY, DAYS = 86_400, 2**15  # from 1970 to 2059
BINS = 128
TRENDING_SHARE = 1 / 25  # the half-life of trending, as a share of the data's period


class Calendar:
    """Each item's activity, in equal bins from `start` to `end`."""

    def __init__(self, activity: Array, start: float, end: float) -> None:
        self.activity, self.start, self.end, self.span = activity, start, end, end - start

    def bins(self, times: Array) -> Array:
        count = self.activity.shape[1]
        return np.asarray(((times - self.start) / self.span * count).clip(0, count - 1).astype(int))

    def _around(self, bins: Array) -> Array:
        """[bins, items]: activity, damped by its distance in time; 1 for the most active item."""
        count = self.activity.shape[1]
        apart = np.abs(bins[:, None] - np.arange(count)) / max(count * TRENDING_SHARE, 1)
        damped = (0.5**apart).astype(np.float32) @ self.activity.T + 0.5
        return np.asarray(damped / damped.max(1, keepdims=True))

    @cached_property
    def by_bin(self) -> Array:
        return self._around(np.arange(self.activity.shape[1]))

    @cached_property
    def trending(self) -> Array:
        return np.asarray(self._around(np.array([self.activity.shape[1] - 1]))[0])

    def last_times(self, histories: Histories) -> Array:
        """A user with no history is here now."""
        return np.where(np.isfinite(histories.last_times), histories.last_times, self.end)

    @cached_property
    def ages(self) -> Array:
        """Since the item's first row, as a share of the period."""
        return np.asarray(1 - (self.activity > 0.5).argmax(1) / self.activity.shape[1], np.float32)


def _days(client: Client, request: Packet) -> Arrays:
    times = client.shard.histories.times
    days = np.zeros(0, int) if times is None else (times // DAY).clip(0, DAYS - 1).astype(int)
    return {"days": np.bincount(days, minlength=DAYS).astype(np.float32)}


def _activity_of(histories: Histories, shape: Sequence[int], period: Sequence[float]) -> Array:
    activity = np.zeros(shape, np.float32)
    if histories.times is not None:
        bins = Calendar(activity, *period).bins(histories.times)
        np.add.at(activity, (histories.rows.items, bins), histories.strengths.values)
    return activity


def _activity(client: Client, request: Packet) -> Arrays:
    return {"activity": _activity_of(client.shard.histories, request["shape"], request["period"])}


def _calendar(request: Packet, known: checks.Known) -> None:
    match request.config:
        case {"shape": [known.items, int(bins)], "period": [float(start), float(end)]}:
            checks.require(1 <= bins <= BINS and 0 <= start <= end - DAY <= DAYS * DAY, "period")
        case _:
            checks.require(False, "period")


ROWS_BY_DAY = SumTask(
    "trending.days",
    lambda request: {"days": (DAYS,)},
    _days,
    "its number of rows on each day",
    receives=(),
)
ACTIVITY = SumTask(
    "trending.activity",
    lambda request: {"activity": tuple(request["shape"])},
    _activity,
    reveals="how much each item was taken up in each of up to 128 periods",
    receives=(_calendar,),
)


class OfCalendar(GeneralSignal, KnowsOwnItems):
    """A signal that reads the activity of each item over time."""


class Trending(OfCalendar):
    name, tasks = "trending", (ROWS_BY_DAY, ACTIVITY)
    general_reason = "In demand right now"
    sums_of = ("shared", "own")

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        """Nothing for data without times."""
        counts = federation.sum(ROWS_BY_DAY)["days"]
        if not len(days := np.flatnonzero(counts > 0.5)):
            return {}
        days = np.array(usual_period(days * DAY, counts[days]), int) // DAY
        period = [float(days[0] * DAY), float((days[-1] + 1) * DAY)]
        shape = len(signals.catalogue), min(BINS, int(np.ptp(days)) + 1)
        total = federation.sum(ACTIVITY, period=period, shape=shape)
        return {"activity": total["activity"].astype(np.float32), "period": np.array(period)}

    @classmethod
    def own_tables(cls, tables: Arrays, own: OwnData) -> Arrays:
        activity, private = own.items.from_shared(tables["activity"]), own.items.private
        at_home = _activity_of(own.shard.histories, activity.shape, tables["period"].tolist())
        activity[private] = at_home[private]
        return tables | {"activity": activity}

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.tables["activity"], *self.tables["period"].tolist())

    def values(self, histories: Histories) -> Array:
        return self.calendar.trending


class Rising(OfCalendar):
    name, needs, general_reason = "rising", ("times",), "Rising fast"

    def values(self, histories: Histories) -> Array:
        return np.asarray(self.signals["trending"].calendar.trending / self.signals.popularity)


class PopularThen(OfCalendar):
    name, needs, general_reason = "popular_then", ("times",), "In demand around your last visit"
    sums_of = ("shared", "own")

    def values(self, histories: Histories) -> Array:
        calendar = self.signals["trending"].calendar
        return np.asarray(calendar.by_bin[calendar.bins(calendar.last_times(histories))])


class ItemAge(OfCalendar):
    name, needs = "item_age", ("times",)
    general_reason = "Chosen for how long it has been on offer"
    low_reason = "Among the newer items"
    sums_of = ("shared", "own")

    def values(self, histories: Histories) -> Array:
        return np.asarray(self.signals["trending"].calendar.ages)


SIGNALS = (Trending, Rising, PopularThen, ItemAge)
