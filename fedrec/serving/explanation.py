"""Why an item scores as it does for one user."""

from typing import cast

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Scale
from fedrec.guard.ranker import FormulaRanker, for_new_items
from fedrec.serving.items import Items
from fedrec.serving.lists import cold_scores
from fedrec.serving.reasons import listed_shares, reasons
from fedrec.serving.results import Explanation
from fedrec.serving.users import User
from fedrec.signals.scorer import Scorer
from fedrec.signals.trained import TrainedSignal


def _parts(
    scorer: Scorer, items: Items, user: User, row: int, is_cold: bool
) -> tuple[float, Array, float]:
    """The baseline, the shares, and what the entries say together."""
    rows = np.array([row], np.int32)
    if is_cold:
        score = cold_scores(for_new_items(scorer), user, rows, items)[1][0]
        return float(score), np.zeros(len(user.history.rows.items)), 0.0
    baseline, shares, together = scorer.contributions(user.history, rows)
    return float(baseline[0]), shares[:, 0].astype(float), float(together[0])


def rating_parts(
    rating: TrainedSignal, scale: Scale, items: Items, user: User, row: int
) -> Explanation:
    """The unclipped predicted rating in the data's units: `baseline` plus the shares.

    `baseline` is `item_baseline`, the score of someone with no ratings, plus `together`, and
    `time_effect` in a run that has those.
    """
    baseline, shares, together = _parts(rating, items, user, row, row >= items.trained)
    pair = Rows.of_table(np.array([[row if row < items.trained else -1]]))
    effect = float(rating.time_effects(user.history, pair)[0])
    stars = baseline + together + effect + shares.sum()
    timed: Explanation = (
        {"time_effect": effect * scale.star} if user.member.trained.settings.time_effects else {}
    )
    return timed | {
        "score": float(scale.from_stars(stars)),
        "prediction": float(scale.clipped(stars)),
        "baseline": float(scale.from_stars(baseline + together + effect)),
        "item_baseline": float(scale.from_stars(baseline)),
        "together": together * scale.star,
        "contributions": listed_shares(user.history, shares * scale.star, items),
    }


def ranking_parts(items: Items, user: User, row: int, ranker: str, end_user: bool) -> Explanation:
    """What gives the item its place in the list, under "ranking"."""
    rankers, history, scale = user.member.rankers, user.history, user.history.scale
    scorer, is_cold = rankers[ranker], row in items.added
    baseline, shares, together = _parts(scorer, items, user, row, is_cold)
    if scorer.in_stars and scale:
        baseline, shares, together = (
            float(scale.from_stars(baseline)),
            shares * scale.star,
            together * scale.star,
        )
    [reason], score = (
        reasons(scorer, history, np.array([row], np.int32), items),
        baseline + shares.sum() + together,
    )
    result: Explanation = {
        "ranking": {
            "score": float(score),
            "reason": reason.text,
            "baseline": baseline,
            "together": together,
            "contributions": [] if is_cold else listed_shares(history, shares, items, reason.cited),
        }
    }
    if rankers.formula_behind(ranker) and not end_user and row < items.trained:
        result["terminals"] = (
            cast(FormulaRanker, scorer).terminals(history, row)
            if ranker == "guard"
            else {ranker: float(score)}
        )
    return result
