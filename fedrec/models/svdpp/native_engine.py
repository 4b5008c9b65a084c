"""The native engine: one epoch by the compiled kernel."""

from dataclasses import replace

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.simd import Width, width_of
from fedrec.models.svdpp import sgd_kernel
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.score import Tables
from fedrec.models.svdpp.sgd_kernel import Data, Steps


def _inputs(objective: Objective) -> tuple[Data, Steps, tuple[Width, Width]]:
    model, stars, rate = objective.model, objective.stars, objective.user_rate
    rates = (objective.item_rate, rate, rate * model.variant.personal)
    steps = Steps(*np.array([*rates, objective.penalty, objective.proximal], np.float32))
    data = Data(
        stars.starts, stars.items, objective.targets, objective.deviations,
        objective.user_penalties, objective.item_penalties,
        model.arrays.get("neighbours", np.zeros((model.item_count, 0), np.int32)),
    )  # fmt: skip
    return data, steps, (width_of(max(model.factors, 1)), width_of(model.variant.neighbours))


def run_each_alone(
    objective: Objective,
    weights: Arrays,
    private: Array,
    users: Array,
    seed: int,
    epochs: int,
    shares: Array,
    sums: Arrays,
) -> None:
    """Each user trains from `weights`, which stay as they are. Their changes, times their
    `shares`, are added to `sums`."""
    data, steps, widths = _inputs(replace(objective, stars=objective.stars.take(users)))
    own, tables = private[users], Tables.of(weights)
    anchors = Tables(*map(np.array, tables))
    sgd_kernel.each_alone(
        data, own, tables, anchors, steps, seed, epochs, shares[users], Tables.of(sums), *widths
    )
    private[users] = own


def run_epoch(
    objective: Objective, weights: Arrays, private: Array, order: Array, seed: int
) -> None:
    """Train `weights` and the `private` vectors in place, on the users in `order`."""
    model, (data, steps, widths) = objective.model, _inputs(objective)
    tables = anchors = Tables.of(weights)
    if objective.proximal:  # copies: a large message is read-only, which is another type to Numba
        anchors = Tables(*map(np.array, Tables.of(model.arrays)))
    sgd_kernel.epoch(order, data, private, tables, anchors, steps, seed, *widths)
