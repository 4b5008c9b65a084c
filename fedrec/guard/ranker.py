"""An evolved formula as a scorer."""

import json
from typing import Self

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks, prefixed, unprefixed
from fedrec.compute.top_n import top_items
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Histories
from fedrec.guard.candidates import Candidates
from fedrec.guard.context import Block, Peers, Statistics
from fedrec.guard.formula import parse, terminals_of
from fedrec.guard.list_terminals import default_scores
from fedrec.guard.program import scores_of
from fedrec.guard.terminals import all_terminals, terminal_shares, terminal_values
from fedrec.models.graph.scorer import ItemGraph
from fedrec.models.scorer import Contributions, Lists, Scorer, best_of
from fedrec.models.svdpp.weights import Weights

BLOCK_CELLS = 2**23  # several terminals of this size exist at a time


def user_blocks(users: int, items: int) -> list[Array]:
    return [
        np.arange(span.start, span.stop) for span in blocks(users, max(1, BLOCK_CELLS // items))
    ]


class FormulaRanker(Scorer):
    """A formula of the default search ranks candidates; one of the paper's ranks every item."""

    def __init__(self, peers: Peers) -> None:
        self.peers, self.statistics = peers, peers.statistics
        self.source = str(self.statistics.tables["formula"])
        self.formula = parse(self.source, all_terminals())
        self.terminals = terminals_of(self.formula)
        self.ranks_candidates = bool(self.statistics.tables.get("candidates", False))

    @property
    def counts(self) -> Array:
        return self.statistics.counts

    @property
    def preferred(self) -> Array:
        model = self.statistics.model
        return model.well_rated if model and not self.ranks_candidates else super().preferred

    def as_arrays(self) -> Arrays:
        statistics = self.statistics
        arrays = prefixed("tables", statistics.tables) | prefixed(
            "peers", self.peers.stars._asdict()
        )
        arrays |= prefixed("model", statistics.model.arrays) if statistics.model else {}
        arrays |= prefixed("graph", statistics.graph.arrays) if statistics.graph else {}
        return arrays | {"catalogue": np.array(json.dumps(statistics.catalogue.as_json()))}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        model, graph, tables, peers = (
            unprefixed(n, arrays) for n in ("model", "graph", "tables", "peers")
        )
        catalogue = Catalogue.from_json(json.loads(str(arrays["catalogue"])))
        statistics = Statistics(
            Weights(model) if model else None,
            ItemGraph(graph) if graph else None,
            tables,
            catalogue,
        )
        return cls(Peers(Rows(**peers), statistics))

    def blocks(self, users: int) -> list[Array]:
        return user_blocks(users, len(self.counts))

    def fold_in(self, histories: Histories) -> Block:
        return Block(self.peers, histories)

    def values(self, block: Block, items: Array) -> Array:
        """[users, terminals, items]."""
        wanted = Rows.of_table(np.tile(items, (len(block.histories), 1)))
        return terminal_values(block, self.terminals, wanted).reshape(
            len(block.histories), len(self.terminals), len(items)
        )

    def apply(self, values: Array) -> Array:
        return scores_of(self.formula, self.terminals, np.ascontiguousarray(values, np.float32))

    def score(self, users: Block) -> Array:
        return np.array(
            [self.apply(table) for table in self.values(users, np.arange(len(self.counts)))]
        )

    def best(self, users: Block, n: int, excluded: Rows, losing_ties: Rows | None = None) -> Lists:
        if not self.ranks_candidates:
            return super().best(users, n, excluded, losing_ties)
        n, candidates = min(n, len(self.counts)), Candidates.of(users, self.terminals, excluded)
        items, scores = (candidates.marking(losing_ties) if losing_ties else candidates).ranked(
            self.formula, n
        )
        if (items[:, -1] < 0).any():  # past the candidates, the default ranker's order goes on
            rest = default_scores(users).copy()
            rest[candidates.rows.owners, candidates.rows.items] = -np.inf
            more = best_of(rest, n, excluded, self.preferred).items
            for user in np.flatnonzero((lengths := candidates.rows.lengths) < n):
                items[user, lengths[user] :] = more[user, : n - lengths[user]]
                scores[user, lengths[user] :] = scores[user, : lengths[user]].min(initial=0)
        return Lists(items, scores)

    def split(self, users: Block, items: Array) -> Contributions:
        """A share is the fall of the formula when that entry's part is taken out of every terminal
        that is linear in the history. The terminals' scales stay as they are."""
        values, count = self.values(users, items)[0], len(users.stars.items)
        without = np.repeat(values[:, None], count + 1, axis=1)  # the last lacks every entry
        for row, name in enumerate(self.terminals):
            if (shares := terminal_shares(name, users, items)) is not None:
                without[row] -= np.vstack([shares, shares.sum(0)])
                without[row] = np.maximum(without[row], np.minimum(values[row], 0))
        scores = self.apply(values)
        left = self.apply(without.reshape(len(values), (count + 1) * len(items))).reshape(
            count + 1, len(items)
        )
        shares = scores - left[:-1]
        return Contributions(left[-1], shares, scores - left[-1] - shares.sum(0))

    def lifts(self, block: Block, items: Array) -> Array:
        """[terminals, items]: how far each terminal lifts the score above what its typical value
        would give. Typical is the median over the items that the default ranker puts first."""
        values = self.values(block, items)[0]
        ordinary = default_scores(block) if self.ranks_candidates else self.counts[None]
        typical = np.median(
            self.values(block, top_items(ordinary, None, None, 300)[0].clip(0))[0], axis=1
        )
        changed = np.repeat(values[:, None], len(values), axis=1)
        changed[np.diag_indices(len(values))] = typical[:, None]
        flat = changed.reshape(len(values), len(values) * len(items))
        return np.asarray(self.apply(values) - self.apply(flat).reshape(len(values), len(items)))
