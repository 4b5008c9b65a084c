"""The few hundred items that a formula ranks for each user. Evolution and serving share this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.top_n import top_items
from fedrec.evaluation.lists import gains, ideal_gains
from fedrec.guard.context import Block
from fedrec.guard.formula import Formula
from fedrec.guard.list_terminals import default_scores
from fedrec.guard.program import Programs, run, scores_of, workspace
from fedrec.guard.terminals import terminal, terminal_values
from fedrec.lists.tuning import discounted_gain

FROM_DEFAULT = 150
SOURCES = {"next_item": 100, "graph_by_date": 80, "trending": 60}


def _sources(tables: Arrays) -> dict[str, int]:
    if "activity" not in tables:
        return {}
    if "next_item/dense" in tables:
        return SOURCES
    by_order = "follows" if "follows/table" in tables else "graph_recent"
    return {(by_order if name == "next_item" else name): n for name, n in SOURCES.items()}


@kernel
def _merge(lists: Array, scores: Array, barred_below: Array) -> tuple[Array, Array]:
    """Each row's distinct items in order, less those whose score is under its bar."""
    starts, items = np.zeros(len(lists) + 1, np.int64), np.empty(lists.size, np.int32)
    taken, count = np.full(scores.shape[1], -1, np.int32), 0
    for user in range(len(lists)):
        for item in lists[user]:
            if item >= 0 and taken[item] != user and scores[user, item] > barred_below[user, item]:
                taken[item], items[count] = user, item
                count += 1
        starts[user + 1] = count
    return starts, items[:count]


def gather(block: Block, excluded: Rows) -> Rows:
    """The default ranker's best come first, in its order, which settles a formula's ties."""
    statistics, default = block.statistics, default_scores(block)
    assert statistics.graph
    known = statistics.counts > 0
    lists = [top_items(default, excluded, known, FROM_DEFAULT)]
    for name, count in _sources(statistics.tables).items():
        lists.append(
            top_items(np.broadcast_to(terminal(block, name), default.shape), excluded, known, count)
        )
    # No source may bring back a predicted dislike, or an item that a dislike has pushed down.
    bars = np.where(
        statistics.graph.penalties(block.histories) < 0, np.float32(0), np.float32(-np.inf)
    )
    starts, items = _merge(np.hstack(lists), default, bars)
    return Rows(starts, items, np.zeros(len(items), np.float32))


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

    @classmethod
    def of(cls, block: Block, terminals: list[str], excluded: Rows | None = None) -> "Candidates":
        rows = gather(block, excluded or block.histories.rows)
        return cls(rows, terminals, terminal_values(block, terminals, rows))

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
