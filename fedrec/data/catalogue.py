"""The public list of items, and the rating scale."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fedrec import limits
from fedrec.compute.arrays import Array
from fedrec.data.ids import ordered, positions

FEW_RATINGS = 50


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

    @classmethod
    def of_member(cls, ratings: Array) -> Scale:
        """The range of its ratings, widened where its users may simply not have used an end."""
        low, high = (plain(ratings.min()), plain(ratings.max())) if len(ratings) else STARS
        if len(ratings) < FEW_RATINGS and 1 <= low <= high < 5:
            high = 5.0
        return cls(1.0 if high in (5, 10, 100) and low > high / 5 else low, high)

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


STARS = Scale(1.0, 5.0)


@dataclass(frozen=True)
class Catalogue:
    ids: list[str]
    titles: list[str]
    genres: list[list[str]]
    years: list[int | None]
    barcodes: dict[str, str] = field(default_factory=dict)  # by id, as written; "|" parts several
    details: dict[str, dict[str, str]] = field(default_factory=dict)  # by id: other text columns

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
        for_matching = {"barcodes": self.barcodes, "details": self.details}
        return lists | {name: each for name, each in for_matching.items() if each}

    @property
    def detail_columns(self) -> set[str]:
        return {name for cells in self.details.values() for name in cells}

    def with_details(self, columns: Iterable[str]) -> Catalogue:
        kept, details = set(columns), self.details.items()
        own = (
            (item, {n: cell for n, cell in cells.items() if n in kept}) for item, cells in details
        )
        return replace(self, details={item: cells for item, cells in own if cells})

    @cached_property
    def rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.ids)}

    @property
    def is_described(self) -> bool:
        """Whether it holds anything but ids to match its items by."""
        return self.titles != self.ids or bool(self.barcodes)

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
            self.details,
        )

    def only(self, ids: Iterable[str]) -> Catalogue:
        """In a fixed order. Each of these items must be in it."""
        rows = [self.rows[item] for item in ordered(ids)]
        columns = (self.ids, self.titles, self.genres, self.years)
        kept: list[Any] = [[column[row] for row in rows] for column in columns]
        barcodes = {item: self.barcodes[item] for item in kept[0] if item in self.barcodes}
        details = {item: self.details[item] for item in kept[0] if item in self.details}
        return Catalogue(kept[0], kept[1], kept[2], kept[3], barcodes, details)

    def filled_from(self, other: Catalogue) -> Catalogue:
        """With the other's items too, and with what it knows and this one does not."""
        both = self.including(other.ids)
        for theirs, item in enumerate(other.ids):
            row = both.rows[item]
            if both.titles[row] == item:
                both.titles[row] = other.titles[theirs] or item
            both.genres[row] = both.genres[row] or other.genres[theirs]
            both.years[row] = both.years[row] or other.years[theirs] or year_in(both.titles[row])
        return replace(
            both, barcodes=other.barcodes | self.barcodes, details=other.details | self.details
        )

    def titled_from(self, other: Catalogue) -> Catalogue:
        """Its items that have no title get what the other knows of them."""
        bare = (item for item, title in zip(self.ids, self.titles, strict=True) if item == title)
        lacking = [item for item in bare if item in other.rows]
        return self.filled_from(other.only(lacking)) if lacking else self

    def edited(self, changes: Mapping[str, Mapping[str, Any]], add: bool) -> Catalogue:
        """With new titles and genres. If `add`, unknown items follow the others."""
        new = [item for item in changes if add and item not in self.rows]
        edited = Catalogue(
            self.ids + new, self.titles + new, self.genres + [[]] * len(new),
            self.years + [None] * len(new), self.barcodes, self.details,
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
