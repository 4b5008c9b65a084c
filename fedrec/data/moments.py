"""A moment in time, as seconds since 1970."""

from datetime import UTC, datetime

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError

LATEST_SECOND = 1e11  # larger epoch numbers are milliseconds or finer


def in_seconds(numbers: Array) -> Array:
    for _ in range(3):
        numbers = np.where(np.abs(numbers) > LATEST_SECOND, numbers / 1000, numbers)
    return numbers


def parse_time(text: str) -> float:
    """One epoch number or ISO date. Without a time zone it is in UTC."""
    try:
        if abs(number := float(text)) < 1e20:
            return float(in_seconds(np.array(number)))
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise FedrecError(f"{text[:40]!r} is not a time. Give one such as 2024-05-31.") from None
