"""Reasons and shares for any item of a member, with a history or without."""

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import plain
from fedrec.data.histories import Histories
from fedrec.serving.items import Items
from fedrec.serving.results import Share
from fedrec.signals.scorer import Reason, Scorer, citing, largest_shares


def reasons(scorer: Scorer, history: Histories, rows: Array, items: Items) -> list[Reason]:
    cold, titles, own = items.counts[rows] == 0, items.catalogue.titles, history.strengths
    if not cold.any():
        return scorer.reasons(history, rows, titles)
    cited = largest_shares(own.values[:, None] * items.likeness(own.items, rows[cold]), history)
    new = (
        citing(history, entry, titles, "New, and similar to {}")
        if entry >= 0
        else Reason("New in the catalogue")
        for entry in cited
    )
    old = iter(() if cold.all() else scorer.reasons(history, rows[~cold], titles))
    return [next(new if is_cold else old) for is_cold in cold]


def listed_shares(history: Histories, shares: Array, items: Items, first: int = -1) -> list[Share]:
    """The largest first, after the entry that the reason cites."""
    found = []
    for entry in np.lexsort((-shares, np.arange(len(shares)) != first)).tolist():
        share: Share = {**items.entry(history.rows.items[entry]), "share": float(shares[entry])}
        share["rating" if history.scale else "weight"] = plain(history.rows.values[entry])  # type: ignore[literal-required]
        found.append(share)
    return found
