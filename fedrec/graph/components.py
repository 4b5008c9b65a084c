"""The graph before it is mixed: several filters, each of which gets a weight."""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.item_matrix import ItemMatrix
from fedrec.compute.parallel import kernel
from fedrec.compute.sparse import product_on
from fedrec.compute.top_n import top_items

DENSE = "ease"
SPARSE = ("one step", "two steps")
# The eigenvectors' weights are linear in the logarithm of their rank between these, and the last.
KNOTS = (1, 8, 32, 96)
POPULARITY = "popularity exponent"


@kernel
def _band_scores(filtered: Array, basis: Array, items: Array, found: Array) -> None:
    """`found` gets [users, items, knots]: the low-rank scores of each user's `items`."""
    for user in range(len(items)):
        for place in range(items.shape[1]):
            for knot in range(filtered.shape[1]):
                left, right, total = filtered[user, knot], basis[items[user, place]], np.float32(0)
                for cell in range(len(left)):
                    total += left[cell] * right[cell]
                found[user, place, knot] = total


class Components:
    """A mix is a weight for each of `names`. The last is an exponent of the item's degree."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self.item_count = arrays, len(arrays["counts"])
        self.unweighted = bool(arrays.get("unweighted", False))
        self.dense = [DENSE] * (DENSE in arrays)
        self.sparse = [name for name in SPARSE if name in arrays]
        rank = arrays["basis"].shape[1]
        self.knots = [*(knot for knot in KNOTS if 1.5 * knot < rank), rank]
        self.names = [
            *self.dense,
            *self.sparse,
            *(f"eigenvector {k}" for k in self.knots),
            POPULARITY,
        ]

    @cached_property
    def _spectra(self) -> Array:
        """[knots, rank]."""
        places, knots = np.log(np.arange(self.knots[-1]) + 1), np.log(self.knots)
        return np.array([np.interp(places, knots, row) for row in np.eye(len(knots))], np.float32)

    @cached_property
    def log_degrees(self) -> Array:
        """Relative to the item of a typical row."""
        degrees = self.arrays["degrees"]
        logs = np.log(degrees + 1)
        return np.asarray(logs - logs @ degrees / max(degrees.sum(), 1e-9), np.float32)

    def first_mix(self) -> Array:
        """Where tuning starts, and what serves if there is nothing to tune on."""
        sparse = np.array([1.0, -0.3])[: len(self.sparse)] * (0.2 if self.dense else 1)
        spectrum = np.full(len(self.knots), 0.02 if self.dense else 0.1)
        if not self.dense and not self.sparse:
            spectrum = np.clip(np.log(2 * self.knots[-1] / np.array(self.knots)) / 2, 0, 1)
        return np.array([*[1.0] * len(self.dense), *sparse, *spectrum, 0.0])

    def mixed(self, mix: Array) -> Arrays:
        """The arrays of an `ItemMatrix`."""
        arrays, weights = self.arrays, dict(zip(self.names, mix.astype(np.float32), strict=True))
        outward = np.exp(weights[POPULARITY] * self.log_degrees)
        roots = np.sqrt(np.maximum(arrays["degrees"], 1e-3)).astype(np.float32)
        mixed = {
            "basis": arrays["basis"] * (roots * outward)[:, None],
            "inward": 1 / (roots * roots * outward),
            "spectrum": mix[-1 - len(self.knots) : -1].astype(np.float32) @ self._spectra,
        }
        if self.dense:
            dense = arrays[DENSE] * (weights[DENSE] * outward[arrays["core"]])
            mixed |= {"core": arrays["core"], "dense": dense}
        if self.sparse:
            table = sum(weights[name] * arrays[name] for name in self.sparse)
            mixed |= {name: arrays[name] for name in ("starts", "partners")}
            mixed["table"] = table * outward[arrays["partners"]]
        return mixed

    @cached_property
    def first_filter(self) -> ItemMatrix:
        return ItemMatrix(self.mixed(self.first_mix()), self.item_count)

    def candidates(self, rows: Rows, count: int) -> tuple[Array, Array]:
        """Each user's best items under the first mix, and [users, items, components] of scores."""
        arrays, first, columns = self.arrays, self.first_filter, []
        scores = first.apply(rows)
        items = top_items(scores, rows, arrays["counts"] > 0, count)
        for name in self.sparse:
            table = Rows(arrays["starts"], arrays["partners"], arrays[name])
            found = product_on(rows, table, Rows.of_table(items), self.item_count)
            columns.append(found.reshape(*items.shape, 1))
        filtered = first.projected(rows)[:, None] * self._spectra
        bands = np.empty((*items.shape, len(self.knots)), np.float32)
        _band_scores(filtered, first.arrays["basis"], items, bands)
        features = np.concatenate([*columns, bands], axis=2)
        if self.dense:  # its weight in the first mix is 1, so it is what the others leave
            rest = features @ self.first_mix()[1:-1].astype(np.float32)
            features = np.dstack([np.take_along_axis(scores, items, 1) - rest, features])
        return items, features * (items >= 0)[..., None]
