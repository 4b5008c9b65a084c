"""Compiled stochastic gradient descent for the built-in models.

A user's ratings are visited together: the implicit sum is built once, kept current while the
ratings are stepped through, and written back once. So the work is linear in the history.
"""

from typing import Any, NamedTuple

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.compute.parallel import kernel, subroutine
from fedrec.compute.simd import Width, load, store, zeros
from fedrec.models.svdpp.score import Tables, history_sum, match, neighbour_term

# Ratings scored with the same user vector. One by one, each must wait for the last one's step.
GROUP = 4


class Data(NamedTuple):
    """A client's ratings by user. Penalties are on [factors, bias], once for each rating."""

    starts: Array
    items: Array
    targets: Array  # ratings less the global mean
    deviations: Array
    user_penalties: Array
    item_penalties: Array
    neighbours: Array


class Steps(NamedTuple):
    item_rate: np.float32
    bias_rate: np.float32
    personal_rate: np.float32
    history_penalty: np.float32
    proximal: np.float32


@subroutine
def _step_neighbours(
    tables: Tables, neighbours: Array, item: Any, rated: Array, step: np.float32, keep: np.float32
) -> None:
    weights, offsets = tables.neighbour_weights, tables.neighbour_offsets
    for slot in range(neighbours.shape[1]):
        deviation = rated[neighbours[item, slot]]
        weights[item, slot] *= keep
        offsets[item, slot] *= keep
        if not np.isnan(deviation):
            weights[item, slot] += step * deviation
            offsets[item, slot] += step


@subroutine
def _step_history(
    tables: Tables,
    items: Array,
    deviations: Array,
    history_step: Any,
    keep: np.float32,
    width: Width,
) -> None:
    implicit, explicit = tables.implicit, tables.explicit
    if implicit.shape[1]:
        for item in items:
            store(implicit, item, keep * load(implicit, item, width) + history_step)
    if explicit.shape[1]:
        for place, item in enumerate(items):
            store(
                explicit,
                item,
                keep * load(explicit, item, width) + deviations[place] * history_step,
            )


@subroutine
def _step_proximal(tables: Tables, anchors: Tables, items: Array, amount: np.float32) -> None:
    """FedProx: each visited row moves toward the server's."""
    for index in range(len(tables)):
        table, anchor = tables[index], anchors[index]
        for item in items:
            for f in range(table.shape[1]):
                table[item, f] -= amount * (table[item, f] - anchor[item, f])


@kernel
def epoch(
    order: Array, data: Data, users: Array, tables: Tables, anchors: Tables, steps: Steps,
    seed: int, width: Width, has_neighbours: Width,
) -> None:  # fmt: skip
    """One pass over the users in `order`. A user's row is [factors, bias].

    `has_neighbours` is a tuple, empty or not, so that the test is made when compiling.
    """
    starts, all_items, all_targets, all_deviations = data[:4]
    user_penalties, item_penalties, neighbours = data[4:]
    item_bias, item_factors = tables.item_bias, tables.item_factors
    size, rate, one = item_factors.shape[1], steps.item_rate, np.float32(1.0)
    rated = np.empty((len(item_bias) + 1) * len(has_neighbours), np.float32)
    for place in range(len(rated)):
        rated[place] = np.nan
    longest = 0
    for user in order:
        longest = max(longest, starts[user + 1] - starts[user])
    visits, errors = np.empty(longest, np.uint32), np.empty(GROUP, np.float32)
    # Writing `history_step` back will move the history's sum by exactly this multiple of it.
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
        for place in range(count * len(has_neighbours)):
            rated[items[place]] = deviations[place]
        history, history_step = history_sum(tables, items, deviations, width), zeros(width)
        personal, bias = load(users, user, width) if size else zeros(width), users[user, size]
        keep_personal = one - steps.personal_rate * user_penalties[user, 0]
        keep_bias = one - steps.bias_rate * user_penalties[user, 1]
        for first in range(0, count, GROUP):
            taste, members = personal + history + follow * history_step, min(GROUP, count - first)
            for member in range(members):
                place = visits[np.uint32(first + member)]
                item = np.uint32(items[place])
                score = match(item_bias, item_factors, item, taste, width)
                errors[member] = targets[place] - bias - score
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
                    history_step = history_step + step * factors
                    store(item_factors, item, keep * factors + step * taste)
        if size:
            store(users, user, personal)
        users[user, size] = bias
        keep = one - rate * steps.history_penalty
        _step_history(tables, items, deviations, max(count, 1) ** -0.5 * history_step, keep, width)
        for place in range(count * len(has_neighbours)):
            rated[items[place]] = np.nan
        if steps.proximal > 0:
            _step_proximal(tables, anchors, items, rate * steps.proximal)


@kernel
def each_alone(
    data: Data,
    users: Array,
    tables: Tables,
    anchors: Tables,
    steps: Steps,
    seed: int,
    epochs: int,
    shares: Array,
    sums: Tables,
    width: Width,
    has_neighbours: Width,
) -> None:
    for user in range(len(users)):
        for number in range(epochs):
            epoch(
                np.full(1, user),
                data,
                users,
                tables,
                anchors,
                steps,
                seed + number,
                width,
                has_neighbours,
            )
        for index in range(len(tables)):
            table, anchor, total = tables[index], anchors[index], sums[index]
            for item in data.items[data.starts[user] : data.starts[user + 1]]:
                line, first, summed = table[item], anchor[item], total[item]
                for f in range(len(line)):
                    summed[f] += shares[user] * (line[f] - first[f])
                    line[f] = first[f]
