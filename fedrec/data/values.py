"""Numbers and dates as people write them: in ratings, times, attributes and rules alike."""

import re
import shlex
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’ ])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d*)?")
DOUBTFUL = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
SIGNS = "$£¥฿\u20a0-\u20c0"
CODES = "EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|TRY|zł|Kč|Ft"
MONEY = rf"[A-Z]{{0,2}}[{SIGNS}]|(?:{CODES}|kr|Fr|Rs)\.?"
CURRENCY = re.compile(rf"(?:^|(?<=^-))(?:{MONEY})|(?:{MONEY})$")
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d{8}T\d+Z?"
    rf"|([a-z]+,? )?(\d\d?[- ]{MONTH}|{MONTH} \d\d?),?[- ](\d\d){{1,2}})([ T,].*)?",
    re.IGNORECASE,
)
TWELVE_HOURS = re.compile(r"\d?\d((?::\d\d)+ ?)[AP]M", re.IGNORECASE)
SHORT_YEAR = re.compile(r"\d\d?([-/.])\d\d?\1\d\d(?!\d)")


class Doubt(FedrecError):
    """The text at `place` has two readings, and nothing says which is meant."""

    def __init__(self, place: int, message: str) -> None:
        super().__init__(message)
        self.place = place


def _bare(text: str) -> str:
    """Without a currency, or the dash of a round price such as 12,-."""
    if NUMBER.fullmatch(text):
        return text
    text = " ".join(CURRENCY.sub("", text, 1).replace("\u2212", "-").split())
    return re.sub(r"(?<=^-) |(?<=\d)[.,][-\u2013]$", "", text)


def _ungrouped(text: str) -> str:
    found = GROUPED.fullmatch(text)
    return text.replace(found[1], "") if found else text


def read_numbers(texts: Sequence[str], decimal: str | None, doubt_dots: bool = False) -> Array:
    """NaN where a text is no number. The others, or `decimal`, say what 1,299 means.

    Where nothing does, 1.299 is a fraction, unless it is money or `doubt_dots` is set.
    """
    bare = list(map(_bare, texts))
    doubtful = {n: found[1] for n, text in enumerate(bare) if (found := DOUBTFUL.fullmatch(text))}
    plain = [text if n in doubtful else _ungrouped(text) for n, text in enumerate(bare)]
    if doubtful and not decimal:
        sure = [n for n, text in enumerate(plain) if n not in doubtful and NUMBER.fullmatch(text)]
        marks = {mark for n in sure for mark in ".," if mark in plain[n]}
        marks |= {other for n in sure for mark, other in (".,", ",.") if bare[n].count(mark) > 1}
        decimal = marks.pop() if len(marks) == 1 else None
    for n, mark in doubtful.items():
        if not decimal and (mark == "," or doubt_dots or bare[n] != texts[n]):
            kind = "comma" if mark == "," else "point"
            cause = f"{texts[n]!r} has a decimal {kind} or a thousands mark."
            raise Doubt(n, f"{cause} Say which: --decimal , or --decimal .")
        if mark != (decimal or "."):
            plain[n] = plain[n].replace(mark, "")
    numbers = np.array(
        [float(t.replace(",", ".")) if NUMBER.fullmatch(t) else np.nan for t in plain]
    )
    return np.where(np.abs(numbers) < 1e30, numbers, np.nan)


def one_number(text: str) -> float:
    """NaN also if it has two readings."""
    with suppress(Doubt):
        return float(read_numbers([text], None)[0])
    return np.nan


def _parsed(texts: Sequence[str], pattern: str) -> Array:
    import pandas as pd

    try:
        moments = pd.to_datetime(list(texts), format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise Doubt(0, f"--date-format {pattern}: {error}.") from None
    return np.asarray(
        moments.to_numpy("datetime64[us]").astype(np.int64) / np.where(moments.isna(), np.nan, 1e6)
    )


def read_dates(texts: Sequence[str], date_format: str | None) -> Array:
    """Seconds since 1970, or NaN where a text is no date of the kind that the first ones are."""
    from pandas.tseries.api import guess_datetime_format

    readings, first = [_parsed(texts, date_format or "ISO8601")], max(texts[:3], key=len)
    if date_format or not np.isnan(readings[0][texts.index(first)]):
        return readings[0]
    if short := SHORT_YEAR.match(first):
        clock = (" %H:%M:%S"[: 3 * first.count(":") + 3]) * (":" in first)
        example = short[1].join(("%d", "%m", "%y")) + clock
        cause = f"{first!r} has a two-digit year, so the order of its parts cannot be told."
        raise Doubt(
            texts.index(first), f"{cause} Give --date-format, such as {shlex.quote(example)}"
        )
    with warnings.catch_warnings(action="ignore"):  # pandas warns when the day must be first
        morning = TWELVE_HOURS.sub(r"11\1AM", first)  # pandas cannot guess from other hours
        guesses = {guess_datetime_format(morning, dayfirst=day) for day in (False, True)}
    readings += [_parsed(texts, pattern) for pattern in sorted(filter(None, guesses))]
    best, *others = sorted(readings, key=lambda seconds: np.isnan(seconds).sum())
    for other in others:
        differs = (other != best) & ~np.isnan(best)
        if (np.isnan(other) == np.isnan(best)).all() and differs.any():
            cause = f"in {texts[differs.argmax()]!r} the day may come first or second."
            mark = next((each for each in "/.-" if each in first), "/")
            raise Doubt(
                int(differs.argmax()), f"{cause} Give --date-format, such as %d{mark}%m{mark}%Y."
            )
    return best
