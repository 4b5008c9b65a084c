"""Reading an items file, and MovieLens's tags."""

import re
from collections import Counter

from fedrec.data.catalogue import Catalogue
from fedrec.data.columns import Form
from fedrec.data.delimited import Delimited
from fedrec.data.files import File
from fedrec.data.table import read_table
from fedrec.settings import FileOptions

ITEMS = Form(("item",), ("title", "genres", "year"))
TAGS = Form(("user", "item", "tag"))
NO_GENRE = {"", "(no genres listed)", "unknown"}
# ML-100K's u.item ends in one 0/1 column for each of these.
FLAGGED_GENRES = (
    "unknown|Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|"
    "Film-Noir|Horror|Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
)


def read_items(file: File, options: FileOptions) -> Catalogue:
    # The flags that describe the ratings file need not fit this one; names do no harm.
    by_name = None if (options.item_column or "").isdecimal() else options.item_column
    own = FileOptions(
        encoding=options.encoding, item_column=by_name, title_column=options.title_column
    )
    table = read_table(file, ITEMS, own)
    texts, codes = table.ids("item")
    cells = {role: column.to_pylist() for role, column in table.columns.items()}
    titles, listed, years = (cells.get(role, [""] * len(codes)) for role in ITEMS.optional)
    genres = [text.split("|") for text in listed]
    if file.name == "u.item":
        names = FLAGGED_GENRES.split("|")
        flags = (row[-len(names) :] for _, row in Delimited(file, ITEMS, own).records())
        genres = [[n for n, on in zip(names, row, strict=False) if on == "1"] for row in flags]
    return Catalogue(
        [texts[code] for code in codes],
        titles,
        [[name.strip() for name in row if name.strip() not in NO_GENRE] for row in genres],
        [_year(year, title) for year, title in zip(years, titles, strict=True)],
    ).including([])


def _year(cell: str, title: str) -> int | None:
    found = re.fullmatch(r"(\d{4})(?:\.0)?", cell) or re.search(r"\((\d{4})\)\s*$", title)
    return int(found[1]) if found else None


def commonest_tags(file: File, count: int = 20) -> list[tuple[str, int]]:
    tags = read_table(file, TAGS, FileOptions()).columns["tag"].to_pylist()
    return Counter(tag.lower() for tag in tags if tag).most_common(count)
