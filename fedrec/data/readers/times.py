"""A column of epoch numbers or dates, as seconds since 1970."""

import warnings

import numpy as np
import pyarrow as pa

from fedrec.compute.arrays import Array
from fedrec.data.moments import as_seconds
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.profile import Profile


def read_times(cells: Cells) -> Array:
    date_format = cells.options.date_format
    if date_format is None:
        try:
            numbers: Array = cells.column("time").cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all() and Profile(cells.column("time")).is_numeric:
            numbers = cells.numbers("time")
        if np.isfinite(numbers).all():
            seconds = as_seconds(numbers)
            if (odd := np.isnan(seconds) & cells.good).any():
                cells.reject("time", odd.astype(int), {1: "it is not a date, as the others are"})
            return np.nan_to_num(seconds)
    return _dates(cells, date_format)


def _dates(cells: Cells, date_format: str | None) -> Array:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts, codes = cells.distinct("time")

    def parsed(pattern: str) -> Array:
        try:
            moments = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        except ValueError as error:
            raise cells.problem(0, "time", f"--date-format {pattern}: {error}.") from None
        return np.asarray((moments - pd.Timestamp(0, tz="UTC")).total_seconds())

    readings = [parsed(date_format or "ISO8601")]
    first = max(texts[:3], key=len)
    if date_format is None and np.isnan(readings[0][texts.index(first)]):
        with warnings.catch_warnings(action="ignore"):  # pandas warns when the day must be first
            guesses = {guess_datetime_format(first, dayfirst=day) for day in (False, True)}
        readings += [parsed(pattern) for pattern in sorted(filter(None, guesses))]
    readings.sort(key=lambda seconds: np.isnan(seconds).sum())
    unread = np.isnan(readings[0])
    faults = {int(code): f"{texts[code][:40]!r} is not a time" for code in np.flatnonzero(unread)}
    cells.reject("time", codes, faults, "give --date-format")
    for other in readings[1:]:
        if (np.isnan(other) == unread).all() and (other != readings[0])[~unread].any():
            row = int(np.argmax((other != readings[0])[codes]))
            what = f"in {texts[codes[row]]!r} the day may come first or second."
            raise cells.problem(row, "time", f"{what} Give --date-format, such as %d/%m/%Y.")
    seconds: Array = readings[0][codes]
    return seconds
