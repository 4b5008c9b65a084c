"""The inputs of the Keras model, one row a user, padded with zeros.

user                 [p_u, b_u], the private vector
items                catalogue rows to score
history              catalogue rows that the user rated
history_mask         1 for a real entry of `history`, 0 for padding
history_deviation    each of those ratings less its biases-only prediction, in stars
neighbour_mask       integrated model: 1 where the user rated that neighbour of the item
neighbour_deviation  integrated model: the deviation of that rating
"""

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.models.svdpp.score import history_vectors
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.weights import Weights, deviations


def keras_inputs(model: Weights, stars: Rows, items: Array) -> Arrays:
    """For one user."""
    private, own = (
        solve_users(model, stars) - history_vectors(model, stars),
        deviations(model, stars),
    )
    inputs = {"user": private, "items": items[None].astype(np.int32)}
    if model.variant.profile:
        history = {
            "history": stars.items,
            "history_mask": np.ones_like(own),
            "history_deviation": own,
        }
        inputs |= {name: np.pad(row, (0, int(not len(row))))[None] for name, row in history.items()}
    if model.variant.neighbours:
        rated = np.full(model.item_count + 1, np.nan, np.float32)
        rated[stars.items] = own
        found = rated[model["neighbours"][items]][None]
        inputs["neighbour_mask"] = (~np.isnan(found)).astype(np.float32)
        inputs["neighbour_deviation"] = np.nan_to_num(found)
    return inputs
