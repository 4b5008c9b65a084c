"""What a terminal is computed from. Each costly part is made when first asked for, and once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, unprefixed
from fedrec.compute.sparse import dense_product
from fedrec.data.catalogue import Catalogue
from fedrec.data.content import Content
from fedrec.data.histories import Histories
from fedrec.guard.similarity import similarities, strongest
from fedrec.guard.tables import NEIGHBOURS, user_means
from fedrec.guard.time_tables import Calendar
from fedrec.models.graph.scorer import ItemFilter, ItemGraph
from fedrec.models.svdpp.distances import distances
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import solved
from fedrec.models.svdpp.weights import Weights

L1 = -1


@dataclass(frozen=True)
class Statistics:
    """What the whole federation knows: the models, and GUARD's own item tables."""

    model: Weights | None
    graph: ItemGraph | None
    tables: Arrays
    catalogue: Catalogue

    @property
    def item_count(self) -> int:
        return len(self.catalogue)

    @cached_property
    def counts(self) -> Array:
        return self.graph.counts if self.graph else self.tables["counts"]

    @cached_property
    def popularity(self) -> Array:
        return np.asarray((self.counts + 1) / (self.counts.max() + 1), np.float32)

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
    def ease(self) -> ItemFilter:
        inverse = pair_tables.unpack(self.tables["ease"])
        inverse /= -inverse.diagonal().copy()
        np.fill_diagonal(inverse, 0)
        return ItemFilter({"core": self.tables["core"], "dense": inverse}, self.item_count)

    @cached_property
    def puresvd(self) -> ItemFilter:
        basis = np.zeros((self.item_count, self.tables["puresvd"].shape[1]), np.float32)
        basis[self.tables["core"]] = self.tables["puresvd"]
        ones = {
            "inward": np.ones(len(basis), np.float32),
            "spectrum": np.ones(basis.shape[1], np.float32),
        }
        return ItemFilter(ones | {"basis": basis}, self.item_count)

    @cached_property
    def follows(self) -> ItemFilter:
        return ItemFilter(unprefixed("follows", self.tables), self.item_count)

    @cached_property
    def next_item(self) -> ItemFilter:
        return ItemFilter(unprefixed("next_item", self.tables), self.item_count)

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.tables["activity"], *self.tables["period"].tolist())

    @cached_property
    def genres(self) -> Array:
        table = self.catalogue.genre_table()[1]
        return np.asarray(table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1))

    @cached_property
    def content(self) -> "ContentFilter":
        return ContentFilter(self.catalogue)


class ContentFilter:
    """The cosine of items' titles and genres, with the two methods of an `ItemFilter`."""

    def __init__(self, catalogue: Catalogue) -> None:
        content = Content(catalogue)
        self.vectors = content.vectors(catalogue, range(len(catalogue)))
        self.by_term = self.vectors.by_item(len(content))

    def apply(self, rows: Rows) -> Array:
        terms = dense_product(rows, self.vectors, self.by_term.user_count)
        users, used = np.nonzero(terms)
        profile = Rows.group(users, used, terms[users, used], rows.user_count)
        return dense_product(profile, self.by_term, self.vectors.user_count)

    def cells(self, sources: Array, targets: Array) -> Array:
        by_term = self.vectors.take(targets).by_item(self.by_term.user_count)
        return dense_product(self.vectors.take(sources), by_term, len(targets))


@dataclass(frozen=True)
class Peers:
    """One client's users, among whom the paper's terminals look for neighbours."""

    stars: Rows
    statistics: Statistics

    @cached_property
    def vectors(self) -> UserVectors:
        assert self.statistics.model
        return solved(self.statistics.model, self.stars)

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
class Block:
    """Some users to be scored. A terminal turns this into an array that broadcasts to
    [users, items]."""

    peers: Peers
    histories: Histories
    _made: dict[object, Any] = field(default_factory=dict)

    @property
    def statistics(self) -> Statistics:
        return self.peers.statistics

    @property
    def stars(self) -> Rows:
        return self.histories.stars

    @property
    def catalogue(self) -> Catalogue:
        return self.statistics.catalogue

    @cached_property
    def users(self) -> UserVectors:
        assert self.statistics.model
        return solved(self.statistics.model, self.stars)

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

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
