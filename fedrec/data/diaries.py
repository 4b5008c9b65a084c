"""Matching a table that names items by title and year, such as a film diary, to the catalogue."""

import pyarrow as pa

from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.readers.names import Form, named_columns
from fedrec.data.readers.table import Table
from fedrec.data.titles import plain_title
from fedrec.settings import FileOptions


def add_items_by_title(table: Table, catalogue: Catalogue) -> None:
    """If the table has titles and no ids, it gets a column of ids. A title that matches none, or
    several, stays as it is."""
    found = named_columns(table.names, Form(("item", "title", "year")), FileOptions())
    if "item" in found or "title" not in found:
        return
    by_title: dict[str, list[int]] = {}
    for row, title in enumerate(catalogue.titles):
        by_title.setdefault(plain_title(title), []).append(row)
    titles = table.columns[found["title"]].to_pylist()
    years = table.columns[found["year"]].to_pylist() if "year" in found else [""] * len(titles)

    def item(title: str, text: str) -> str:
        year = int(text[:4]) if text[:4].isdecimal() else year_in(title)
        rows = by_title.get(plain_title(title), [])
        gaps = [abs((catalogue.years[row] or year) - year) if year else 0 for row in rows]
        # Sources often differ by a year.
        nearest = [row for row, gap in zip(rows, gaps, strict=True) if gap == min(*gaps, 1)]
        if len(nearest) == 1:
            return catalogue.ids[nearest[0]]
        return f"{title} ({text})" if text and title else title

    ids = list(map(item, titles, years))
    table.names.append("item")
    table.columns.append(pa.chunked_array([ids], pa.string()))
    matched = sum(each in catalogue.rows for each in ids)
    table.notes.append(
        f"{table.source}: {matched:,} of {len(ids):,} rows matched an item by title and year."
    )
