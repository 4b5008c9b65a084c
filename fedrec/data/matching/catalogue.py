"""One shared catalogue from the members' product lists."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import ordered
from fedrec.data.item_table import MODEL_COLUMN
from fedrec.data.matching.barcodes import trusted
from fedrec.data.matching.evidence import MAKER
from fedrec.data.matching.links import Link, compare_ids, match
from fedrec.data.titles import parse, titles_of, without_sizes

RARE = 0.05  # the share of retitled or renumbered items that one numbering may have
FEW = 0.01  # of the shorter list: fewer links than this are not worth new ids
Links = dict[str, dict[str, Link]]


def same_ids(lists: Sequence[Catalogue]) -> bool:
    """Whether these lists can be joined by id as they are."""
    described = [each for each in lists if each.barcodes or titles_of(each)]
    # In an order of their own, so that the answer does not depend on the members'.
    described.sort(key=lambda each: (len(each), sorted(each.ids)))
    for one, other in combinations(described, 2):
        agreed, clashing = compare_ids(one, other, trusted(one), trusted(other))
        if len(clashing) > RARE * len(agreed | clashing):
            return False
        links = match(one, other)
        moved = sum(item != link.shared for item, link in links.items())
        if moved > RARE * len(links) and moved >= FEW * len(one):
            return False
    return True


@dataclass
class _Product:
    """What the members say of one item. The first to give a title, genres or a year is heard."""

    title: str = ""
    genres: list[str] = field(default_factory=list)
    year: int | None = None
    barcodes: Counter[str] = field(default_factory=Counter)
    details: dict[str, str] = field(default_factory=dict)
    sellers: set[str] = field(default_factory=set)

    def add(self, name: str, own: Catalogue, item: str, title: str, codes: Sequence[str]) -> None:
        self.title = self.title or title
        self.genres = self.genres or own.genres[own.rows[item]]
        self.year = self.year or own.years[own.rows[item]]
        self.details = own.details.get(item, {}) | self.details
        self.barcodes.update(codes)
        self.sellers.add(name)

    @property
    def public_id(self) -> str:
        if self.barcodes:
            return min(self.barcodes, key=lambda code: (-self.barcodes[code], code))
        # The letter keeps a spreadsheet from reading the digest as a number.
        return (
            "t"
            + hashlib.sha256(_identity(self.title, self.year, self.details).encode()).hexdigest()[
                :12
            ]
        )


def _identity(title: str, year: int | None, details: Mapping[str, str]) -> str:
    parsed = parse(title, year)
    naming = (
        cell
        for name, cell in sorted(details.items())
        if MAKER.search(name) or MODEL_COLUMN.search(name)
    )
    return " ".join([parsed.key, str(parsed.year or ""), *(parse(cell).key for cell in naming)])


def _listed(products: Mapping[str, _Product]) -> Catalogue:
    ids = ordered(products)
    rows = [products[item] for item in ids]
    return Catalogue(
        ids,
        [products[item].title or item for item in ids],
        [row.genres for row in rows],
        [row.year for row in rows],
        {
            item: "|".join(sorted(products[item].barcodes))
            for item in ids
            if products[item].barcodes
        },
        {item: products[item].details for item in ids if products[item].details},
    )


def shared_catalogue(lists: Mapping[str, Catalogue], by: str = "auto") -> tuple[Catalogue, Links]:
    """What two members or more sell, and each member's links to it."""
    columns = Counter(name for each in lists.values() for name in each.detail_columns)
    lists = {
        name: own.with_details(n for n in columns if columns[n] > 1) for name, own in lists.items()
    }
    if by == "ids" or (by == "auto" and same_ids(list(lists.values()))):
        catalogue = _joined_by_id(lists)
        return catalogue, {name: match(own, catalogue, by) for name, own in lists.items()}
    products: dict[str, _Product] = {}
    links = {name: _add_member(name, lists[name], products) for name in sorted(lists)}
    ids = {key: each.public_id for key, each in products.items() if len(each.sellers) > 1}
    return _listed({public: products[key] for key, public in ids.items()}), {
        name: {
            item: link._replace(shared=ids[link.shared])
            for item in ordered(links[name])
            if (link := links[name][item]).shared in ids
        }
        for name in lists
    }


def _joined_by_id(lists: Mapping[str, Catalogue]) -> Catalogue:
    products: dict[str, _Product] = {}
    for name, own in sorted(lists.items()):
        titles, codes = titles_of(own), trusted(own)
        for item in own.ids:
            product = products.setdefault(item, _Product())
            product.add(name, own, item, titles.get(item, ""), codes.get(item, ()))
    return _listed({item: each for item, each in products.items() if len(each.sellers) > 1})


def _add_member(name: str, own: Catalogue, products: dict[str, _Product]) -> dict[str, Link]:
    """Links its items to the products so far, and makes products of the rest."""
    links = match(own, _listed(products), "titles")
    titles, codes = titles_of(own), trusted(own)
    titles |= without_sizes(titles)
    known: dict[str, str] = {}  # the product of each barcode and title of this member
    for item in sorted(own.ids, key=lambda item: (item not in links, titles.get(item, ""), item)):
        marks = list(codes.get(item, ()))
        if item in titles:
            marks.append(
                _identity(titles[item], own.years[own.rows[item]], own.details.get(item, {}))
            )
        if not marks:
            continue
        if item not in links:
            key = next((known[mark] for mark in marks if mark in known), str(len(products)))
            links[item] = Link(key, 1.0, "barcode" if item in codes else "title")
        for mark in marks:
            known.setdefault(mark, links[item].shared)
        product = products.setdefault(links[item].shared, _Product())
        product.add(name, own, item, titles.get(item, ""), codes.get(item, ()))
    return links
