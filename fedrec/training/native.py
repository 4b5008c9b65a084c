"""The native engine: the compiled kernel, on as many cores as a client's data can use."""

import numpy as np

from fedrec.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.model.shared import SharedModel
from fedrec.model.user import deviations
from fedrec.parallel import in_parallel
from fedrec.training import sgd_kernel
from fedrec.training.problem import LocalProblem
from fedrec.training.sgd_kernel import Steps, Tables
from fedrec.vectors import width_of

LANE_RATINGS = 200_000
MOST_LANES = 32


def as_tables(weights: Arrays) -> Tables:
    absent = np.zeros((len(weights["item_bias"]), 0), weights["item_bias"].dtype)
    return Tables(*(weights.get(name, absent) for name in Tables._fields))


def history_sums(model: SharedModel, stars: Rows) -> Array:
    sums = np.zeros((stars.user_count, model.factors + 1), np.float32)
    if "explicit" in model.family.tables:
        stars = stars.with_values(deviations(model, stars))
    if model.family.tables:
        sgd_kernel.history_sums(stars, as_tables(model.arrays), sums, width_of(model.factors))
    return sums


def run_epoch(
    problem: LocalProblem, weights: Arrays, private: Array, order: Array, seed: int
) -> None:
    """Large data is cut into lanes, by its size alone; each trains a copy on a core of its own."""
    model, stars, settings = problem.model, problem.stars, problem.settings
    rates = (problem.item_rate, problem.rate, problem.rate * model.family.personal)
    steps = Steps(*np.array([*rates, settings.penalty, settings.proximal], np.float32))
    neighbours = model.arrays.get("neighbours", np.zeros((model.item_count, 0), np.int32))
    arguments = (stars.starts, stars.items, stars.values - model["mean"], problem.deviations)
    user_penalties, item_penalties = problem.user_penalties, problem.item_penalties

    def run(users: Array, tables: Arrays) -> Array:
        visits = np.zeros(model.item_count, np.float32)
        sgd_kernel.epoch(
            users, *arguments, private, user_penalties, as_tables(tables), item_penalties,
            neighbours, as_tables(model.arrays), steps, seed, visits,
            width_of(max(model.factors, 1)), width_of(model.family.neighbours),
        )  # fmt: skip
        return visits

    lanes = min(2 ** int(np.log2(max(len(stars.items) / LANE_RATINGS, 1))), MOST_LANES)
    if lanes == 1:
        run(order, weights)
        return

    def run_lane(users: Array) -> tuple[Arrays, Array]:
        tables = {name: aligned_copy(table) for name, table in weights.items()}
        visits = run(users, tables)
        with np.errstate(all="ignore"):
            for name, table in tables.items():
                table -= weights[name]
        return tables, visits

    _merge(weights, in_parallel(run_lane, np.array_split(order, lanes)), problem.item_rate)


def _merge(weights: Arrays, lanes: list[tuple[Arrays, Array]], rate: float) -> None:
    """Add up the lanes' changes to a rare item, and average those to a popular one.

    After n steps a weight has gone 1 - exp(-rate * n) of its way. The sum is scaled to how far
    one lane would have gone with all the steps.
    """
    apart = sum(-np.expm1(-rate * visits) for _, visits in lanes)
    together = -np.expm1(-rate * sum(visits for _, visits in lanes))
    scale = (together / np.maximum(apart, 1e-12))[:, None]
    with np.errstate(all="ignore"):
        for name, table in weights.items():
            total = lanes[0][0][name]
            for changes, _ in lanes[1:]:
                total += changes[name]
            table += scale * total
