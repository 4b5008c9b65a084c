"""A table's cells as ids and numbers. A cell that is neither is an error that says where it is."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedrec import limits
from fedrec.compute.arrays import Array
from fedrec.data.ids import whole_number
from fedrec.data.readers.table import Table
from fedrec.data.values import Doubt, read_numbers
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

SHOWN_ROWS = 3


class Cells:
    def __init__(self, table: Table, roles: dict[str, int], options: FileOptions) -> None:
        self.table, self.roles, self.options = table, roles, options
        self.good = np.ones(len(table), bool)  # all, unless --skip-bad-rows
        self.causes = Counter({"too many fields, or no JSON object": len(table.skipped)})

    def skip(self, bad: Array, cause: str) -> None:
        self.causes[cause] += int(np.sum(bad & self.good))
        self.good &= ~bad

    def column(self, role: str) -> Any:
        return self.table.columns[self.roles[role]]

    def problem(self, row: int, role: str, what: str) -> FedrecError:
        label = self.table.label(self.roles[role], role)
        return FedrecError(f"{self.table.place_of(row)}, {label}: {what}")

    def distinct(self, role: str) -> tuple[list[str], Array]:
        """A column's distinct texts, and for each row which of them it holds."""
        values = pc.unique(self.column(role))
        return values.to_pylist(), pc.index_in(self.column(role), values).to_numpy()

    def reject(self, role: str, codes: Array, faults: Mapping[int, str], flag: str = "") -> None:
        """`faults` says what is wrong with some of the column's distinct texts."""
        if not faults:
            return
        bad = np.isin(codes, list(faults))
        if self.options.skip_bad_rows and not bad.all():
            by_cause: dict[str, list[int]] = {}
            for code, fault in faults.items():
                by_cause.setdefault(re.sub(r"""['"].*['"]""", "the cell", fault), []).append(code)
            for cause, own in by_cause.items():
                self.skip(
                    np.isin(codes, own), f"{self.table.label(self.roles[role], role)}: {cause}"
                )
            return
        row = int(bad.argmax())
        skip = "" if bad.all() else f", or leave out all {bad.sum():,} such with --skip-bad-rows"
        flag = flag or f"--{role}-column"
        raise self.problem(row, role, f"{faults[codes[row]]}. Correct the row or {flag}{skip}.")

    def ids(self, role: str) -> tuple[list[str], Array]:
        texts, codes = self.distinct(role)
        too_long = f"the id is over the limit of {limits.ID_CHARACTERS} characters"
        faults = {
            code: too_long if text else f"the {role} id is empty"
            for code, text in enumerate(texts)
            if not 0 < len(text) <= limits.ID_CHARACTERS
        }
        self.reject(role, codes, faults)
        return list(map(whole_number, texts)) if self.options.numeric_ids else texts, codes

    def read(
        self, role: str, reader: Callable[[list[str]], Array], kind: str, flag: str = ""
    ) -> Array:
        texts, codes = self.distinct(role)
        try:
            values = reader(texts)
        except Doubt as doubt:
            raise self.problem(int(np.argmax(codes == doubt.place)), role, str(doubt)) from None
        faults = {
            code: f"{texts[code][:40]!r} is not {kind}" if texts[code] else f"the {role} is empty"
            for code in np.flatnonzero(np.isnan(values)).tolist()
        }
        self.reject(role, codes, faults, flag)
        return np.asarray(np.nan_to_num(values)[codes])

    def numbers(self, role: str) -> Array:
        return self.read(role, lambda texts: read_numbers(texts, self.options.decimal), "a number")

    def notes(self) -> list[str]:
        """Call this last: it counts the rows that were left out."""
        bad, table = np.flatnonzero(~self.good), self.table
        if not self.good.any():
            raise FedrecError(f"{table.source}: no row can be read. Check the column flags.")
        if not (count := len(bad) + len(table.skipped)):
            return list(table.notes)
        places = [*table.skipped[:SHOWN_ROWS], *map(table.place_of, bad[:SHOWN_ROWS].tolist())]
        first = "; ".join(places[:SHOWN_ROWS]).replace(f"{table.source}, ", "")
        causes = "; ".join(f"{n:,} for {cause}" for cause, n in self.causes.most_common() if n)
        note = f"{table.source}: skipped {count:,} bad row(s), first {first}. Of those, {causes}."
        if count > self.good.sum():
            note = (
                f"WARNING: most of the file was left out, so a column may be the wrong one. {note}"
            )
        return [*table.notes, note]

    def understanding(self) -> dict[str, Any]:
        table = self.table
        return {
            "file": table.source,
            "format": table.description,
            "header": bool(table.names),
            "columns": {role: table.label(place, role) for role, place in self.roles.items()},
        }

    def summary(self, rest: str = "Not used") -> str:
        """One line that says which column became what."""
        roles = (f"{role} = {self.table.label(place)}" for role, place in self.roles.items())
        names = self.table.names or list(map(self.table.label, range(len(self.table.columns))))
        others = [n for p, n in enumerate(names) if n and p not in self.roles.values()]
        unused = f" {rest}: {', '.join(others[:12])}{', ...' * (len(others) > 12)}." * bool(others)
        return f"Read {self.table.source}: {', '.join(roles)}.{unused}"
