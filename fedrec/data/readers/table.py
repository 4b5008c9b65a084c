"""A file or a DataFrame as columns of text. Nothing here decides what a column means."""

from __future__ import annotations

import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec import limits
from fedrec.data.readers.database import Database
from fedrec.data.readers.delimited import HEAD_ROWS, Delimited, decode
from fedrec.data.readers.files import File
from fedrec.data.readers.names import LISTS, Form, header_row
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

if TYPE_CHECKING:
    import pandas as pd

AS_LISTS = "a user and their items on each line"
Record = tuple[int, list[str]]


@dataclass
class Table:
    source: str
    description: str
    names: list[str]  # empty without a header
    columns: list[pa.ChunkedArray]
    place_of: Callable[[int], str]  # where a row is, as "ratings.csv, line 3"
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # where rows with too many fields were

    def __len__(self) -> int:
        return len(self.columns[0])

    def label(self, place: int, otherwise: str = "") -> str:
        name = self.names[place] if self.names else otherwise
        return f"column {place + 1}" + (f" ({name})" if name else "")

    def first_rows(self, count: int = 2) -> str:
        rows = zip(*(column[:count].to_pylist() for column in self.columns), strict=True)
        shown = [self.names, *rows] if self.names else rows
        return " / ".join(", ".join(cell[:20] for cell in row[:8]) for row in shown)


def read_table(
    source: File | pd.DataFrame, form: Form, options: FileOptions, quoting: str | None = None
) -> Table:
    """`form` only helps to find the separator and the header. With `quoting`, a quote mark that
    breaks that rule is an error."""
    if not isinstance(source, File):
        return _from_arrow(frame_as_text(source), "the DataFrame", "DataFrame")
    if isinstance(source, Database):
        return _from_arrow(source.rows(options.query), str(source), "SQL query")
    if source.name.endswith((".parquet", ".pq")):
        return _from_arrow(_parquet(source), str(source), "Parquet")
    if source.name.endswith((".jsonl", ".ndjson", ".json")):
        return _json_lines(source, options)
    if source.name.endswith((".xlsx", ".xlsm")):
        sheet, rows = _spreadsheet(source)
        return _from_records(lambda: iter(rows), None, str(source), sheet, form, options)
    text = Delimited(source, form, options, quoting)
    if "user" in form.required and "rating" in form.roles and (lists := _lists_in(text, form)):
        return _from_lists(lists, str(source))
    return _from_records(text.records, text.bulk, str(source), text.description, form, options)


def _lists_in(text: Delimited, form: Form) -> Iterator[Record] | None:
    """Its lines, if they are of many lengths, of whole numbers, and each begins with another."""
    rows = [row for _, row in islice(text.records(), HEAD_ROWS)]
    numbers = all(cell.isdecimal() for row in rows for cell in row if cell)
    widths = set(map(len, rows))
    ragged = len(widths) > 2 or (len(widths) == 2 and max(widths) > 4) or form is LISTS
    distinct = len({row[0] for row in rows}) == len(rows)
    return text.records() if numbers and ragged and distinct else None


def _from_lists(records: Iterator[Record], source: str) -> Table:
    """A user and then their items on each line, as LightGCN's data sets have it."""
    pairs = [(line, row[0], item) for line, row in records for item in row[1:] if item]
    lines, *columns = zip(*pairs, strict=True)
    return Table(
        source, AS_LISTS, ["user", "item"],
        [pa.chunked_array([each], pa.string()) for each in columns],
        lambda row: f"{source}, line {lines[row]}",
    )  # fmt: skip


def read_parts(files: Sequence[File], form: Form, options: FileOptions) -> Table:
    """Files with the same columns, as one table. A part may be empty."""
    if len(files) == 1:
        return read_table(files[0], form, options)
    parts = [read_table(file, form, options) for file in files if not file.is_empty]
    if not parts:
        raise FedrecError(f"{files[0]} and the files beside it are empty.")
    first, starts = parts[0], np.cumsum([0, *map(len, parts)])
    chunks: list[list[pa.Array]] = [[] for _ in first.columns]
    for part in parts:
        if (sorted(part.names), len(part.columns)) != (sorted(first.names), len(first.columns)):
            raise FedrecError(
                f"{part.source} and {first.source} have different columns, so they are not parts "
                "of one table. Give one file, or move the others out of the folder."
            )
        for place, gathered in enumerate(chunks):
            at = place if part.names == first.names else part.names.index(first.names[place])
            gathered += part.columns[at].chunks

    def place_of(row: int) -> str:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return parts[number].place_of(row - int(starts[number]))

    return Table(
        f"{first.source} and {len(parts) - 1} more", first.description, first.names,
        [pa.chunked_array(each, pa.string()) for each in chunks], place_of,
        [note for part in parts for note in part.notes],
        [place for part in parts for place in part.skipped],
    )  # fmt: skip


def frame_as_text(frame: pd.DataFrame) -> pa.Table:
    """Object columns may mix 7 and "A3X9", which Arrow will not take as they are."""
    if not frame.columns.is_unique:
        raise FedrecError("The DataFrame has two columns of one name. Rename one.")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(drop=bool(set(frame.index.names) & set(frame.columns)))
    mixed = {name: "string" for name, kind in frame.dtypes.items() if kind == np.dtype(object)}
    return pa.Table.from_pandas(frame.astype(mixed).rename(columns=str), preserve_index=False)


def _from_arrow(table: pa.Table, source: str, description: str) -> Table:
    if not table.num_columns:
        raise FedrecError(f"{source} has no columns.")

    def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
        except pa.ArrowException:  # lists, such as genres
            cells = (c if isinstance(c, list) else [] for c in column.to_pylist())
            return pa.chunked_array([["|".join(map(str, cell)) for cell in cells]], pa.string())

    names = table.column_names
    numbered = names == [str(place) for place in range(len(names))]  # pandas's "no header"
    columns = [as_text(column) for column in table.columns]
    return Table(
        source, description, [] if numbered else names, columns, lambda n: f"{source}, row {n + 1}"
    )


def _json_lines(file: File, options: FileOptions) -> Table:
    rows, lines, skipped = [], [], []
    for number, line in enumerate(decode(file, options.encoding)[0].split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_int=str, parse_float=str)  # ids stay as they are spelt
            rows.append({name: _json_text(value) for name, value in row.items()})
            lines.append(number)
        except (ValueError, AttributeError, RecursionError):
            if not options.skip_bad_rows:
                raise FedrecError(
                    f"{file}, line {number} is not a JSON object. Save the file as JSON Lines, "
                    "one object a line, or give --skip-bad-rows."
                ) from None
            skipped.append(f"{file}, line {number}")
    names = list(dict.fromkeys(name for row in rows for name in row))
    if not names:
        raise FedrecError(f"{file} is empty.")
    columns = [pa.chunked_array([[row.get(n, "") for row in rows]], pa.string()) for n in names]
    return Table(
        str(file), "JSON Lines", names, columns, lambda n: f"{file}, line {lines[n]}", [], skipped
    )


def _json_text(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(_json_text, value))
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def _from_records(
    records: Callable[[], Iterator[Record]], bulk: Callable[[int, int], pa.Table | None] | None,
    source: str, description: str, form: Form, options: FileOptions,
) -> Table:  # fmt: skip
    head = list(islice(records(), HEAD_ROWS))
    if not head:
        raise FedrecError(f"{source} is empty.")
    header = header_row([row for _, row in head], form, options)
    start = 0 if header is None else header + 1
    names = [] if header is None else _names(head[header][1], head[start:], source)
    notes = [
        f"{source}: line {line} is above the header and was not read as data."
        for line, _ in head[: header or 0]
    ]
    width, too_long = len(names) or len(head[0][1]), set[int]()
    parsed = bulk(head[start][0], width) if bulk and len(head) > start else None
    if parsed is None:
        rows = islice(records(), start, None)
        columns = _collect(rows, width, source, too_long if options.skip_bad_rows else None)
    else:
        columns = [pc.utf8_trim_whitespace(column) for column in parsed.columns]
        del parsed
        filled = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        if not pc.all(filled).as_py():
            columns = [column.filter(filled) for column in columns]

    def place_of(row: int) -> str:
        lines = (line for line, _ in records() if line not in too_long)
        return f"{source}, line {next(islice(lines, start + row, None))}"

    skipped = [f"{source}, line {line}" for line in sorted(too_long)]
    return Table(source, description, names, columns, place_of, notes, skipped)


def _names(header: list[str], data: list[Record], source: str) -> list[str]:
    if not data or not all(len(row) == len(header) + 1 and row[-1] for _, row in data):
        return header
    first = [row[0] for _, row in data]
    if not any(first == [str(start + n) for n in range(len(data))] for start in (0, 1)):
        raise FedrecError(
            f"{source}: the rows have one field more than the header. If numbers have "
            "decimal commas, save the file with semicolons between the fields."
        )
    return ["", *header]  # R writes no name above its row numbers


def _collect(
    records: Iterable[Record], width: int, source: str, too_long: set[int] | None
) -> list[pa.ChunkedArray]:
    """A row with too many fields is an error, unless `too_long` is there to take its line."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    remaining = iter(records)
    while batch := list(islice(remaining, 50_000)):
        rows = []
        for line, row in batch:
            if not any(row[width:]):
                rows.append(row + [""] * (width - len(row)))
            elif too_long is not None:
                too_long.add(line)
            else:
                raise FedrecError(
                    f"{source}, line {line}: {len(row)} fields, where the table has {width}. Quote "
                    "a field that holds the separator, remove lines above the table, "
                    "or give --delimiter or --skip-bad-rows."
                )
        for place, gathered in enumerate(chunks):
            gathered.append(pa.array([row[place] for row in rows], pa.string()))
    return [pa.chunked_array(parts, pa.string()) for parts in chunks]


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
