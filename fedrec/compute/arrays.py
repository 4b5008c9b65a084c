"""Array types, and the compressed rows in which every kernel takes ratings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Arrays = dict[str, Array]


class Rows(NamedTuple):
    """Ratings by user: user u rated `items[starts[u]:starts[u + 1]]`."""

    starts: Array
    items: Array
    values: Array

    @classmethod
    def group(cls, users: Array, items: Array, values: Array, user_count: int) -> Rows:
        keys = users.astype(np.uint16) if user_count <= 2**16 else users  # these sort by radix
        order = np.argsort(keys, kind="stable")
        starts = _starts(np.bincount(users, minlength=user_count))
        return cls(starts, items[order].astype(np.int32), values[order].astype(np.float32))

    @classmethod
    def single(cls, items: Array, values: Array) -> Rows:
        starts = np.array([0, len(items)], np.int64)
        return cls(starts, np.asarray(items, np.int32), np.asarray(values, np.float32))

    @classmethod
    def of_table(cls, items: Array, values: Array | None = None) -> Rows:
        """From [users, n] tables."""
        values = np.ones(items.shape, np.float32) if values is None else values
        starts = np.arange(len(items) + 1, dtype=np.int64) * items.shape[1]
        flat = np.ascontiguousarray(items, np.int32), np.ascontiguousarray(values, np.float32)
        return cls(starts, flat[0].reshape(-1), flat[1].reshape(-1))

    @classmethod
    def stacked(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        items, values = (np.concatenate([part[n] for part in parts]) for n in (1, 2))
        return cls(_starts(np.concatenate([part.lengths for part in parts])), items, values)

    @property
    def user_count(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Array:
        return np.asarray(self.starts[1:] - self.starts[:-1])

    @property
    def owners(self) -> Array:
        """The user of each rating."""
        return np.repeat(np.arange(self.user_count, dtype=np.int32), self.lengths)

    def of(self, user: int) -> tuple[Array, Array]:
        span = slice(self.starts[user], self.starts[user + 1])
        return self.items[span], self.values[span]

    def view(self, users: slice) -> Rows:
        """Some users, for a kernel: nothing is copied, so `starts` does not begin at 0."""
        return Rows(self.starts[users.start : users.stop + 1], self.items, self.values)

    def with_values(self, values: Array) -> Rows:
        return Rows(self.starts, self.items, np.asarray(values, np.float32))

    def where(self, keep: Array) -> Rows:
        """The same users, with only the ratings that `keep` marks."""
        kept = np.flatnonzero(keep)
        return Rows(np.searchsorted(kept, self.starts), self.items[kept], self.values[kept])

    def places(self, users: Array) -> Array:
        """Where these users' entries are."""
        lengths = self.starts[users + 1] - self.starts[users]
        starts = _starts(lengths)
        return np.asarray(
            np.repeat(self.starts[users] - starts[:-1], lengths) + np.arange(starts[-1])
        )

    def take(self, users: Array) -> Rows:
        """Only these users, renumbered in the order given."""
        places, lengths = self.places(users), self.starts[users + 1] - self.starts[users]
        return Rows(_starts(lengths), self.items[places], self.values[places])

    def shares_pair_with(self, other: Rows) -> Array:
        """For each entry, whether the same user has its item in `other` too."""
        own, theirs = ((rows.owners.astype(np.int64) << 32) + rows.items for rows in (self, other))
        theirs.sort()
        return np.asarray(np.append(theirs, -2)[np.searchsorted(theirs, own)] == own)

    def by_item(self, item_count: int) -> Rows:
        """The transpose: row i lists the users who rated item i."""
        return Rows.group(self.items, self.owners, self.values, item_count)

    def user_sums(self, values: Array) -> Array:
        return np.bincount(self.owners, values, self.user_count).astype(np.float64, copy=False)

    def item_sums(self, values: Array | None, item_count: int) -> Array:
        return np.bincount(self.items, values, item_count).astype(np.float64, copy=False)

    def matrix(self, item_count: int) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.items, self.starts), (self.user_count, item_count))


def _starts(lengths: Array) -> Array:
    return np.concatenate(([0], np.cumsum(lengths))).astype(np.int64)


def blocks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def aligned_copy(table: Array) -> Array:
    """A copy that starts on a cache line, so that a row of 32 floats fills two, not three."""
    room = np.empty(table.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    copy = room[start : start + table.nbytes].view(table.dtype).reshape(table.shape)
    copy[...] = table
    return copy


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}
