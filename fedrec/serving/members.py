"""The members of a run that are on this machine: each with its users, rankers and live data."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.attributes import Values
from fedrec.data.catalogue import Scale
from fedrec.data.ids import whole_number
from fedrec.data.shard import Shard, check_scale
from fedrec.errors import FedrecError, NotFound
from fedrec.serving.items import Items
from fedrec.serving.rankers import Rankers
from fedrec.serving.trained import Trained
from fedrec.store.client import BY_USER, ClientStore
from fedrec.store.events import Event
from fedrec.store.forgotten import Forgotten
from fedrec.store.lineage import live_data, owners
from fedrec.store.live import ItemChanges, LiveStore, Versions, forgotten_in
from fedrec.store.live_data import OWNER
from fedrec.store.stated import Stated
from fedrec.store.trained_events import TrainedEvents


@dataclass(eq=False)
class Users:
    """Those whom a member was trained on."""

    shard: Shard
    vectors: Any  # the model's, if it finds neighbours by vectors
    private: dict[str, Arrays] = field(default_factory=dict)  # the files of `BY_USER` that it has
    tastes: Array | None = None  # their rows of taste, once a neighbour was sought
    grades: dict[object, Array] = field(default_factory=dict)  # of distances, by kind of search
    rows: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self.rows = {user: row for row, user in enumerate(self.shard.users)}

    def without(self, gone: set[str]) -> "Users":
        others = np.flatnonzero([user not in gone for user in self.shard.users])
        vectors = None if self.vectors is None else self.vectors.take(others)
        private = {
            file: {n: a[others] if n.startswith("users/") else a for n, a in arrays.items()}
            for file, arrays in self.private.items()
        }
        tastes = None if self.tastes is None else self.tastes[others]
        return Users(self.shard.take(others), vectors, private, tastes)


class Stock:
    """The items of one live store. Numbered clients have one between them."""

    def __init__(self, live: LiveStore, store: ClientStore | None) -> None:
        self.live, self._store = live, store
        self._items: tuple[Versions, Items] | None = None
        self._stated: Stated | None = None
        self._lock = threading.Lock()

    @cached_property
    def attributes(self) -> Values:
        """As the items files gave them."""
        return self._store.attributes() if self._store else {}

    def stated(self, trained: Trained) -> Stated:
        if self._stated is None:
            self._stated = Stated.of(self._store, trained.catalogue)
        return self._stated

    def changes(self, trained: Trained, since: int = 0, item: str | None = None) -> ItemChanges:
        """The live changes that hold. To add an item that no file has is to make it available."""
        stated = self.stated(trained)
        changes = stated.holding(self.live.timed_items(since, item))
        for name, change in changes.items():
            if stated.never_listed(name):
                change.setdefault("available", self._last_flag(name))
        return changes

    def _last_flag(self, item: str) -> bool:
        flags = (
            value for _, field, value, _ in self.live.timed_items(0, item) if field == "available"
        )
        return bool(next(flags, True))

    def unavailable(self, trained: Trained) -> list[int]:
        """Before any live change: fees, and what the files do not offer."""
        stated = self.stated(trained)
        return [*trained.fees, *np.flatnonzero(stated.unavailable).tolist()]

    def items(self, trained: Trained) -> Items:
        """With what any process has changed so far."""
        now, known = self.live.versions(), self._items
        if known and known[0][:2] == now[:2]:
            return known[1]
        with self._lock:
            if known and known[0].inode == now.inode:
                items = known[1].changed(self.changes(trained, known[0].items))
            else:
                items = Items.first(
                    trained.catalogue,
                    trained.counts,
                    self.unavailable(trained),
                    self.attributes,
                    lambda: trained.regression,
                ).changed(self.changes(trained))
            self._items = now, items
        return items


class Member:
    """Its files are read when first needed. Without a `store` it serves only visitors."""

    def __init__(self, name: str, store: ClientStore | None, stock: Stock, shared: Trained) -> None:
        self.name, self.store, self.stock = name, store, stock
        self._shared, self.live = shared, stock.live
        self._heard, self._lock = (0, 0), threading.Lock()

    @cached_property
    def trained(self) -> Trained:
        store, shared = self.store, self._shared
        is_personal = store and store.has("personal") and not shared.settings.user_clients
        if store is None or not (store.has_own_items or is_personal):
            return shared
        personal = store.read("personal") if is_personal else {}
        shard = Shard.from_arrays(store.read("ratings"))
        return shared.for_member(store.own_items(shared.catalogue), shard, personal)

    def require_in_scale(self, events: Sequence[Event]) -> None:
        if scale := self.trained.scale:
            check_scale(np.array([event.value for event in events], np.float32), scale)

    def kept(self, name: str) -> Arrays:
        if name in BY_USER:
            return self.users.private.get(name, {})
        return self.store.read(name) if self.store and self.store.has(name) else {}

    @cached_property
    def trained_events(self) -> TrainedEvents:
        return TrainedEvents.of(self.store)

    @cached_property
    def users(self) -> Users:
        model, nothing = self.trained.model, Rows.of_table(np.zeros((0, 0)))
        if self.store is None:
            return Users(Shard([], nothing, nothing, self.trained.scale), None)
        shard = Shard.from_arrays(self.store.read("ratings"))
        private = {name: self.store.read(name) for name in filter(self.store.has, BY_USER)}
        tables = (a for each in private.values() for n, a in each.items() if n.startswith("users/"))
        if any(len(table) != len(shard.users) for table in tables):
            raise FedrecError(f"{self.store.path} changed while it was read. Try again.")
        return Users(shard, model and model.user_vectors(shard, self.store.read), private)

    @cached_property
    def rankers(self) -> Rankers:
        trained = self.trained
        return Rankers(trained.signals, self.kept, self.users.shard, trained.formula)

    def items(self) -> Items:
        return self.stock.items(self.trained)

    def selling(self, ids: Collection[str]) -> set[str]:
        """Those of the items that it sells."""
        sold, rows = self.kept_assortment, self.trained.catalogue.rows
        known = {item for item in ids if item in rows and (sold is None or sold[rows[item]])}
        return known | self.live.items_among([item for item in ids if item not in known])

    def knowing(self, ids: Collection[str]) -> set[str]:
        """Those of the items that are in its catalogue, or were added to it. A mistyped id gets a
        row in the catalogue once it is trained on, but is still unknown."""
        rows, stated = self.trained.catalogue.rows, self.stock.stated(self.trained)
        known = {item for item in ids if item in rows and not stated.never_listed(item)}
        return known | self.live.items_among([item for item in ids if item not in known])

    @cached_property
    def kept_assortment(self) -> Array | None:
        return self.kept("assortment").get("sold")

    def catch_up(self) -> "Member":
        """Hide those whom any process has forgotten since training."""
        now = self.live.versions()
        if (heard := (now.inode, now.forgotten)) != self._heard:
            with self._lock:
                self._hide(
                    self.live.forgotten().unless_in(self.trained_events.forgettings.tolist())
                )
                self._heard = heard
        return self

    def _hide(self, forgotten: Forgotten) -> None:
        if forgotten and (gone := forgotten.among(self.users.rows)):
            self.users = self.users.without(gone)
            formula = self.trained.formula
            if self.users.private or (formula and formula.of_paper):
                self.__dict__.pop("rankers", None)  # they know users by their rows


class Members:
    """A member serves from its own live store, and from no other."""

    def __init__(self, trained: Trained) -> None:
        run = trained.run
        self.data, self.are_named, self._path = live_data(run), run.has_named_members, run.path
        self.prefix_users = trained.settings.prefix_users
        # A node reads its file by its own settings.
        self.reading: dict[str, Any] = run.record().get("reading") or trained.settings.meanings()
        self.numeric_ids = bool(self.reading.get("numeric_ids"))
        self._forgotten: tuple[list[Versions], Forgotten] = [], Forgotten()
        self.all: list[Member] = []
        stocks: dict[tuple[str, str | None], Stock] = {}
        for name, owner, folder in zip(run.member_names(), owners(run), run.clients(), strict=True):
            store = ClientStore(folder)
            key = owner, name if trained.settings.client_items or store.has_own_items else None
            stock = stocks.setdefault(key, Stock(self.data.store(owner), store))
            self.all.append(Member(name, store, stock, trained))
        self.stores = list(dict.fromkeys(member.live for member in self.all))
        self._nobody = Member("", None, Stock(self.data.store(OWNER), None), trained)
        links = [member.kept("links") for member in self.all]
        # If so, one id may mean a different item to each of them.
        self.have_own_ids = len(links) > 1 and any(each.get("own_ids") for each in links)
        self.differ = trained.settings.assortment == "own" or self.have_own_ids
        self.scale = trained.scale  # it holds every member's
        if self.scale and any(links):
            lows, highs = zip(*(ClientStore(each).scale() for each in run.clients()), strict=True)
            self.scale = Scale(min(lows), max(highs))

    def __iter__(self) -> Iterator[Member]:
        return iter(self.all)

    def spelt(self, given: object) -> str:
        """An id as training would have read it."""
        return whole_number(str(given)) if self.numeric_ids else str(given)

    def spelt_user(self, given: object) -> str:
        """Without spaces around it, as in a file, unless live data of format 4 has it with them."""
        text, bare = str(given), str(given).strip()
        is_meant = bare in (text, "") or any(store.mentions(text) for store in self.stores)
        return self.spelt(given if is_meant else bare)

    def forgotten(self) -> Forgotten:
        stores = self.data.stores()
        versions = [store.versions()._replace(items=0) for store in stores]
        if versions != self._forgotten[0]:
            self._forgotten = versions, forgotten_in(stores)
        return self._forgotten[1]

    def require_any(self) -> list[Member]:
        if not self.all:
            raise FedrecError(f"{self._path} holds no users. They are in the nodes' own folders.")
        return self.all

    def catch_up(self) -> None:
        for member in self.all:
            member.catch_up()

    @cached_property
    def largest(self) -> Member:
        return max(self.all, key=lambda member: len(member.users.rows), default=self._nobody)

    def named(self, client: object) -> Member:
        for member in self.all:
            if member.name == str(client):
                return member
        names = ", ".join(member.name for member in self.all[:40]) or "none"
        raise NotFound(f"There is no member {str(client)[:100]!r}. The members are {names}.")

    def selling(self, items: Iterable[str]) -> Member:
        """The member that sells most of these items; of equals, the largest."""
        if not self.differ or len(self.all) < 2:
            return self.largest
        wanted = set(items)
        sold = {member: len(member.selling(wanted)) for member in self.all}
        most = [member for member in self.all if sold[member] == max(sold.values())]
        if self.have_own_ids and len(most) > 1 and sold[most[0]]:
            raise self.ambiguous(min(most[0].selling(wanted)))
        return max(most, key=lambda each: (len(each.knowing(wanted)), len(each.users.rows)))

    def ambiguous(self, item: str) -> FedrecError:
        names = ", ".join(member.name for member in self.all[:40])
        return FedrecError(
            f"The members have item ids of their own, so {item[:100]!r} does not say whose item is "
            f"meant. Name the member as --client: one of {names}."
        )

    def home_of(self, user: str) -> Member | None:
        """The member that was trained on them, or the named one that has their events."""
        for member in self.all:
            if user in member.users.rows and user in member.catch_up().users.rows:
                return member
        return next((m for m in self.all if self.are_named and m.live.has_user(user)), None)

    def live_users(self, start: str = "", most: int = -1) -> list[str]:
        return [user for store in self.stores for user in store.users(start, most)]
