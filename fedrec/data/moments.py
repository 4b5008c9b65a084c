"""A moment in time, as seconds since 1970."""

import re
from datetime import UTC, datetime

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError

LATEST_SECOND = 1e11  # larger epoch numbers are milliseconds or finer
ZONE = re.compile(r"\d:?\d\d(\.\d+)? ?(Z|UTC|GMT)\b|\d:\d\d(\.\d+)? ?[+-]\d\d")


def _compact(numbers: Array) -> Array:
    """As 20240307 or 20240307025651, with any of the clock's digits left off. NaN if it is not."""
    digits = np.log10(np.maximum(np.nan_to_num(numbers), 1)).astype(int) + 1
    possible = np.isin(digits, (8, 10, 12, 14, 17))
    whole = np.where(possible, numbers * 10.0 ** (14 - digits.clip(8, 17)), 0).astype(np.int64)
    year, month, day, hour, minute, second = (
        whole // 10**10,
        *(whole // 10**n % 100 for n in (8, 6, 4, 2, 0)),
    )
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = first.astype("datetime64[D]") + (day - 1)
    # Ten digits that begin with 19 are the epoch seconds of the 2030s.
    possible &= (
        (year >= np.where(digits == 10, 2000, 1900)) & (year < 2100) & (month >= 1) & (month <= 12)
    )
    possible &= (date.astype(first.dtype) == first) & (hour < 24) & (minute < 60) & (second < 60)
    return np.where(
        possible, date.astype(np.int64) * 86_400.0 + hour * 3600 + minute * 60 + second, np.nan
    )


def are_dates(numbers: Array) -> bool:
    """Whether most of the first ones are dates without marks."""
    head = numbers[:1000]
    return bool(np.isfinite(_compact(head)).sum() > 0.6 * np.isfinite(head).sum())


def as_seconds(numbers: Array) -> Array:
    """Dates without marks, and then NaN for the others; else epoch numbers of any unit."""
    if are_dates(numbers):
        return _compact(numbers)
    for _ in range(3):
        if (finer := (numbers > LATEST_SECOND) | (numbers < -LATEST_SECOND)).any():
            numbers = np.where(finer, numbers / 1000, numbers)
    return numbers


def _is_epoch_second(number: float) -> bool:
    """The quick test for the usual case."""
    return 1e8 <= number < 1.9e9


def lacks_zone(text: str) -> bool:
    """Whether a time may be a local one. Epoch numbers are in UTC."""
    try:
        number = float(text)
    except ValueError:
        return not ZONE.search(text)
    return not _is_epoch_second(number) and bool(np.isfinite(_compact(np.array([number]))).all())


def parse_time(text: str) -> float:
    """One number, as `as_seconds` reads it, or an ISO date. Without a time zone it is in UTC."""
    try:
        if abs(number := float(text)) < 1e20:
            return number if _is_epoch_second(number) else float(as_seconds(np.array([number]))[0])
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise FedrecError(f"{text[:40]!r} is not a time. Give one such as 2024-05-31.") from None
