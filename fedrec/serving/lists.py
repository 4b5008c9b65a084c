"""From users to their lists: filters, the ranker, items without a history, rules and reasons."""

from collections.abc import Container, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import products_in_parallel
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.guard.ranker import for_new_items
from fedrec.ranking.repeats import OnlyRepeats
from fedrec.serving.filters import Filters
from fedrec.serving.items import Items
from fedrec.serving.members import Member
from fedrec.serving.reasons import reasons
from fedrec.serving.results import ListedItem
from fedrec.serving.users import User, find_user, together
from fedrec.signals.base import GeneralSignal
from fedrec.signals.scorer import Scorer
from fedrec.signals.trained import TrainedSignal

BLOCKS_AT_A_TIME = 8
REPEATS = ("yes", "no", "only")


class Ranked(NamedTuple):
    """One user's items, best first."""

    rows: Array
    scores: Array
    stars: Array


class Seen(NamedTuple):
    """What a list does about the items that its user has."""

    repeats: str
    with_held_out: bool

    @classmethod
    def of(
        cls, member: Member, repeats: str | None, allow_seen: bool, with_held_out: bool
    ) -> "Seen":
        if repeats not in (None, *REPEATS) or (allow_seen and repeats == "no"):
            raise FedrecError("repeats is yes, no or only; allow_seen is the same as yes.")
        usual = allow_seen or member.trained.settings.repeats == "yes"
        return cls(repeats or ("yes" if usual else "no"), with_held_out)

    def barred(self, user: User) -> Array:
        if self.repeats != "no":
            return user.returned
        held_out = user.held_out[:0] if self.with_held_out else user.held_out
        return np.concatenate([user.history.rows.items, user.new_items, held_out, user.returned])


def cold_scores(scorer: Scorer, user: User, rows: Array, items: Items) -> tuple[Array, Array]:
    """A user's scores of the trained items, and from those, of `rows`, which have no history."""
    scores = scorer.score(user.history)[0]
    added = rows is items.added
    predict = items.predict_added if added else items.regression().predictor(items.catalogue, rows)
    return scores, predict(scores)


class Lister:
    """For the users of one member."""

    def __init__(
        self, member: Member, items: Items, ranker: str, filters: Filters, seen: Seen
    ) -> None:
        self.member, self.items, self.seen, self.scale = member, items, seen, member.trained.scale
        self.scorer = member.rankers[ranker]
        self.rating = member.rankers.signals.model if self.scale else None
        self.allowed = filters.allowed(items, member.rankers.sold)
        self.rules = filters.rules(items)
        # An item that was listed at training but has no history must be asked for by name.
        asked = filters.only is not None and not isinstance(self.scorer, GeneralSignal)
        self.cold = np.flatnonzero(self.allowed & (items.counts == 0)) if asked else items.added
        if asked and isinstance(self.scorer, TrainedSignal):  # a model may know it by its features
            self.cold = np.setdiff1d(self.cold, np.flatnonzero(self.scorer.preferred))
        self.scored = self.allowed[: items.trained].copy()
        self.scored[self.cold[self.cold < items.trained]] = False

    def lists(
        self, users: Sequence[User], n: int, offset: int, with_reasons: bool
    ) -> Iterator[list[ListedItem]]:
        wanted = n + offset
        for user, ranked in zip(
            users, self._ranked(users, wanted * (4 if self.rules else 1)), strict=True
        ):
            if self.rules:
                ranked = self._arranged(user, ranked, wanted)
            page = Ranked(*(column[offset:wanted] for column in ranked))
            entries = self._entries(page)
            if with_reasons and entries:
                found = reasons(self.scorer, user.history, page.rows, self.items)
                for entry, row, reason in zip(entries, page.rows.tolist(), found, strict=True):
                    entry["reason"] = reason.text + self.rules.note(row)
            yield entries

    def lists_by_id(
        self, ids: Sequence[str], live_users: Container[str], n: int, offset: int, reasons: bool
    ) -> Iterator[list[ListedItem]]:
        """For many users, a few blocks at a time. Only the `live_users` have live events."""

        def find(user: str) -> User:
            events = self.member.live.events_of(user) if user in live_users else []
            return find_user(self.member, self.items, user, events, self.seen.with_held_out)

        def lists_of(block: Array) -> list[list[ListedItem]]:
            return list(self.lists([find(ids[row]) for row in block], n, offset, reasons))

        every_block = self.scorer.blocks(len(ids))
        for span in blocks(len(every_block), BLOCKS_AT_A_TIME):
            yield from chain.from_iterable(products_in_parallel(lists_of, every_block[span]))

    def _arranged(self, user: User, ranked: Ranked, wanted: int) -> Ranked:
        depth = 4 * wanted
        while (order := self.rules.arranged(ranked.rows, wanted, len(ranked.rows) < depth)) is None:
            [ranked] = self._ranked([user], depth := 8 * depth)
        return Ranked(*(column[order] for column in ranked))

    def _ranked(self, users: Sequence[User], depth: int) -> Iterator[Ranked]:
        histories, barred = together(users), [self.seen.barred(user) for user in users]
        excluded = [each[each < self.items.trained] for each in barred]
        ranker = OnlyRepeats(self.scorer) if self.seen.repeats == "only" else self.scorer
        lists = ranker.best(
            histories, depth, Rows.stacked([Rows.single(e, e) for e in excluded]), self.scored
        )
        stars = self._stars(histories, lists.items)
        for place, user in enumerate(users):
            kept = lists.items[place] >= 0
            ranked = Ranked(lists.items[place, kept], lists.scores[place, kept], stars[place, kept])
            if len(self.cold):
                ranked = self._with_cold_items(user, barred[place], excluded[place], ranked)
            yield Ranked(*(column[:depth] for column in ranked))

    def _stars(self, histories: Histories, lists: Array) -> Array:
        if self.rating is None:
            return np.zeros(lists.shape)
        stars = self.rating.predicted(histories, Rows.of_table(lists))
        return np.asarray(stars.reshape(lists.shape))

    def _with_cold_items(
        self, user: User, barred: Array, excluded: Array, ranked: Ranked
    ) -> Ranked:
        """Each takes the place that its score earns among the items that have a history."""
        scorer, items = for_new_items(self.scorer), self.items
        known, scores = cold_scores(scorer, user, self.cold, items)
        stars = cold_scores(self.rating, user, self.cold, items)[1] if self.rating else scores * 0
        open_to = self.allowed[self.cold] & ~np.isin(self.cold, barred)
        if self.seen.repeats == "only":
            open_to &= np.isin(self.cold, np.append(user.new_items, user.history.rows.items))
        kept = np.flatnonzero(open_to)[np.argsort(-scores[open_to], kind="stable")]
        known[excluded], known[~(scorer.preferred & self.scored)] = -np.inf, -np.inf
        places = np.minimum(np.searchsorted(np.sort(-known), -scores[kept]), len(ranked.rows))
        scores = scores[kept]
        if scorer is not self.scorer and len(ranked.rows):  # on another scale: it borrows a score
            scores = ranked.scores[np.minimum(places, len(ranked.rows) - 1)]
        added = (self.cold[kept], scores, stars[kept])
        return Ranked(
            *(np.insert(old, places, new) for old, new in zip(ranked, added, strict=True))
        )

    def _entries(self, page: Ranked) -> list[ListedItem]:
        scale, ids, titles = self.scale, self.items.catalogue.ids, self.items.catalogue.titles
        scores = scale.from_stars(page.scores) if scale and self.scorer.in_stars else page.scores
        of = self.items.attributes.of
        entries: list[ListedItem] = [
            {"item": ids[row], "title": titles[row], "attributes": of(ids[row]), "score": score}
            for row, score in zip(page.rows.tolist(), scores.tolist(), strict=True)
        ]
        for entry, stars in (
            zip(entries, scale.clipped(page.stars).tolist(), strict=True) if scale else ()
        ):
            entry["prediction"] = stars
        return entries
