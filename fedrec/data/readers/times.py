"""A column of epoch numbers or dates, as seconds since 1970."""

import numpy as np
import pyarrow as pa

from fedrec.compute.arrays import Array
from fedrec.data.moments import as_seconds, lacks_zone
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.profile import Profile
from fedrec.data.values import read_dates

FARTHEST = 9e9  # about 285 years from 1970; beyond it a date is a code for "never"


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

    def dates(texts: list[str]) -> Array:
        seconds = read_dates(texts, date_format)
        return np.where(np.abs(seconds) < FARTHEST, seconds, np.nan)

    return cells.read("time", dates, "a time", "give --date-format")


def are_local(cells: Cells) -> bool:
    """Whether the times name no zone. The last rows are the newest, and tell best."""
    return any(map(lacks_zone, filter(None, cells.column("time")[-100:].to_pylist())))
