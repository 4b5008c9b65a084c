"""What an items file says."""

import re
from dataclasses import dataclass, field
from itertools import compress

from fedrec.data.attributes import Value
from fedrec.data.catalogue import Catalogue, year_in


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

    def catalogue(self) -> Catalogue:
        titles, years = (each or [""] * len(self.ids) for each in (self.titles, self.years))
        dated = [_year(year, title) for year, title in zip(years, titles, strict=True)]
        codes: dict[str, set[str]] = {}
        for column in self.barcodes:
            for item, code in compress(zip(self.ids, column, strict=True), column):
                codes.setdefault(item, set()).add(code)
        barcodes = {item: "|".join(sorted(each)) for item, each in codes.items()}
        genres = self.genres or [[] for _ in self.ids]
        return Catalogue(self.ids, titles, genres, dated, barcodes).including([])
