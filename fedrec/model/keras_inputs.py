"""The inputs of the Keras model, one row a user, padded with zeros.

user                 [p_u, b_u], the private vector
items                catalogue rows to score
history              catalogue rows that the user rated
history_mask         1 for a real entry of `history`, 0 for padding
history_deviation    each of those ratings less its biases-only prediction, in stars
neighbour_mask       integrated model: 1 where the user rated that neighbour of the item
neighbour_deviation  integrated model: the deviation of that rating
"""

from collections.abc import Sequence

import numpy as np

from fedrec.arrays import Array, Arrays
from fedrec.model.user import User


def padded(rows: Sequence[Array], dtype: type) -> Array:
    table: Array = np.zeros((len(rows), max(1, *map(len, rows)), *rows[0].shape[1:]), dtype)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return table


def keras_inputs(users: Sequence[User], private: Array, targets: Sequence[Array]) -> Arrays:
    family = users[0].model.family
    inputs = {"user": private.astype(np.float32), "items": padded(targets, np.int32)}
    if family.profile:
        inputs["history"] = padded([user.items for user in users], np.int32)
        inputs["history_mask"] = padded([np.ones(len(user.items)) for user in users], np.float32)
        inputs["history_deviation"] = padded([user.deviations for user in users], np.float32)
    if family.neighbours:
        found = [user.neighbourhood(items)[0] for user, items in zip(users, targets, strict=True)]
        given = [np.append(user.deviations, 0)[at] for user, at in zip(users, found, strict=True)]
        inputs["neighbour_mask"] = padded([places >= 0 for places in found], np.float32)
        inputs["neighbour_deviation"] = padded(given, np.float32)
    return inputs
