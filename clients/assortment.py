"""What a member sells, and what it knows of those items. Both stay in its folder."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import time_ns
from typing import NamedTuple

import numpy as np

from clients.context import Context, by_session
from clients.data import Loaded
from clients.linking import assortment_tables, node_assortment
from fedrec.compute.arrays import Array
from fedrec.data.attributes import ATTRIBUTE, Value
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import positions
from fedrec.data.item_table import ItemTable
from fedrec.data.member_files import by_member
from fedrec.data.odd_rows import fees_note
from fedrec.data.own_items import OwnItems
from fedrec.data.readers.items import read_item_table
from fedrec.data.sources import items_file
from fedrec.errors import quiet
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.live import ItemChanges
from fedrec.store.stated import LISTED, Stated

SHARED_ROWS = 0.05  # a member with fewer of its rows on items that others have hardly matches them
FEWEST_ROWS = 1000  # below this, chance could hide that two members' popular items are the same


class ItemsFile(NamedTuple):
    time: int  # when it was last written, in nanoseconds
    fields: ItemChanges

    @classmethod
    def of(cls, path: str | Path, table: ItemTable) -> "ItemsFile":
        fields = {item: own | {LISTED: True} for item, own in table.fields().items()}
        # A time in the future would overrule every live change until then.
        return cls(min(Path(path).stat().st_mtime_ns, time_ns()), fields)


def _files(context: Context, settings: Settings) -> tuple[ItemsFile | None, ItemsFile | None]:
    """The run's items file, which only a simulated member can see, and the member's own."""
    node, session = context.node, context.request["session"]
    if node.deployed:
        table = node_assortment(node, settings)
        return None, ItemsFile.of(node.config["assortment-path"], table) if table else None

    def common() -> ItemsFile | None:
        file = items_file(settings)
        with quiet():  # the server has said how it read this file
            return ItemsFile.of(file.path, read_item_table(file, settings)) if file else None

    own = None
    if settings.client_items:
        names = context.run.member_names()
        path = by_member(settings.client_items, names, "--client-items", everyone=True)[node.index]
        table = assortment_tables(settings, names, session)[node.index]
        own = ItemsFile.of(path, table) if path and table else None
    return by_session.get(session, "items", common), own


def _stated(
    files: list[ItemsFile], catalogue: Catalogue, earlier: ClientStore | None, is_complete: bool
) -> Stated:
    """What the files say, and that an item is unavailable because the last of them lacks it.

    One that has just left it goes as of the file's time. One that left before stays out. So does
    one that is new to the data and not in a file that `is_complete`, until a live change adds it.
    """
    if not earlier:
        return Stated.of_files(catalogue, files)
    before, (now, listed) = Stated.of(earlier, earlier.catalogue()), files[-1]
    ids = np.array(before.catalogue.ids, object)
    out = {item: before.time_of(item, "available") for item in ids[before.unavailable]}
    out |= dict(before.gone) | dict.fromkeys(ids[before.marks(LISTED)], now)
    if is_complete:
        out = dict.fromkeys(catalogue.rows.keys() - before.catalogue.rows.keys(), 0) | out
    out = {item: time for item, time in out.items() if item not in listed}
    if any("available" in fields for fields in listed.values()):  # a blank restocks nothing
        blank = (item for item, fields in listed.items() if "available" not in fields)
        sold_out = set(ids[before.unavailable & before.marks(LISTED)]).intersection(blank)
        out |= {item: before.time_of(item, "available") for item in sold_out}
    by_time: dict[int, ItemChanges] = {}
    for item, time in out.items():
        by_time.setdefault(time, {})[item] = {"available": False}
    gone = {item: time for item, time in out.items() if item not in catalogue.rows}
    return replace(Stated.of_files(catalogue, [*files, *by_time.items()]).after(before), gone=gone)


def _unknown(only_live: set[str], catalogue: Catalogue, earlier: ClientStore | None) -> ItemChanges:
    """Without an items file: the ids that nothing but live events vouches for, such as a typo."""
    if not (only_live and earlier):
        return {}
    before = Stated.of(earlier, earlier.catalogue())
    titles = dict(zip(catalogue.ids, catalogue.titles, strict=True))
    new = (i for i in only_live if i not in before.catalogue.rows or before.never_listed(i))
    return {item: {"available": False} for item in new if titles.get(item) == item}


def write_assortment(
    context: Context, store: ClientStore, settings: Settings, items: OwnItems, loaded: Loaded,
    earlier: ClientStore | None,
) -> None:  # fmt: skip
    """`earlier` is the member's folder in the run that this one follows."""
    (common, own), catalogue, train = _files(context, settings), items.catalogue, store.shard.train
    files = [each for each in (None if items.have_own_ids else common, own) if each]
    sold = np.ones(len(catalogue), bool)
    if own:
        sold = np.isin(np.arange(len(catalogue)), positions(own.fields, catalogue.ids))
    elif settings.assortment == "own" and len(train.items):  # else nothing says what it sells
        sold = train.item_sums(None, len(catalogue)) > 0
    attributes: dict[str, dict[str, Value]] = {}
    for item, fields in (pair for file in files for pair in file.fields.items()):
        for field in (field for field in fields if field.startswith(ATTRIBUTE)):
            attributes.setdefault(field.removeprefix(ATTRIBUTE), {})[item] = fields[field]
    session = context.request["session"]
    if files:
        make = partial(_stated, files, catalogue, earlier, is_complete=not own)
        stated = make() if own or settings.client_files else by_session.get(session, "stated", make)
    else:
        if items.have_own_ids or context.node.deployed:
            only_live = loaded.only_live(store.shard.users)
        else:
            only_live = by_session.get(session, "only live", loaded.only_live)
        stated = Stated.of_files(catalogue, [(0, _unknown(only_live, catalogue, earlier))])
    sold &= ~stated.unavailable
    if own or settings.assortment == "own" or not sold.all():
        store.write("assortment", {"sold": sold})
    if files or stated.unavailable.any():
        store.write("stated", stated.as_arrays())
    has_own = context.node.deployed or items.have_own_ids  # else the run's summary names them
    if has_own and store.shard.scale is None and (note := fees_note(catalogue)):
        logging.getLogger("fedrec").warning(note)
    if attributes:
        store.write_document("attributes", attributes)


def mismatch(own: Array, total: Array, rows: float) -> str | None:
    """From how many users have each shared item: the member's, and everyone's. Its `rows` include
    those of its private items."""
    others = np.maximum(total - own, 0).round()
    if not rows or not others.any():
        return None
    if (share := own[others > 0].sum() / rows) < SHARED_ROWS:
        return f"only {share:.1%} of its rows are of items that another member has"
    both = (own > 0) & (others > 0)
    if (
        min(own[both].sum(), others[both].sum()) < FEWEST_ROWS
        or min(own[both].std(), others[both].std()) == 0
    ):
        return None
    if np.corrcoef(np.log(own[both]), np.log(others[both]))[0, 1] < 0.03:
        return "its popular items are unrelated to those of the other members"
    return None
