"""Matching a table that names items by title and year, such as a film diary, to the catalogue."""

from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.titles import plain_title


def items_by_title(titles: list[str], years: list[str], catalogue: Catalogue) -> list[str]:
    """A title that matches none, or several, stays as it is."""
    by_title: dict[str, list[int]] = {}
    for row, title in enumerate(catalogue.titles):
        by_title.setdefault(plain_title(title), []).append(row)

    def item(title: str, text: str) -> str:
        year = int(text[:4]) if text[:4].isdecimal() else year_in(title)
        rows = by_title.get(plain_title(title), [])
        gaps = [abs((catalogue.years[row] or year) - year) if year else 0 for row in rows]
        # Sources often differ by a year.
        nearest = [row for row, gap in zip(rows, gaps, strict=True) if gap == min(*gaps, 1)]
        if len(nearest) == 1:
            return catalogue.ids[nearest[0]]
        return f"{title} ({text})" if text and title else title

    return list(map(item, titles, years))
