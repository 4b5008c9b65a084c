"""Reading an items file."""

import logging
import re
from collections.abc import Iterator
from itertools import compress
from typing import Any

from fedrec.data.attributes import Value, as_lists, in_stock, is_blank, typed
from fedrec.data.catalogue import Catalogue
from fedrec.data.item_table import MODEL_COLUMN, ItemTable
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.columns import find_roles
from fedrec.data.readers.files import File
from fedrec.data.readers.item_columns import SOLD_OUT
from fedrec.data.readers.names import ITEM_UPDATE, ITEMS, RECBOLE_TYPE, plain_name
from fedrec.data.readers.profile import Profile
from fedrec.data.readers.table import read_table
from fedrec.data.values import Doubt
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

log = logging.getLogger("fedrec")
NO_GENRE = {"", "(no genres listed)", "unknown", r"\N"}
SHARED = {"encoding", "title_column", "available_column", "skip_bad_rows", "numeric_ids"}
SHARED |= {"decimal", "date_format"}
OF_THIS_FILE = {"delimiter", "header"}
BARCODE = re.compile(
    r"(variant|product|item)?(barcode|gtin|ean|upca?|isbn)s?(8|1[0234])?(code|number|no)?"
)
# They say nothing of what an item is, and some are a shop's secret.
NOT_TEXT = re.compile(
    f"^({BARCODE.pattern})$|id$|sku|url|link|image|price|cost|stock|currency|margin|supplier|"
    "note|comment|internal|mail|phone|location|shelf|status"
)
SAME_COLUMN = {"authors": "author", "autor": "author", "auteur": "author", "artists": "artist"}
SAME_COLUMN |= {"marke": "brand", "marque": "brand", "marca": "brand", "brandname": "brand"}
# ML-100K's u.item ends in one 0/1 column for each of these.
FLAGGED_GENRES = (
    "unknown|Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|"
    "Film-Noir|Horror|Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
)


def read_items(file: File, options: FileOptions, flagged: bool = False) -> Catalogue:
    """If it is `flagged`, the options describe this file, and not one of ratings."""
    return read_item_table(file, options, attributes=False, flagged=flagged).catalogue()


def _cells(file: Any, options: FileOptions, updating: bool, flagged: bool) -> Cells:
    # In a run, most flags describe the ratings file, and need not fit this one.
    own = FileOptions(**options.model_dump(include=SHARED | (OF_THIS_FILE if flagged else set())))
    table = read_table(
        file, ITEMS, own.changed(item_column=options.item_column), options.items_quoting
    )
    numbers = [str(place + 1) for place in range(len(table.columns)) if flagged]
    names = [*map(plain_name, table.names), *numbers]
    if options.item_column and all(plain_name(n) in names for n in options.item_column.split(",")):
        own = own.changed(item_column=options.item_column)
    if getattr(file, "name", "") == "u.item":
        return Cells(table, {"item": 0, "title": 1}, own)
    return Cells(table, find_roles(table, ITEM_UPDATE if updating else ITEMS, own), own)


def read_item_table(
    file: Any,
    options: FileOptions,
    updating: bool = False,
    attributes: bool = True,
    flagged: bool = False,
) -> ItemTable:
    """If it is `updating` stored items, nothing is guessed, and any doubt is a refusal."""
    cells = _cells(file, options, updating, updating or flagged)
    table, roles, (texts, codes) = cells.table, cells.roles, cells.ids("item")
    available = _stock(cells) if "available" in roles else []
    own_names = ("", "available", "genre", "genres", *["year"] * (not updating))
    taken = (roles["item"], roles.get("title"))
    spare = [p for p in range(len(table.names)) if attributes and p not in taken]
    others = [place for place in spare if plain_name(table.names[place]) not in own_names]
    log.info(cells.summary("Attributes"))
    for note in cells.notes():
        log.warning(note)

    def column(place: int | None) -> list[str]:
        return [] if place is None else table.columns[place].filter(cells.good).to_pylist()

    titles, listed, years = (column(roles.get(role)) for role in ("title", "genres", "year"))
    genres = as_lists(
        listed, bool(listed and table.names) and table.names[roles["genres"]].endswith("_seq")
    )
    if getattr(file, "name", "") == "u.item":
        kinds = FLAGGED_GENRES.split("|")
        flags = zip(*map(column, range(len(table.columns))[-len(kinds) :]), strict=True)
        genres = [[n for n, on in zip(kinds, row, strict=False) if on == "1"] for row in flags]
    return ItemTable(
        [texts[code] for code in codes[cells.good].tolist()],
        titles,
        [[name for name in row if name not in NO_GENRE] for row in genres],
        years,
        list(compress(available, cells.good)),
        {
            RECBOLE_TYPE.sub("", table.names[p]): _attribute(cells, p, column(p), updating)
            for p in others
        },
        [column(p) for p, name in enumerate(table.names) if BARCODE.fullmatch(plain_name(name))],
        {SAME_COLUMN.get(name, name): column(p) for p, name in _text_columns(cells)},
    )


def _text_columns(cells: Cells) -> Iterator[tuple[int, str]]:
    for place, name in enumerate(map(plain_name, cells.table.names)):
        if not name or place in cells.roles.values() or NOT_TEXT.search(name):
            continue
        if MODEL_COLUMN.search(name) or Profile(cells.table.columns[place]).is_wordy:
            yield place, name


def _attribute(cells: Cells, place: int, texts: list[str], updating: bool) -> list[Value]:
    table = cells.table
    where, is_european = f"{table.source}, {table.label(place)}", "';'" in table.description
    try:
        return typed(table.names[place], texts, cells.options, doubt_dots=is_european)
    except Doubt as doubt:
        if updating:
            raise FedrecError(f"{where}: {doubt}") from None
        log.warning("%s stays text: %s", where, doubt)
        return list(texts)


def _stock(cells: Cells) -> list[bool | None]:
    (texts, codes), names = cells.distinct("available"), cells.table.names
    states, what = list(map(in_stock, texts)), "is not yes, no, in stock, out of stock or a number"
    odd = [n for n, text in enumerate(texts) if states[n] is None and not is_blank(text)]
    cells.reject("available", codes, {n: f"{texts[n][:40]!r} {what}" for n in odd})
    if names and re.fullmatch(SOLD_OUT, plain_name(names[cells.roles["available"]])):
        states = [None if state is None else not state for state in states]
    return [states[code] for code in codes.tolist()]
