"""How well a masked run's catalogue and scale fit its nodes' data, in total."""

import logging

import numpy as np

from fedrec.errors import FedrecError
from fedrec.federation.tasks import Federation, SumTask

log = logging.getLogger("fedrec")

MISFIT = SumTask(
    "misfit",
    lambda request: {"misfit": (4,)},
    lambda client, request: {"misfit": client.kept("misfit").get("misfit", np.zeros(4))},
    reveals="its number of rows, and of those outside the catalogue or the scale",
    receives=(),
)


def check_fit(federation: Federation) -> None:
    rows, unlisted, clipped, failed = map(round, federation.sum(MISFIT)["misfit"].tolist())
    for holds, cause in (
        (failed, f"{failed} node(s) cannot split their rows as this run asks, or use their links"),
        (clipped, f"{clipped:,} of the nodes' ratings are outside their scale"),
        (unlisted == rows, "No node has a row of an item that is in the catalogue"),
    ):
        if holds:
            raise FedrecError(f"{cause}. Each node's log has its part. Begin a new run.")
    if unlisted > rows / 2:
        log.warning(
            "%s of the nodes' %s rows are of items that the catalogue lacks, and stay at home. "
            "Each node's log has its part.",
            f"{unlisted:,}",
            f"{rows:,}",
        )
