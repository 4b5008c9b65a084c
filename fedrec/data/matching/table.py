"""A member's links as the table that its owner reads and corrects."""

from collections.abc import Iterator, Mapping

from fedrec.data.catalogue import Catalogue
from fedrec.data.matching.links import Link

COLUMNS = ("item", "title", "shared", "shared_title", "score", "how")


def link_rows(own: Catalogue, shared: Catalogue, links: Mapping[str, Link]) -> Iterator[list[str]]:
    for item, title in zip(own.ids, own.titles, strict=True):
        if (link := links.get(item)) and link.shared in shared.rows:
            theirs = shared.titles[shared.rows[link.shared]]
            yield [item, title, link.shared, theirs, f"{link.score:.3f}", link.how]
        else:
            yield [item, title, "", "", "", ""]
