"""What a list may hold, as a request says it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError
from fedrec.ranking.rules import Rules
from fedrec.serving.items import Items

Texts: TypeAlias = Iterable[object] | str | None
MOST_NAMED = 100  # unknown ids in an answer


def texts(given: Texts) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, () if given is None else given))


@dataclass(frozen=True)
class Filters:
    """An item must have one of the `genres`, if any are given, be among `only`, if that is, and
    meet every condition of `where`."""

    genres: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    where: tuple[str, ...] = ()
    boost: tuple[str, ...] = ()
    at_most: tuple[str, ...] = ()

    @classmethod
    def of(cls, genre: Texts, exclude: Texts, only: Texts, *rules: Texts) -> "Filters":
        return cls(
            texts(genre), texts(exclude), None if only is None else texts(only), *map(texts, rules)
        )

    def allowed(self, items: Items, assortment: Array | None) -> Array:
        allowed = (
            items.available.copy()
            if assortment is None
            else items.available & items.sold(assortment)
        )
        if self.genres:
            allowed &= np.any([self._of_genre(items, genre) for genre in self.genres], axis=0)
        if self.only is not None:
            allowed &= np.bincount(items.rows_of(self.only), minlength=len(allowed)) > 0
        for condition in self.where:
            allowed &= items.attributes.marks(condition)
        if self.exclude:
            allowed[items.rows_of(self.exclude)] = False
        return allowed

    @staticmethod
    def _of_genre(items: Items, genre: str) -> Array:
        genres = items.attributes.column("genre").texts
        if genre.casefold() not in genres:
            known = ", ".join(sorted(genres)[:40]) or "none: give an items file with genres"
            raise FedrecError(f"No item has the genre {genre[:100]!r}. The genres are {known}.")
        return items.attributes.marks(f"genre={genre}")

    def rules(self, items: Items) -> Rules:
        return Rules.of(items.attributes, self.boost, self.at_most)

    def unknown(self, items: Items) -> list[str]:
        named = (*self.exclude, *(self.only or ()))
        return [item for item in dict.fromkeys(named) if item not in items.catalogue.rows][
            :MOST_NAMED
        ]
