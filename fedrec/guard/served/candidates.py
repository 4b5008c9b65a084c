"""The few hundred items that a formula ranks for each user. Evolution and serving share this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.top_n import tiers, top_items
from fedrec.data.histories import Histories
from fedrec.evaluation.lists import discounted_gain, gains, ideal_gains, seen
from fedrec.guard.formulas.formula import Formula
from fedrec.guard.formulas.program import Programs, run, scores_of, workspace
from fedrec.guard.pool import Pool
from fedrec.guard.terminals import terminal, terminal_values

FROM_DEFAULT = 150


@kernel
def _merge(lists: Array, known: Array, scores: Array, penalties: Array) -> tuple[Array, Array]:
    """Each row's distinct `known` items, in order. No source may bring back a predicted dislike,
    or an item that a dislike has pushed down."""
    starts, items = np.zeros(len(lists) + 1, np.int64), np.empty(lists.size, np.int32)
    taken, count = np.full(scores.shape[1], -1, np.int32), 0
    for user in range(len(lists)):
        for item in lists[user]:
            if item < 0 or known[item] <= 0 or taken[item] == user:
                continue
            if scores[user, item] > (0 if penalties[user, item] < 0 else -np.inf):
                taken[item], items[count] = user, item
                count += 1
        starts[user + 1] = count
    return starts, items[:count]


@kernel
def _user_gains(
    programs: Programs, values: Array, hits: Array, discounts: Array, space: tuple[Array, Array]
) -> Array:
    found = np.empty(len(programs.starts) - 1)
    for index in range(len(found)):
        found[index] = discounted_gain(
            run(programs, index, values, space[0], space[1]), hits, discounts
        )
    return found


@kernel
def _gains(
    programs: Programs, candidates: Rows, values: Array, users: Array, discounts: Array,
    space: tuple[Array, Array],
) -> Array:  # fmt: skip
    """[users, formulas]. The values of `candidates` mark the relevant ones."""
    found, rows = (
        np.zeros((len(users), len(programs.starts) - 1)),
        len(values) // len(candidates.items),
    )
    for n, user in enumerate(users):
        first, last = candidates.starts[user], candidates.starts[user + 1]
        hits = np.flatnonzero(candidates.values[first:last])
        if len(hits):
            table = values[rows * first : rows * last].reshape(rows, last - first)
            found[n] = _user_gains(programs, table, hits, discounts, space)
    return found


@dataclass(frozen=True)
class Candidates:
    """Users' candidates with their terminals. Each user's values lie together, a row a terminal."""

    rows: Rows
    terminals: list[str]
    values: Array

    def marking(self, relevant: Rows) -> "Candidates":
        marks = self.rows.with_values(self.rows.shares_pair_with(relevant))
        return Candidates(marks, self.terminals, self.values)

    def table(self, user: int) -> Array:
        first, last = self.rows.starts[user : user + 2]
        count = len(self.terminals)
        return self.values[count * first : count * last].reshape(count, last - first)

    def ranked(self, formula: Formula, n: int) -> tuple[Array, Array]:
        """[users, n] of items and of scores. A marked candidate loses its ties."""
        shape = (self.rows.user_count, n)
        lists, scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
        for user in np.flatnonzero(self.rows.lengths).tolist():
            items, marks = self.rows.of(user)
            found = scores_of(formula, self.terminals, self.table(user))
            order = np.lexsort((marks, -found))[:n]
            lists[user, : len(order)], scores[user, : len(order)] = items[order], found[order]
        return lists, scores

    def ndcg(self, formulas: Sequence[Formula], users: Array, relevant: Array, at: int) -> Array:
        """[users, formulas], of the lists that `ranked` gives. `relevant` counts each user's."""
        if not len(self.rows.items) or not len(users):
            return np.zeros((len(users), len(formulas)))
        programs, widest = Programs.of(formulas, self.terminals), int(self.rows.lengths.max())

        def measure(span: slice) -> Array:
            return _gains(
                programs,
                self.rows,
                self.values,
                users[span],
                gains(at),
                workspace(programs, widest),
            )

        found = np.concatenate(in_parallel(measure, blocks(len(users), 64)))
        return np.asarray(found / ideal_gains(relevant[users], at)[:, None])


def gather(
    pool: Pool,
    histories: Histories,
    names: list[str],
    excluded: Rows | None = None,
    allowed: Array | None = None,
) -> Candidates:
    """The default ranker's best come first, in its order, which settles a formula's ties."""
    block, default = pool.block(histories), pool.default.scores(histories)
    excluded = excluded or seen(histories, pool.repeats)
    known = tiers(pool.default.preferred, pool.sold if allowed is None else allowed)
    lists = [top_items(default, excluded, known, FROM_DEFAULT)]
    lists += [top_items(terminal(block, s), excluded, known, n) for s, n in pool.sources.items()]
    penalties = pool.signals["graph"].penalties(histories)
    starts, items = _merge(np.concatenate(lists, axis=1), known, default, penalties)
    rows = Rows(starts, items, np.zeros(len(items), np.float32))
    return Candidates(rows, names, terminal_values(block, names, rows))
