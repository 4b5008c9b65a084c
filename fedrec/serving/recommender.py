"""Serving from a run folder, or from one client's folder alone."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fedrec import limits
from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import plain
from fedrec.data.ids import near_miss, positions, report_join
from fedrec.errors import FedrecError, NotFound
from fedrec.serving import changes
from fedrec.serving.explanation import ranking_parts, rating_parts
from fedrec.serving.items import ContentRegression, Filters, Items
from fedrec.serving.lists import Lister
from fedrec.serving.neighbours import neighbourhood
from fedrec.serving.similar import similar_items
from fedrec.serving.snapshot import Snapshot
from fedrec.serving.users import User, find_user, home_of
from fedrec.settings import FileOptions
from fedrec.store.live import Changes, Event, LiveStore, require_text
from fedrec.store.run import RunFolder, find_run

if TYPE_CHECKING:
    import pandas as pd

    from fedrec.data.interactions import Interactions

    Table: TypeAlias = pd.DataFrame | str | Path
    Rows: TypeAlias = Table | Sequence[Mapping[str, Any]]
    Ids: TypeAlias = Iterable[object] | str | None

log = logging.getLogger("fedrec")


def _source(table: Table) -> Any:
    from fedrec.data.readers.files import table_files

    return table_files(table) if isinstance(table, str | Path) else table


def _ids(given: Ids) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, () if given is None else given))


def _filters(
    genre: Ids, exclude: Ids, only: Ids, allow_seen: bool = False, with_held_out: bool = False
) -> Filters:
    return Filters(
        _ids(genre), _ids(exclude), None if only is None else _ids(only), allow_seen, with_held_out
    )


def _require_page(n: int, offset: int = 0) -> None:
    if n < 1 or offset < 0:
        raise FedrecError(f"-n {n}, --offset {offset}: ask for at least one item, from place 0 on.")


class Recommender:
    """A trained run. Methods without an underscore are public; results have the commands' keys."""

    def __init__(self, path: str | Path | None = None, **file_options: Any) -> None:
        self._given, self._options = find_run(path), FileOptions.of(file_options)
        self._given.record()
        # A link may be moved to a newer run at any moment; this object stays with one run.
        self._run = (
            RunFolder(self._given.path.resolve()) if self._given.path.is_symlink() else self._given
        )
        self._snapshot = snapshot = Snapshot(self._run)
        self._live = LiveStore(self._run.live_file)
        self._regression = cache(lambda: ContentRegression(snapshot.catalogue, snapshot.counts))
        self._version = self._live.version()
        self._current = Items(
            snapshot.catalogue, snapshot.counts, self._live.items(), self._regression
        )

    @property
    def path(self) -> Path:
        return self._given.path

    @property
    def metrics(self) -> dict[str, Any]:
        return dict(self._run.read("metrics"))

    def _items(self) -> Items:
        """Also takes note of what other processes have changed."""
        snapshot, version = self._snapshot, self._live.version()
        if version[0] != self._version[0]:
            self._current = Items(
                snapshot.catalogue, snapshot.counts, self._live.items(), self._regression
            )
        if version[1] != self._version[1]:
            snapshot.open_clients()
        self._version = version
        return self._current

    def _read(self, table: Table, newcomer: bool) -> Interactions:
        from fedrec.data.readers.interactions import read_interactions, read_newcomer

        options = self._options.changed(
            feedback="events" if self._snapshot.is_events else "ratings"
        )
        data = (read_newcomer if newcomer else read_interactions)(_source(table), options)
        for note in data.notes + report_join(
            "item(s)", data.item_ids, self._items().catalogue.ids, "the catalogue", 1
        ):
            log.warning(note)
        return data

    def _read_ids(self, file: str) -> list[str]:
        from fedrec.data.readers.interactions import read_item_ids

        ids = read_item_ids(_source(file), self._options)
        for note in report_join(
            f"item(s) of {file}", ids, self._items().catalogue.ids, "the catalogue", 1
        ):
            log.warning(note)
        return ids

    def _user(self, user: object, ratings: Rows | None, items: Items) -> User:
        if (user is None) == (ratings is None):
            raise FedrecError("Give either a user (--user) or a newcomer's history (--ratings).")
        if ratings is None:
            return find_user(self._snapshot, items, str(user), self._live.events_of(str(user)))
        if isinstance(ratings, list | tuple):
            events = changes.as_events(ratings, self._snapshot.scale, with_users=False)
        else:
            events = changes.from_interactions(self._read(ratings, True), self._snapshot.scale)
        if events and not len(items.rows_of(event.item for event in events)):
            raise FedrecError(
                f"None of the items, such as {events[0].item!r}, is in the catalogue."
            )
        return find_user(self._snapshot, items, None, events)

    def _unknown(self, user: object) -> NotFound:
        known = (each for client in self._snapshot.clients for each in client.shard.users)
        hint = (
            near_miss([str(user)], known) or " For a newcomer, give --ratings with their history."
        )
        return NotFound(f"User {str(user)[:300]!r} is not in this run.{hint}")

    def _heading(self, ranker: str, end_user: bool = False) -> dict[str, Any]:
        formula = None if end_user else self._snapshot.formula_behind(ranker)
        return {"ranker": ranker} | ({"formula": formula} if formula else {})

    def recommend(
        self, user: object = None, *, ratings: Rows | None = None, n: int = 10,
        ranker: str | None = None, offset: int = 0, genre: Ids = None, exclude: Ids = None,
        only: Ids = None, allow_seen: bool = False, with_held_out: bool = False,
    ) -> dict[str, Any]:  # fmt: skip
        """A list for a user, or for a newcomer's history: a table, or a list of events.

        Someone of whom nothing is known gets popular items, and `fallback` says so.
        """
        _require_page(n, offset)
        items, name = self._items(), self._snapshot.ranker_name(ranker)
        found = self._user(user, ratings, items)
        lister = Lister(
            self._snapshot, items, name, _filters(genre, exclude, only, allow_seen, with_held_out)
        )
        fallback = {} if found.is_known else {"fallback": "user"}
        return (
            self._heading(name) | fallback | {"items": next(lister.lists([found], n, offset, True))}
        )

    def recommend_all(
        self, n: int = 10, ranker: str | None = None, *, reasons: bool = False, offset: int = 0,
        genre: Ids = None, exclude: Ids = None, only: Ids = None, allow_seen: bool = False,
        with_held_out: bool = False,
    ) -> Iterator[dict[str, Any]]:  # fmt: skip
        """Every user's list, computed a block of users at a time."""
        _require_page(n, offset)
        snapshot, items, live = self._snapshot, self._items(), set(self._live.users())
        name = snapshot.ranker_name(ranker)
        lister = Lister(
            snapshot, items, name, _filters(genre, exclude, only, allow_seen, with_held_out)
        )
        newcomers = sorted(user for user in live if home_of(snapshot, user)[1] < 0)
        for client in self._require_clients():
            ids, newcomers = client.shard.users + newcomers, []
            for block in snapshot.scorer(name, client).blocks(len(ids)):
                names = [ids[row] for row in block]
                users = [
                    find_user(
                        snapshot, items, u, self._live.events_of(u) if u in live else (), client
                    )
                    for u in names
                ]
                for user, listed in zip(
                    names, lister.lists(users, n, offset, reasons), strict=True
                ):
                    yield {"user": user} | self._heading(name) | {"items": listed}

    def _require_clients(self) -> list[Any]:
        if not self._snapshot.clients:
            raise FedrecError(f"{self.path} holds no users. They are in the nodes' own folders.")
        return self._snapshot.clients

    def explain(
        self, user: object = None, item: object = None, *, ratings: Rows | None = None,
        neighbors: int = 10, ranker: str | None = None, all_clients: bool = False,
        end_user: bool = False,
    ) -> dict[str, Any]:  # fmt: skip
        """The nearest users and, for an item, their opinion and each history entry's share."""
        snapshot, items = self._snapshot, self._items()
        found, name = self._user(user, ratings, items), snapshot.ranker_name(ranker)
        if ratings is None and not found.is_known:
            raise self._unknown(user)
        row = None if item is None else items.row(item)
        if all_clients and self._run.record()["deployed"]:
            raise FedrecError(
                "Only a simulation holds all clients' users. Leave out --all-clients."
            )
        clients = snapshot.clients if all_clients else [found.client] if found.client else []
        result = self._heading(name, end_user) | {
            "neighbors_from": "all clients" if all_clients else "own client"
        }
        result |= neighbourhood(snapshot, found, clients, row, 0 if end_user else neighbors)
        if row is not None:
            result |= items.entry(row) | (
                rating_parts(snapshot, items, found, row) if snapshot.model else {}
            )
            result |= ranking_parts(snapshot, items, found, row, name, end_user)
        return result

    def similar(
        self, item: object, n: int = 10, *, genre: Ids = None, exclude: Ids = None, only: Ids = None
    ) -> dict[str, Any]:
        _require_page(n)
        items = self._items()
        allowed = items.allowed(_filters(genre, exclude, only))
        return {"items": similar_items(self._snapshot, items, items.row(item), allowed, n)}

    def search(self, query: str, n: int = 10) -> dict[str, Any]:
        """Items by title, the most popular first."""
        _require_page(n)
        items = self._items()
        return {"items": [self._describe(items, row) for row in items.search(query, n)]}

    @staticmethod
    def _describe(items: Items, row: int) -> dict[str, Any]:
        return items.entry(row) | {
            "genres": items.catalogue.genres[row],
            "available": bool(items.available[row]),
        }

    def predict(self, pairs: Table) -> pd.DataFrame:
        """In input order. `fallback` says whether the user, the item or both were unknown."""
        from fedrec.data.readers.interactions import read_pairs
        from fedrec.serving.predictions import predictions

        snapshot, items, live = self._snapshot, self._items(), set(self._live.users())
        model = snapshot.require_ratings("Predicting ratings")
        user_ids, item_ids = read_pairs(_source(pairs), self._options)
        asked = list(dict.fromkeys(user_ids))
        known = [*live, *(user for client in snapshot.clients for user in client.shard.users)]
        notes = report_join("user(s)", asked, known, "the run", refuse=False)
        for note in notes + report_join(
            "item(s)", list(set(item_ids)), items.catalogue.ids, "the catalogue", refuse=False
        ):
            log.warning(note)
        users = [
            find_user(snapshot, items, u, self._live.events_of(u) if u in live else ())
            for u in asked
        ]
        table = predictions(
            model, users, positions(user_ids, asked), positions(item_ids, snapshot.catalogue.ids)
        )
        return table.assign(user=user_ids, item=item_ids)[["user", "item", *table.columns]]

    def evaluate(self, at: int | None = None, relevant: float | None = None) -> dict[str, Any]:
        """Every ranker's list quality on the held-out rows of the clients on this machine."""
        from fedrec.serving.evaluation import evaluate

        self._require_clients()
        _require_page(at := self._snapshot.settings.at if at is None else at)
        return evaluate(self._snapshot, at, relevant)

    def keras_inputs(self, user: object, items: list[str]) -> Arrays:
        """What `model.keras` takes to score these items for this user."""
        from fedrec.models.svdpp.keras_inputs import keras_inputs

        model, found = (
            self._snapshot.require_ratings("model.keras"),
            self._user(user, None, self._items()),
        )
        if not found.is_known:
            raise self._unknown(user)
        if ((rows := positions(map(str, items), self._snapshot.catalogue.ids)) < 0).any():
            raise NotFound(f"Item {items[int(rows.argmin())]!r} is not in the catalogue.")
        return keras_inputs(model, found.history.stars, rows)

    def add(self, events: Rows) -> dict[str, int]:
        """Store new ratings or events, all or none: a table, or a list of events."""
        self._require_clients()
        if isinstance(events, list | tuple):
            checked: list[Event] = changes.as_events(events, self._snapshot.scale, with_users=True)
        else:
            checked = changes.from_interactions(self._read(events, False), self._snapshot.scale)
        known = self._items().catalogue.rows
        stored = self._live.add(checked) if checked else 0
        unknown = len({event.item for event in checked} - known.keys())
        return {"stored": stored, "duplicates": len(checked) - stored, "unknown_items": unknown}

    def put_item(
        self, item: object, *, title: str | None = None, genres: Iterable[str] | None = None,
        available: bool | None = None,
    ) -> dict[str, Any]:  # fmt: skip
        """Add an item, or change what is given of one."""
        self._require_clients()
        name = require_text(str(item), "An item id", limits.ID_CHARACTERS)
        self._live.put_item(name, changes.item_change(title, genres, available))
        items = self._items()
        return self._describe(items, items.row(name))

    def users(self, query: str = "", n: int = 20) -> list[str]:
        """The first ids that begin with `query`."""
        self._items()
        trained = (user for client in self._snapshot.clients for user in client.shard.users)
        ids = (
            user
            for part in (trained, self._live.users())
            for user in part
            if user.startswith(query)
        )
        return list(dict.fromkeys(islice(ids, n)))

    def export(self, user: object) -> dict[str, Any]:
        """All that is held about a user."""
        snapshot, items, events = self._snapshot, self._items(), self._live.events_of(str(user))
        found, kind = (
            find_user(snapshot, items, str(user), events),
            "weight" if snapshot.is_events else "rating",
        )
        if not found.is_known:
            raise self._unknown(user)

        def entries(rows: Any, values: Any, times: Any) -> list[dict[str, Any]]:
            named = (
                items.entry(row) if row >= 0 else {"item": None, "title": None} for row in rows
            )
            return [
                e | {kind: plain(v), "time": t or None}
                for e, v, t in zip(named, values, times, strict=True)
            ]

        own, trained = found.history, found.client if found.row >= 0 else None
        held = trained.shard.test.of(found.row) if trained else ((), ())
        return {
            "user": str(user),
            "history": entries(own.rows.items, own.rows.values, np.asarray(own.times).tolist()),
            "held_out": entries(held[0], held[1], [None] * len(held[0])),
            "live_events": [
                {"id": e.id, "item": e.item, kind: e.value, "time": e.time} for e in events
            ],
            "vector": trained.vectors.vectors[found.row].tolist()
            if trained and snapshot.model
            else None,
        }

    def forget(self, user: object) -> None:
        """Remove a user from every file of the run, and from every later training on it."""
        self._require_clients()
        known = self._user(user, None, self._items()).is_known
        if not known and not self._live.has_forgotten(str(user)):
            raise self._unknown(user)
        changes.forget_user(self._run.whole(), self._live, str(user))

    def _take_over(self, earlier: Recommender) -> None:
        """Catch up with what another run was told while this one was trained."""
        theirs = earlier._live.changes()
        if earlier._snapshot.is_events != self._snapshot.is_events:
            theirs.events = []
        missed = Changes(forgotten=theirs.forgotten - self._live.changes().forgotten)
        for user in missed.forgotten_among(self.users(n=2**31)):
            self.forget(user)
        self._live.take_over(theirs, trained=False)
