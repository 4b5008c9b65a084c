"""The L1 distance between two users' rows of the reconstructed matrix, of taste or of ratings."""

from collections.abc import Iterator

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.compute.parallel import kernel
from fedrec.data.histories import Histories
from fedrec.serving.members import Users
from fedrec.serving.trained import Trained

# Rows of taste are kept in memory, so they cover only the most popular items.
MOST_ITEMS, FEWEST_ITEMS, MOST_CELLS = 2048, 256, 2**26


@kernel
def _l1(asked: Array, rows: Array) -> Array:
    found = np.empty((len(asked), len(rows)))
    for user in range(len(rows)):
        for query in range(len(asked)):
            one, other, total = asked[query], rows[user], np.float32(0)
            for item in range(len(one)):
                total += abs(one[item] - other[item])
            found[query, user] = total
    return found


def _of_length_1(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.abs(rows).sum(1, keepdims=True), 1e-6), np.float32)


def _halves(trained: Trained, histories: Histories, items: Array) -> Iterator[Array]:
    """What the users would take up, and what they would like more than others do."""
    signals, model = trained.signals, trained.signals.model
    likes = trained.scale and trained.settings.model != "biases"
    if signals.has("graph"):
        yield np.maximum(signals["graph"].view_scores("whole", histories).take(items, 1), 0)
    elif not trained.scale:
        yield model.values(histories).take(items, 1)
    elif not likes:  # nothing was learnt of tastes, so the histories themselves stand in
        yield histories.strengths.matrix(len(trained.counts))[:, items].toarray()
    if likes:
        nobody = histories.take(np.zeros(1, int))
        nobody = nobody.where(np.zeros(len(nobody.rows.items), bool))
        liking = model.scores(histories).take(items, 1) - model.score(nobody).take(items, 1)
        yield liking - liking.mean(1, keepdims=True)


def taste_rows(trained: Trained, histories: Histories) -> Array:
    """Each row has a length of 1, so how much and how generously someone rates does not count."""
    users, counts = max(trained.signals.users, trained.counts.max(), 1), trained.counts
    size = int(np.clip(MOST_CELLS / users, FEWEST_ITEMS, MOST_ITEMS))
    items = np.sort(np.argsort(-counts, kind="stable")[: min(size, np.count_nonzero(counts))])
    parts = []
    for block in trained.signals["popularity"].blocks(len(histories)):
        own = histories if len(block) == len(histories) else histories.take(block)
        halves = list(map(_of_length_1, _halves(trained, own, items)))
        parts.append(np.hstack(halves) / np.float32(len(halves)))
    return np.ascontiguousarray(np.concatenate(parts), np.float32)


def _of_ratings(trained: Trained, asked: Histories, others: Users) -> Array:
    """In the data's units, over every item."""
    scale, model = trained.require_ratings("--distance ratings"), trained.signals.model
    if others.vectors is not None:
        return np.asarray(model.distances(asked, others.vectors))
    own, theirs = scale.clipped(model.score(asked)), others.shard.histories
    blocks = (scale.clipped(model.score(theirs.take(b))) for b in model.blocks(len(theirs)))
    return np.hstack([_l1(own, rows) for rows in blocks])


def distances(trained: Trained, asked: Histories, others: Users, distance: str) -> Array:
    """[asked, others]. Someone without a history is infinitely far."""
    histories = others.shard.histories
    if not len(histories) or not len(asked):
        return np.zeros((len(asked), len(histories)))
    if distance == "ratings":
        found = _of_ratings(trained, asked, others)
    else:
        if others.tastes is None:
            others.tastes = taste_rows(trained, histories)
        found = _l1(taste_rows(trained, asked), others.tastes)
    return np.where(histories.rows.lengths > 0, found, np.inf)


def between_all(trained: Trained, histories: Histories, distance: str) -> Array:
    """[users, users], for a few users."""
    if distance == "taste":
        rows = taste_rows(trained, histories)
    else:
        scale = trained.require_ratings("--distance ratings")
        rows = scale.clipped(trained.signals.model.score(histories))
    return _l1(rows, rows)
