"""Side information: a vector for each item, or for each user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.ids import positions


@dataclass(frozen=True)
class Features:
    ids: list[str]
    names: list[str]  # such as "age" and "job=doctor"
    values: Array  # [ids, names]
    columns: list[str]  # what the run calls them

    def of(self, ids: Sequence[str]) -> Array:
        """An id without a row gets zeros."""
        return np.pad(self.values, ((0, 1), (0, 0)))[positions(ids, self.ids)]

    def as_stored(self, users: Sequence[str]) -> Arrays:
        """For a client's folder: its users' rows, and no column that only others have."""
        values = self.of(users)
        used = values.any(0)
        names, columns = (np.array(each, str)[used] for each in (self.names, self.columns))
        return {"users/values": values[:, used], "names": names, "columns": columns}

    def numbered(self, earlier: list[Arrays], users: Sequence[str]) -> "Features":
        """Its columns go by number, since a category may be personal. `earlier` are the clients'
        files in a run whose numbers hold, and then only what the `users` have is kept."""
        if not earlier:
            return replace(self, columns=list(map(str, range(len(self.names)))))
        known = {
            n: c for each in earlier for n, c in zip(each["names"], each["columns"], strict=True)
        }
        used = np.flatnonzero(self.of(users).any(0)).tolist()
        columns = [str(known.get(self.names[n], f"new {n}")) for n in used]
        return Features(self.ids, [self.names[n] for n in used], self.values[:, used], columns)


def without_unused(stored: Arrays) -> Arrays:
    """A category goes with the last user who has it."""
    used = stored["users/values"].any(0)
    return {name: array[..., used] for name, array in stored.items()}


def in_columns(values: Array, columns: Sequence[str], wanted: Sequence[str]) -> Array:
    """In a model's columns. One that the values lack is zero, and any other is left out."""
    return np.pad(values, ((0, 0), (0, 1)))[:, positions(wanted, columns)]
