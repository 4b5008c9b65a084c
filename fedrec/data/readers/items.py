"""Reading an items file, and MovieLens's tags."""

import logging
import re
from collections import Counter

from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.columns import ITEMS, TAGS, find_roles
from fedrec.data.readers.files import File
from fedrec.data.readers.names import plain_name
from fedrec.data.readers.table import read_table
from fedrec.settings import FileOptions

log = logging.getLogger("fedrec")
NO_GENRE = {"", "(no genres listed)", "unknown", r"\N"}
# ML-100K's u.item ends in one 0/1 column for each of these.
FLAGGED_GENRES = (
    "unknown|Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|"
    "Film-Noir|Horror|Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
)


def read_items(file: File, options: FileOptions) -> Catalogue:
    # Most flags describe the ratings file, and need not fit this one.
    shared = {"encoding", "title_column", "skip_bad_rows", "numeric_ids"}
    own = FileOptions(**options.model_dump(include=shared))
    table = read_table(file, ITEMS, own, options.items_quoting)
    if options.item_column and plain_name(options.item_column) in map(plain_name, table.names):
        own = own.changed(item_column=options.item_column)
    roles = {"item": 0, "title": 1} if file.name == "u.item" else find_roles(table, ITEMS, own)
    cells = Cells(table, roles, own)
    texts, codes = cells.ids("item")
    log.info(cells.summary())
    for note in cells.notes():
        log.warning(note)

    def column(place: int | None) -> list[str]:
        whole = [""] * len(table) if place is None else table.columns[place].to_pylist()
        return [cell for cell, good in zip(whole, cells.good, strict=True) if good]

    titles, listed, years = (column(roles.get(role)) for role in ITEMS.optional)
    genres = _genres(listed)
    if file.name == "u.item":
        names = FLAGGED_GENRES.split("|")
        flags = zip(*map(column, range(len(table.columns))[-len(names) :]), strict=True)
        genres = [[n for n, on in zip(names, row, strict=False) if on == "1"] for row in flags]
    return Catalogue(
        [texts[code] for code in codes[cells.good]],
        titles,
        [[name for name in row if name not in NO_GENRE] for row in genres],
        [_year(year, title) for year, title in zip(years, titles, strict=True)],
    ).including([])


def _genres(cells: list[str]) -> list[list[str]]:
    mark = next((mark for mark in "|;," if any(mark in cell for cell in cells)), "|")
    # A list that Python printed, such as ['Drama', 'Crime'], loses its brackets and quotes.
    bare = (re.sub(r"['\"]", "", c[1:-1]) if re.fullmatch(r"\[.*\]", c) else c for c in cells)
    return [[name.strip() for name in cell.split(mark)] for cell in bare]


def _year(cell: str, title: str) -> int | None:
    found = re.fullmatch(r"(\d{4})(?:\.0)?", cell)
    return int(found[1]) if found else year_in(title)


def commonest_tags(file: File, count: int = 20) -> list[tuple[str, int]]:
    table = read_table(file, TAGS, FileOptions())
    tags = table.columns[find_roles(table, TAGS, FileOptions())["tag"]].to_pylist()
    return Counter(tag.lower() for tag in tags if tag).most_common(count)
