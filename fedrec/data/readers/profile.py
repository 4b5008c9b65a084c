"""What a column's values suggest. A guess about its role stands only if they bear it out."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec.compute.arrays import Array
from fedrec.data.moments import as_seconds
from fedrec.data.values import DATE, NUMBER

SAMPLE_ROWS = 50_000
MOST_LEVELS = 21  # of a rating scale, as 0 to 10 in halves
EARLIEST_EPOCH = 1e8  # 1973
CLOCK = re.compile(r".*\d\d?:\d\d.*")
DURATION = re.compile(r"\d+(:\d\d){1,2}")


class Profile:
    """A column's first rows."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        head = column[:SAMPLE_ROWS]
        distinct = pc.unique(head)
        self.texts: list[str] = distinct.to_pylist()
        self.codes: Array = pc.index_in(head, distinct).to_numpy()
        self.filled = np.array([bool(text) for text in self.texts], bool)[self.codes]

    def _share(self, marks: Array) -> float:
        """Of the filled cells."""
        return float(marks[self.filled].mean()) if self.filled.any() else 0.0

    @cached_property
    def numbers(self) -> Array:
        """NaN where a cell is not a number."""
        found = (t.replace(",", ".") if NUMBER.fullmatch(t) else "nan" for t in self.texts)
        return np.array([float(text) for text in found])[self.codes]

    @cached_property
    def levels(self) -> Array:
        return np.unique(self.numbers[np.isfinite(self.numbers)])

    @property
    def is_numeric(self) -> bool:
        return self._share(np.isfinite(self.numbers)) > 0.6

    @property
    def is_fractional(self) -> bool:
        return self.is_numeric and bool((self.levels % 1).any())

    @property
    def is_distinct(self) -> bool:
        return len(self.texts) == len(self.codes)

    @property
    def is_row_number(self) -> bool:
        """Rising by one; or, in a longer table, by small steps, as an index does after a filter."""
        steps = np.diff(self.numbers)
        if len(steps) < 3 or self.is_fractional or not (steps > 0).all():
            return False
        return bool((steps == 1).all() or (len(steps) > 20 and np.median(steps) <= 5))

    @cached_property
    def is_time(self) -> bool:
        if self.is_numeric:
            return bool(np.nanmedian(as_seconds(self.numbers)) >= EARLIEST_EPOCH)
        return self._matches(DATE) or self._matches(CLOCK)

    def _matches(self, pattern: re.Pattern[str]) -> bool:
        fitting = np.array([bool(pattern.fullmatch(text)) for text in self.texts], bool)
        return self._share(fitting[self.codes]) > 0.6

    @cached_property
    def is_dated(self) -> bool:
        """Dates in words or with marks."""
        return not self.is_numeric and self._matches(DATE)

    @property
    def is_duration(self) -> bool:
        return self._matches(DURATION)

    @property
    def is_calendar(self) -> bool:
        """Enough like times of 1990 to 2039 to be taken for them under any name."""
        if not self.is_numeric or self.is_row_number:
            return self.is_dated
        seconds = as_seconds(self.levels)
        return bool(6.3e8 < seconds.min() <= seconds.max() - 3600 < 2.2e9)

    @property
    def is_scale(self) -> bool:
        """A few small numbers, as ratings are."""
        few = 0 < len(self.levels) <= MOST_LEVELS
        return self.is_numeric and few and bool(np.abs(self.levels).max() <= 100)

    @property
    def is_usual_scale(self) -> bool:
        return self.is_scale and len(self.levels) > 1 and bool(np.abs(self.levels).max() <= 10)

    @property
    def is_wordy(self) -> bool:
        worded = np.array([bool(re.search(r"[^\W\d]", text)) for text in self.texts], bool)
        return self._share(worded[self.codes]) > 0.5 and not self.is_numeric and not self.is_time

    def distinct_pairs(self, other: "Profile") -> int:
        return len(np.unique(self.codes.astype(np.int64) * len(other.texts) + other.codes))

    def identifies(self, other: "Profile") -> bool:
        """It repeats, and where `other` is filled, each of its values goes with one of those."""
        own, theirs = self.codes[other.filled].astype(np.int64), other.codes[other.filled]
        pairs = len(np.unique(own * len(other.texts) + theirs))
        return pairs == len(np.unique(own)) < len(own)

    def is_empty_by(self, kinds: "Profile") -> bool:
        """It is empty in just the rows of some kinds."""
        empty = set(kinds.codes[~self.filled].tolist())
        return bool(empty) and empty.isdisjoint(kinds.codes[self.filled].tolist())

    def is_fixed_by(self, other: "Profile", evidence: int) -> bool:
        """It varies, but never between rows that agree in `other`, of which there are enough."""
        repeats = len(other.codes) - len(other.texts)
        fixed = self.distinct_pairs(other) == len(other.texts)
        repeated = np.bincount(other.codes)[other.codes] > 1
        return repeats >= evidence and fixed and len(np.unique(self.codes[repeated])) > 1
