"""What a terminal is computed from. Each costly part is made when first asked for, and once."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedrec import pair_tables
from fedrec.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Catalogue
from fedrec.explain.neighbours import distances
from fedrec.guard.similarity import similarities, strongest
from fedrec.guard.tables import NEIGHBOURS, user_means
from fedrec.model.scoring import Population

L1 = -1


@dataclass(frozen=True)
class Site:
    """One client's users, and the federation's item statistics."""

    population: Population
    tables: Arrays
    catalogue: Catalogue

    @property
    def item_count(self) -> int:
        return len(self.catalogue)

    @cached_property
    def mean(self) -> float:
        return float(self.tables["sums"].sum() / self.tables["counts"].sum())

    @cached_property
    def item_means(self) -> Array:
        counts = self.tables["counts"]
        return np.where(counts > 0, self.tables["sums"] / np.maximum(counts, 1), self.mean)

    @cached_property
    def by_item(self) -> Rows:
        return self.population.stars.by_item(self.item_count)

    @cached_property
    def rated(self) -> Any:
        stars = self.population.stars
        return stars.with_values(np.ones(len(stars.items))).matrix(self.item_count)

    @cached_property
    def centred(self) -> Any:
        stars = self.population.stars
        return stars.with_values(stars.values - user_means(stars)[stars.owners]).matrix(
            self.item_count
        )

    @cached_property
    def item_neighbours(self) -> Any:
        """Sparse [j, i]: the similarity of j to i, if j is among i's neighbours."""
        found, strengths = self.tables["item_neighbours"], self.tables["item_similarities"]
        rows = Rows(np.arange(len(found) + 1) * found.shape[1], found.ravel(), strengths.ravel())
        return rows.where(rows.values > 0).matrix(self.item_count).T.tocsr()

    @cached_property
    def ease(self) -> Array:
        inverse = pair_tables.unpack(self.tables["ease"])
        inverse /= -inverse.diagonal().copy()
        np.fill_diagonal(inverse, 0)
        return inverse

    @cached_property
    def genres(self) -> Array:
        table = self.catalogue.genre_table()[1]
        return np.asarray(table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1))


@dataclass(frozen=True)
class Block:
    """Some users to be scored. A terminal turns this into an array that broadcasts to
    [users, items]. `own` is each one's row among the site's users, or -1 for a newcomer."""

    site: Site
    users: Population
    own: Array
    _neighbours: dict[int, Any] = field(default_factory=dict)

    @property
    def stars(self) -> Rows:
        return self.users.stars

    @property
    def catalogue(self) -> Catalogue:
        return self.site.catalogue

    def matrix(self, values: Array) -> Any:
        """Sparse [users, items], with one of `values` for each rating."""
        return self.stars.with_values(values).matrix(self.site.item_count)

    def neighbours(self, kind: int) -> Any:
        """Sparse [users, the site's users]: the weight of each of the 30 nearest."""
        if kind not in self._neighbours:
            others = self.site.population
            if kind == L1:
                weights = 1 / (1 + distances(self.users, others) / self.site.item_count)
            else:
                weights = similarities(kind, self.stars, others.stars, self.site.by_item)
            self._neighbours[kind] = strongest(weights, self.own, NEIGHBOURS).matrix(len(others))
        return self._neighbours[kind]

    def through_core(self, values: Array, *tables: Array) -> Array:
        """The users' `values` on the core's items, times the tables; 0 for other items."""
        core = self.site.tables["core"]
        rows = pair_tables.within_core(self.stars.with_values(values), core, self.site.item_count)
        product = rows.matrix(len(core))
        for table in tables:
            product = product @ table
        scores = np.zeros((len(self.users), self.site.item_count), np.float32)
        scores[:, core] = product
        return scores
