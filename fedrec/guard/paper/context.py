"""What the paper's terminals are computed from. Each costly part is made once, when needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.item_matrix import ItemMatrix
from fedrec.data.catalogue import Catalogue
from fedrec.guard.paper.similarity import similarities, strongest
from fedrec.guard.paper.tables import NEIGHBOURS, user_means
from fedrec.guard.terminals import Block
from fedrec.models.svdpp.distances import distances
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import fold_in
from fedrec.models.svdpp.weights import Weights

L1 = -1


@dataclass(frozen=True)
class Statistics:
    """What the whole federation knows: the model, and the paper's item tables."""

    model: Weights | None
    tables: Arrays
    catalogue: Catalogue

    @property
    def item_count(self) -> int:
        return len(self.catalogue)

    @property
    def counts(self) -> Array:
        return self.tables["counts"]

    @cached_property
    def mean(self) -> float:
        return float(self.tables["sums"].sum() / self.tables["counts"].sum())

    @cached_property
    def item_means(self) -> Array:
        counts = self.tables["counts"]
        return np.where(counts > 0, self.tables["sums"] / np.maximum(counts, 1), self.mean)

    @cached_property
    def item_neighbours(self) -> Any:
        """Sparse [j, i]: the similarity of j to i, if j is among i's neighbours."""
        rows = Rows.of_table(self.tables["item_neighbours"], self.tables["item_similarities"])
        return rows.where(rows.values > 0).matrix(self.item_count).T.tocsr()

    @cached_property
    def ease(self) -> ItemMatrix:
        inverse = pair_tables.ease(pair_tables.unpack(self.tables["ease"]))
        return ItemMatrix({"core": self.tables["core"], "dense": inverse}, self.item_count)

    @cached_property
    def puresvd(self) -> ItemMatrix:
        basis = np.zeros((self.item_count, self.tables["puresvd"].shape[1]), np.float32)
        basis[self.tables["core"]] = self.tables["puresvd"]
        ones = {
            "inward": np.ones(len(basis), np.float32),
            "spectrum": np.ones(basis.shape[1], np.float32),
        }
        return ItemMatrix(ones | {"basis": basis}, self.item_count)

    @cached_property
    def genres(self) -> Array:
        table = self.catalogue.genre_table()[1]
        return np.asarray(table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1))


@dataclass(frozen=True)
class Peers:
    """One client's users, among whom the paper's terminals look for neighbours."""

    stars: Rows
    statistics: Statistics

    @cached_property
    def vectors(self) -> UserVectors:
        assert self.statistics.model
        return fold_in(self.statistics.model, self.stars)

    @cached_property
    def by_item(self) -> Rows:
        return self.stars.by_item(self.statistics.item_count)

    def matrix(self, values: Array) -> Any:
        return self.stars.with_values(values).matrix(self.statistics.item_count)

    @cached_property
    def rated(self) -> Any:
        return self.matrix(np.ones(len(self.stars.items)))

    @cached_property
    def centred(self) -> Any:
        return self.matrix(self.stars.values - user_means(self.stars)[self.stars.owners])


@dataclass(frozen=True)
class PeerBlock(Block):
    peers: Peers

    @property
    def statistics(self) -> Statistics:
        return self.peers.statistics

    @cached_property
    def users(self) -> UserVectors:
        assert self.statistics.model
        return fold_in(self.statistics.model, self.stars)

    def matrix(self, values: Array) -> Any:
        """Sparse [users, items], with one of `values` for each history entry."""
        return self.stars.with_values(values).matrix(self.statistics.item_count)

    def neighbours(self, kind: int) -> Any:
        """Sparse [users, peers]: the weight of each of the 30 nearest."""

        def find() -> Any:
            peers, own = self.peers, self.histories.client_rows
            if kind == L1:
                weights = 1 / (
                    1 + distances(self.users, peers.vectors) / self.statistics.item_count
                )
            else:
                weights = similarities(kind, self.stars, peers.stars, peers.by_item)
            own = np.full(len(weights), -1) if own is None else own
            return strongest(weights, own, NEIGHBOURS).matrix(peers.stars.user_count)

        return self.once(kind, find)
