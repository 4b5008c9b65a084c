"""Items that go with one item, or with a basket."""

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import top_items
from fedrec.ranking.baskets import basket_scorer
from fedrec.ranking.rules import Rules
from fedrec.serving.items import Items
from fedrec.serving.members import Member
from fedrec.serving.results import ScoredItem
from fedrec.signals.scorer import POPULAR


def _listed(scores: Array, items: Items, rules: Rules, n: int) -> list[tuple[int, ScoredItem]]:
    """The items with a positive score."""
    scores = np.where(scores > 0, scores, -np.inf)
    best = top_items(scores[None], None, None, len(scores) if rules else n)[0]
    best = best[best >= 0]
    best = best[rules.arranged(best, n, True)] if rules else best
    ids, of = items.catalogue.ids, items.attributes.of
    return [
        (row, {**items.entry(row), "attributes": of(ids[row]), "score": float(scores[row])})
        for row in best.tolist()
    ]


def _with_added(trained: Array, items: Items) -> Array:
    scores = np.pad(trained, (0, len(items.counts) - items.trained))
    if len(items.added):
        scores[items.added] = items.predict_added(trained)
    return scores


def similar_items(
    member: Member, items: Items, row: int, allowed: Array, rules: Rules, n: int
) -> list[ScoredItem]:
    """By the default ranker's tables. An item with no history goes by its title and genres."""
    if items.counts[row] > 0:
        scores = _with_added(member.rankers[member.rankers.usual].similar(row), items)
    else:
        scores = items.likeness(np.array([row]), np.arange(len(allowed)))[0]
        scores *= 1 + 0.1 * items.counts / max(items.counts.max(), 1)  # the better known wins a tie
    scores[row] = 0
    found = _listed(scores * allowed, items, rules, n)
    for other, entry in found:
        if note := rules.note(other):
            entry["reason"] = f"Similar to {items.catalogue.titles[row]}{note}"
    return [entry for _, entry in found]


def basket_items(
    member: Member,
    items: Items,
    basket: Array,
    liking: Array | float,
    allowed: Array,
    rules: Rules,
    n: int,
) -> list[ScoredItem]:
    """`liking` multiplies the score of each trained item."""
    rankers, titles, known = member.rankers, items.catalogue.titles, basket[basket < items.trained]
    scorer = basket_scorer(rankers.signal("basket"), rankers[rankers.usual])
    each = scorer(Rows.of_table(known[:, None]))  # what each of its items says alone
    scores = np.maximum(each.sum(0), 0) * liking + 1e-6 * member.trained.signals.popularity * (
        member.trained.counts > 0
    )
    scores = _with_added(scores.astype(np.float32), items)
    scores[basket] = 0
    found, words = (
        _listed(scores * allowed, items, rules, n),
        "Often bought with" if rankers.signal("basket") else "Goes with",
    )
    for row, entry in found:
        cited = row < items.trained and items.counts[row] > 0 and each[:, row].max(initial=0) > 0
        usual = POPULAR if items.counts[row] else "New in the catalogue"
        reason = f"{words} {titles[known[each[:, row].argmax()]]}" if cited else usual
        entry["reason"] = reason + rules.note(row)
    return [entry for _, entry in found]
