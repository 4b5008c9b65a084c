"""Why an item scores as it does for one user."""

from typing import Any

import numpy as np

from fedrec.serving.items import Items
from fedrec.serving.lists import cold_scores
from fedrec.serving.reasons import listed_shares, new_item_reasons, reasons
from fedrec.serving.snapshot import Snapshot
from fedrec.serving.users import User


def rating_parts(snapshot: Snapshot, items: Items, user: User, row: int) -> dict[str, Any]:
    """The unclipped predicted rating in the data's units: `baseline` plus the shares.

    `baseline` is `item_baseline`, the score of someone with no ratings, plus `together`.
    """
    scorer, scale, rows = (
        snapshot.rankers.scorers["rating"],
        snapshot.require_ratings("This").scale,
        np.array([row]),
    )
    if row < items.trained:
        parts = scorer.split(scorer.fold_in(user.history), rows)
        baseline, together, shares = parts.baseline[0], parts.together[0], parts.shares[:, 0]
    else:
        baseline, together = cold_scores(scorer, user, rows, items)[1][0], 0.0
        shares = np.zeros(len(user.history.rows.items))
    stars = baseline + together + shares.sum()
    return {
        "score": float(scale.from_stars(stars)),
        "prediction": float(scale.clipped(stars)),
        "baseline": float(scale.from_stars(baseline + together)),
        "item_baseline": float(scale.from_stars(baseline)),
        "together": float(together * scale.star),
        "contributions": listed_shares(user.history, shares * scale.star, items),
    }


def ranking_parts(
    snapshot: Snapshot, items: Items, user: User, row: int, ranker: str, end_user: bool
) -> dict[str, Any]:
    """What gives the item its place in the list, under "ranking"."""
    scorer, history, rows = (
        snapshot.scorer(ranker, user.client),
        user.history,
        np.array([row], np.int32),
    )
    if items.counts[row] == 0:
        linear = next(iter(snapshot.rankers.scorers.values())) if ranker == "guard" else scorer
        score = float(cold_scores(linear, user, rows, items)[1][0])
        reason = new_item_reasons(history, rows, items)[0]
        ranking = {
            "score": score,
            "reason": reason,
            "baseline": score,
            "together": 0.0,
            "contributions": [],
        }
        result: dict[str, Any] = {"ranking": ranking}
        if row >= items.trained:
            return result
    folded = scorer.fold_in(history)
    if items.counts[row] > 0:
        found = reasons(scorer, folded, history, rows, items)
        baseline, shares, together = (part[..., 0] for part in found.parts)
        if ranker == "rating" and snapshot.scale:
            star = snapshot.scale.star
            baseline, shares, together = (
                snapshot.scale.from_stars(baseline),
                shares * star,
                together * star,
            )
        ranking = {
            "score": float(baseline + shares.sum(dtype=float) + together),
            "reason": found.texts[0],
        }
        ranking |= {"baseline": float(baseline), "together": float(together)}
        result = {
            "ranking": ranking
            | {"contributions": listed_shares(history, shares, items, found.cited[0])}
        }
    if ranker == "guard" and not end_user:
        formula: Any = scorer
        values = formula.values(folded, rows)[0]
        result["formula_score"] = float(formula.apply(values)[0])
        result["terminals"] = dict(zip(formula.terminals, values[:, 0].tolist(), strict=True))
    elif snapshot.formula_behind(ranker) and not end_user:
        score = result["ranking"]["score"]
        result |= {"formula_score": score, "terminals": {"graph": score}}
    return result
