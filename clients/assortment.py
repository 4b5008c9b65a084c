"""What a member sells, and what it knows of those items. Both stay in its folder."""

import logging
from itertools import compress

import numpy as np

from clients.context import Context, by_session
from clients.linking import assortment_tables, node_assortment
from fedrec.compute.arrays import Array
from fedrec.data.attributes import Value
from fedrec.data.ids import positions
from fedrec.data.item_table import ItemTable
from fedrec.data.odd_rows import fees_note
from fedrec.data.own_items import OwnItems
from fedrec.data.readers.items import read_item_table
from fedrec.data.sources import items_file
from fedrec.errors import quiet
from fedrec.settings import Settings
from fedrec.store.client import ClientStore

SHARED_ROWS = 0.05  # a member with fewer of its rows on items that others have hardly matches them
FEWEST_ROWS = 1000  # below this, chance could hide that two members' popular items are the same


def _tables(context: Context, settings: Settings) -> tuple[ItemTable | None, ItemTable | None]:
    """The run's items file, which only a simulated member can see, and the member's own."""
    node, session = context.node, context.request["session"]
    if node.deployed:
        return None, node_assortment(node, settings)

    def common() -> ItemTable | None:
        file = items_file(settings, deployed=False)
        with quiet():  # the server has said how it read this file
            return read_item_table(file, settings) if file else None

    names = context.run.member_names() if settings.client_items else []
    own = assortment_tables(settings, names, session)[node.index] if names else None
    return by_session.get(session, "items", common), own


def write_assortment(
    context: Context, store: ClientStore, settings: Settings, items: OwnItems
) -> None:
    (common, own), catalogue, train = _tables(context, settings), items.catalogue, store.shard.train
    sold = np.ones(len(catalogue), bool)
    if own:
        sold = np.isin(np.arange(len(catalogue)), positions(own.ids, catalogue.ids))
    elif settings.assortment == "own" and len(train.items):  # else nothing says what it sells
        sold = train.item_sums(None, len(catalogue)) > 0
    attributes: dict[str, dict[str, Value]] = {}
    for table in filter(None, (None if items.have_own_ids else common, own)):
        gone = {
            item for item, state in zip(table.ids, table.available, strict=False) if state is False
        }
        rows = positions(gone.difference(compress(table.ids, table.available)), catalogue.ids)
        sold[rows[rows >= 0]] = False
        for name, values in table.attributes.items():
            attributes.setdefault(name, {}).update(
                (i, v) for i, v in zip(table.ids, values, strict=True) if v != ""
            )
    if own or settings.assortment == "own" or not sold.all():
        store.write(
            "assortment",
            {"sold": sold, "from_file": np.array(bool(own) or settings.assortment != "own")},
        )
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
