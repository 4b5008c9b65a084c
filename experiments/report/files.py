"""A report's tables and figures as files, for a paper."""

import re
from collections.abc import Iterable, Mapping

from fedrec.cli.latex import table_files
from fedrec.cli.tables import Table


def _stem(title: str, taken: set[str]) -> str:
    stem = "-".join(re.findall("[a-z]+", re.split(r"[.:(]|, for ", title.lower())[0])[:8])
    taken.add(stem := stem if stem not in taken else f"{stem}-{len(taken)}")
    return stem


def as_files(
    tables: Iterable[Table], figures: Iterable[tuple[str, str]], pdfs: Mapping[str, bytes]
) -> dict[str, bytes]:
    """`figures` are captions and SVG texts, and `pdfs` are by those texts."""
    files, taken = dict[str, bytes](), set[str]()
    for table in (each for each in tables if each.rows):
        files |= table_files(_stem(table.title, taken), table)
    for caption, svg in figures:
        stem = _stem(caption, taken)
        files |= {f"{stem}.svg": svg.encode(), f"{stem}.pdf": pdfs[svg]}
    return files
