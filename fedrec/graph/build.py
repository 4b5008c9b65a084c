"""The server's side of the item graph: which sums it asks for, and in what order."""

from typing import NamedTuple, TypedDict

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.item_matrix import rounded, sparse_arrays
from fedrec.compute.sparse import product_on
from fedrec.compute.top_n import top_items
from fedrec.federation.packing import in_halves
from fedrec.federation.tasks import Federation, SumTask
from fedrec.graph import filters, tasks, tuning
from fedrec.graph.components import DENSE, SPARSE, Components
from fedrec.settings import Settings

CORE_ITEMS = 4096  # the largest table of items by items
CORE_SHARE = 0.5  # of all rows; a core with fewer is not worth its table
TRIAL_SHARE = 0.95  # of all rows; the core on which the mix is tuned needs no more
# The eigenvectors' weights make up for a penalty that is too light or too heavy.
EASE_PENALTY = 2.0
RANK = 256
PARTNERS = 256
NEAR = 30
FRESH_ITERATIONS, WARM_ITERATIONS = 5, 2
SETTLED = 1e-3  # iteration stops once the eigenvalues grow by less than this share
SMALL_CATALOGUE = 2000  # up to here, the sums are light at their full size
MANY_ITEMS = 16_000
UPLOAD_CELLS = 2**24
LEAST_GAIN = 0.005  # of NDCG; for less, the weights of events are kept
TARGET_EXPONENT = 0.2  # P alone favours rare items more than users do


def rank_of(settings: Settings, items: int) -> int:
    """A large catalogue needs more directions.

    A very large one would not fit in memory with them.
    """
    return min(settings.rank or RANK * (2 if MANY_ITEMS < items <= 80_000 else 1), items)


class Sizes(NamedTuple):
    rank: int
    core: int
    partners: int

    @classmethod
    def of(cls, settings: Settings, items: int, users: int) -> "Sizes":
        """Few users cannot fill many directions or large tables, so those are not asked for."""
        rank = rank_of(settings, items)
        if items <= SMALL_CATALOGUE:
            return cls(rank, CORE_ITEMS, PARTNERS)
        return cls(
            rank if settings.rank else min(rank, max(64, users // 192 * 32)),
            min(CORE_ITEMS, max(SMALL_CATALOGUE, 3 * users)),
            min(PARTNERS, max(64, users // 5)),
        )


def graph_bytes(settings: Settings, items: int) -> float:
    """The peak memory of building the graph, roughly."""
    steps = [6 * min(UPLOAD_CELLS, items * RANK)]  # in cells; no two run at a time
    if settings.lists == "graph":
        steps += [7 * min(items, CORE_ITEMS) ** 2, 9 * items * PARTNERS]
    return 4 * (5 * items * rank_of(settings, items) + max(steps))


def _eigenvectors(
    federation: Federation, degrees: Array, rank: int, start: Array | None, unweighted: bool
) -> Array:
    """P's leading eigenvectors, by subspace iteration."""
    settings, items = federation.settings, len(degrees)
    if start is None:
        random = np.random.default_rng(settings.seed)
        start = random.standard_normal((items, rank), np.float32)
        iterations = FRESH_ITERATIONS - (items > MANY_ITEMS)  # there each takes seconds
    else:
        iterations = WARM_ITERATIONS + (items <= SMALL_CATALOGUE)
    basis = filters.orthonormal(start * (degrees > 0)[:, None])
    del start
    product, before = np.empty_like(basis), 0.0
    for iteration in range(iterations):
        for span in blocks(basis.shape[1], max(32, UPLOAD_CELLS // items // 32 * 32)):
            request = {"basis": basis[:, span], "degrees": degrees}
            packing = in_halves(basis.size, product=1.0)  # no eigenvalue of P is above 1
            total = federation.sum(
                tasks.TIMES_BASIS, request, packing=packing, unweighted=unweighted
            )
            product[:, span] = total["product"]
        values, rotation = np.linalg.eigh((basis.T @ product).astype(np.float64))
        if iteration == iterations - 1 or (
            items > SMALL_CATALOGUE and values.sum() < (1 + SETTLED) * before
        ):
            break
        before = values.sum()
        # Shifting the unwanted eigenvalues to both sides of zero speeds the iteration up.
        product -= np.float32(0.45 * max(values[0], 0)) * basis
        basis = filters.orthonormal(product)
    np.matmul(product, rotation[:, ::-1].astype(np.float32), out=basis)
    del product
    lengths = np.linalg.norm(basis, axis=0)
    basis *= np.where(lengths > 1e-3, 1 / np.maximum(lengths, 1e-3), 0)
    return basis


def _sparse_components(
    federation: Federation, basis: Array, degrees: Array, count: int, unweighted: bool
) -> Arrays:
    partners = filters.nearest(basis, degrees, count)
    packing = in_halves(partners.size * (len(partners) > SMALL_CATALOGUE), cells=1.0)
    values = np.empty(partners.shape, np.float32)
    for span in blocks(len(partners), UPLOAD_CELLS // PARTNERS):
        request = {"partners": partners[span], "degrees": degrees}
        values[span] = federation.sum(
            tasks.PARTNER_CELLS, request, first=span.start, packing=packing, unweighted=unweighted
        )["cells"]
    table = filters.symmetric(partners, values)
    del partners, values
    steps = table.values, product_on(table, table, table, len(degrees))
    favour = ((degrees / degrees.mean()) ** TARGET_EXPONENT).astype(np.float32)[table.items]
    arrays = {name: cells * favour for name, cells in zip(SPARSE, steps, strict=True)}
    return arrays | {"starts": table.starts, "partners": table.items}


def ease_on(
    federation: Federation,
    task: SumTask,
    core: Array,
    items: int,
    penalty: float,
    largest: float | None = None,
    unweighted: bool = False,
) -> Array:
    """EASE on the summed co-occurrences of these items. `largest` bounds them, if it is known."""
    packing = in_halves(len(core) ** 2 // 2, products=largest)
    request = {"core": core}
    gram = pair_tables.unpack(
        federation.sum(task, request, items=items, packing=packing, unweighted=unweighted)[
            "products"
        ]
    )
    return pair_tables.ease(pair_tables.ridge_inverse(gram, filters.ease_penalties(gram, penalty)))


def _without_tail(counts: Array) -> Array:
    """EASE's time is cubic in the items, and the rarest ones hardly move a validation score."""
    order = pair_tables.core_items(counts, CORE_ITEMS)
    enough = np.searchsorted(np.cumsum(counts[order]), TRIAL_SHARE * counts.sum())
    return np.sort(order[: max(SMALL_CATALOGUE, int(enough))])


def _components(
    federation: Federation,
    items: int,
    unweighted: bool,
    earlier: Arrays | None = None,
    is_trial: bool = False,
) -> Components:
    """With `earlier`, the same parts as it has, starting from its `start`, which is used up.

    A trial is only tuned on, and never serves.
    """
    sums = federation.sum(tasks.DEGREES, items=items, unweighted=unweighted).sums
    counts, degrees = sums["counts"].round().astype(np.float32), sums["degrees"].round(3)
    arrays = {"counts": counts, "degrees": degrees, "users": sums["users"].round()}
    arrays["unweighted"] = np.array(unweighted)
    sizes = Sizes.of(federation.settings, items, int(arrays["users"][0]))
    arrays["basis"] = _eigenvectors(
        federation, degrees, sizes.rank, earlier.pop("start", None) if earlier else None, unweighted
    )
    if federation.settings.lists == "low-rank":
        return Components(arrays)
    core = np.sort(pair_tables.core_items(counts, sizes.core))
    dense = bool(counts[core].sum() > CORE_SHARE * counts.sum())
    beyond_core = sparse = bool(np.count_nonzero(counts) > len(core))
    if earlier:
        dense, sparse = (name in earlier["mix_names"] for name in (DENSE, SPARSE[0]))
        sparse = sparse or (dense and beyond_core)
    elif is_trial and not beyond_core:
        core = _without_tail(counts)
    if dense:
        arrays |= {
            "core": core,
            DENSE: ease_on(
                federation,
                tasks.GRAM,
                core,
                items,
                EASE_PENALTY,
                2.0 * float(degrees.max()),
                unweighted,
            ),
        }
    if sparse:
        arrays |= _sparse_components(
            federation, arrays["basis"], degrees, sizes.partners, unweighted
        )
    return Components(arrays)


def tuned_graph(validating: Federation, items: int) -> Arrays:
    """The graph without the validation rows, at its best mix on those. `start` is its basis.

    Those rows also decide whether the weights of events count.
    """
    settings = validating.settings
    components = _components(validating, items, unweighted=False, is_trial=True)
    mix = tuning.tuned_mix(validating, components)
    has_weights = not np.allclose(components.arrays["degrees"], components.arrays["counts"])
    if settings.feedback == "events" and has_weights:
        # Ten orders may say more than one, and ten hours of play no more than one.
        with_weights = tuning.quality(validating, components, mix)
        plain = _components(validating, items, unweighted=True, is_trial=True)
        plain_mix = tuning.tuned_mix(validating, plain)
        if tuning.quality(validating, plain, plain_mix) > (1 + LEAST_GAIN) * with_weights:
            components, mix = plain, plain_mix
        del plain
    # An item that only validation rows have must not start at zero in every direction.
    basis, random = components.arrays["basis"], np.random.default_rng(settings.seed)
    start = basis + 1e-3 * random.standard_normal(basis.shape, np.float32) / np.float32(items**0.5)
    carried = {"start": start, "chose_unweighted": np.array(components.unweighted)}
    return _folded(_mixed(components, mix)) | carried


def choices(graph: Arrays) -> Arrays:
    """What tuning chose for a finished graph, as `final_graph` takes it."""
    unweighted = graph.get("unweighted", np.array(False))
    return {"mix": graph["mix"], "mix_names": graph["mix_names"], "chose_unweighted": unweighted}


def final_graph(federation: Federation, items: int, earlier: Arrays | None) -> Arrays:
    """With the parts and the mix of an `earlier` graph, if there is one."""
    unweighted = bool(earlier and earlier.get("chose_unweighted", False))
    components = _components(federation, items, unweighted, earlier)
    known = dict(zip(earlier["mix_names"].tolist(), earlier["mix"], strict=True)) if earlier else {}
    pairs = zip(components.names, components.first_mix(), strict=True)
    arrays = _mixed(components, np.array([known.get(*pair) for pair in pairs]))
    if federation.settings.feedback == "ratings":
        arrays["near"] = _near(components, arrays)
    return _folded(arrays)


def _mixed(components: Components, mix: Array) -> Arrays:
    kept = {name: components.arrays[name] for name in ("counts", "users", "unweighted")}
    arrays = components.mixed(mix) | kept
    return arrays | {"mix": mix, "mix_names": np.array(components.names)}


def _folded(arrays: Arrays) -> Arrays:
    """As it is stored. If it can, the low-rank part joins the dense table, so that a list needs
    only that table."""
    if _all_in_core(arrays):
        basis, inward = (arrays.pop(name)[arrays["core"]] for name in ("basis", "inward"))
        arrays["dense"] += (basis * inward[:, None] * arrays["spectrum"]) @ basis.T
    for name in [name for name in ("dense", "basis") if name in arrays]:
        arrays |= rounded(name, arrays[name])
    if "table" in arrays:
        arrays |= sparse_arrays(Rows(arrays["starts"], arrays["partners"], arrays["table"]))
    return arrays


class Description(TypedDict):
    dense_items: int
    sparse_cells: int
    rank: int
    mix: dict[str, float]


def description(graph: Arrays) -> Description:
    return {
        "dense_items": len(graph.get("core", ())),
        "sparse_cells": len(graph.get("table", ())),
        "rank": len(graph.get("spectrum", ())),
        "mix": dict(zip(graph["mix_names"].tolist(), graph["mix"].tolist(), strict=True)),
    }


def _all_in_core(mixed: Arrays) -> bool:
    return "dense" in mixed and len(mixed["core"]) == np.count_nonzero(mixed["counts"])


def _near(components: Components, mixed: Arrays) -> Array:
    """Each item's closest others, which a dislike of it pushes down."""
    parts = components.arrays
    if _all_in_core(mixed):
        near = np.full((components.item_count, NEAR), -1, np.int32)
    else:
        near = filters.nearest(parts["basis"], parts["degrees"], NEAR)
    if "dense" in mixed:
        core = mixed["core"]
        best = top_items(mixed["dense"], Rows.of_table(np.arange(len(core))[:, None]), None, NEAR)
        linked = (best >= 0) & (np.take_along_axis(mixed["dense"], best, 1) > 0)
        near[core, : best.shape[1]] = np.where(linked, core[best], -1)
    return near.astype(np.int16 if components.item_count <= 2**15 else np.int32)
