"""What a member knows of its items: numbers, dates, yes or no, texts and lists of texts."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from fedrec.data.values import DATE, read_dates, read_numbers
from fedrec.settings import FileOptions

log = logging.getLogger("fedrec")

# A date is its ISO text. An empty text is no value.
ATTRIBUTE = "attribute:"  # before its name, as a field of an item
Value: TypeAlias = bool | int | float | str | list[str]
Values: TypeAlias = Mapping[str, Mapping[str, Value]]  # by attribute, then by item


def _words(yes: str, no: str) -> dict[str, bool]:
    return dict.fromkeys(yes.split(), True) | dict.fromkeys(no.split(), False)


YES_OR_NO = _words(
    "true yes y ja wahr oui vrai sí verdadero", "false no n nein falsch non faux falso"
)
STOCK = YES_OR_NO | _words(
    "t instock available onstock lowstock limitedavailability preorder backorder onbackorder "
    "auflager lieferbar verfügbar enstock",
    "f outofstock soldout unavailable notavailable notinstock nostock discontinued ausverkauft "
    "nichtlieferbar nichtverfügbar épuisé",
)
BLANK = re.compile(
    r"|#N/A|#NV|#NAME\?|#[A-Z/0]+!|NULL|null|NaN|nan|\\N|N/A|n/a"
)  # as programs write one
MISSING = {"-", "na", "none", "unknown"}  # as people do; among texts these may be values
MONEY_NAMES = re.compile("price|cost|preis|prix|precio", re.IGNORECASE)
# Its digits name something, and as a number it would lose some.
CODE = re.compile(r"[+0]\d+|\d{16,}|\d+[eE]\d+")
LIST_NAMES = re.compile(
    r"(tags?|keywords|labels|genres|categories|colou?rs|sizes|materials|collections|features|_seq)$",
    re.IGNORECASE,
)
BRACKETS = re.compile(r"""\[(['"].*['"])?\]""")


def is_blank(text: str) -> bool:
    return bool(BLANK.fullmatch(text))


def in_stock(text: str) -> bool | None:
    """Yes or no, a word for either, or the number in stock. None if it is none of these."""
    if not np.isnan(number := read_numbers([text.lstrip("> ").rstrip("+")], ".")[0]):
        return bool(number > 0)
    return STOCK.get(re.sub(r"^https?://schema\.org/|[\W_]", "", text.casefold()))


def as_lists(cells: Sequence[str], spaced: bool = False) -> list[list[str]]:
    uses = {mark: sum(mark in cell for cell in cells) for mark in "|;,"}
    mark = max(uses, key=uses.__getitem__) if any(uses.values()) else " " if spaced else "|"
    # A list that Python printed, such as ['Drama', 'Crime'], loses its brackets and quotes.
    bare = (re.sub(r"['\"]", "", c[1:-1]) if re.fullmatch(r"\[.*\]", c) else c for c in cells)
    return [[part.strip() for part in cell.split(mark) if part.strip()] for cell in bare]


def _are_lists(name: str, texts: Sequence[str]) -> bool:
    """A comma also stands in prose and in names. In lists, the parts come again, and alone."""
    if LIST_NAMES.search(name) or any(BRACKETS.fullmatch(text) for text in texts):
        return True
    lists = as_lists(texts)
    parts = Counter(part for each in lists for part in each)
    joined = [part for each in lists if len(each) > 1 for part in each]
    if any(re.search(r"\S\|\S", text) for text in texts):
        return True
    recur = sum(parts[part] > 1 for part in joined) > len(joined) / 2
    return recur and not set(joined).isdisjoint(texts)


def iso(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")


def _dates(texts: list[str], date_format: str | None) -> dict[str, Value]:
    """Format by format. One that is given also says the order of dates with other marks."""
    marked = [re.sub("[/.-]", mark, date_format) for mark in "/.-"] if date_format else []
    given = [each + clock for each in marked for clock in ("", " %H:%M", " %H:%M:%S")]
    found: dict[str, Value] = {}
    for pattern in [date_format] * bool(date_format) + [*given, None, None, None]:
        if left := [
            text for text in texts if text not in found and (pattern or DATE.fullmatch(text))
        ]:
            seconds = zip(left, read_dates(left, pattern), strict=True)
            found |= {text: iso(each) for text, each in seconds if not np.isnan(each)}
    return found


def _numbers(texts: list[str], decimal: str | None, doubt_dots: bool) -> dict[str, Value]:
    if any(map(CODE.fullmatch, texts)):
        return {}
    numbers = zip(texts, read_numbers(texts, decimal, doubt_dots).tolist(), strict=True)
    return {
        text: int(n) if n.is_integer() and abs(n) < 2**53 else n for text, n in numbers if n == n
    }


def typed(
    name: str, cells: Sequence[str], options: FileOptions, doubt_dots: bool = False
) -> list[Value]:
    """A column has the type of at least half of its values; the others stay text.

    Raises:
        Doubt: If a number or a date has two readings.
    """
    cells = ["" if is_blank(cell) else cell for cell in cells]
    texts = [text for text in dict.fromkeys(cells) if text and text.casefold() not in MISSING]
    counted = [text for text in texts if re.search(r"\d", text) and not LIST_NAMES.search(name)]
    found: dict[str, Value] = {
        t: YES_OR_NO[t.casefold()] for t in texts if t.casefold() in YES_OR_NO
    }
    if len(found) <= len(texts) / 2:
        found = {}
    if counted and not found and len(counted) >= len(texts) / 2:
        dated = sum(map(bool, map(DATE.fullmatch, counted))) >= len(texts) / 2
        found = _dates(counted, options.date_format) if dated or options.date_format else {}
        if len(found) < len(texts) / 2:
            found = _numbers(counted, options.decimal, doubt_dots or bool(MONEY_NAMES.search(name)))
    if found and len(found) >= len(texts) / 2:
        if odd := [text for text in texts if text not in found]:
            log.warning(
                "%s: %r is not of the others' type. %d such value(s) stay text.",
                name,
                odd[0],
                len(odd),
            )
        return [found.get(cell, "" if cell.casefold() in MISSING else cell) for cell in cells]
    if not _are_lists(name, texts):
        return list(cells)
    return [each or "" for each in as_lists(cells, name.endswith("_seq"))]
