"""The native engine: the compiled kernel, on as many cores as a client's data can use."""

import numpy as np

from fedrec.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.model.shared import SharedModel
from fedrec.model.user import deviations
from fedrec.parallel import in_parallel
from fedrec.training import sgd_kernel
from fedrec.training.problem import MOST_AVERAGED, LocalProblem
from fedrec.training.sgd_kernel import Steps, Tables
from fedrec.vectors import width_of

LANE_RATINGS = 200_000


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


def lane_count(problem: LocalProblem) -> int:
    """A power of two, and no more than a larger step can make up for."""
    most = min(len(problem.stars.items) / LANE_RATINGS, MOST_AVERAGED / problem.settings.clients)
    return 1 << int(np.log2(max(most, 1)))


def run_epoch(
    problem: LocalProblem, weights: Arrays, private: Array, order: Array, seed: int
) -> None:
    """Large data is cut into lanes, which train copies at once and are averaged like clients.

    Adding their changes up would diverge: every lane moves the implicit factors the same way.
    """
    model, stars, settings = problem.model, problem.stars, problem.settings
    lanes = lane_count(problem)
    rates = (problem.item_rate * lanes, problem.rate, problem.rate * model.family.personal)
    steps = Steps(*np.array([*rates, settings.penalty, settings.proximal], np.float32))
    neighbours = model.arrays.get("neighbours", np.zeros((model.item_count, 0), np.int32))
    arguments = (stars.starts, stars.items, stars.values - model["mean"], problem.deviations)
    user_penalties, item_penalties = problem.user_penalties, problem.item_penalties

    def run(users: Array, tables: Arrays) -> Arrays:
        sgd_kernel.epoch(
            users, *arguments, private, user_penalties, as_tables(tables), item_penalties,
            neighbours, as_tables(model.arrays), steps, seed,
            width_of(max(model.factors, 1)), width_of(model.family.neighbours),
        )  # fmt: skip
        return tables

    def run_on_a_copy(users: Array) -> Arrays:
        return run(users, {name: aligned_copy(table) for name, table in weights.items()})

    if lanes == 1:
        run(order, weights)
        return
    copies = in_parallel(run_on_a_copy, np.array_split(order, lanes))
    with np.errstate(all="ignore"):  # a diverged update is refused by the upload check
        for name, table in weights.items():
            table += sum(copy[name] - table for copy in copies) / np.float32(lanes)
