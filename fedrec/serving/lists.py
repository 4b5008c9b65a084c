"""From users to their lists: filters, the ranker, items without a history, and reasons."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.histories import Histories
from fedrec.models.scorer import Scorer
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import solved
from fedrec.models.svdpp.weights import Weights
from fedrec.serving.items import Filters, Items
from fedrec.serving.reasons import new_item_reasons, reasons
from fedrec.serving.snapshot import Snapshot
from fedrec.serving.users import User, together


def _barred(user: User, filters: Filters) -> Array:
    if filters.allow_seen:
        return user.new_items[:0]
    held_out = user.held_out[:0] if filters.with_held_out else user.held_out
    return np.concatenate([user.history.rows.items, user.new_items, held_out])


def _vectors(folded: Any, histories: Histories, model: Weights) -> UserVectors:
    """Most scorers have solved for the users already, when they folded them in."""
    known = folded[1] if isinstance(folded, tuple) else getattr(folded, "users", folded)
    return known if isinstance(known, UserVectors) else solved(model, histories.stars)


def cold_scores(scorer: Scorer, user: User, rows: Array, items: Items) -> tuple[Array, Array]:
    """A user's scores of the trained items, and from those, of `rows`, which have no history."""
    scores = scorer.score(scorer.fold_in(user.history))[0]
    added = rows is items.added
    predict = items.predict_added if added else items.regression().predictor(items.catalogue, rows)
    return scores, predict(scores)


class Lister:
    def __init__(self, snapshot: Snapshot, items: Items, ranker: str, filters: Filters) -> None:
        self.snapshot, self.items, self.ranker, self.filters = snapshot, items, ranker, filters
        self.allowed = items.allowed(filters)
        # An item that was listed at training but has no history must be asked for by name.
        asked = filters.only is not None and ranker != "popularity"
        self.cold = np.flatnonzero(self.allowed & (items.counts == 0)) if asked else items.added
        unranked = ~self.allowed
        unranked[self.cold] = True
        self.filtered = unranked[: items.trained].nonzero()[0]

    def lists(
        self, users: Sequence[User], n: int, offset: int, with_reasons: bool
    ) -> Iterator[list[dict[str, Any]]]:
        """For users of one client."""
        snapshot, items, histories = self.snapshot, self.items, together(users)
        scorer = snapshot.scorer(self.ranker, users[0].client)
        barred = [_barred(user, self.filters) for user in users]
        excluded = [np.concatenate([each[each < items.trained], self.filtered]) for each in barred]
        folded = scorer.fold_in(histories)
        lists = scorer.best(
            folded, n + offset, Rows.stacked([Rows.single(each, each) for each in excluded])
        )
        predicted = None
        if snapshot.model:
            wanted = Rows.of_table(lists.items)
            predicted = (
                _vectors(folded, histories, snapshot.model).score(wanted).reshape(lists.items.shape)
            )
        for place, user in enumerate(users):
            kept = lists.items[place] >= 0
            stars = np.zeros(kept.sum()) if predicted is None else predicted[place, kept]
            columns = [lists.items[place, kept], lists.scores[place, kept], stars]
            if len(self.cold):
                columns = self._with_cold_items(user, barred[place], excluded[place], columns)
            rows, scores, stars = (column[offset : offset + n] for column in columns)
            entries = self._entries(rows, scores, stars)
            if with_reasons and len(rows):
                own = folded if len(users) == 1 else scorer.fold_in(user.history)
                for entry, text in zip(
                    entries, self._reasons(scorer, own, user, rows), strict=True
                ):
                    entry["reason"] = text
            yield entries

    def _with_cold_items(
        self, user: User, barred: Array, excluded: Array, columns: list[Array]
    ) -> list[Array]:
        """Each takes the place that its score earns among the items that have a history."""
        rankers, formula = self.snapshot.rankers.scorers, self.ranker == "guard"
        scorer = next(iter(rankers.values())) if formula else rankers[self.ranker]
        known, scores = cold_scores(scorer, user, self.cold, self.items)
        stars = (
            cold_scores(rankers["rating"], user, self.cold, self.items)[1]
            if "rating" in rankers
            else scores * 0
        )
        kept = np.flatnonzero(self.allowed[self.cold] & ~np.isin(self.cold, barred))
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        known[excluded], known[~scorer.preferred] = -np.inf, -np.inf
        places = np.minimum(np.searchsorted(np.sort(-known), -scores[kept]), len(columns[0]))
        scores = scores[kept]
        if formula and len(
            columns[1]
        ):  # a formula has another scale, so it lends its neighbour's score
            scores = columns[1][np.minimum(places, len(columns[1]) - 1)]
        added = (self.cold[kept], scores, stars[kept])
        return [np.insert(column, places, new) for column, new in zip(columns, added, strict=True)]

    def _entries(self, rows: Array, scores: Array, stars: Array) -> list[dict[str, Any]]:
        scale = self.snapshot.scale
        scores = scale.from_stars(scores) if scale and self.ranker == "rating" else scores
        entries = [
            self.items.entry(row) | {"score": s}
            for row, s in zip(rows.tolist(), scores.tolist(), strict=True)
        ]
        for entry, prediction in (
            zip(entries, scale.clipped(stars).tolist(), strict=True) if scale else ()
        ):
            entry["prediction"] = prediction
        return entries

    def _reasons(self, scorer: Scorer, folded: Any, user: User, rows: Array) -> list[str]:
        cold = self.items.counts[rows] == 0
        if not cold.any():
            return reasons(scorer, folded, user.history, rows, self.items).texts
        new = iter(new_item_reasons(user.history, rows[cold], self.items))
        old = iter(
            reasons(scorer, folded, user.history, rows[~cold], self.items).texts
            if not cold.all()
            else ()
        )
        return [next(new if is_cold else old) for is_cold in cold]
