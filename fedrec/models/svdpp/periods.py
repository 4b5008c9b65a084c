"""The shared part of the time effects: each item's bias in each period."""

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.federation import checks
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.models.svdpp.solve import fold_in
from fedrec.models.svdpp.weights import Weights
from fedrec.signals.trending import DAY, ROWS_BY_DAY

COUNT, DAMPING = 4, 300.0  # on validation rows, more periods or less damping did worse


def _residuals(client: Client, request: Packet) -> Arrays:
    model, stars, times = Weights(request.arrays), client.shard.stars, client.shard.histories.times
    cells = stars.items * COUNT + np.searchsorted(model["period_ends"], np.asarray(times))
    weights = {"residuals": stars.values - fold_in(model, stars).score(stars), "counts": None}
    return {
        name: np.bincount(cells, each, model.item_count * COUNT)
        .reshape(-1, COUNT)
        .astype(np.float32)
        for name, each in weights.items()
    }


def _shapes(request: Packet) -> Shapes:
    return dict.fromkeys(("residuals", "counts"), (len(request.arrays["counts"]), COUNT))


PERIODS = SumTask(
    "periods",
    _shapes,
    _residuals,
    reveals="how often and how well each item was rated in each of four periods",
    receives=(checks.model, checks.floats("period_ends", COUNT - 1)),
)


def with_periods(federation: Federation, model: Weights) -> Weights:
    """The periods hold equal numbers of ratings."""
    so_far = np.cumsum(federation.sum(ROWS_BY_DAY)["days"].round(), dtype=np.float64)
    ends = (np.searchsorted(so_far, so_far[-1] * np.arange(1, COUNT) / COUNT) + 1.0) * DAY
    total = federation.sum(PERIODS, model.arrays | {"period_ends": ends})
    bias = total["residuals"] / (total["counts"] + DAMPING)
    return model.updated(period_ends=ends, period_bias=bias.astype(np.float32))
