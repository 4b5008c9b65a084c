"""The members of a run that are on this machine: each with its users, rankers and live data."""

import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError, NotFound
from fedrec.models.svdpp.score import UserVectors
from fedrec.serving.items import Items
from fedrec.serving.rankers import Rankers
from fedrec.serving.trained import Trained
from fedrec.store.client import ClientStore
from fedrec.store.lineage import Taken, open_stores
from fedrec.store.live import Event, Forgotten, LiveStore


@dataclass(eq=False)
class Users:
    """Those whom a member was trained on."""

    shard: Shard
    vectors: UserVectors | None
    grades: Array | None = None  # of the distances between them
    rows: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = {user: row for row, user in enumerate(self.shard.users)}

    def without(self, gone: set[str]) -> "Users":
        others = np.flatnonzero([user not in gone for user in self.shard.users])
        return Users(
            self.shard.take(others), None if self.vectors is None else self.vectors.take(others)
        )


class Member:
    """Its files are read when first needed. Without a `store` it serves only visitors."""

    def __init__(
        self, trained: Trained, name: str, store: ClientStore | None, stores: list[LiveStore]
    ) -> None:
        """The last of `stores` is its own. The others are former members', whose items count."""
        self.trained, self.name, self.store, self._stores = trained, name, store, stores
        self._items: tuple[list[int], Items] | None = None
        self._lock = threading.Lock()

    @property
    def live(self) -> LiveStore:
        return self._stores[-1]

    def kept(self, name: str) -> Arrays:
        return self.store.read(name) if self.store and self.store.has(name) else {}

    @cached_property
    def taken(self) -> Taken:
        return Taken.of(self.store)

    @cached_property
    def users(self) -> Users:
        model, nothing = self.trained.model, Rows.of_table(np.zeros((0, 0)))
        if self.store is None:
            return Users(Shard([], nothing, nothing, self.trained.scale), None)
        shard = Shard.from_arrays(self.store.read("ratings"))
        if model is None:
            return Users(shard, None)
        saved = self.store.read("users")
        if saved["round"] != model["round"] or len(saved["vectors"]) != len(shard.users):
            raise FedrecError(
                f"{self.store.path} is from another round. Finish the run with --resume."
            )
        return Users(shard, UserVectors(model, shard.stars, saved["vectors"]))

    @cached_property
    def rankers(self) -> Rankers:
        trained = self.trained
        return Rankers(
            trained.settings, trained.signals, self.kept, self.users.shard, trained.formula
        )

    @cached_property
    def attributes(self) -> dict[str, dict[str, str]]:
        """As its items files gave them."""
        return self.store.attributes() if self.store else {}

    def items(self) -> Items:
        """With what any process has changed so far."""
        versions, known = [store.versions()[0] for store in self._stores], self._items
        if known and known[0] == versions:
            return known[1]
        with self._lock:
            trained = self.trained
            since, items = self._items or (
                [0] * len(versions),
                Items.first(
                    trained.catalogue, trained.counts, self.attributes, lambda: trained.regression
                ),
            )
            for store, version in zip(self._stores, since, strict=True):
                items = items.changed(store.items(version))
            self._items = versions, items
        return items

    def selling(self, ids: Collection[str]) -> set[str]:
        """Those of the items that it sells."""
        sold, rows = self.kept_assortment, self.trained.catalogue.rows
        known = {item for item in ids if item in rows and (sold is None or sold[rows[item]])}
        return known | self.live.items_among([item for item in ids if item not in known])

    @cached_property
    def kept_assortment(self) -> Array | None:
        return self.kept("assortment").get("sold")

    def hide(self, forgotten: Forgotten) -> None:
        """Those who were forgotten since training. Its files may still hold them."""
        if gone := forgotten.unless_in(self.taken.forgettings.tolist()).among(self.users.rows):
            self.users = self.users.without(gone)
            if self.trained.formula and self.trained.formula.of_paper:
                self.__dict__.pop("rankers", None)  # it looks for neighbours among the users


class Members:
    """A user's events and their forgetting count in whichever store they are."""

    def __init__(self, trained: Trained) -> None:
        run = trained.run
        own, former = open_stores(run)
        self.stores, self._forgettings = own + former, [0] * len(own + former)
        self.all = [
            Member(trained, name, ClientStore(folder), [*former, store])
            for name, folder, store in zip(run.member_names(), run.clients(), own, strict=True)
        ]
        self._nobody, self._lock = Member(trained, "", None, []), threading.Lock()
        self.forgotten, self._path = Forgotten(), run.path
        self.differ = trained.settings.assortment == "own"

    def __iter__(self) -> Iterator[Member]:
        return iter(self.all)

    def require_any(self) -> list[Member]:
        if not self.all:
            raise FedrecError(f"{self._path} holds no users. They are in the nodes' own folders.")
        return self.all

    def catch_up(self) -> None:
        """Take note of whom any process has forgotten."""
        if (versions := [store.versions()[1] for store in self.stores]) != self._forgettings:
            with self._lock:
                forgotten = Forgotten()
                for store in self.stores:
                    forgotten |= store.forgotten().later_than(forgotten)
                for member in self.all:
                    member.hide(forgotten.later_than(self.forgotten))
                self.forgotten, self._forgettings = forgotten, versions

    @cached_property
    def largest(self) -> Member:
        return max(self.all, key=lambda member: len(member.users.rows), default=self._nobody)

    def named(self, client: object) -> Member:
        for member in self.all:
            if member.name == str(client):
                return member
        names = ", ".join(member.name for member in self.all[:40]) or "none"
        raise NotFound(f"There is no client {str(client)[:100]!r}. The clients are {names}.")

    def selling(self, items: Iterable[str]) -> Member:
        """The member that sells most of these items; of equals, the largest."""
        if not self.differ or len(self.all) < 2:
            return self.largest
        wanted = set(items)
        return max(
            self.all, key=lambda member: (len(member.selling(wanted)), len(member.users.rows))
        )

    def home_of(self, user: str) -> Member | None:
        trained = (member for member in self.all if user in member.users.rows)
        return next(trained, None) or next((m for m in self.all if m.live.has_user(user)), None)

    def events_of(self, user: str) -> list[Event]:
        return [event for store in self.stores for event in store.events_of(user)]

    def live_users(self, start: str = "", most: int = -1) -> list[str]:
        return [user for store in self.stores for user in store.users(start, most)]
