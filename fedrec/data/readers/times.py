"""A column of epoch numbers or dates, as seconds since 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec.compute.arrays import Array
from fedrec.data.moments import ZONE, are_dates, as_seconds
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.profile import Profile
from fedrec.data.values import read_dates

FARTHEST = 9e9  # about 285 years from 1970; beyond it a date is a code for "never"


def read_times(cells: Cells) -> tuple[Array, Array | None]:
    """Also marks the rows that name no zone, or None if they are epoch numbers."""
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
            local = np.ones(len(seconds), bool) if are_dates(numbers) else None
            return np.nan_to_num(seconds), local

    def dates(texts: list[str]) -> Array:
        seconds = read_dates(texts, date_format)
        return np.where(np.abs(seconds) < FARTHEST, seconds, np.nan)

    zoned = pc.match_substring_regex(cells.column("time"), ZONE.pattern)
    return cells.read("time", dates, "a time", "give --date-format"), ~np.asarray(zoned, bool)
