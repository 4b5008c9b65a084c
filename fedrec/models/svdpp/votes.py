"""The first item biases of a run with a defence against poisoning."""

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.evaluation.errors import BIAS_DAMPING
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.models.svdpp.weights import Weights, baseline_biases

LARGEST_VOTE = 1.0  # in stars


def _votes(client: Client, request: Packet) -> Arrays:
    model, stars = Weights(request.arrays), client.shard.stars
    residuals = stars.values - model.mean - np.repeat(baseline_biases(model, stars), stars.lengths)
    counts = stars.item_sums(None, model.item_count)
    means = stars.item_sums(residuals, model.item_count) / np.maximum(counts, 1)
    return {"votes": means.clip(-2 * LARGEST_VOTE, LARGEST_VOTE), "voters": np.minimum(counts, 1)}


VOTES = SumTask(
    "fedavg.votes",
    lambda request: dict.fromkeys(("votes", "voters"), request.arrays["counts"].shape),
    _votes,
    reveals="which items were rated, and how well on average",
    receives=(checks.model,),
)


def with_voted_biases(federation: Federation, model: Weights) -> Weights:
    """A defended run starts from one vote for each client, however many ratings that has."""
    total = federation.sum(VOTES, model.arrays, everyone=True)
    biases = total["votes"] / (total["voters"] + BIAS_DAMPING)
    return model.updated(item_bias=biases[:, None].astype(np.float32))
