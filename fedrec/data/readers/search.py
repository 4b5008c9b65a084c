"""What is known so far of which column plays which role."""

import re
import shlex
from collections.abc import Iterable

import pyarrow.compute as pc

from fedrec.data.readers.names import (
    HINTS,
    NEWCOMER,
    Form,
    chosen_column,
    named_columns,
    plain_name,
)
from fedrec.data.readers.profile import Profile
from fedrec.data.readers.table import Table
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

# Rows that must repeat an item before "the same for each item" is more than chance.
EVIDENCE = 20


def either(readings: Iterable[str]) -> str:
    return "Give " + "; or ".join(readings)


def _joined_item_column(table: Table, options: FileOptions) -> str | None:
    """For --item-column artist,track, the table gets a column of both. Returns its number."""
    choice, names = options.item_column or "", list(map(plain_name, table.names))
    if "," not in choice or choice in table.names:
        return None
    numbers = {str(place + 1): place for place in range(len(table.columns))}
    places = [
        (numbers | {n: p for p, n in enumerate(names)}).get(plain_name(each))
        for each in choice.split(",")
    ]
    parts = [table.columns[place] for place in places if place is not None]
    if len(parts) < len(places):
        return None
    both = pc.binary_join_element_wise(*parts, " - ")
    table.columns.append(pc.if_else(pc.equal(parts[-1], ""), "", both))
    table.names += [choice] * bool(table.names)
    return str(len(table.columns))


class ColumnSearch:
    def __init__(self, table: Table, form: Form, options: FileOptions) -> None:
        self.table, self.form, self.options = table, form, options
        joined = _joined_item_column(table, options)
        self.options = options = options.changed(item_column=joined) if joined else options
        self.names = [plain_name(name) for name in table.names] or [""] * len(table.columns)
        self._profiles: dict[int, Profile] = {}
        self.flagged = self._flagged()
        named = named_columns(table.names, form, options)
        self.roles = {r: p for r, p in named.items() if p not in self.flagged.values()}
        self.roles |= self.flagged

    def __getitem__(self, place: int) -> Profile:
        if place not in self._profiles:
            self._profiles[place] = Profile(self.table.columns[place])
        return self._profiles[place]

    def _flagged(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for role in self.form.roles:
            if (choice := chosen_column(role, self.options)) is None:
                continue
            if choice.isdecimal() and 1 <= int(choice) <= len(self.names):
                found[role] = int(choice) - 1
            elif choice in self.table.names:
                found[role] = self.table.names.index(choice)
            elif self.table.names and plain_name(choice) in self.names:
                found[role] = self.names.index(plain_name(choice))
            elif (self.form, role) != (NEWCOMER, "user"):
                raise self.refusal(f"it has no column {choice!r}", f"Correct --{role}-column")
        exclusive = [
            place for role, place in found.items() if role not in ("title", "client", "basket")
        ]
        if len(set(exclusive)) < len(exclusive):
            raise self.refusal("two flags name one column", "Correct one of them")
        return found

    def refusal(self, cause: str, remedy: str) -> FedrecError:
        table = self.table
        return FedrecError(f"{table.source}: {cause}. It begins: {table.first_rows()}. {remedy}.")

    @property
    def spare(self) -> list[int]:
        return [p for p in range(len(self.names)) if p not in self.roles.values()]

    def hinted(self, role: str) -> list[int]:
        return [place for place in self.spare if re.search(HINTS[role], self.names[place])]

    def unname(self, role: str) -> None:
        if role not in self.flagged:
            self.roles.pop(role, None)

    def is_index(self, place: int) -> bool:
        unnamed = bool(self.table.names) and self.names[place] in ("", "index", "unnamed0")
        return (unnamed and self[place].is_distinct) or self[place].is_row_number

    def could_be_id(self, place: int) -> bool:
        named = re.search("(?<!pa)id$", self.names[place])  # some have a dot, as 847333.17000107
        return not self.is_index(place) and bool(named or not self[place].is_fractional)

    def flag(self, role: str, place: int) -> str:
        is_named = bool(self.names[place]) and self.names.count(self.names[place]) == 1
        name = (
            self.table.names[place] if is_named and not self.names[place].isdecimal() else place + 1
        )
        return f"--{role}-column {shlex.quote(str(name))}"

    def tell(self, note: str) -> None:
        self.table.notes.append(f"{self.table.source}: {note}")
