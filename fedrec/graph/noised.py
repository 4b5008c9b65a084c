"""An item graph from noised sums over histories of length 1: a low-rank part, and single cells.

`memory` holds the released item weights and number of users, and what these functions return: the
`core` of items, a `basis` over it, and a `spectrum` that says how far each column is to be
believed. From the pairs come also each column's `eigenvalues`, and the `cells` above them.
"""

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.item_matrix import sparse_arrays
from fedrec.data.catalogue import Catalogue
from fedrec.graph import filters
from fedrec.settings import Settings

FEWEST_ITEMS, MOST_ITEMS = 100, 1500
CORE_SHARE, SHORT_HISTORY = 0.6, 20  # of all weight; in items
FAINT, AUDIBLE, LOUD = 2.0, 4.0, 20.0  # an item's weight, in standard deviations of the noise
RANK = {"graph": 32, "low-rank": 16}
THRESHOLD = 2.5  # standard deviations that are taken off each cell
NOISE_EXCESS = 0.002  # the mean of what a standard normal has above that
RIDGE = 0.25  # times the mean weight of a core item
SOURCE_EXPONENT, TARGET_EXPONENT = -0.25, 0.35  # of an item's weight
SHORTEST = 0.5  # of a history's squared length: its pairs count as at least this long


def _core_size(memory: Arrays) -> int:
    """More items spread a user's length thinner, unless histories are short anyway."""
    weights, noise, total = (memory[n] for n in ("weights", "weight_noise", "total_weight"))
    faint, audible, loud = (int(np.sum(weights > n * noise)) for n in (FAINT, AUDIBLE, LOUD))
    if total < memory["users"] * SHORT_HISTORY**0.5:  # a user's weights add up to such a root
        size = faint
    else:
        holding = np.searchsorted(np.sort(weights)[::-1].cumsum(), CORE_SHARE * total)
        size = int(np.clip(holding, loud, audible))
    return int(np.clip(size, FEWEST_ITEMS, MOST_ITEMS))


def first_state(memory: Arrays, catalogue: Catalogue, settings: Settings) -> Arrays:
    """The iteration starts from the genres, since noise would drown a random start."""
    weights = memory["weights"]
    order = np.argsort(-weights, kind="stable")
    core = np.sort(order[: _core_size(memory)]).astype(np.int32)
    rank = min(settings.rank or RANK[settings.lists or "graph"], len(core))
    start = 0.1 * np.random.default_rng(settings.seed).normal(size=(len(core), rank))
    genres = catalogue.genre_table(rank)[1][core]
    start[:, : genres.shape[1]] += genres
    start *= np.sqrt(weights[core, None] + 1)
    return {
        "core": core,
        "basis": filters.orthonormal(start.astype(np.float32)),
        "spectrum": np.ones(rank),
    }


def padded_weights(memory: Arrays) -> Array:
    """Safe to divide by, whatever the noise did."""
    return np.asarray(memory["weights"] + memory["weight_noise"], np.float32)


def _scales(weights: Array) -> tuple[Array, Array]:
    """What each item of a history is multiplied by, and the direction of the average history."""
    weights = weights.astype(np.float64).clip(1e-3, 1e9)
    scales = weights**SOURCE_EXPONENT
    return scales, weights * scales / np.linalg.norm(weights * scales)


def pair_sum(rows: Rows, weights: Array) -> Array:
    """The sum over users of z z' below its diagonal, with each user's part cut to a length of 1.

    z is the scaled history less its part along the average one. That part is known from the
    weights, and would use up length. z is dense, so the sum is made of its sparse pieces.
    """
    scales, common = _scales(weights)
    matrix = rows.matrix(len(weights)).astype(np.float64).multiply(scales).tocsr()
    along, whole = matrix @ common, matrix.power(2) @ np.ones(len(common))
    squares = whole - along**2
    fourths = along**4 * np.sum(common**4) + sum(
        factor * along ** (4 - power) * (matrix.power(power) @ common ** (4 - power))
        for power, factor in ((1, -4), (2, 6), (3, -4), (4, 1))
    )
    lengths = np.sqrt(np.maximum(squares**2 - fourths, (SHORTEST * squares) ** 2))
    # The floor keeps rounding harmless where a history is nearly the average one.
    shares = 1 / np.maximum(lengths, 1e-2 * whole + 1e-100)
    cross = matrix.T @ (shares * along) - common * (shares @ along**2) / 2
    total = (matrix.T @ matrix.multiply(shares[:, None]).tocsr()).toarray()
    total -= np.outer(cross, common) + np.outer(common, cross)
    # z z' holds each pair twice, so one triangle may be stretched by sqrt(2).
    return np.asarray(np.sqrt(2) * (1 - 1e-6) * total[np.tril_indices(len(common), -1)])


def from_pairs(released: Array, noise: float, memory: Arrays) -> Arrays:
    """Noise alone gives eigenvalues up to twice `edge`. Each is believed as far as it passes that.

    What is left holds the items that go together in twos and threes, which no eigenvector shows.
    """
    size, rank = memory["basis"].shape
    matrix, deviation = np.zeros((size, size)), noise / np.sqrt(2)
    matrix[np.tril_indices(size, -1)] = released / np.sqrt(2)
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = np.maximum(values[::-1][:rank], 0), vectors[:, ::-1][:, :rank]
    edge = deviation * np.sqrt(size)
    signal = (values + np.sqrt(np.maximum(values**2 - 4 * edge**2, 0))) / 2
    belief = np.maximum(1 - (edge / np.maximum(signal, edge)) ** 2, 0)
    rest = np.tril(matrix - (vectors * signal * belief) @ vectors.T, -1)
    cells = np.maximum(rest - THRESHOLD * deviation, 0)
    # Where noise explains most of what passes the threshold, little of it is believed.
    cells *= max(1 - NOISE_EXCESS * deviation * len(released) / max(cells.sum(), 1e-9), 0)
    places = np.nonzero(cells)
    return {
        "basis": np.ascontiguousarray(vectors, np.float32),
        "spectrum": belief,
        "eigenvalues": signal,
        "cells": cells[places].astype(np.float32),
        "cell_items": memory["core"][np.array(places)],
    }


def from_product(released: Array, noise: float, memory: Arrays) -> Arrays:
    """One step of subspace iteration. An item's row is shrunk where its weight is small."""
    weights = memory["weights"][memory["core"], None]
    shrunk = released * weights**2 / (weights**2 + (4 * noise) ** 2)
    vectors, values, _ = np.linalg.svd(shrunk, full_matrices=False)
    floor = noise * np.linalg.norm(weights**2 / (weights**2 + (4 * noise) ** 2))
    belief = np.maximum(1 - (floor / np.maximum(values, 1e-9)) ** 2, 0)
    return {"basis": vectors.astype(np.float32), "spectrum": belief}


def _filtered(memory: Arrays) -> Arrays:
    """A ridge regression on the denoised pairs, to first order in the single cells."""
    core, weights, values = memory["core"], padded_weights(memory), memory["eigenvalues"]
    ridge, relative = RIDGE * weights[core].mean(), weights / weights[core].mean()
    inward, outward = relative**SOURCE_EXPONENT, relative**TARGET_EXPONENT
    sources, targets = np.hstack([memory["cell_items"], memory["cell_items"][::-1]])
    # As in EASE, a cell is divided by its source's own square, which goes as this root.
    cells = np.tile(memory["cells"], 2) / (ridge * np.sqrt(relative[sources]))
    cells *= inward[sources] * outward[targets]
    order = np.lexsort((targets, sources))
    starts = np.searchsorted(sources[order], np.arange(len(weights) + 1))
    basis = np.column_stack([_scales(weights[core])[1], memory["basis"]])
    return sparse_arrays(Rows(starts, targets[order], cells[order].astype(np.float32))) | {
        "basis": basis * outward[core, None],
        "spectrum": np.append(1, memory["spectrum"] * values / (values + ridge)),
        "inward": inward / outward,
    }


def graph(counts: Array, memory: Arrays) -> Arrays:
    if "cells" in memory:
        arrays = _filtered(memory)
    else:
        arrays = {name: memory[name] for name in ("basis", "spectrum")}
        arrays["inward"] = np.ones(len(counts), np.float32)
    basis = np.zeros((len(counts), len(arrays["spectrum"])), np.float32)
    basis[memory["core"]] = arrays["basis"]
    spectrum = arrays["spectrum"].astype(np.float32)
    degrees = np.zeros(len(counts))
    degrees[memory["core"]] = counts[memory["core"]]
    arrays |= {"counts": counts, "users": np.zeros(1), "basis": basis, "spectrum": spectrum}
    arrays["near"] = filters.nearest(basis * spectrum, degrees, 30)
    return arrays | {"mix": np.zeros(0), "mix_names": np.zeros(0, str)}
