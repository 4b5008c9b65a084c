"""Why an item is in a list, in words that its user may see."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import plain
from fedrec.data.histories import LIKED_STARS, Histories
from fedrec.models.scorer import Contributions, Scorer
from fedrec.models.svdpp.scorer import PredictedRating
from fedrec.serving.items import Items

POPULAR = "Popular with other users"
# How each of a formula's terminals is put to a user. {} is the cited item.
FROM_HISTORY = {
    "follows": "Often follows {}",
    "next_item": "Often follows {}",
    "graph_last": "Goes with {}, one of your latest",
    "graph_recent": "Goes with {}, one of your latest",
    "content": "Similar to {}",
}
FROM_ITEM = {
    "trending": "In demand right now",
    "rising": "Rising fast",
    "popular_then": "In demand around your last visit",
    "item_age": "Chosen for how long it has been on offer",
    "svdpp": "We expect you to rate it highly",
    "genre_match": "In the genres that you rate well",
    **dict.fromkeys(("popularity", "item_count"), POPULAR),
    **dict.fromkeys(("item_mean", "item_bias", "baseline"), "Well regarded by other users"),
    **dict.fromkeys(
        (
            "l1_vote",
            "memory",
            *(
                f"{a}_{b}"
                for a in ("neighbour", "pearson", "midpoint")
                for b in ("opinion", "support")
            ),
        ),
        "People like you chose it",
    ),
    **dict.fromkeys(("item_opinion", "item_support"), "Similar to items that you rated"),
}


@dataclass(frozen=True)
class Reasons:
    texts: list[str]
    cited: Array  # for each item, the history entry that its reason names, or -1
    parts: Contributions


def _because(history: Histories, entry: int, title: str) -> str:
    if history.scale is None:
        return f"Goes with {title}"
    verb = "liked" if history.stars.values.item(entry) >= LIKED_STARS else "rated"
    return f"Because you {verb} {title} ({plain(history.rows.values.item(entry)):g})"


def _largest(shares: Array, history: Histories, above: Any) -> Array:
    """A dislike is never cited."""
    if not len(shares):
        return np.full(shares.shape[1], -1)
    shares = np.where(history.disliked[:, None], -np.inf, shares)
    return np.where(shares.max(0) > above, shares.argmax(0), -1)


def reasons(scorer: Scorer, folded: Any, history: Histories, rows: Array, items: Items) -> Reasons:
    """For one user, who is `folded` into the scorer, and these rows of the trained catalogue."""
    parts, titles = scorer.split(folded, rows), items.catalogue.titles
    by_rating, by_formula = isinstance(scorer, PredictedRating), hasattr(scorer, "lifts")
    cited = _largest(parts.shares, history, 0 if by_rating or by_formula else parts.baseline)
    otherwise = "Well regarded by other users" if by_rating else POPULAR
    entries = cited.tolist()
    names = [titles[history.rows.items.item(entry)] if entry >= 0 else "" for entry in entries]
    texts = [
        _because(history, e, name) if e >= 0 else otherwise
        for e, name in zip(entries, names, strict=True)
    ]
    if by_formula:
        formula: Any = scorer
        lifts = formula.lifts(folded, rows)
        for place in range(len(rows)):
            for n in np.argsort(-lifts[:, place]):
                name = formula.terminals[n]
                if lifts[n, place] <= 0:
                    break
                if name in FROM_ITEM:
                    texts[place], cited[place] = FROM_ITEM[name], -1
                    break
                if cited[place] >= 0:
                    texts[place] = (
                        FROM_HISTORY[name].format(names[place])
                        if name in FROM_HISTORY
                        else texts[place]
                    )
                    break
    return Reasons(texts, cited, parts)


def new_item_reasons(history: Histories, rows: Array, items: Items) -> list[str]:
    own = history.strengths
    cited = _largest(own.values[:, None] * items.likeness(own.items, rows), history, 0)
    titles = items.catalogue.titles
    return [
        f"New, and similar to {titles[own.items[e]]}" if e >= 0 else "New in the catalogue"
        for e in cited
    ]


def listed_shares(
    history: Histories, shares: Array, items: Items, first: int = -1
) -> list[dict[str, Any]]:
    """The largest first, after the entry that the reason cites."""
    kind, rows = "rating" if history.scale else "weight", history.rows
    order = np.lexsort((-shares, np.arange(len(shares)) != first))
    return [
        items.entry(rows.items[entry])
        | {kind: plain(rows.values[entry]), "share": float(shares[entry])}
        for entry in order
    ]
