"""What follows what, within a window of each user's events."""

from functools import cached_property

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, prefixed, unprefixed
from fedrec.compute.item_matrix import ItemMatrix, dense_arrays, sparse_arrays
from fedrec.compute.parallel import kernel
from fedrec.data.histories import Histories
from fedrec.federation import checks
from fedrec.federation.packing import in_halves
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.signals.base import LinearSignal, Signals
from fedrec.signals.ease import Ease
from fedrec.signals.graph import Graph
from fedrec.signals.neighbours import Cosine
from fedrec.signals.views import IN_ORDER, by_steps

STEP_DECAY, WINDOW = 0.8, 16  # an earlier item counts this much less for each step back
NEXT_PENALTY = 0.5


def _sequences(client: Client) -> Rows:
    """Each user's wanted items, oldest first, with their strengths."""
    histories = client.shard.histories
    events, entries = histories.wanted_events
    return events.rows.with_values(histories.strengths.values[entries])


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
    starts, partners = request.arrays["starts"], request.arrays["partners"]
    cells = Rows(starts, partners, np.zeros(len(partners), np.float32))
    _add_partner_steps(_sequences(client), cells)
    return {"follows": cells.values}


CORE_STEPS = SumTask(
    "follows.core",
    lambda request: {
        "follows": (size := len(request.arrays["core"]), size),
        "gram": (pair_tables.triangle_size(size),),
    },
    _core_steps,
    reveals="which of the most popular items follow which in its users' histories",
    item_pairs=True,
    receives=(checks.core,),
)
PARTNER_STEPS = SumTask(
    "follows.partners",
    lambda request: {"follows": request.arrays["partners"].shape},
    _partner_steps,
    reveals="how often each item is followed by each of its partners",
    item_pairs=True,
    receives=(checks.sparse_cells,),
)


class Follows(LinearSignal):
    """Pairs are summed only where the item graph has pairs already."""

    name, needs, tasks = "follows", ("times",), (CORE_STEPS, PARTNER_STEPS)
    reason = "Often follows {}"
    sums_of = ("shared", "own")

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        per_source, tables, ridge = _per_source(signals), {}, {}
        if (core := _core(signals)) is not None:
            total = federation.sum(
                CORE_STEPS,
                {"core": core},
                packing=in_halves(len(core) ** 2, follows=None, gram=None),
            )
            steps = total["follows"].astype(np.float32, copy=False)
            tables = dense_arrays(core, steps * per_source[core, None])
            ridge = dense_arrays(core, _regression(pair_tables.unpack(total["gram"]), steps))
        if cells := _partners(signals):  # they reach every item, so they take the place of the core
            request = {"starts": cells.starts, "partners": cells.items}
            found = federation.sum(PARTNER_STEPS, request)["follows"]
            kept = cells.with_values(found * per_source[cells.owners]).where(found > 1e-4)
            tables = sparse_arrays(kept)
        return tables | prefixed("ridge", ridge)

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return not {"dense", "table"}.isdisjoint(signals.tables.get(cls.name, ()))

    def weights(self, histories: Histories) -> Array:
        return by_steps(histories, 0.6)


def _core(signals: Signals) -> Array | None:
    """The items that a dense table of pairs covers already, if one does."""
    dense = (signals.tables.get(kind.name, {}) for kind in (Ease, Graph))
    return next((tables["core"] for tables in dense if "core" in tables), None)


def _partners(signals: Signals) -> Rows | None:
    """The cells that a sparse table of pairs has already, if there is one."""
    sparse = (signals.tables.get(kind.name, {}) for kind in (Cosine, Graph))
    matrices = (ItemMatrix(tables, len(signals.counts)) for tables in sparse if "table" in tables)
    return next((matrix.sparse_values() for matrix in matrices), None)


def _per_source(signals: Signals) -> Array:
    """A rare item's few successors say less than a share of its users would suggest."""
    return np.asarray(1 / (signals.counts + 10), np.float32)


def _regression(gram: Array, steps: Array) -> Array:
    weights = gram.diagonal().astype(np.float64)
    penalty = NEXT_PENALTY * (weights @ weights + 1) / (weights.sum() + 1)
    return np.asarray(pair_tables.ridge_inverse(gram, penalty) @ steps)


class NextItem(LinearSignal):
    """The same sums as a ridge regression of the next item on the faded history."""

    name = "next_item"
    needs, sums_of, views = ("times", Follows), Follows.sums_of, IN_ORDER

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return "ridge/dense" in signals.tables.get(Follows.name, ())

    @cached_property
    def matrix(self) -> ItemMatrix:
        return ItemMatrix(unprefixed("ridge", self.signals.tables[Follows.name]), len(self.counts))

    def weights(self, histories: Histories) -> Array:
        return by_steps(histories, STEP_DECAY)


class After(LinearSignal):
    """The logarithm of how often each item came soon after another."""

    name, reason = "after", "Often chosen after {}"
    needs, sums_of, views = NextItem.needs, Follows.sums_of, IN_ORDER

    @cached_property
    def matrix(self) -> ItemMatrix:
        follows, counts = self.signals[Follows].matrix, 1 / _per_source(self.signals)
        if "dense" in (tables := follows.arrays):
            steps = follows.dense_values()
            steps *= counts[tables["core"], None]
            logs = dense_arrays(tables["core"], np.log1p(steps, out=steps))
        else:
            cells = follows.sparse_values()
            logs = sparse_arrays(cells.with_values(np.log1p(cells.values * counts[cells.owners])))
        return ItemMatrix(logs, len(self.counts))

    def weights(self, histories: Histories) -> Array:
        return self.view("latest", histories)


class Before(After):
    """The same, backward."""

    name, reason = "before", ""

    @cached_property
    def matrix(self) -> ItemMatrix:
        after = self.signals[After].matrix
        if "dense" in after.arrays:
            turned = dense_arrays(after.arrays["core"], after.dense_values().T)
        else:
            turned = sparse_arrays(after.sparse_values().by_item(len(self.counts)))
        return ItemMatrix(turned, len(self.counts))


SIGNALS = (Follows, NextItem, After, Before)
