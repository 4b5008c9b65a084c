"""Ids are text. These helpers turn them into row numbers, and say where two files disagree."""

import logging
from collections.abc import Iterable
from decimal import Decimal
from itertools import islice

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.values import NUMBER
from fedrec.errors import FedrecError


def ordered(ids: Iterable[str]) -> list[str]:
    """Distinct ids in an order that depends on nothing else, with 2 before 10."""
    return sorted(set(ids), key=lambda text: (len(text), text))


def positions(ids: Iterable[str], within: Iterable[str]) -> Array:
    """Where each id stands in `within`; -1 if it is not there."""
    lookup = {text: row for row, text in enumerate(within)}
    return np.array([lookup.get(text, -1) for text in ids], np.int32)


def renumbered(texts: list[str], codes: Array) -> tuple[list[str], Array]:
    """Numbered by their text, and not by where the file first has them."""
    names = ordered(texts)
    return names, positions(texts, names)[codes]


def whole_number(text: str) -> str:
    """318.0 and 3.18e+02 as 318. Any other id stays as it is."""
    if text.isdecimal() or "," in text or not NUMBER.fullmatch(text):
        return text
    number = Decimal(text)
    return str(int(number)) if number.adjusted() < 30 and number == int(number) else text


def _loosely(text: str) -> str:
    """Equal for ids that differ only in how they are spelt."""
    try:
        return f"{float(text):.17g}" if len(text.lstrip("0")) < 16 or "e" in text else text
    except ValueError:
        return text.casefold()


def near_miss(unmatched: Iterable[str], known: Iterable[str]) -> str:
    """A sentence that names one id in two spellings, or nothing."""
    sought = {_loosely(text): text for text in islice(unmatched, 1000)}
    for text in known if sought else ():
        if (other := sought.get(_loosely(text))) is not None:
            floats = any(mark in text + other for mark in ".+")
            cure = "give --numeric-ids" if floats else "spell them alike"
            return f" Ids are text, so {other!r} is not {text!r}; if they are one id, {cure}."
    return ""


def report_join(
    what: str, ids: list[str], known: list[str], where: str, expected: float = 0.5,
    refuse: bool = True,
) -> list[str]:  # fmt: skip
    """Log how many ids match. Returns a warning if a spelling differs, or if less than the
    `expected` share match. If only their spelling keeps all from matching, it may `refuse`."""
    present = set(known)
    unmatched = [text for text in ids if text not in present]
    matched, own = len(ids) - len(unmatched), set(ids)
    line = f"{matched:,} of {len(ids):,} {what} are in {where}."
    miss = near_miss(unmatched, (text for text in known if text not in own))
    if miss and refuse and not matched:
        raise FedrecError(line + miss)
    if miss or matched < len(ids) * expected:
        return [f"{line} One that is not: {unmatched[0]!r}.{miss}"]
    logging.getLogger("fedrec").info(line)
    return []
