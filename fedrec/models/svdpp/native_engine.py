"""The native engine: one epoch by the compiled kernel."""

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.simd import width_of
from fedrec.models.svdpp import sgd_kernel
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.score import Tables
from fedrec.models.svdpp.sgd_kernel import Data, Steps


def run_epoch(
    objective: Objective, weights: Arrays, private: Array, order: Array, seed: int
) -> None:
    """Train `weights` and the `private` vectors in place, on the users in `order`."""
    model, stars, rate = objective.model, objective.stars, objective.user_rate
    rates = (objective.item_rate, rate, rate * model.variant.personal)
    steps = Steps(*np.array([*rates, objective.penalty, objective.proximal], np.float32))
    data = Data(
        stars.starts, stars.items, objective.targets, objective.deviations,
        objective.user_penalties, objective.item_penalties,
        model.arrays.get("neighbours", np.zeros((model.item_count, 0), np.int32)),
    )  # fmt: skip
    widths = width_of(max(model.factors, 1)), width_of(model.variant.neighbours)
    tables = anchors = Tables.of(weights)
    if objective.proximal:  # copies: a large message is read-only, which is another type to Numba
        anchors = Tables(*map(np.array, Tables.of(model.arrays)))
    sgd_kernel.epoch(order, data, private, tables, anchors, steps, seed, *widths)
