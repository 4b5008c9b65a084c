"""Predicted ratings of given pairs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedrec.compute.arrays import Array, Rows
from fedrec.evaluation.errors import INTERVAL
from fedrec.models.svdpp.solve import solved, spreads
from fedrec.models.svdpp.time_effects import time_effects
from fedrec.models.svdpp.weights import Weights
from fedrec.serving.users import User, together


def predictions(
    model: Weights, users: Sequence[User], owners: Array, items: Array, times: Array | None
) -> pd.DataFrame:
    """Pair n is `users[owners[n]]` and `items[n]`; an unknown item is -1. Without `times`, now."""
    histories = together(users)
    stars, wanted = histories.stars, Rows.group(owners, items, items, len(users))
    back = np.argsort(np.argsort(owners, kind="stable"))
    unknown = (stars.lengths[owners] == 0) + 2 * ((items < 0) | (model["counts"][items] == 0))
    vectors, when = solved(model, stars), None if times is None else times[np.argsort(back)]
    scores = vectors.score(wanted) + time_effects(vectors, histories.times, wanted, when)
    columns = {
        "prediction": model.scale.clipped(scores[back]),
        "fallback": np.array(["", "user", "item", "both"])[unknown],
    }
    if model.is_bayesian:
        columns["std"] = spreads(model, stars, wanted)[back] * model.scale.star
        for name, side in (("low", -INTERVAL), ("high", INTERVAL)):
            columns[name] = np.clip(columns["prediction"] + side * columns["std"], *model.scale)
    return pd.DataFrame(columns)
