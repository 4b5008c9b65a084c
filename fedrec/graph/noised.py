"""A low-rank item graph from noised sums over histories of length 1.

`memory` holds the released item weights, and what these functions return: the `core` of items,
a `basis` over it, and a `spectrum` that says how far each column is to be believed.
"""

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.graph import filters
from fedrec.settings import Settings

FEWEST_ITEMS, MOST_ITEMS = 100, 1200  # more items spread a user's length thinner
AUDIBLE = 4.0  # standard deviations of the noise by which a core item's weight stands out
RANK = 16


def first_state(memory: Arrays, catalogue: Catalogue, settings: Settings) -> Arrays:
    """The iteration starts from the genres, since noise would drown a random start."""
    weights = memory["weights"]
    size = np.clip(np.sum(weights > AUDIBLE * memory["weight_noise"]), FEWEST_ITEMS, MOST_ITEMS)
    core = np.sort(np.argsort(-weights, kind="stable")[:size]).astype(np.int32)
    rank = min(settings.rank or RANK, len(core))
    start = 0.1 * np.random.default_rng(settings.seed).normal(size=(len(core), rank))
    genres = catalogue.genre_table(rank)[1][core]
    start[:, : genres.shape[1]] += genres
    start *= np.sqrt(weights[core, None] + 1)
    return {
        "core": core,
        "basis": filters.orthonormal(start.astype(np.float32)),
        "spectrum": np.ones(rank),
    }


def from_pairs(released: Array, noise: float, memory: Arrays) -> Arrays:
    """Noise alone gives eigenvalues up to twice `edge`.

    Each is believed as far as it passes that.
    """
    size, rank = memory["basis"].shape
    matrix = np.zeros((size, size))
    matrix[np.tril_indices(size, -1)] = released / np.sqrt(2)
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[::-1][:rank], vectors[:, ::-1][:, :rank]
    edge = noise * np.sqrt(size / 2)
    signal = (values + np.sqrt(np.maximum(values**2 - 4 * edge**2, 0))) / 2
    belief = np.maximum(1 - (edge / np.maximum(signal, edge)) ** 2, 0)
    return {"basis": np.ascontiguousarray(vectors, np.float32), "spectrum": belief}


def from_product(released: Array, noise: float, memory: Arrays) -> Arrays:
    """One step of subspace iteration. An item's row is shrunk where its weight is small."""
    weights = memory["weights"][memory["core"], None]
    shrunk = released * weights**2 / (weights**2 + (4 * noise) ** 2)
    vectors, values, _ = np.linalg.svd(shrunk, full_matrices=False)
    floor = noise * np.linalg.norm(weights**2 / (weights**2 + (4 * noise) ** 2))
    belief = np.maximum(1 - (floor / np.maximum(values, 1e-9)) ** 2, 0)
    return {"basis": vectors.astype(np.float32), "spectrum": belief}


def graph(counts: Array, memory: Arrays) -> Arrays:
    basis = np.zeros((len(counts), len(memory["spectrum"])), np.float32)
    basis[memory["core"]] = memory["basis"]
    spectrum = memory["spectrum"].astype(np.float32)
    degrees = np.zeros(len(counts))
    degrees[memory["core"]] = counts[memory["core"]]
    arrays = {"counts": counts, "users": np.zeros(1), "basis": basis, "spectrum": spectrum}
    arrays |= {
        "inward": np.ones(len(counts), np.float32),
        "near": filters.nearest(basis * spectrum, degrees, 30),
    }
    return arrays | {"mix": np.zeros(0), "mix_names": np.zeros(0, str)}
