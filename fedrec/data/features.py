"""Side information: a vector for each item, or for each user."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.ids import positions


@dataclass(frozen=True)
class Features:
    ids: list[str]
    columns: list[str]  # a hash of each one's name, since a category may be personal
    values: Array  # [ids, columns]

    def of(self, ids: Sequence[str]) -> Array:
        """An id without a row gets zeros."""
        return np.pad(self.values, ((0, 1), (0, 0)))[positions(ids, self.ids)]

    def as_stored(self, users: Sequence[str]) -> Arrays:
        """For a client's folder: its users' rows, and no column that only others have."""
        values = self.of(users)
        used = values.any(0)
        return {"users/values": values[:, used], "columns": np.array(self.columns, str)[used]}


def in_columns(values: Array, columns: Sequence[str], wanted: Sequence[str]) -> Array:
    """In a model's columns. One that the values lack is zero, and any other is left out."""
    return np.pad(values, ((0, 0), (0, 1)))[:, positions(wanted, columns)]
