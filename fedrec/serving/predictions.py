"""Predicted ratings of given pairs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedrec.compute.arrays import Array, Rows
from fedrec.data.ids import positions
from fedrec.evaluation.errors import INTERVAL
from fedrec.serving.users import User, together
from fedrec.signals.trained import TrainedSignal


def predictions(
    users: Sequence[User], owners: Array, item_ids: list[str], times: Array | None
) -> pd.DataFrame:
    """Pair n is `users[owners[n]]` and `item_ids[n]`. Without `times`, now."""
    by_model: dict[TrainedSignal, list[int]] = {}
    for place, user in enumerate(users):  # members' models differ by their layers, items and scale
        by_model.setdefault(user.member.rankers.signals.model, []).append(place)
    found = {name: np.full(len(owners), np.nan) for name in ("prediction", "std", "low", "high")}
    unknown = np.zeros(len(owners), int)
    for model, places in by_model.items():
        histories, trained = together([users[p] for p in places]), users[places[0]].member.trained
        scale = trained.require_ratings("Predicting ratings")
        pairs = np.flatnonzero(np.isin(owners, places))
        pairs = pairs[np.argsort(owners[pairs], kind="stable")]
        rows = np.searchsorted(places, owners[pairs])
        own = positions((item_ids[pair] for pair in pairs), trained.catalogue.ids)
        wanted = Rows.group(rows, own, own, len(places))
        stars = model.predicted(histories, wanted, None if times is None else times[pairs])
        found["prediction"][pairs] = predicted = scale.clipped(stars)
        new_item = (own < 0) | (model.counts[own] == 0)
        unknown[pairs] = (histories.rows.lengths[rows] == 0) + 2 * new_item
        if (spreads := model.spreads(histories, wanted)) is not None:
            found["std"][pairs] = spreads = spreads * scale.star
            for name, side in (("low", -INTERVAL), ("high", INTERVAL)):
                found[name][pairs] = np.clip(predicted + side * spreads, *scale)
    columns = {"prediction": found["prediction"]}
    columns["fallback"] = np.array(["", "user", "item", "both"])[unknown]
    return pd.DataFrame(columns | (found if np.isfinite(found["std"]).any() else {}))
