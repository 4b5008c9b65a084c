"""A table that names items by title and year, such as a film diary."""

import logging

from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.matching.links import match


def items_by_title(catalogue: Catalogue, titles: list[str], years: list[str]) -> list[str]:
    """A title that has no link stays as it is."""
    rows = list(dict.fromkeys(zip(titles, years, strict=True)))
    own = Catalogue(
        [f"row {number}" for number in range(len(rows))],
        [title for title, _ in rows],
        [[] for _ in rows],
        [int(year[:4]) if year[:4].isdecimal() else year_in(title) for title, year in rows],
    )
    links = match(own, catalogue, "titles")
    items = {
        (title, year): links[row].shared
        if row in links
        else f"{title} ({year})"
        if year and title
        else title
        for row, (title, year) in zip(own.ids, rows, strict=True)
    }
    ids = [items[row] for row in zip(titles, years, strict=True)]
    matched = f"{sum(each in catalogue.rows for each in ids):,} of {len(ids):,} rows"
    logging.getLogger("fedrec").warning("%s matched an item by title and year.", matched)
    return ids
