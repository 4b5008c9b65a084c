"""A column of epoch numbers or dates, as numbers that sort by time."""

import warnings

import numpy as np
import pyarrow as pa

from fedrec.arrays import Array
from fedrec.data.table import Table


def read_times(table: Table, date_format: str | None) -> Array:
    if date_format is None:
        try:
            numbers: Array = table.columns["time"].cast(pa.float64()).to_numpy()
            if np.isfinite(numbers).all():
                return numbers
        except pa.ArrowInvalid:
            pass
    return _dates(table, date_format)


def _dates(table: Table, date_format: str | None) -> Array:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts, codes = table.distinct("time")

    def parsed(pattern: str) -> Array:
        try:
            moments = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        except ValueError as error:
            raise table.problem(0, "time", f"--date-format {pattern}: {error}.") from None
        return np.asarray((moments - pd.Timestamp(0, tz="UTC")).total_seconds())

    readings = [parsed(date_format or "ISO8601")]
    if date_format is None and np.isnan(readings[0][0]):
        with warnings.catch_warnings(action="ignore"):  # pandas warns when the day must be first
            guesses = {guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)}
        readings += [parsed(pattern) for pattern in sorted(filter(None, guesses))]
    readings.sort(key=lambda seconds: np.isnan(seconds).sum())
    unread = np.isnan(readings[0])
    if unread.any():
        row = int(np.argmax(unread[codes]))
        what = f"{texts[codes[row]]!r} is not a time. Correct it, or give --date-format."
        raise table.problem(row, "time", what)
    for other in readings[1:]:
        if not np.isnan(other).any() and (other != readings[0]).any():
            row = int(np.argmax((other != readings[0])[codes]))
            what = f"in {texts[codes[row]]!r} the day may come first or second."
            raise table.problem(row, "time", f"{what} Give --date-format, such as %d/%m/%Y.")
    seconds: Array = readings[0][codes]
    return seconds
