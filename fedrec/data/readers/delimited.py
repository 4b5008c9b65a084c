"""Delimited text: `csv` tries the dialects on the first rows, and Arrow parses the bulk."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from fedrec import limits
from fedrec.data.readers.files import File
from fedrec.data.readers.names import Form, named_columns
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

HEAD_ROWS = 50
COPIED_BYTES = 2**26
# Both parsers want one character, so `::` is replaced by the ASCII unit separator.
DOUBLE_COLON = "\x1f"
DELIMITERS = {DOUBLE_COLON: "::", "\t": "tab", ";": ";", ",": ",", "|": "|", " ": "space"}
csv.field_size_limit(limits.LINE_BYTES)


def decode(file: File, encoding: str | None) -> tuple[str, str]:
    data = file.read()
    try:
        if encoding:
            text = data.decode(encoding)
        else:
            decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
            text, encoding = decoded.unicode_markup or "", decoded.original_encoding or ""
    except (LookupError, UnicodeError) as error:
        raise FedrecError(f"{file} cannot be read with --encoding {encoding}: {error}.") from None
    if "\0" in text or not encoding:
        raise FedrecError(f"{file} is not text in {encoding}. If it is text, give --encoding.")
    return text.removeprefix("\ufeff"), encoding


def _for_arrow(data: bytes) -> pa.Buffer:
    """Arrow's threads may free their input after they have returned. To free Python's bytes they
    need the interpreter, and abort if that has just ended. No command ends so soon on much data."""
    if len(data) > COPIED_BYTES:
        return pa.py_buffer(data)
    copy = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(copy).write(data)
    return copy


class Delimited:
    """The rows of a text file, as text."""

    def __init__(
        self, file: File, form: Form, options: FileOptions, quoting: str | None = None
    ) -> None:
        self.file, self.quoting = file, quoting
        text, encoding = decode(file, options.encoding)
        declared = re.match(r'"?sep=(.)"?[^\w\r\n]*(?=[\r\n])', text, re.IGNORECASE)
        given = options.delimiter or (declared[1] if declared else None)
        if declared:
            text = text[declared.end() :]
        self.data = text.encode()
        del text
        self.delimiter = self._given(given) if given else self._likeliest(form, options)
        if self.delimiter == DOUBLE_COLON:
            self.data = self.data.replace(b"::", DOUBLE_COLON.encode())
        name = DELIMITERS.get(self.delimiter, self.delimiter)
        self.description = f"{encoding} text, separated by {name!r}"

    @staticmethod
    def _given(name: str) -> str:
        by_name = {known: mark for mark, known in DELIMITERS.items()} | {r"\t": "\t"}
        mark = by_name.get(name, name)
        if len(mark.encode()) != 1 or mark in '"\r\n':
            raise FedrecError(f"--delimiter {name}: give one character, '::', 'tab' or 'space'.")
        return mark

    def _likeliest(self, form: Form, options: FileOptions) -> str:
        head = self.data[: 2 * limits.LINE_BYTES]

        def merit(mark: str) -> tuple[int, bool, float]:
            marked = head.replace(b"::", mark.encode()) if mark == DOUBLE_COLON else head
            rows = [row for _, row in islice(self._records(marked, mark, False), HEAD_ROWS)]
            if not rows:
                return 0, False, 0
            width, agreeing = Counter(map(len, rows)).most_common(1)[0]
            named = max(len(named_columns(row, form, options)) for row in rows[:20])
            fits = width >= 2
            # Words of a title split at spaces too, so a space is the last resort.
            agreement = agreeing / len(rows) / (3 if mark == " " else 1)
            # In "7;1;3,5" the comma is a decimal mark: it gives fewer fields than the separator.
            agreement *= 1 if width > 2 or len(form.required) < 2 else 0.7
            return (named if named > 1 and fits and mark != " " else 0), fits, agreement * fits

        return max(DELIMITERS, key=merit)

    def _quotes(self, mark: str) -> bool:
        # MovieLens's own formats never quote, and some of their titles begin with a quote mark.
        return mark != DOUBLE_COLON and self.quoting != "none"

    def _records(self, data: bytes, mark: str, check: bool) -> Iterator[tuple[int, list[str]]]:
        quoting = csv.QUOTE_MINIMAL if self._quotes(mark) else csv.QUOTE_NONE
        dialect: Any = {"delimiter": mark, "skipinitialspace": True, "quoting": quoting}
        if self.quoting == "backslash":
            dialect["escapechar"] = "\\"
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for text in io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="ignore", newline=""):
                taken.append(text.strip(" \r\n") + "\n" if mark == " " else text)
                yield taken[-1]

        line = 1
        try:
            for row in csv.reader(lines(), **dialect):
                # A stray quote would swallow the rows after it, or mangle a title.
                if check and (len(taken) > 1 or (self.quoting and '"' in taken[0])):
                    # Spaces after a closing quote do no harm.
                    tidy = [re.sub(f'" +(?=[{re.escape(mark)}\r\n]|$)', '"', t) for t in taken]
                    list(csv.reader(taken if mark == " " else tidy, strict=True, **dialect))
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield line, cells
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            if check:
                problem = f"{self.file}, line {line}: {error}. Is a quote left open?"
                if self.quoting:
                    style = "backslash" if b'\\"' in data else "none"
                    problem += f" If it is part of a title, give --items-quoting {style}."
                raise FedrecError(problem) from None

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with the line it starts on."""
        return self._records(self.data, self.delimiter, True)

    def bulk(self, first_line: int, width: int) -> pa.Table | None:
        """The rows from a line on, parsed fast; None where they need the row-by-row reader."""
        quoted = self._quotes(self.delimiter) and b'"' in self.data
        spaced = quoted and f'{self.delimiter} "'.encode() in self.data
        if self.delimiter == " " or spaced or (quoted and self.quoting):
            return None
        names = [str(place) for place in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                _for_arrow(self.data),
                pyarrow.csv.ReadOptions(
                    column_names=names, skip_rows=first_line - 1, block_size=8 * limits.LINE_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char='"' if quoted else False,
                    newlines_in_values=quoted,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        broken = (pc.any(pc.match_substring_regex(c, "[\r\n]")).as_py() for c in table.columns)
        return None if quoted and any(broken) else table
