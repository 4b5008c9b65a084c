"""Every ranker of a run, measured on the clients that are on this machine."""

from typing import Any

import numpy as np

from fedrec.data.histories import LIKED_STARS
from fedrec.errors import FedrecError
from fedrec.evaluation.lists import list_figures, list_sums
from fedrec.serving.snapshot import Snapshot


def evaluate(snapshot: Snapshot, at: int, relevant: float | None) -> dict[str, Any]:
    stars, scale = LIKED_STARS, snapshot.scale
    if relevant is not None:
        stars = float(snapshot.require_ratings("--relevant").scale.to_stars(relevant))
    local = sum(np.count_nonzero(client.shard.train.lengths) for client in snapshot.clients)
    rankers = {}
    for name in snapshot.ranker_names:
        parts = [list_sums(snapshot.scorer(name, c), c.shard, at, stars) for c in snapshot.clients]
        sums = {key: np.sum([part[key] for part in parts], axis=0) for key in parts[0]}
        rankers[name] = list_figures(
            sums, snapshot.rankers.users or int(max(local, snapshot.counts.max()))
        )
    if not (users := max(figures.pop("users") for figures in rankers.values())):
        remedy = "Lower --relevant, or train" if scale else "Train"
        raise FedrecError(
            f"The run holds out nothing relevant. {remedy} with a larger --test-size."
        )
    return {
        "at": at,
        "relevant": float(scale.from_stars(stars)) if scale else None,
        "users": users,
        "default": snapshot.ranker_name(None),
        "rankers": rankers,
    }
