"""Which row of a table is its header, and which column plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

# Likeliest first: a table with both `item_id` and `title` means the id.
USUAL_NAMES = {
    "user": "userid user uid customerid customer custid memberid member reviewerid reviewer "
    "personid accountid username userno useridx",
    "item": "itemid movieid item iid isbn productid asin bookid filmid trackid songid artistid "
    "animeid gameid businessid articleid sku movie product book film track song artist "
    "itemno itemidx id",
    "rating": "rating ratings bookrating userrating movierating score stars starrating overall "
    "rate grade vote value count plays playcount weight",
    "time": "timestamp time ratedat unixtimestamp unixreviewtime datetime date ts createdat "
    "ratingdate reviewdate",
    "title": "title booktitle movietitle itemtitle name itemname productname",
    "genres": "genres genre categories category",
    "year": "year yearofpublication releaseyear",
    "tag": "tag",
}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Form:
    """The columns of one kind of table, in the order they have when nothing names them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional


@dataclass(frozen=True)
class Layout:
    header_row: int | None
    positions: dict[str, int]
    names: list[str]

    def label(self, role: str) -> str:
        position = self.positions[role]
        name = self.names[position] if position < len(self.names) else role
        return f"column {position + 1} ({name})"


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _chosen(role: str, options: FileOptions) -> str | None:
    choice: str | None = getattr(options, f"{role}_column", None)
    return choice


def named_columns(row: Sequence[str], form: Form, options: FileOptions) -> dict[str, int]:
    """The roles that this row's cells would name, were it the header."""
    cells = [_plain(cell) for cell in row]
    found: dict[str, int] = {}
    for role in form.roles:
        choice = _chosen(role, options)
        names = USUAL_NAMES[role].split()
        if choice and not choice.isdecimal():
            names.insert(0, _plain(choice))
        for name in names:
            if name in cells and cells.index(name) not in found.values():
                found[role] = cells.index(name)
                break
    return found


def _header_row(rows: list[list[str]], form: Form, options: FileOptions) -> int | None:
    if options.header == "no":
        return None
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        named = named_columns(row, form, options)
        has_number = any(NUMBER.fullmatch(cell) for cell in filled)
        if len(named) >= max(2, len(form.required)) or (named and not has_number and index == 0):
            if len(filled) > 1 or all(len(other) == 1 for other in rows):
                return index
        elif has_number and len(filled) >= max(3, len(form.required)):
            break  # data has begun, and nothing above it may be skipped as a title
    if options.header == "yes":
        return 0
    if len(rows) > 1 and not any(NUMBER.fullmatch(cell) for cell in rows[0]):
        # Words above a column of numbers are a header, even if they are not the usual words.
        below = zip(*(row for row in rows[1:] if len(row) == len(rows[0])), strict=True)
        numeric = any(all(NUMBER.fullmatch(cell) for cell in column) for column in below)
        if numeric and not any(re.search(r"\d", cell) for cell in rows[0]):
            return 0
    return None


def find_layout(rows: list[list[str]], form: Form, options: FileOptions, source: str) -> Layout:
    """`rows` are the table's first rows that are not empty."""
    header_row = _header_row(rows, form, options)
    names = [] if header_row is None else list(rows[header_row])
    data = rows if header_row is None else rows[header_row + 1 :]
    if not data:
        raise FedrecError(f"{source} has a header but no rows.")
    if names and all(len(row) == len(names) + 1 and row[-1] for row in data):
        if not all(row[0].isdecimal() for row in data) or not _counts_rows(data):
            raise FedrecError(
                f"{source}: the rows have one field more than the header. If ratings have "
                "decimal commas, save the file with semicolons between the fields."
            )
        names.insert(0, "")  # R writes no name above its row numbers
    width = len(names) or len(data[0])
    positions = named_columns(names, form, options)
    numbered = {}
    for role in form.roles:
        choice = _chosen(role, options)
        if choice and choice.isdecimal() and ("user" in form.roles or role == "title"):
            numbered[role] = int(choice) - 1
        elif choice and role in form.required and role not in positions and len(form.required) > 2:
            raise FedrecError(
                f"{source} has no column {choice!r}; its first row is {', '.join(rows[0])}. "
                f"Correct --{role}-column."
            )
    positions = {r: p for r, p in positions.items() if p not in numbered.values()} | numbered
    missing = [role for role in form.required if role not in positions]
    in_order = all(form.roles.index(role) == place for role, place in positions.items())
    ask = " and ".join(f"--{role}-column" for role in missing)
    if width < len(form.required) or not all(0 <= place < width for place in numbered.values()):
        raise FedrecError(
            f"{source} has {width} column(s), and needs {', '.join(form.required)}. "
            "Check the file, or give --delimiter."
        )
    spare = [place for place in range(width) if place not in positions.values()]
    if len(missing) == len(spare) == 1:
        positions[missing[0]] = spare[0]
    elif missing and (not in_order or (names and width > len(form.required) and not positions)):
        found = f"its columns are {', '.join(names)}" if names else "it has no header"
        raise FedrecError(f"{source}: cannot tell the {missing[0]} column; {found}. Give {ask}.")
    elif missing:
        if not positions and len(form.required) > 1 and width > len(form.required):
            _refuse_index_column(data, source, ask)
        by_order = form.required if names else form.roles[:width]
        positions = {role: place for place, role in enumerate(by_order)} | positions
    return Layout(header_row, positions, names)


def _counts_rows(data: list[list[str]]) -> bool:
    first = [row[0] for row in data]
    return any(first == [str(start + n) for n in range(len(data))] for start in (0, 1))


def _refuse_index_column(data: list[list[str]], source: str, ask: str) -> None:
    if len(data) > 3 and _counts_rows(data):
        raise FedrecError(
            f"{source} has no header, and its first column may be row numbers. Give {ask}."
        )
