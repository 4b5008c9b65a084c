"""Reading a features file: an id column, numbers that stay, and categories that become one-hot."""

import logging
import re
import unicodedata

import numpy as np

from fedrec import limits
from fedrec.compute.arrays import Array
from fedrec.data.attributes import is_blank
from fedrec.data.features import Features
from fedrec.data.ids import near_miss
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.files import only_file
from fedrec.data.readers.names import Form, named_columns, plain_name
from fedrec.data.readers.table import Table, read_table
from fedrec.data.values import Doubt, read_numbers
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

log = logging.getLogger("fedrec")
NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan|[\d.]+e\+?\d+)", re.IGNORECASE)
Columns = tuple[list[str], Array]  # their names, and [rows, columns]


def read_features(path: str, role: str, options: FileOptions, known: list[str]) -> Features:
    """Of "user" or "item". It must have one of the `known` ids, if there are any."""
    # The other flags describe the file of ratings.
    own = FileOptions(**options.model_dump(include={"encoding", "numeric_ids", "decimal"}))
    table, place = _table(path, role, own, options)
    texts, codes = Cells(table, {role: place}, own).ids(role)
    ids, rows = [texts[code] for code in codes.tolist()], dict[str, int]()
    for row, text in enumerate(ids):
        if rows.setdefault(text, row) != row:
            raise FedrecError(f"{table.place_of(row)} repeats the {role} {text!r}. Keep one row.")
    if not table.names and (place_of_header := _id_place(ids[:20], role, options)) is not None:
        raise FedrecError(
            f"{table.place_of(place_of_header)} is a header. Remove the lines above it."
        )
    if known and rows.keys().isdisjoint(known):
        raise FedrecError(
            f"{table.place_of(0)}, {table.label(place)}: the data has no {role} {ids[0]!r}, nor "
            f"any other of this file.{near_miss(ids, known)} Its ids are like {known[0]!r}: write "
            f"them so, in a column named {role}_id."
        )
    names, parts = list[str](), list[Array]()
    for other in range(len(table.columns)):
        if other != place and (not table.names or table.names[other]):
            more, values = _encoded(table, other, own)
            names, parts = names + more, [*parts, values]
    if not names:
        raise FedrecError(f"{table.source} has ids and no features. Add a column.")
    log.info(
        "Read %s: %s = %s, and %d features.", table.source, role, table.label(place), len(names)
    )
    if len(set(names)) < len(names):
        raise FedrecError(f"{table.source} has two columns of one name. Rename one.")
    return Features(ids, names, np.hstack(parts).astype(np.float32), names)


def _table(path: str, role: str, own: FileOptions, options: FileOptions) -> tuple[Table, int]:
    """With the place of its ids: the column of that name, or else the first."""
    file, form = only_file(path), Form((role,))
    table = read_table(file, form, own)
    first = [column[0].as_py() for column in table.columns if len(column)]
    if not table.names and first and (_id_place(first, role, options) == 0 or not first[0]):
        table = read_table(file, form, own.changed(header="yes"))  # as in "id,0,1,2"
    if not len(table):
        raise FedrecError(f"{table.source} has a header but no rows.")
    place, other = _id_place(table.names, role, options), "item" if role == "user" else "user"
    if place is None and _id_place(table.names, other, options) == 0:
        raise FedrecError(
            f"{table.source} has {table.label(0)}, and no {role} ids. Give it as "
            f"--{other}-features."
        )
    return table, place or 0


def _id_place(names: list[str], role: str, options: FileOptions) -> int | None:
    plain = list(map(plain_name, names))
    named = named_columns(names, Form((role,)), options)
    return named.get(role, plain.index("id") if "id" in plain else None)


def _encoded(table: Table, place: int, options: FileOptions) -> Columns:
    cells = Cells(table, {"feature": place}, options)
    texts, codes = cells.distinct("feature")
    name = table.names[place].casefold() if table.names else f"column {place + 1}"
    # A list, as of genres or of a vector's numbers, comes with bars between its parts.
    lists = [unicodedata.normalize("NFKC", text).split("|") for text in texts]
    parts = [part.strip() for each in lists for part in each]
    owners = np.repeat(np.arange(len(texts)), list(map(len, lists)))

    def refusal(part: int, cause: str) -> FedrecError:
        return cells.problem(int(np.argmax(codes == owners[part])), "feature", cause)

    try:
        numbers = read_numbers(parts, options.decimal)
    except Doubt as doubt:
        raise refusal(doubt.place, str(doubt)) from None
    others = np.flatnonzero(np.isnan(numbers)).tolist()
    lacking = [n for n in others if is_blank(parts[n]) or NOT_FINITE.fullmatch(parts[n])]
    if len(lacking) == len(others) < len(parts):
        if lacking:
            shown = parts[lacking[0]][:40]
            raise refusal(lacking[0], f"{shown!r} is not a finite number. Fill it in.")
        if len(widths := set(map(len, lists))) == 1:
            width = widths.pop()
            names = [f"{name} {n}" for n in range(width)] if width > 1 else [name]
            return names, numbers.reshape(len(texts), -1)[codes]
    categories = {c: n for n, c in enumerate(sorted({p for p in parts if not is_blank(p)}))}
    limits.require_within(
        4 * len(table) * len(categories), limits.MESSAGE_BYTES,
        f"{table.source}, {table.label(place)}: its one-hot size in bytes", "Leave it out.",
    )  # fmt: skip
    if len(others) - len(lacking) < len(parts) / 2 and categories:
        stray = next((n for n in others if n not in lacking), 0)
        log.warning(
            refusal(
                stray,
                f"{texts[owners[stray]][:40]!r} is no number, so each of this column's values "
                "is a category.",
            )
        )
    marks = np.zeros((len(texts), len(categories)), np.float32)
    for owner, part in zip(owners.tolist(), parts, strict=True):
        if part in categories:
            marks[owner, categories[part]] = 1
    return [f"{name}={category}" for category in categories], marks[codes]
