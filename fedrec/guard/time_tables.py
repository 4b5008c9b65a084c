"""The sums behind the terminals of time: when each item was taken up, and what follows what."""

from functools import cached_property

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, prefixed
from fedrec.compute.parallel import kernel
from fedrec.data.split import pair_draws
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.models.graph.scorer import ItemGraph

DAY, DAYS = 86_400, 2**15  # from 1970 to 2059
BINS = 128
STEP_DECAY, WINDOW = 0.8, 16  # an earlier item counts this much less for each step back
NEXT_PENALTY = 0.5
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

    @cached_property
    def ages(self) -> Array:
        """Since the item's first row, as a share of the period."""
        return np.asarray(1 - (self.activity > 0.5).argmax(1) / self.activity.shape[1], np.float32)


def _days(client: Client, request: Packet) -> Arrays:
    times = client.shard.histories.times
    days = np.zeros(0, int) if times is None else (times // DAY).clip(0, DAYS - 1).astype(int)
    return {"days": np.bincount(days, minlength=DAYS).astype(np.float32)}


def _activity(client: Client, request: Packet) -> Arrays:
    histories, activity = client.shard.histories, np.zeros(request["shape"], np.float32)
    if histories.times is not None:
        bins = Calendar(activity, *request["period"]).bins(histories.times)
        np.add.at(activity, (histories.rows.items, bins), histories.strengths.values)
    return {"activity": activity}


def _sequences(client: Client) -> Rows:
    """Each user's wanted items, oldest first. Equal times are in a seeded order."""
    shard = client.shard
    histories = shard.histories.where(shard.histories.strengths.values > 0)
    rows = histories.strengths
    if histories.times is None:
        return rows.where(rows.values < 0)
    ids = (shard.users, client.catalogue.ids, rows.owners, rows.items)
    order = np.lexsort(
        (pair_draws(*ids, client.settings.data_seed, "order"), histories.times, rows.owners)
    )
    return Rows(rows.starts, rows.items[order], rows.values[order])


@kernel
def _add_core_steps(sequences: Rows, follows: Array, gram: Array) -> None:
    """With h the damped history before each item y: the sums of h y' and of h h'."""
    items, weights = np.empty(WINDOW, np.int64), np.empty(WINDOW, np.float32)
    for user in range(len(sequences.starts) - 1):
        first = sequences.starts[user]
        for place in range(first + 1, sequences.starts[user + 1]):
            count = min(WINDOW, place - first)
            for back in range(count):
                items[back] = sequences.items[place - 1 - back]
                weights[back] = sequences.values[place - 1 - back] * STEP_DECAY**back
                follows[items[back], sequences.items[place]] += (
                    weights[back] * sequences.values[place]
                )
                for other in range(back + 1):
                    high, low = max(items[back], items[other]), min(items[back], items[other])
                    gram[high * (high + 1) // 2 + low] += weights[back] * weights[other]


def _core_steps(client: Client, request: Packet) -> Arrays:
    core = request.arrays["core"]
    follows = np.zeros((len(core), len(core)), np.float32)
    gram = np.zeros(pair_tables.triangle_size(len(core)), np.float32)
    _add_core_steps(
        pair_tables.within_core(_sequences(client), core, len(client.catalogue)), follows, gram
    )
    return {"follows": follows, "gram": gram}


@kernel
def _add_partner_steps(sequences: Rows, cells: Rows) -> None:
    for user in range(len(sequences.starts) - 1):
        first = sequences.starts[user]
        for place in range(first + 1, sequences.starts[user + 1]):
            for back in range(min(WINDOW, place - first)):
                source, target = sequences.items[place - 1 - back], sequences.items[place]
                start, end = cells.starts[source], cells.starts[source + 1]
                cell = start + np.searchsorted(cells.items[start:end], target)
                if cell < end and cells.items[cell] == target:
                    weight = sequences.values[place - 1 - back] * STEP_DECAY**back
                    cells.values[cell] += weight * sequences.values[place]


def _partner_steps(client: Client, request: Packet) -> Arrays:
    table = client.published(request["graph"], ItemGraph).filter.table
    cells = table.with_values(np.zeros(len(table.items), np.float32))
    _add_partner_steps(_sequences(client), cells)
    return {"follows": cells.values}


ROWS_BY_DAY = SumTask(
    "guard.days", lambda request: {"days": (DAYS,)}, _days, "its number of rows on each day"
)
ACTIVITY = SumTask(
    "guard.activity", lambda request: {"activity": tuple(request["shape"])}, _activity,
    reveals="how much each item was taken up in each of up to 128 periods",
)  # fmt: skip
CORE_STEPS = SumTask(
    "guard.steps",
    lambda request: {
        "follows": (size := len(request.arrays["core"]), size),
        "gram": (pair_tables.triangle_size(size),),
    },
    _core_steps,
    reveals="which of the most popular items follow which in its users' histories",
    item_pairs=True,
)
PARTNER_STEPS = SumTask(
    "guard.partner_steps", lambda request: {"follows": (request["cells"],)}, _partner_steps,
    reveals="how often each item is followed by each of its partners", item_pairs=True,
)  # fmt: skip
TASKS = (ROWS_BY_DAY, ACTIVITY, CORE_STEPS, PARTNER_STEPS)


def build_time_tables(federation: Federation, graph: ItemGraph, published_as: str) -> Arrays:
    """Empty for data without times. Pairs are summed only where the graph has pairs already."""
    from scipy.linalg import solve

    days = np.flatnonzero(federation.sum(ROWS_BY_DAY, everyone=True)["days"] > 0.5)
    if not len(days):
        return {}
    period, bins = (
        [float(days[0] * DAY), float((days[-1] + 1) * DAY)],
        min(BINS, int(np.ptp(days)) + 1),
    )
    total = federation.sum(ACTIVITY, everyone=True, period=period, shape=(len(graph.counts), bins))
    tables = {"activity": total["activity"].astype(np.float32), "period": np.array(period)}
    arrays, follows = graph.arrays, {}
    # A rare item's few successors say less than a share of its users would suggest.
    per_source = (1 / (graph.counts + 10)).astype(np.float32)
    if "dense" in arrays:
        core = arrays["core"]
        total = federation.sum(CORE_STEPS, {"core": core}, everyone=True)
        steps, gram = total["follows"].astype(np.float32), pair_tables.unpack(total["gram"])
        follows = {"core": core, "dense": steps * per_source[core, None]}
        weights = gram.diagonal().astype(np.float64)
        gram[np.diag_indices(len(core))] += (
            NEXT_PENALTY * (weights @ weights + 1) / (weights.sum() + 1)
        )
        ridge = solve(
            gram, steps, overwrite_a=True, overwrite_b=True, check_finite=False, assume_a="pos"
        )
        tables |= prefixed("next_item", {"core": core, "dense": np.ascontiguousarray(ridge)})
    if "table" in arrays:  # its cells reach every item, so they take the place of the core's
        cells = graph.filter.table
        total = federation.sum(
            PARTNER_STEPS, everyone=True, graph=published_as, cells=len(cells.items)
        )
        kept = cells.with_values(total["follows"] * per_source[cells.owners]).where(
            total["follows"] > 1e-4
        )
        follows = {"starts": kept.starts, "partners": kept.items, "table": kept.values}
    return tables | prefixed("follows", follows)
