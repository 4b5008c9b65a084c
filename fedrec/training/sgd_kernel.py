"""Compiled stochastic gradient descent for the built-in models.

A user's ratings are visited together: the implicit sum is built once, kept current while the
ratings are stepped through, and written back once. So the work is linear in the history.
A table that a model lacks has no columns.
"""

from typing import Any, NamedTuple

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.parallel import kernel
from fedrec.vectors import Width, load, store, total, zeros

# Ratings scored with the same user vector. One by one, each must wait for the last one's step.
GROUP = 4


class Tables(NamedTuple):
    """The shared weights, one row an item."""

    item_bias: Array
    item_factors: Array
    implicit: Array
    explicit: Array
    neighbour_weights: Array
    neighbour_offsets: Array


class Steps(NamedTuple):
    item_rate: np.float32
    bias_rate: np.float32
    personal_rate: np.float32
    history_penalty: np.float32
    proximal: np.float32


@kernel
def history_sum(tables: Tables, items: Array, deviations: Array, width: Width) -> Any:
    """|N|^-1/2 * sum of (y_j + deviation_j * x_j)."""
    implicit, explicit, summed = tables.implicit, tables.explicit, zeros(width)
    if implicit.shape[1]:
        for item in items:
            summed = summed + load(implicit, item, width)
    if explicit.shape[1]:
        for place, item in enumerate(items):
            summed = summed + deviations[place] * load(explicit, item, width)
    return max(len(items), 1) ** -0.5 * summed


@kernel
def neighbour_term(
    tables: Tables, neighbours: Array, item: Any, rated: Array
) -> tuple[np.float32, np.float32]:
    """The integrated model's term and its normaliser. `rated` is NaN where the user gave none."""
    term, found = np.float32(0.0), 0
    for slot in range(neighbours.shape[1]):
        deviation = rated[neighbours[item, slot]]
        if not np.isnan(deviation):
            found += 1
            term += deviation * tables.neighbour_weights[item, slot]
            term += tables.neighbour_offsets[item, slot]
    norm = np.float32(max(found, 1) ** -0.5)
    return term * norm, norm


@kernel
def _step_neighbours(
    tables: Tables, neighbours: Array, item: Any, rated: Array, push: np.float32, keep: np.float32
) -> None:
    weights, offsets = tables.neighbour_weights, tables.neighbour_offsets
    for slot in range(neighbours.shape[1]):
        deviation = rated[neighbours[item, slot]]
        weights[item, slot] *= keep
        offsets[item, slot] *= keep
        if not np.isnan(deviation):
            weights[item, slot] += push * deviation
            offsets[item, slot] += push


@kernel
def _step_history(
    tables: Tables, items: Array, deviations: Array, push: Any, keep: np.float32, width: Width
) -> None:
    implicit, explicit = tables.implicit, tables.explicit
    if implicit.shape[1]:
        for item in items:
            store(implicit, item, keep * load(implicit, item, width) + push)
    if explicit.shape[1]:
        for place, item in enumerate(items):
            store(explicit, item, keep * load(explicit, item, width) + deviations[place] * push)


@kernel
def _pull_back(tables: Tables, anchors: Tables, items: Array, amount: np.float32) -> None:
    """FedProx: each visited row moves toward the server's."""
    for index in range(len(tables)):
        table, anchor = tables[index], anchors[index]
        for item in items:
            for f in range(table.shape[1]):
                table[item, f] -= amount * (table[item, f] - anchor[item, f])


@kernel
def epoch(
    order: Array, starts: Array, all_items: Array, all_targets: Array, all_deviations: Array,
    users: Array, user_penalties: Array, tables: Tables, item_penalties: Array,
    neighbours: Array, anchors: Tables, steps: Steps, seed: int,
    width: Width, has_neighbours: Width,
) -> None:  # fmt: skip
    """One pass over the users in `order`. A user's row is [factors, bias], as is a penalty's.

    Targets are ratings less the global mean. Penalties count once for each rating.
    `has_neighbours` is a tuple, empty or not, so that the test is made when compiling.
    """
    item_bias, item_factors = tables.item_bias, tables.item_factors
    size, rate, one = item_factors.shape[1], steps.item_rate, np.float32(1.0)
    rated = np.full(len(item_bias) + 1 if len(has_neighbours) else 0, np.nan, np.float32)
    visits, errors = np.empty(np.diff(starts).max(), np.uint32), np.empty(GROUP, np.float32)
    # Writing `push` back will move the history's sum by exactly this multiple of it.
    follow = np.float32(tables.implicit.shape[1] > 0)
    state = np.uint64(seed)
    for user in order:
        span = slice(starts[user], starts[user + 1])
        items, targets, deviations = all_items[span], all_targets[span], all_deviations[span]
        count = len(items)
        for place in range(count):  # an inside-out shuffle, on Knuth's 64-bit generator
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
            visits[place] = visits[other]
            visits[other] = place
        if len(has_neighbours):
            rated[items] = deviations
        history, push = history_sum(tables, items, deviations, width), zeros(width)
        personal, bias = load(users, user, width) if size else zeros(width), users[user, size]
        keep_personal = one - steps.personal_rate * user_penalties[user, 0]
        keep_bias = one - steps.bias_rate * user_penalties[user, 1]
        for first in range(0, count, GROUP):
            taste, members = personal + history + follow * push, min(GROUP, count - first)
            for member in range(members):
                place = visits[np.uint32(first + member)]
                item = np.uint32(items[place])
                match = total(load(item_factors, item, width) * taste) if size else np.float32(0)
                errors[member] = targets[place] - bias - item_bias[item, 0] - match
            for member in range(members):
                item, error = np.uint32(items[visits[np.uint32(first + member)]]), errors[member]
                keep = one - rate * item_penalties[item, 0]
                if len(has_neighbours):
                    term, norm = neighbour_term(tables, neighbours, item, rated)
                    error -= term
                    _step_neighbours(tables, neighbours, item, rated, rate * error * norm, keep)
                step = rate * error
                bias = keep_bias * bias + steps.bias_rate * error
                item_bias[item, 0] += step - rate * item_penalties[item, 1] * item_bias[item, 0]
                if size:
                    factors = load(item_factors, item, width)
                    personal = keep_personal * personal + (steps.personal_rate * error) * factors
                    push = push + step * factors
                    store(item_factors, item, keep * factors + step * taste)
        if size:
            store(users, user, personal)
        users[user, size] = bias
        keep = one - rate * steps.history_penalty
        _step_history(tables, items, deviations, max(count, 1) ** -0.5 * push, keep, width)
        if len(has_neighbours):
            rated[items] = np.nan
        if steps.proximal > 0:
            _pull_back(tables, anchors, items, rate * steps.proximal)


@kernel
def history_sums(history: Rows, tables: Tables, sums: Array, width: Width) -> None:
    for user in range(len(sums)):
        span = slice(history.starts[user], history.starts[user + 1])
        store(sums, user, history_sum(tables, history.items[span], history.values[span], width))
