"""A member's links to a shared catalogue: by barcode, then by id, then by title."""

from collections.abc import Mapping
from typing import NamedTuple

from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import ordered
from fedrec.data.matching.barcodes import trusted
from fedrec.data.matching.by_title import Found, TitleMatcher
from fedrec.data.matching.evidence import same_item
from fedrec.data.titles import alike, titles_of
from fedrec.errors import FedrecError

WAYS = ("auto", "ids", "titles")
ONE_NUMBERING = 100  # equal ids that show it, if none clashes
Codes = Mapping[str, list[str]]


class Link(NamedTuple):
    shared: str
    score: float
    how: str  # "barcode", "id", "title" or "given"


def match(own: Catalogue, shared: Catalogue, by: str = "auto") -> dict[str, Link]:
    """An own id without a link is absent. Several may link to one shared item."""
    if by not in WAYS:
        raise FedrecError(f"Cannot match by {by!r}. Choose from {', '.join(WAYS)}.")
    equal = ordered(item for item in own.ids if item in shared.rows)
    if by == "ids":
        return {item: Link(item, 1.0, "id") for item in equal}
    codes = trusted(own), trusted(shared)
    links = _by_barcode(own, shared, *codes, ids_count=by == "auto")
    first, second = titles_of(own), titles_of(shared)
    # Only an item that has the very same title under its id needs no search.
    settled = {item for item in first if by == "auto" and first[item] == second.get(item)}
    titles = TitleMatcher(own, shared) if second and first.keys() - settled - links.keys() else None

    def add(found: Found, titles: TitleMatcher) -> None:
        for item, (each, score) in found.items():
            barcodes_differ = item in codes[0] and each in codes[1]
            if not barcodes_differ or titles.are_editions(item, each):
                links[item] = Link(each, score, "title")

    if titles:
        add(titles.equal([item for item in own.ids if item not in links]), titles)
    if by == "auto":
        for item in _trusted_ids(equal, *compare_ids(own, shared, *codes), settled, links):
            if item not in links or links[item].how == "title":
                links[item] = Link(item, 1.0, "id")
    # Under one numbering, what has an id of its own is another item, however like its title.
    unmoved = sum(item == link.shared for item, link in links.items())
    if titles and not (by == "auto" and unmoved == len(equal) == len(links) >= ONE_NUMBERING):
        taken = {link.shared for link in links.values()}
        add(titles.similar(set(own.ids) - set(links), taken), titles)
    return {item: links[item] for item in ordered(links)}


def _trusted_ids(
    equal: list[str], agreed: set[str], clashing: set[str], settled: set[str],
    links: Mapping[str, Link],
) -> set[str]:  # fmt: skip
    """None at all, if more items turn up under another id, or clash, than agree."""
    moved = {
        item
        for item, link in links.items()
        if link.shared != item and link.score == 1 and item not in settled
    }
    if max(len(moved), len(clashing)) > len(agreed - moved):
        return set()
    return set(equal) - clashing - moved


def compare_ids(
    own: Catalogue, shared: Catalogue, own_codes: Codes, shared_codes: Codes
) -> tuple[set[str], set[str]]:
    """The equal ids that a barcode or a title bears out, and those that one speaks against."""
    first, second = titles_of(own), titles_of(shared)
    agreed: set[str] = set()
    clashing: set[str] = set()
    for item in own.rows.keys() & shared.rows.keys():
        if set(own_codes.get(item, ())).intersection(shared_codes.get(item, ())):
            agreed.add(item)
        elif item in first and item in second:
            years = own.years[own.rows[item]], shared.years[shared.rows[item]]
            (agreed if same_item(first[item], second[item], *years) else clashing).add(item)
        elif item in own_codes and item in shared_codes:
            clashing.add(item)
    return agreed, clashing


def _by_barcode(
    own: Catalogue, shared: Catalogue, own_codes: Codes, shared_codes: Codes, ids_count: bool
) -> dict[str, Link]:
    holders: dict[str, list[str]] = {}
    for item, codes in shared_codes.items():
        for code in codes:
            holders.setdefault(code, []).append(item)
    links = {}
    for item, codes in own_codes.items():
        found = ordered(each for code in codes for each in holders.get(code, ()))
        if len(found) > 1:
            title = own.titles[own.rows[item]]
            titles = {each: shared.titles[shared.rows[each]] for each in found}
            found.sort(
                key=lambda each: (
                    not (ids_count and each == item),
                    titles[each] != title,
                    not alike(titles[each], title),
                )
            )
        if found:
            links[item] = Link(found[0], 1.0, "barcode")
    return links
