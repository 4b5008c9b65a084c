"""The one reader of tables: delimited text, Parquet, xlsx and DataFrames, all as text columns."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec import limits
from fedrec.arrays import Array
from fedrec.data.columns import NUMBER, Form, Layout, find_layout
from fedrec.data.delimited import HEAD_ROWS, Delimited
from fedrec.data.files import File
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

if TYPE_CHECKING:
    import pandas as pd

Record = tuple[int, list[str]]


@dataclass
class Table:
    source: str
    description: str
    layout: Layout
    columns: dict[str, pa.ChunkedArray]
    place_of: Callable[[int], str]
    notes: list[str]

    def problem(self, row: int, role: str, what: str) -> FedrecError:
        return FedrecError(
            f"{self.source}, {self.place_of(row)}, {self.layout.label(role)}: {what}"
        )

    def distinct(self, role: str) -> tuple[list[str], Array]:
        """A column's distinct texts, and for each row which of them it holds."""
        values = pc.unique(self.columns[role])
        return values.to_pylist(), pc.index_in(self.columns[role], values).to_numpy()

    def _check(self, role: str, codes: Array, faults: dict[int, str]) -> None:
        if faults:
            row = int(np.argmax(np.isin(codes, list(faults))))
            raise self.problem(row, role, faults[codes[row]])

    def ids(self, role: str) -> tuple[list[str], Array]:
        texts, codes = self.distinct(role)
        too_long = f"the id is over the limit of {limits.ID_CHARACTERS} characters."
        faults = {
            code: too_long if text else f"the {role} id is empty. Fill it in or remove the row."
            for code, text in enumerate(texts)
            if not 0 < len(text) <= limits.ID_CHARACTERS
        }
        self._check(role, codes, faults)
        return texts, codes

    def numbers(self, role: str, decimal: str | None) -> Array:
        texts, codes = self.distinct(role)
        values, faults = np.zeros(len(texts)), {}
        with_comma = {code: text for code, text in enumerate(texts) if "," in text}
        if decimal is None and all(len(text.split(",")[-1]) == 3 for text in with_comma.values()):
            doubt = "has a decimal comma or a thousands mark. Say which: --decimal , or --decimal ."
            faults = {code: f"{text!r} {doubt}" for code, text in with_comma.items()}
        thousands = {".": ",", ",": ".", None: ""}[decimal]
        for code, text in enumerate(texts):
            grouped = thousands and all(len(part) >= 3 for part in text.split(thousands)[1:])
            plain = text.replace(thousands, "") if grouped else text
            if NUMBER.fullmatch(plain) and abs(value := float(plain.replace(",", "."))) < 1e30:
                values[code] = value
            else:
                what = f"{text[:40]!r} is not a number" if text else f"the {role} is empty"
                faults[code] = f"{what}. Correct or remove the row, or give --{role}-column."
        self._check(role, codes, faults)
        return values[codes]

    def understanding(self) -> dict[str, Any]:
        return {
            "file": self.source,
            "format": self.description,
            "header": self.layout.header_row is not None,
            "columns": {role: self.layout.label(role) for role in self.layout.positions},
        }


def read_table(source: File | pd.DataFrame, form: Form, options: FileOptions) -> Table:
    if not isinstance(source, File):
        return _from_arrow(frame_as_text(source), "the DataFrame", "DataFrame", form, options)
    if source.name.endswith((".parquet", ".pq")):
        return _from_arrow(_parquet(source), str(source), "Parquet", form, options)
    if source.name.endswith((".xlsx", ".xlsm")):
        sheet, rows = _spreadsheet(source)
        return _from_records(lambda: iter(rows), None, str(source), sheet, form, options)
    text = Delimited(source, form, options)
    return _from_records(text.records, text.bulk, str(source), text.description, form, options)


def frame_as_text(frame: pd.DataFrame) -> pa.Table:
    """Object columns may mix 7 and "A3X9", which Arrow will not take as they are."""
    mixed = {name: "string" for name, kind in frame.dtypes.items() if kind == np.dtype(object)}
    return pa.Table.from_pandas(frame.astype(mixed).rename(columns=str), preserve_index=False)


def _from_arrow(
    table: pa.Table, source: str, description: str, form: Form, options: FileOptions
) -> Table:
    if not table.num_rows:
        raise FedrecError(f"{source} has no rows.")
    rows = [table.column_names, [""] * table.num_columns]
    layout = find_layout(rows, form, options.model_copy(update={"header": "yes"}), source)
    columns = {}
    for role, place in layout.positions.items():
        try:
            text = table.column(place).cast(pa.string())
        except pa.ArrowException:
            raise FedrecError(f"{source}: {layout.label(role)} is not text or numbers.") from None
        columns[role] = pc.utf8_trim_whitespace(text.fill_null(""))
    return Table(source, description, layout, columns, lambda row: f"row {row + 1}", [])


def _from_records(
    records: Callable[[], Iterator[Record]], bulk: Callable[[int, int], pa.Table | None] | None,
    source: str, description: str, form: Form, options: FileOptions,
) -> Table:  # fmt: skip
    head = list(islice(records(), HEAD_ROWS))
    if not head:
        raise FedrecError(f"{source} is empty.")
    layout = find_layout([row for _, row in head], form, options, source)
    skipped = 0 if layout.header_row is None else layout.header_row + 1
    notes = [
        f"{source}: line {line} is above the header and was not read as data."
        for line, _ in head[: layout.header_row or 0]
    ]
    width = len(layout.names) or len(head[0][1])
    table = bulk(head[skipped][0], width) if bulk else None
    if table is None:
        columns = _collect(islice(records(), skipped, None), layout, width, source)
    else:
        cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
        del table
        filled = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
        columns = {role: cells[place] for role, place in layout.positions.items()}
        if not pc.all(filled).as_py():
            columns = {role: column.filter(filled) for role, column in columns.items()}

    def place_of(row: int) -> str:
        return f"line {next(islice(records(), skipped + row, None))[0]}"

    return Table(source, description, layout, columns, place_of, notes)


def _collect(
    records: Iterable[Record], layout: Layout, width: int, source: str
) -> dict[str, pa.ChunkedArray]:
    chunks: dict[str, list[pa.Array]] = {role: [] for role in layout.positions}
    remaining = iter(records)
    while batch := list(islice(remaining, 50_000)):
        for line, row in batch:
            if any(row[width:]):
                raise FedrecError(
                    f"{source}, line {line}: {len(row)} fields, where the table has {width}. Quote "
                    "a field that holds the separator, remove lines above the table, "
                    "or give --delimiter."
                )
            row += [""] * (width - len(row))
        for role, place in layout.positions.items():
            chunks[role].append(pa.array([row[place] for _, row in batch], pa.string()))
    return {role: pa.chunked_array(parts, pa.string()) for role, parts in chunks.items()}


def _parquet(file: File) -> pa.Table:
    import pyarrow.parquet

    try:
        with file.open() as stream:
            parquet = pyarrow.parquet.ParquetFile(stream)
            facts = parquet.metadata
            stored = sum(facts.row_group(g).total_byte_size for g in range(facts.num_row_groups))
            # Run-length coding lets a few bytes stand for any number of cells.
            file.check_unpacked(max(stored, 4 * facts.num_rows * facts.num_columns))
            return parquet.read()
    except (pa.ArrowException, UnicodeError) as error:
        raise FedrecError(f"{file} is not a whole Parquet file ({error}).") from None


def _spreadsheet(file: File) -> tuple[str, list[Record]]:
    import openpyxl

    content = io.BytesIO(file.read(lines=False))
    try:
        unpacked = sum(entry.file_size for entry in zipfile.ZipFile(content).infolist())
        file.check_unpacked(unpacked, limits.SPREADSHEET_BYTES)
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            sheet = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets[0]
            sheet.reset_dimensions()
            rows = [[_cell_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
    except FedrecError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise FedrecError(f"{file} is not a whole xlsx file ({error}).") from None
    width = max(map(len, rows), default=0)
    padded = [(n, row + [""] * (width - len(row))) for n, row in enumerate(rows, 1) if any(row)]
    return f"xlsx, first sheet ({sheet.title})", padded


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()
