"""Each item's nearest items among a member's own users.

Which cells these tables have depends on the data, so they are never summed across clients.
"""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.item_matrix import ItemMatrix, sparse_arrays
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.top_n import fill_with_best
from fedrec.federation.local import Local
from fedrec.federation.tasks import Federation
from fedrec.signals.base import LinearSignal, Signals
from fedrec.signals.ease import Ease

NEIGHBOURS = 100
WALK = {"table": "walk", "table_units": "walk_units"}  # its values, on the cosine's cells
LONG_HISTORY = 80  # with longer ones on average, the search is slow and EASE has enough to go by


@kernel
def _nearest(
    by_item: Rows, by_user: Rows, first: int, roots: Array, steps: Array, found: tuple[Array, Array]
) -> None:
    """For each item from `first` on: its partners, and [cosine, two-step walk] to each."""
    partners, values = found
    sums, met = np.zeros((len(roots), 2), np.float32), np.empty(len(roots) + 1, np.int32)
    cosines, is_open = np.empty(len(roots), np.float32), np.empty(len(roots), np.bool_)
    best = np.empty(partners.shape[1], np.int32)
    for row in range(len(partners)):
        item, count = first + row, 0
        for place in range(by_item.starts[item], by_item.starts[item + 1]):
            user, value = by_item.items[place], by_item.values[place]
            step = value * steps[user]
            for cell in range(np.uint64(by_user.starts[user]), np.uint64(by_user.starts[user + 1])):
                other = np.uint32(by_user.items[cell])
                met[count] = other
                count += sums[other, 0] == 0
                sums[other, 0] += value * by_user.values[cell]
                sums[other, 1] += step * by_user.values[cell]
        for place in range(count):
            other = met[place]
            cosines[place] = sums[other, 0] / (roots[other] * roots[item])
            is_open[place] = other != item and cosines[place] > 0
        for column in range(fill_with_best(cosines[:count], is_open[:count], best)):
            partners[row, column] = other = met[best[column]]
            values[row, column, 0] = cosines[best[column]]
            values[row, column, 1] = sums[other, 1] / roots[item] ** 2
        for other in met[:count]:
            sums[other, 0] = sums[other, 1] = 0


class Cosine(LinearSignal):
    name, sums_of, views = "cosine", ("own",), ("whole", "latest")

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        assert isinstance(federation, Local)
        rows, items = federation.shard.histories.strengths, len(signals.catalogue)
        rows = rows.where(rows.values > 1e-6)
        is_long = len(rows.items) > LONG_HISTORY * rows.user_count
        if is_long and signals.has(Ease) and cls.name not in signals.earlier:
            return {}
        by_item, roots = rows.by_item(items), np.sqrt(rows.item_sums(rows.values**2, items) + 1)
        steps = (1 / np.maximum(rows.user_sums(rows.values), 1)).astype(np.float32)

        def search(span: slice) -> tuple[Rows, Array]:
            shape = span.stop - span.start, NEIGHBOURS
            partners, values = np.full(shape, -1, np.int32), np.zeros((*shape, 2), np.float32)
            _nearest(by_item, rows, span.start, roots, steps, (partners, values))
            order = partners.argsort(1)
            partners = np.take_along_axis(partners, order, 1)
            values, used = np.take_along_axis(values, order[..., None], 1), partners >= 0
            return Rows.of_table(partners, values[..., 0]).where(used.ravel()), values[used, 1]

        tables, walks = zip(*in_parallel(search, blocks(items, 2048)), strict=True)
        cosines = Rows.stacked(tables)
        walk = sparse_arrays(cosines.with_values(np.concatenate(walks)))
        return sparse_arrays(cosines) | {WALK[name]: walk[name] for name in WALK if name in walk}

    @classmethod
    def is_ready(cls, signals: Signals) -> bool:
        return Cosine.name in signals.tables


class Twins(Cosine):
    """The cube of the cosine, which singles out items that nearly always go together."""

    name, needs = "twins", (Cosine,)

    @classmethod
    def build(cls, federation: Federation, signals: Signals) -> Arrays:
        return {}

    @cached_property
    def matrix(self) -> ItemMatrix:
        cosines = self.signals[Cosine].matrix.sparse_values()
        return ItemMatrix(sparse_arrays(cosines.with_values(cosines.values**3)), len(self.counts))


class Walk(Twins):
    """The chance of reaching an item by a step to one of its users, and a step on."""

    name = "walk"

    @cached_property
    def matrix(self) -> ItemMatrix:
        tables = self.signals.tables[Cosine.name]
        walk = {name: tables[own] for name, own in WALK.items() if own in tables}
        return ItemMatrix(tables | walk, len(self.counts))


SIGNALS = (Cosine, Twins, Walk)
