"""Reasons and shares for any item of a member, with a history or without."""

from datetime import UTC, datetime

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import plain
from fedrec.data.histories import Histories
from fedrec.evaluation.facts import EARLIEST
from fedrec.serving.items import Items
from fedrec.serving.results import Share
from fedrec.signals.scorer import NO_ENTRY, Reason, Scorer, citing, largest_shares


def occasions(history: Histories, entry: int) -> str:
    """How often a user has had an item, and when. The rows of one time, such as one invoice, are
    one occasion."""
    events, entries = history.wanted_events
    own = (entries == entry).nonzero()[0]
    moments = [] if events.times is None else events.times[own].tolist()
    times = {moment for moment in moments if moment > EARLIEST}
    count = len(times) or len(own)
    often = {1: "once", 2: "twice"}.get(count, f"{count:,} times")
    if not times:
        return often
    day = datetime.fromtimestamp(max(times), UTC)
    return f"{often}, {'last ' * (count > 1)}on {day.day} {day:%B %Y}"


def _had_before(history: Histories, entry: int) -> Reason:
    if history.scale:
        return Reason(f"You gave it {plain(history.rows.values.item(entry)):g}", entry)
    return Reason(f"You have had it {occasions(history, entry)}", entry)


def reasons(scorer: Scorer, history: Histories, rows: Array, items: Items) -> list[Reason]:
    """No item is given as its own reason, by its id or by its title."""
    found, titles = _as_scored(scorer, history, rows, items), items.catalogue.titles
    own = history.rows.items
    entries = np.searchsorted(own, rows).tolist()
    for place, (row, entry) in enumerate(zip(rows.tolist(), entries, strict=True)):
        if entry < len(own) and own[entry] == row:
            found[place] = _had_before(history, entry)
        elif (cited := found[place].cited) >= 0 and titles[own[cited]] == titles[row]:
            found[place] = Reason("Another version of an item that you have had", cited)
    return found


def _as_scored(scorer: Scorer, history: Histories, rows: Array, items: Items) -> list[Reason]:
    cold, titles, own = items.counts[rows] == 0, items.catalogue.titles, history.strengths
    if not cold.any():
        return scorer.reasons(history, rows, titles)
    cited = largest_shares(own.values[:, None] * items.likeness(own.items, rows[cold]), history)
    words = "New, and similar to {}", "New in the catalogue"
    new = (citing(history, max(entry, NO_ENTRY), titles, *words) for entry in cited)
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
