"""The columns of an items file."""

import re

import numpy as np

from fedrec.data.readers.names import ID_ENDINGS, ITEM_UPDATE, NOT_AN_ID, USUAL_NAMES
from fedrec.data.readers.search import ColumnSearch, either

TITLE = "(product|article|game|song|track|film|primary|original|display)(title|name)"
STOCK = "(variant|total|current|is)?(qty|quantity|units)?(in)?(stock|inventory|onhand|available)"
STOCK += "(level|qty|quantity|count|status|onhand)?|availability(status)?|(lager)?bestand"
BUYER = "(user|customer|kunde)(id|no)?"
SOLD_OUT = "(is)?(soldout|outofstock|unavailable)"


def find_item_columns(search: ColumnSearch) -> None:
    if search.table.names:
        _by_name(search)
    elif search.form is not ITEM_UPDATE:
        _by_place(search)
    elif search.flagged.keys() - {"item"}:
        search.roles.setdefault("item", 0)
    else:
        remedy = "Add one, or give --item-column with --header yes, or --title-column"
        raise search.refusal("no header names its item column", remedy)


def _find_id(search: ColumnSearch) -> None:
    """A usual name, or else one that ends like an id's. Of several, one without gaps."""
    names = search.names
    search.unname("item")
    named = [p for name in USUAL_NAMES["item"].split() for p in search.spare if names[p] == name]
    ids = [p for p in search.spare if names[p].endswith((*ID_ENDINGS, "const"))]
    ids = named or [p for p in ids if not re.search(f"{NOT_AN_ID}|brand|supplier|vendor", names[p])]
    ids = [p for p in ids if search[p].filled.any()]
    if not ids:
        full = [p for p in search.spare if search[p].filled.all() and not search[p].is_numeric]
        remedy = either(search.flag("item", p) for p in full[:2]) if full else "Add one named item"
        raise search.refusal("no filled column has a usual name for item ids", remedy)
    search.roles["item"] = min(
        ids, key=lambda p: (not search[p].filled.all(), not (named or search[p].is_distinct))
    )


def _by_name(search: ColumnSearch) -> None:
    roles = search.roles
    if search.form is ITEM_UPDATE and any(re.fullmatch(BUYER, name) for name in search.names):
        raise search.refusal("it names customers, so it holds sales", "Give it to `fedrec add`")
    if "item" not in search.flagged:
        _find_id(search)
    patterns = [("title", TITLE), ("genres", ".*genres?"), ("available", f"{STOCK}|{SOLD_OUT}")]
    patterns += [("available", "qty|quantity")] * (search.form is ITEM_UPDATE)
    if search.form is not ITEM_UPDATE:  # for want of better, and never over what is stored
        patterns += [("title", ".*description"), ("genres", ".*categor.*|class")]
    for role, pattern in patterns:
        for place in (p for p in search.spare if re.fullmatch(pattern, search.names[p])):
            if role == "available" or search[place].is_wordy:
                roles.setdefault(role, place)
    for role, what in (("title", "the title"), ("available", "what is in stock")):
        for place in () if role in roles else search.hinted(role)[:1]:
            name, flag = search.table.names[place], search.flag(role, place)
            search.tell(f"{name} is an attribute. If it says {what}, give {flag}.")


def _by_place(search: ColumnSearch) -> None:
    roles = search.roles
    roles.setdefault("item", next((p for p in search.spare if search[p].is_distinct), 0))
    if "title" not in roles and (wordy := [p for p in search.spare if search[p].is_wordy]):
        piped = [p for p in wordy if np.mean(["|" in text for text in search[p].texts]) > 0.2]
        rest = [place for place in wordy if place not in piped] or wordy
        most = max(len(search[place].texts) for place in rest)
        roles["title"] = next(p for p in rest if len(search[p].texts) >= 0.8 * most)
    for place in search.spare:
        if search[place].is_wordy:
            roles.setdefault("genres", place)
        elif search[place].is_numeric and 1000 < np.median(search[place].levels) < 2200:
            roles.setdefault("year", place)
