"""Serving from a run folder, or from one client's folder alone."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.data.ids import positions, report_join
from fedrec.errors import FedrecError, NotFound
from fedrec.registry import ranker_titles
from fedrec.serving import evaluation
from fedrec.serving import results as answers
from fedrec.serving.explanation import ranking_parts, rating_parts
from fedrec.serving.filters import Filters, Texts, texts
from fedrec.serving.items import Items
from fedrec.serving.lists import Lister, Seen
from fedrec.serving.live_methods import LiveMethods
from fedrec.serving.members import Member
from fedrec.serving.neighbours import NeighbourSearch, neighbourhood, pair_tables
from fedrec.serving.similar import basket_items, similar_items
from fedrec.serving.users import User

if TYPE_CHECKING:
    import pandas as pd

    from fedrec.evaluation.gains import Gain
    from fedrec.serving.tables import Rows, Table

log = logging.getLogger("fedrec")

DISTANCES = ("taste", "ratings")
MOST_COMPARED = 100


def _require_page(n: int, offset: int = 0) -> None:
    if n < 1 or offset < 0:
        raise FedrecError(
            f"n is {n} and offset {offset}: ask for at least one item, from place 0 on."
        )


def _heading(member: Member, ranker: str, end_user: bool = False) -> answers.Heading:
    formula = None if end_user else member.rankers.formula_behind(ranker)
    return {"ranker": ranker, "formula": formula} if formula else {"ranker": ranker}


def _with_unknown(result: Any, filters: Filters, items: Items) -> Any:
    unmet = [each for each in filters.where if not items.attributes.marks(each).any()]
    found = {"unknown_items": filters.unknown(items), "unmet": unmet}
    return result | {name: each for name, each in found.items() if each}


class Recommender(LiveMethods):
    """A trained run. Its methods are public, and their results have the commands' keys.

    `trained`, `members` and `tables` are for fedrec's own commands and service, and may change.
    A mistake in any argument raises `FedrecError`.
    """

    def recommend(
        self,
        user: object = None,
        *,
        ratings: Rows | None = None,
        n: int = 10,
        ranker: str | None = None,
        offset: int = 0,
        genre: Texts = None,
        exclude: Texts = None,
        only: Texts = None,
        allow_seen: bool = False,
        with_held_out: bool = False,
        repeats: str | None = None,
        where: Texts = None,
        boost: Texts = None,
        at_most: Texts = None,
        client: object = None,
        as_user: object = None,
    ) -> answers.RecommendedList:
        """The best items for a user, or for a cold-start user's history, by fold-in.

        Someone of whom nothing is known gets best sellers. Each filter takes one text or several.

        Args:
            user: A user's id.
            ratings: A newcomer's history, in place of `user`: a file, a DataFrame, or a list of
                dicts with `item` and any of `rating`, `weight` and `time`. It is not stored.
            n: The most items to give.
            ranker: One of `describe()["rankers"]`. By default the run's own choice.
            offset: How many of the best items to skip, for a later page.
            genre: Keep only items that have one of these genres.
            exclude: Ids of items to leave out.
            only: Ids of the only items that may be listed.
            allow_seen: The same as `repeats="yes"`.
            with_held_out: Let the user's held-out items be listed, and keep them out of the
                history, so that you can score the list on them.
            repeats: Whether items that the user has had are listed: "yes", "no" or "only". By
                default as the run was trained.
            where: Conditions on attributes that must all hold, such as "price<20".
            boost: Such as "brand=Acme:1.5", which divides those items' places by 1.5.
            at_most: Such as "brand:4": at most four items of each brand.
            client: The member that answers. By default the user's own, else the one that sells the
                items, else the largest.
            as_user: The user for whose history `ratings` stands in, to ask what would change.

        Returns:
            `items`, best first, each with `item`, `title`, `attributes`, `score`, `reason` and, on
            ratings, `prediction`. `ranker` names what ordered them, and `formula` is GUARD's, if
            it has one.
            `fallback` is there if the user was unknown, and `unknown_items` if an id of a filter
            matched nothing. `unmet` names any condition that no item meets.
        """
        _require_page(n, offset)
        found, items, name = self._user(user, ratings, client, ranker, with_held_out, as_user)
        member, filters = found.member, Filters.of(genre, exclude, only, where, boost, at_most)
        lister = Lister(
            member, items, name, filters, Seen.of(member, repeats, allow_seen, with_held_out)
        )
        fallback = {} if found.is_known else {"fallback": "user"}
        listed = {"items": next(lister.lists([found], n, offset, True))}
        result: answers.RecommendedList = _with_unknown(
            {**_heading(member, name), **fallback, **listed}, filters, items
        )
        return result

    def recommend_all(
        self,
        n: int = 10,
        ranker: str | None = None,
        *,
        reasons: bool = False,
        offset: int = 0,
        genre: Texts = None,
        exclude: Texts = None,
        only: Texts = None,
        allow_seen: bool = False,
        with_held_out: bool = False,
        repeats: str | None = None,
        where: Texts = None,
        boost: Texts = None,
        at_most: Texts = None,
        client: object = None,
    ) -> Iterator[answers.RecommendedList]:
        """Every user's list, computed a block of users at a time.

        Args:
            n: The most items in each list.
            ranker: As in `recommend`.
            reasons: Whether each item gets its `reason`, which takes longer.
            offset: As in `recommend`.
            genre: As in `recommend`.
            exclude: As in `recommend`.
            only: As in `recommend`.
            allow_seen: As in `recommend`.
            with_held_out: As in `recommend`.
            repeats: As in `recommend`.
            where: As in `recommend`.
            boost: As in `recommend`.
            at_most: As in `recommend`.
            client: Only this member's users. By default those of all members on this machine.

        Returns:
            For each user, `user` with the `ranker`, `formula` and `items` of `recommend`.
        """
        _require_page(n, offset)
        members, filters = self.members, Filters.of(genre, exclude, only, where, boost, at_most)
        members.catch_up()
        homes = {user: members.home_of(user) or members.largest for user in members.live_users()}
        for member in members.require_any() if client is None else [members.named(client)]:
            items, name = member.items(), member.rankers.chosen(ranker, self.path)
            lister = Lister(
                member, items, name, filters, Seen.of(member, repeats, allow_seen, with_held_out)
            )
            ids = list(member.users.rows | {u: 0 for u, home in homes.items() if home is member})
            lists = lister.lists_by_id(ids, homes, n, offset, reasons)
            for user, listed in zip(ids, lists, strict=True):
                yield {"user": user, **_heading(member, name), "items": listed}

    def explain(
        self,
        user: object = None,
        item: object = None,
        *,
        ratings: Rows | None = None,
        neighbors: int = 10,
        ranker: str | None = None,
        all_clients: bool = False,
        end_user: bool = False,
        distance: str = "taste",
        client: object = None,
        as_user: object = None,
    ) -> answers.Explanation:
        """Why an item scores as it does for a user, and who is like that user.

        Args:
            user: A user's id.
            item: The item to explain. Without one, only the neighbours are given.
            ratings: As in `recommend`.
            neighbors: How many of the nearest users to name.
            ranker: As in `recommend`.
            all_clients: Look for neighbours among all members' users. Only a simulation can.
            end_user: Leave out other users' ids and GUARD's formula, so that the answer may be
                shown to the user.
            distance: "taste", or "ratings" for the L1 distance between predicted ratings.
            client: The member that answers. By default the user's own, else the one that sells the
                items, else the largest.
            as_user: As in `recommend`.

        Returns:
            `neighbors`, each with `user`, `distance`, `influence` and `in_common`, a sentence.
            For an end user, one `in_common` stands for all. For an item also `opinion`,
            which says what the nearest users made of it, and `ranking`: its `score` and `reason`,
            where the score is `baseline`, plus the `share` of each history entry in
            `contributions`, plus `together`, which no single entry accounts for. On ratings,
            `prediction` is the predicted rating, and the outer `score`, `baseline`, `contributions`
            and `together` split it likewise. Under a formula, `terminals` holds the values that
            went into it.
        """
        found, items, name = self._user(user, ratings, client, ranker, as_user=as_user)
        trained = found.member.trained
        if ratings is None and not found.is_known:
            raise self.unknown(user)
        member, row = found.member, None if item is None else items.row(item)
        if row is not None and not items.sold(member.rankers.sold)[row]:
            raise NotFound(f"Member {member.name} does not sell item {str(item)[:300]!r}.")
        if all_clients and trained.run.is_deployed:
            raise FedrecError(
                "Only a simulation holds all clients' users. Leave out --all-clients."
            )
        search = self._search(found, self.members.all if all_clients else [member], distance)
        result: answers.Explanation = {**_heading(member, name, end_user)}
        result["neighbors_from"] = "all clients" if all_clients else "own client"
        result |= neighbourhood(
            search, found, row, 0 if end_user else neighbors, items.catalogue.titles
        )
        if row is not None:
            result["item"], result["title"] = str(item), items.catalogue.titles[row]
            result["attributes"] = items.attributes.of(str(item))
            if trained.scale:
                result |= rating_parts(
                    member.rankers.signals.model, trained.scale, items, found, row
                )
            result |= ranking_parts(items, found, row, name, end_user)
        return result

    def _search(self, user: User, members: list[Member], distance: str) -> NeighbourSearch:
        trained = user.member.trained
        if distance not in DISTANCES:
            raise FedrecError(f"The distance is {' or '.join(DISTANCES)}, not {distance[:100]!r}.")
        if not all(member.trained.is_like(trained) for member in members):
            raise FedrecError(
                "The members' items, scales or models differ, so one's users cannot be "
                "compared with another's. Keep to one member."
            )
        among = [user.peers if m is user.member else m.catch_up().users for m in members]
        return NeighbourSearch(trained, among or [user.peers], distance)

    def neighbors(self, users: Texts, *, distance: str = "taste") -> answers.NeighbourTables:
        """How far some users are from each other.

        Args:
            users: The ids of two or more users. In a simulation they may be of several members.
            distance: As in `explain`. "ratings" gives the thesis's tables.

        Returns:
            `users`, and `distances` with a row and a column for each. `influence` holds for each
            user the others, nearest first, as `explain` gives its `neighbors`.
        """
        found = {user: self._known_user(user)[0] for user in texts(users)}
        if not 2 <= len(found) <= MOST_COMPARED:
            raise FedrecError(f"Give 2 to {MOST_COMPARED} different users.")
        if empty := [name for name, user in found.items() if not len(user.history.rows.items)]:
            raise FedrecError(f"User {empty[0][:300]!r} has no history to be compared by.")
        first, homes = next(iter(found.values())), {user.member for user in found.values()}
        search = self._search(first, [m for m in self.members if m in homes], distance)
        return pair_tables(search, found, first.member.items().catalogue.titles)

    def similar(
        self,
        item: object,
        n: int = 10,
        *,
        genre: Texts = None,
        exclude: Texts = None,
        only: Texts = None,
        where: Texts = None,
        boost: Texts = None,
        at_most: Texts = None,
        client: object = None,
    ) -> answers.SimilarItems:
        """The items that go best with one item, whoever asks.

        Args:
            item: An item's id.
            n: The most items to give.
            genre: As in `recommend`.
            exclude: As in `recommend`.
            only: As in `recommend`.
            where: As in `recommend`.
            boost: As in `recommend`.
            at_most: As in `recommend`.
            client: The member that answers. By default the user's own, else the one that sells the
                items, else the largest.

        Returns:
            `items`, best first, each with `item`, `title`, `attributes`, `score` and `reason`; and
            `unknown_items`, if any id that was given matched nothing.
        """
        _require_page(n)
        member = self._member(client, items=[str(item)])
        filters = Filters.of(genre, exclude, only, where, boost, at_most)
        items, sold = member.items(), member.rankers.sold
        listed = similar_items(
            member, items, items.row(item), filters.allowed(items, sold), filters.rules(items), n
        )
        result: answers.SimilarItems = _with_unknown({"items": listed}, filters, items)
        return result

    def basket(
        self,
        items: Texts,
        user: object = None,
        n: int = 10,
        *,
        genre: Texts = None,
        exclude: Texts = None,
        only: Texts = None,
        where: Texts = None,
        boost: Texts = None,
        at_most: Texts = None,
        client: object = None,
    ) -> answers.SimilarItems:
        """What goes with the items of a basket.

        Args:
            items: Ids of the items in the basket.
            user: Tilts the list toward what this user would take anyway.
            n: The most items to give.
            genre: As in `recommend`.
            exclude: As in `recommend`.
            only: As in `recommend`.
            where: As in `recommend`.
            boost: As in `recommend`.
            at_most: As in `recommend`.
            client: The member that answers. By default the user's own, else the one that sells the
                items, else the largest.

        Returns:
            `items`, best first, each with `item`, `title`, `attributes`, `score` and `reason`; and
            `unknown_items`, if any id that was given matched nothing.
        """
        _require_page(n)
        ids = list(dict.fromkeys(texts(items)))
        filters = Filters.of(genre, exclude, only, where, boost, at_most)
        member = self._member(client, user, ids)
        own, usual, liking = member.items(), member.rankers.usual, 1.0
        if not len(rows := own.rows_of(ids)):
            raise NotFound("Give a basket with at least one item of the catalogue.")
        if user is not None:
            history = self._user(user, client=member.name or None, ranker=usual)[0].history
            liking = 1 + np.minimum(member.rankers[usual].values(history)[0], 1)  # type: ignore[attr-defined]
        allowed = filters.allowed(own, member.rankers.sold)
        listed = basket_items(member, own, rows, liking, allowed, filters.rules(own), n)
        result: answers.SimilarItems = _with_unknown(
            {"items": listed}, replace(filters, exclude=(*ids, *filters.exclude)), own
        )
        return result

    def search(
        self, query: str, n: int = 10, *, only: Texts = None, client: object = None
    ) -> answers.FoundItems:
        """Find items by title: exact matches first, then leading ones, then by popularity.

        Args:
            query: Words that the title must all hold, or an item's id.
            n: The most items to give.
            only: Ids of the only items that may be found.
            client: Only what this member sells. By default what any member sells.

        Returns:
            `items`, each with `item`, `title`, `genres`, `available` and `attributes`; and whether
            there are `more`.
        """
        _require_page(n)
        everyone = client is None and self.members.differ and self.members.all
        found: dict[object, tuple[Any, answers.DescribedItem]] = {}
        for member in self.members if everyone else [self._member(client)]:
            items = member.items()
            among = items.sold(member.rankers.sold)
            if only is not None:
                among &= np.isin(np.arange(len(among)), items.rows_of(texts(only)))
            for rank, row in items.search(query, among)[: n + 1]:
                key = items.catalogue.ids[row], self.members.have_own_ids and member.name
                found.setdefault(key, (rank, items.described(row)))
        best = sorted(found.values(), key=lambda each: each[0])
        return {"items": [item for _, item in best[:n]], "more": len(best) > n}

    def predict(self, pairs: Table) -> pd.DataFrame:
        """Predict ratings. The run must have been trained on ratings.

        Args:
            pairs: A file or a DataFrame with a column of users and one of items.

        Returns:
            A row for each pair, in input order, with `user`, `item` and `prediction`. `fallback`
            says whether the user, the item or both were unknown. `--strategy bayes` adds `std`, and
            `low` and `high` for a 90% interval.
        """
        from fedrec.serving.predictions import predictions

        self.trained.require_ratings("Predicting ratings")
        catalogue = self._catalogue_of(None)
        user_ids, item_ids, times = self.tables.pairs(pairs, self.trained.settings.time_effects)
        asked, known = list(dict.fromkeys(user_ids)), self.users(n=2**31)
        notes = report_join(
            "user(s)", list(map(self.user_id, asked)), known, "the run", refuse=False
        )
        for note in notes + report_join(
            "item(s)", list(set(item_ids)), catalogue.ids, "the catalogue", refuse=False
        ):
            log.warning(note)
        users = [self._user(user)[0] for user in asked]
        table = predictions(users, positions(user_ids, asked), item_ids, times)
        return table.assign(user=user_ids, item=item_ids)[["user", "item", *table.columns]]

    def evaluate(
        self, at: int | None = None, relevant: float | None = None, sampled: int | None = None
    ) -> evaluation.Evaluation:
        """Every ranker's list quality on the held-out rows of the clients on this machine.

        Args:
            at: The length of the lists. By default the run's.
            relevant: The lowest held-out rating that counts as a hit. By default that of four
                stars.
            sampled: Also rank each held-out item among this many that its user never had, as
                papers do with 99. Each ranker then has `sampled`, with `hit_rate` and `ndcg`.

        Returns:
            `rankers`, with each one's NDCG, recall, hit rate, coverage and novelty; the `default`
            ranker; the number of `users` measured; `at` and `relevant` as used; and
            `repeats_left_out`, the held-out items that no list could hold. Where the data allows,
            `new`, `repeats` and `baskets` measure those kinds of list apart.
        """
        _require_page(at := self.trained.settings.at if at is None else at)
        self.members.catch_up()
        return evaluation.evaluate(self.members.require_any(), at, relevant, sampled)

    def gains(self) -> dict[str, list[Gain]]:
        """What each member on this machine gains by joining, on its held-out rows.

        Returns:
            `clients`, each with its name in `client`, its number of `users`, and the NDCG@10 of its
            lists `alone`, `joined` and by its own `popularity`. `gain` is joined / alone - 1, and
            `interval` is its 95% interval. A figure that the rows cannot give is None.
        """
        self.members.catch_up()
        return {"clients": evaluation.gains(self.members.require_any())}

    def keras_inputs(self, user: object, items: list[str]) -> Arrays:
        """What SVD++'s `model.keras` takes to score some items for a user.

        Args:
            user: A user's id.
            items: Ids of the items to score.

        Returns:
            The model's inputs by name, as a batch of one user.
        """
        if not self.trained.signals.has("ratings"):
            raise FedrecError(f"keras_inputs is for SVD++, which {self.path} did not train.")
        found = self._known_user(user)[0]
        own = found.member.trained
        rows = own.items.shared_rows(positions(map(str, items), own.catalogue.ids))
        if (rows < 0).any():
            raise NotFound(f"Item {items[int(rows.argmin())]!r} is not in the shared catalogue.")
        history = own.items.shared_histories(found.history)
        return dict(self.trained.signals.model.keras_inputs(history, rows))

    def describe(self, client: object = None) -> answers.RunDescription:
        """What a page needs to know of the run.

        Args:
            client: The member whose scale, genres and attributes are meant. By default the largest.

        Returns:
            `feedback` ("ratings" or "events") and the ratings' `scale`; the `rankers`, their
            `titles` and the `default` one; the items' `genres` and `attributes`, each attribute's
            commonest `values`, and which are `numeric` or `dated`; the `client` that is described,
            and all `clients` if they have names or differ; whether lists hold `repeats`; and the
            `latest` time in the training rows, in epoch seconds.
        """
        member, settings, titles = self._member(client), self.trained.settings, ranker_titles()
        items, signals = member.items(), self.trained.signals
        are_distinct = self.members.differ or self.members.are_named
        return {
            "feedback": str(settings.feedback),
            "scale": member.trained.scale,
            "rankers": member.rankers.names,
            "titles": {name: titles[name] for name in member.rankers.names},
            "default": member.rankers.default,
            "genres": sorted({genre for each in items.catalogue.genres for genre in each})[:200],
            "attributes": items.attributes.names,
            "values": items.choices,
            "numeric": items.numeric,
            "dated": [
                n for n in items.attributes.names if items.attributes.column(n).kind == "date"
            ],
            "client": member.name,
            "clients": [each.name for each in self.members] if are_distinct else [],
            "repeats": settings.repeats == "yes",
            "latest": signals["trending"].calendar.end if signals.has("times") else None,
        }
