"""A formula of the paper's variants, which ranks every item."""

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.histories import Histories
from fedrec.guard.paper.context import PeerBlock, Peers
from fedrec.guard.paper.terminals import paper_terminals
from fedrec.guard.ranker import FormulaRanker
from fedrec.signals.scorer import Scorer

RIVALS = 300


class PaperRanker(FormulaRanker):
    def __init__(self, formula: str, peers: Peers, default: Scorer) -> None:
        self.peers, self.known = peers, paper_terminals()
        super().__init__(formula, self.known, default)

    @property
    def preferred(self) -> Array:
        assert self.peers.statistics.model
        return self.peers.statistics.model.well_rated

    def block(self, histories: Histories) -> PeerBlock:
        return PeerBlock(histories, self.peers.statistics.catalogue, self.known, self.peers)

    def rivals(self, history: Histories) -> Array:
        return self.values(history, np.argsort(-self.counts, kind="stable")[:RIVALS])[0]
