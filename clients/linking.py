"""A member's links to the shared catalogue, and its scale. Both are made at home."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from clients.context import by_session
from clients.data import Loaded, UnusableFile
from clients.node import Node
from clients.settled import node_scale, settled_products
from fedrec.compute.arrays import Array
from fedrec.data import matching
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.ids import near_miss
from fedrec.data.interactions import Interactions
from fedrec.data.item_table import ItemTable
from fedrec.data.matching import Link
from fedrec.data.member_files import by_member
from fedrec.data.own_items import OwnItems
from fedrec.data.readers.files import only_file
from fedrec.data.readers.items import read_item_table
from fedrec.data.sources import listed_items
from fedrec.errors import FedrecError, quiet
from fedrec.settings import Settings


@dataclass(frozen=True)
class Linking:
    """`own` holds the items of its training rows and of its assortment."""

    own: Catalogue
    links: Mapping[str, Link]
    scale: Scale | None
    notes: Sequence[str] = ()

    def marks(self, rows: Interactions) -> Array:
        """The rows whose item is linked."""
        return np.asarray(
            np.array([item in self.links for item in rows.item_ids], bool)[rows.items]
        )

    def items(self, shared: Catalogue) -> OwnItems:
        targets = {item: link.shared for item, link in self.links.items()}
        return OwnItems.linked(self.own, targets, shared)

    def summary(self, name: str, shared: Catalogue) -> str:
        scale = f" It rates from {self.scale.low:g} to {self.scale.high:g}." if self.scale else ""
        return matching.summary(name, self.own, shared, self.links) + scale


def _products(rows: Interactions, known: Catalogue, table: ItemTable | None) -> Catalogue:
    known = table.catalogue().filled_from(known) if table else known
    used = [*rows.item_ids, *(table.ids if table else ())]
    return known.including(used).only(used)


def _require_its_list(name: str, rows: Interactions, table: ItemTable | None) -> None:
    if table and table.ids and rows.item_ids and set(table.ids).isdisjoint(rows.item_ids):
        raise FedrecError(
            f"{name}: no item of its rows, such as {rows.item_ids[0]!r}, is in its product list, "
            f"which has {table.ids[0]!r}. Give its own list.{near_miss(rows.item_ids, table.ids)}"
        )


def _scale(rows: Interactions, given: str | None, settled: Scale | None) -> Scale | None:
    if rows.is_events:
        return None
    return Scale.parse(given) if given else settled or Scale.of_member(rows.values)


def _corrected(links: Mapping[str, Link], corrections: Mapping[str, str]) -> dict[str, Link]:
    given = {item: Link(shared, 1.0, "given") for item, shared in corrections.items()}
    return {item: link for item, link in (dict(links) | given).items() if link.shared}


def assortment_tables(settings: Settings, names: list[str], session: str) -> list[ItemTable | None]:
    """Each simulated client's file of --client-items."""

    def read() -> list[ItemTable | None]:
        files = by_member(settings.client_items, names, "--client-items", everyone=True)
        return [read_item_table(only_file(file), settings) if file else None for file in files]

    return by_session.get(session, "client items", read)


def _first_links(
    lists: dict[str, Catalogue], listed: Catalogue, by: str
) -> tuple[Catalogue, list[dict[str, Link]]]:
    """To the items file; else to all members' items, if they use one set of ids; else to the items
    that several of them sell."""
    if (
        not len(listed)
        and by != "ids"
        and (by == "titles" or not matching.same_ids([*lists.values()]))
    ):
        shared, links = matching.shared_catalogue(lists, by)
        return shared.including([]), list(links.values())
    shared = listed if len(listed) else reduce(Catalogue.filled_from, lists.values())
    return shared, [matching.match(own, shared, by) for own in lists.values()]


def link_members(loaded: Loaded, session: str) -> tuple[Catalogue, list[Linking]]:
    """The shared catalogue of a simulation of --client-files, and each member's links to it."""

    def link() -> tuple[Catalogue, list[Linking]]:
        simulation, train = loaded.simulation, loaded.dataset.train
        assert simulation
        settings, names = simulation.settings, simulation.names
        rows = [train.where(train.marks_of(simulation.users_of(n))) for n in range(len(names))]
        tables = assortment_tables(settings, names, session)
        for member in zip(names, rows, tables, strict=True):
            _require_its_list(*member)
        lists = dict(zip(names, map(_products, rows, simulation.products, tables), strict=True))
        with quiet():  # the server has said how it read this file
            listed = listed_items(settings)
        shared, links = _first_links(lists, listed, settings.match)
        for n, file in enumerate(by_member(settings.client_links, names, "--client-links")):
            if file:
                known = {*simulation.products[n].ids, *lists[names[n]].ids}
                links[n] = _corrected(links[n], matching.read_links(file, known, shared.rows))
        links = [
            {item: link for item, link in own.items() if item in lists[name].rows}
            for name, own in zip(names, links, strict=True)
        ]
        if not (linked := {link.shared for own in links for link in own.values()}):
            what = "is in the items file" if len(listed) else "is one that another member has"
            raise FedrecError(
                f"No member's item {what}, so there is nothing to train together. Check the item "
                "and title columns, and --match; `fedrec match` shows what is found."
            )
        scales = [
            _scale(own, settings.scale, simulation.scales.get(n)) for n, own in enumerate(rows)
        ]
        return listed if len(listed) else shared.only(linked), [
            Linking(*each) for each in zip(lists.values(), links, scales, strict=True)
        ]

    return by_session.get(session, "links", link)


def node_assortment(node: Node, settings: Settings) -> ItemTable | None:
    path = node.config.get("assortment-path")
    return read_item_table(only_file(path), node.own_settings(settings)) if path else None


def _fixed_links(listed: Catalogue, own: Catalogue, shared: Catalogue, by: str) -> dict[str, Link]:
    """Titles are weighed against each other, so under noise only a list that no user's rows can
    change is matched. Any other item is linked by its id, if the listed ones mostly are."""
    links = matching.match(listed, shared, by)
    by_id = sum(item == link.shared for item, link in links.items())
    if by == "ids" or (by == "auto" and (not listed.is_described or by_id > len(links) / 2)):
        links |= matching.match(own.only(own.rows.keys() - listed.rows), shared, "ids")
    return links


def link_node(
    node: Node, settings: Settings, loaded: Loaded, shared: Catalogue, at_home: bool = False
) -> Linking:
    """Links that are made `at_home` enter no sum, and so may follow the rows."""
    try:
        table, file = node_assortment(node, settings), node.config.get("links-path")
        # Its own ids were checked at its start. A product that has gone since stops no run.
        corrections = matching.read_links(file, None, None) if file else {}
    except FedrecError as error:
        raise UnusableFile(str(error)) from None
    rows = loaded.dataset.train
    own = _products(rows, loaded.products.edited(loaded.live.items, add=True), table)
    if at_home or settings.epsilon is None:
        _require_its_list("This node", rows, table)
        links = matching.match(own, shared, settings.match)
    else:
        listed = table.catalogue() if table else Catalogue.empty()
        if not listed.is_described:
            listed = listed.filled_from(settled_products(node, loaded.products))
        links = _fixed_links(listed, own, shared, settings.match)
    links = {
        item: link for item, link in _corrected(links, corrections).items() if item in own.rows
    }
    notes = []
    if unknown := [item for item, link in links.items() if link.shared not in shared.rows]:
        notes.append(
            f"{file} links {len(unknown):,} item(s) to ids that the catalogue lacks, such as "
            f"{links[unknown[0]].shared!r}. They stay private until those lines are corrected."
        )
    links = {item: link for item, link in links.items() if link.shared in shared.rows}
    return Linking(own, links, node_scale(node, settings, loaded.dataset), notes)
