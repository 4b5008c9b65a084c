"""The first biases of a defended run."""

import numpy as np
import pandas as pd

from experiments.simulation.pooled import pooled_data
from fedrec.data.catalogue import Scale
from fedrec.models.svdpp.votes import LARGEST_VOTE, VOTES
from fedrec.models.svdpp.weights import Weights


def test_a_clients_vote_on_an_item_is_bounded():
    """Everyone gives the first item five stars, the second one, and the others three."""
    rows = [(user, item, (5, 1, 3)[min(item, 2)]) for user in range(30) for item in range(8)]
    pd.DataFrame(rows, columns=["user", "item", "rating"]).to_csv("ratings.csv", index=False)
    client = pooled_data(dataset="ratings.csv", rating_column="rating", test_size=0)
    targets = [client.catalogue.rows[item] for item in ("0", "1")]

    def votes(mean):
        model = Weights.biases(Scale(1, 5), mean, np.full(8, 30.0), np.zeros(8))
        return client.sum(VOTES, model.arrays)["votes"][targets]

    assert votes(mean=3.0)[0] == LARGEST_VOTE
    assert votes(mean=5.0)[1] == -2 * LARGEST_VOTE
