"""The public list of items, and the rating scale."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fedrec import limits
from fedrec.compute.arrays import Array
from fedrec.data.ids import ordered, positions


@lru_cache(maxsize=256)
def plain(rating: Any) -> float:
    """A stored rating as it was written: 3.7, not 3.700000047683716."""
    return float(str(np.float32(rating)))


def year_in(title: str) -> int | None:
    found = re.search(r"\((\d{4})\)\s*$", title)
    return int(found[1]) if found else None


class Scale(NamedTuple):
    """Inside, every scale is mapped onto 1 to 5 *stars*, so one set of defaults serves all."""

    low: float
    high: float

    @classmethod
    def parse(cls, text: str) -> Scale:
        return cls(*map(float, text.split(",")))

    @property
    def star(self) -> float:
        """The size of one star in the data's units."""
        return (self.high - self.low) / 4 or 1.0

    def to_stars(self, ratings: Any) -> Array:
        # Data of a single value counts as all five stars.
        stars = 5 - (self.high - np.asarray(ratings, np.float64)) / self.star
        # Rounding removes the float error that would tell one scale from another.
        return np.asarray(stars.round(5), np.float32)

    def from_stars(self, stars: Any) -> Array:
        return np.asarray(self.high - (5 - np.asarray(stars, np.float64)) * self.star)

    def clipped(self, stars: Any) -> Array:
        """A prediction, in the data's units."""
        return np.asarray(np.minimum(np.maximum(self.from_stars(stars), self.low), self.high))


@dataclass(frozen=True)
class Catalogue:
    ids: list[str]
    titles: list[str]
    genres: list[list[str]]
    years: list[int | None]
    barcodes: dict[str, str] = field(default_factory=dict)  # by id, as written; "|" parts several

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def empty(cls) -> Catalogue:
        return cls([], [], [], [])

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Catalogue:
        return cls(**content)

    def as_json(self) -> dict[str, Any]:
        lists = {"ids": self.ids, "titles": self.titles, "genres": self.genres, "years": self.years}
        return lists | ({"barcodes": self.barcodes} if self.barcodes else {})

    @cached_property
    def rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.ids)}

    def including(self, more: Iterable[str], titles: Mapping[str, str] | None = None) -> Catalogue:
        """In a fixed order, with these items too. An item without a title goes by its id."""
        ids = ordered([*self.ids, *more])
        limits.require_within(
            len(ids), limits.CATALOGUE_ITEMS, "The number of items", "Leave out the rarest."
        )
        rows = positions(ids, self.ids).tolist()
        return Catalogue(
            ids,
            [
                (row >= 0 and self.titles[row]) or (titles or {}).get(text, text)
                for row, text in zip(rows, ids, strict=True)
            ],
            [self.genres[row] if row >= 0 else [] for row in rows],
            [self.years[row] if row >= 0 else None for row in rows],
            self.barcodes,
        )

    def edited(self, changes: Mapping[str, Mapping[str, Any]], add: bool) -> Catalogue:
        """With new titles and genres. If `add`, unknown items follow the others."""
        new = [item for item in changes if add and item not in self.rows]
        edited = Catalogue(
            self.ids + new, self.titles + new, self.genres + [[]] * len(new),
            self.years + [None] * len(new), self.barcodes,
        )  # fmt: skip
        for item, change in changes.items():
            if (row := edited.rows.get(item)) is not None:
                edited.titles[row] = change.get("title", edited.titles[row])
                edited.genres[row] = change.get("genres", edited.genres[row])
                edited.years[row] = edited.years[row] or year_in(edited.titles[row])
        return edited

    def genre_table(self, most: int = 64) -> tuple[list[str], Array]:
        """The commonest genres, and a 0/1 row over them for each item."""
        names, counts = np.unique([g for row in self.genres for g in row], return_counts=True)
        kept = sorted(names[np.argsort(-counts, kind="stable")[:most]].tolist())
        table = np.array([[name in row for name in kept] for row in self.genres], np.float32)
        return kept, table.reshape(len(self), len(kept))
