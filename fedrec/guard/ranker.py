"""Serving with an evolved formula."""

from dataclasses import dataclass

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.guard.context import Block, Site
from fedrec.guard.formula import Formula, terminals_of
from fedrec.guard.program import scores_of
from fedrec.guard.tables import ease_weights
from fedrec.guard.terminals import terminal_values
from fedrec.model.scoring import Population
from fedrec.model.user import User
from fedrec.pair_tables import core_places


@dataclass(frozen=True)
class FormulaRanker:
    formula: Formula
    site: Site

    @property
    def terminals(self) -> list[str]:
        return terminals_of(self.formula)

    def values(self, users: Population, own: Array) -> Array:
        """[users, terminals, items]."""
        count, items = len(users), self.site.item_count
        columns = np.tile(np.arange(items, dtype=np.int32), count)
        everything = Rows(np.arange(count + 1) * items, columns, columns)
        flat = terminal_values(Block(self.site, users, own), self.terminals, everything)
        return flat.reshape(count, len(self.terminals), items)

    def scores(self, values: Array) -> Array:
        return np.array([scores_of(self.formula, self.terminals, table) for table in values])

    def cited(self, user: User, item: int) -> Array | None:
        """Each rating's exact share in the formula's item-to-item score, if it has one."""
        places = core_places(self.site.tables["core"], self.site.item_count)
        rated = places[user.items]
        if places[item] >= 0 and "ease" in self.terminals:
            shares = ease_weights(user.stars) * self.site.ease[rated, places[item]]
        elif places[item] >= 0 and "puresvd" in self.terminals:
            factors = self.site.tables["puresvd"]
            shares = user.stars * (factors[rated] @ factors[places[item]])
        else:
            return None
        return np.asarray(shares * (rated >= 0))
