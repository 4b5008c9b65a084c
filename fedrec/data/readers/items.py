"""Reading an items file, and MovieLens's tags."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.columns import find_roles
from fedrec.data.readers.files import File
from fedrec.data.readers.names import ITEMS, NUMBER, TAGS, plain_name
from fedrec.data.readers.table import read_table
from fedrec.settings import FileOptions

log = logging.getLogger("fedrec")
NO_GENRE = {"", "(no genres listed)", "unknown", r"\N"}
STOCK = dict.fromkeys(("true", "yes", "y", "t"), True) | dict.fromkeys(
    ("false", "no", "n", "f"), False
)
BARCODE = re.compile(
    r"(variant|product|item)?(barcode|gtin|ean|upca?|isbn)s?(8|1[0234])?(code|number|no)?"
)
# ML-100K's u.item ends in one 0/1 column for each of these.
FLAGGED_GENRES = (
    "unknown|Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|"
    "Film-Noir|Horror|Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
)


@dataclass(frozen=True)
class ItemTable:
    """A file's rows. A column that it lacks is empty."""

    ids: list[str]
    titles: list[str]
    genres: list[list[str]]
    years: list[str]
    available: list[bool | None]
    attributes: dict[str, list[str]]  # its other columns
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


def read_items(file: File, options: FileOptions) -> Catalogue:
    return read_item_table(file, options).catalogue()


def read_item_table(file: Any, options: FileOptions) -> ItemTable:
    # Most flags describe the ratings file, and need not fit this one.
    shared = {"encoding", "title_column", "skip_bad_rows", "numeric_ids"}
    own, flagged = (
        FileOptions(**options.model_dump(include=shared)),
        getattr(file, "name", "") == "u.item",
    )
    table = read_table(file, ITEMS, own, options.items_quoting)
    names = [plain_name(name) for name in table.names]
    if options.item_column and all(plain_name(n) in names for n in options.item_column.split(",")):
        own = own.changed(item_column=options.item_column)
    roles = {"item": 0, "title": 1} if flagged else find_roles(table, ITEMS, own)
    cells = Cells(table, roles, own)
    texts, codes = cells.ids("item")
    available = _stock(cells) if "available" in roles else []
    log.info(cells.summary("Attributes"))
    for note in cells.notes():
        log.warning(note)

    def column(place: int | None) -> list[str]:
        return [] if place is None else table.columns[place].filter(cells.good).to_pylist()

    titles, listed, years = (column(roles.get(role)) for role in ("title", "genres", "year"))
    genres = _genres(
        listed,
        spaced=bool(listed and table.names) and table.names[roles["genres"]].endswith("_seq"),
    )
    if flagged:
        kinds = FLAGGED_GENRES.split("|")
        flags = zip(*map(column, range(len(table.columns))[-len(kinds) :]), strict=True)
        genres = [[n for n, on in zip(kinds, row, strict=False) if on == "1"] for row in flags]
    others = {
        name: place
        for place, name in enumerate(table.names)
        if name and place not in roles.values()
    }
    return ItemTable(
        [texts[code] for code in codes[cells.good].tolist()],
        titles,
        [[name for name in row if name not in NO_GENRE] for row in genres],
        years,
        list(compress(available, cells.good)),
        {
            re.sub(":(token|float)(_seq)?$", "", name): column(place)
            for name, place in others.items()
        },
        [column(place) for place, name in enumerate(names) if BARCODE.fullmatch(name)],
    )


def _stock(cells: Cells) -> list[bool | None]:
    """Yes or no, or a number in stock."""
    texts, codes = cells.distinct("available")
    states = [
        float(text.replace(",", ".")) > 0 if NUMBER.fullmatch(text) else STOCK.get(text.casefold())
        for text in texts
    ]
    faults = {
        n: f"{t[:40]!r} is not yes, no or a number"
        for n, t in enumerate(texts)
        if t and states[n] is None
    }
    cells.reject("available", codes, faults, "rename the column")
    return [states[code] for code in codes.tolist()]


def _genres(cells: list[str], spaced: bool) -> list[list[str]]:
    mark = next(
        (mark for mark in "|;," if any(mark in cell for cell in cells)), " " if spaced else "|"
    )
    # A list that Python printed, such as ['Drama', 'Crime'], loses its brackets and quotes.
    bare = (re.sub(r"['\"]", "", c[1:-1]) if re.fullmatch(r"\[.*\]", c) else c for c in cells)
    return [[name.strip() for name in cell.split(mark)] for cell in bare]


def _year(cell: str, title: str) -> int | None:
    found = re.fullmatch(r"(\d{4})(?:\.0)?", cell)
    return int(found[1]) if found else year_in(title)


def commonest_tags(file: File, count: int = 20) -> list[tuple[str, int]]:
    """The column named tag, or without a header the third, as in ML-10M. Else there are none."""
    table = read_table(file, TAGS, FileOptions())
    names = [plain_name(name) for name in table.names] or TAGS.roles[: len(table.columns)]
    if "tag" not in names:
        return []
    tags = table.columns[names.index("tag")].to_pylist()
    return Counter(tag.lower() for tag in tags if tag).most_common(count)
