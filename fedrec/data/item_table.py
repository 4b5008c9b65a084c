"""What an items file says."""

import re
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from fedrec.data.attributes import ATTRIBUTE, Value, is_blank
from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.titles import NO_TITLE

MODEL_COLUMN = re.compile("model|mpn|partn")
LONGEST_DETAIL = 300  # characters


def _year(cell: str, title: str) -> int | None:
    found = re.fullmatch(r"(\d{4})(?:\.0)?", cell)
    return int(found[1]) if found else year_in(title)


@dataclass(frozen=True)
class ItemTable:
    """A file's rows. A column that it lacks is empty."""

    ids: list[str]
    titles: list[str]
    genres: list[list[str]]
    years: list[str]
    available: list[bool | None]
    attributes: dict[str, list[Value]]  # its other columns
    barcodes: list[list[str]] = field(default_factory=list)  # each column that holds some
    details: dict[str, list[str]] = field(default_factory=dict)  # columns of text, for matching

    def catalogue(self) -> Catalogue:
        titles, years = (each or [""] * len(self.ids) for each in (self.titles, self.years))
        dated = [_year(year, title) for year, title in zip(years, titles, strict=True)]
        codes: dict[str, set[str]] = {}
        for column in self.barcodes:
            for item, code in compress(zip(self.ids, column, strict=True), column):
                codes.setdefault(item, set()).add(code)
        barcodes = {item: "|".join(sorted(each)) for item, each in codes.items()}
        genres = self.genres or [[] for _ in self.ids]
        details: dict[str, dict[str, str]] = {}
        for name, cells in self.details.items():
            for item, cell in zip(self.ids, cells, strict=True):
                if not NO_TITLE.fullmatch(cell):
                    details.setdefault(item, {})[name] = cell[:LONGEST_DETAIL]
        return Catalogue(self.ids, titles, genres, dated, barcodes, details).including([])

    def fields(self) -> dict[str, dict[str, Any]]:
        """By item, as live changes have them. An empty cell says nothing."""
        columns: dict[str, list[Any]] = {
            "title": self.titles,
            "genres": self.genres,
            "available": self.available,
        }
        columns |= {ATTRIBUTE + name: values for name, values in self.attributes.items()}
        fields: dict[str, dict[str, Any]] = {item: {} for item in self.ids}
        # Of an item's variants, those in stock come last, and so count.
        stock = self.available or [None] * len(self.ids)
        for row in sorted(range(len(self.ids)), key=lambda row: stock[row] is True):
            for name, values in columns.items():
                value = values[row] if values else None
                if value not in (None, []) and not (isinstance(value, str) and is_blank(value)):
                    fields[self.ids[row]][name] = value
        return fields
