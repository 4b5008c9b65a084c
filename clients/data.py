"""A client's data for a new run: its files, with what has happened live since they were made."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from clients.context import by_session
from clients.node import Node
from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Catalogue
from fedrec.data.dataset import Dataset, Simulation, Update, products_in, read_dataset
from fedrec.data.features import Features
from fedrec.data.interactions import Interactions, joined
from fedrec.data.overlap import held_already
from fedrec.data.readers.features import read_features
from fedrec.data.split import Window
from fedrec.errors import FedrecError
from fedrec.evaluation.facts import EARLIEST
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.events import Event
from fedrec.store.forgotten import Forgotten, earliest
from fedrec.store.lineage import live_data, owners, require_same_members
from fedrec.store.live import ItemChanges, LiveStore, forgotten_in
from fedrec.store.live_data import OWNER, LiveData
from fedrec.store.run import RunFolder
from fedrec.store.trained_events import TrainedEvents, event_keys

log = logging.getLogger("fedrec")


@dataclass
class Live:
    """What some stores held when training read them."""

    events: list[Event] = field(default_factory=list)
    items: ItemChanges = field(default_factory=dict)
    forgotten: Forgotten = field(default_factory=Forgotten)
    moments: list[int] = field(default_factory=list)  # of all those forgettings
    stores: list[LiveStore] = field(default_factory=list)  # that hold them

    def __bool__(self) -> bool:
        return bool(self.events or self.items or self.forgotten)

    @classmethod
    def of(cls, stores: list[LiveStore]) -> "Live":
        """Stores of runs that were never joined may hold events of a user whom another forgot."""
        live, events = cls(), dict[tuple[str, str], Event]()
        live.hear(stores)  # first: a later forgetting must count
        for store in stores:
            found, unheard = store.events(), live.forgotten.later_than(store.forgotten())
            gone = unheard.among({event.user for event in found})
            events |= {event[:2]: event for event in found if event.user not in gone}
            live.items |= store.items()
        return replace(live, events=list(events.values()))

    def hear(self, stores: list[LiveStore]) -> None:
        self.forgotten, self.stores = forgotten_in(stores), stores
        self.moments = [when for store in stores for when in store.forgotten().values()]


@dataclass
class Loaded:
    dataset: Dataset
    live: Live
    earlier: list[RunFolder]  # the runs whose live data this one shares, oldest first
    simulation: Simulation | None = None
    products: Catalogue = field(default_factory=Catalogue.empty)  # as a node's files describe them
    misfit: tuple[int, ...] = ()  # of a masked node, as `MISFIT` sums it
    features: Features | None = None  # of its users

    def earlier_store(self, client: int) -> ClientStore | None:
        """This member's folder in the latest run that this one follows."""
        names = self.simulation.names if self.simulation else []
        return earlier_store(self.earlier, names[client] if names else None)

    def only_live(self, users: list[str] | None = None) -> set[str]:
        """The items that live events have, but not the export: of these users, or of all."""
        live, exported = set[str](), set[str]()
        for rows in (self.dataset.train, self.dataset.test) if self.live.events else ():
            own = np.ones(len(rows), bool) if users is None else rows.marks_of(set(users))
            is_live = np.zeros(len(rows), bool) if rows.live is None else rows.live >= 0
            for found, marks in ((live, own & is_live), (exported, own & ~is_live)):
                found.update(rows.item_ids[n] for n in np.unique(rows.items[marks]).tolist())
        return live - exported

    def trained_events(self, users: list[str]) -> TrainedEvents:
        """These users' events that training has. Held-out ones stay live, so that a user's history
        still has them."""
        own, held = set(users), self.dataset.test.live
        live = set() if held is None else set(held.tolist())
        ids = (
            event.id
            for place, event in enumerate(self.live.events)
            if event.user in own and place not in live
        )
        return TrainedEvents(event_keys(ids), np.array(self.live.moments, np.int64))


def earlier_store(earlier: list[RunFolder], name: str | None) -> ClientStore | None:
    """Numbered clients and a node are one owner, and have no name."""
    for run in reversed(earlier):
        for client, own in zip(run.clients(), owners(run), strict=True):
            if own == (name or OWNER) and client.has("metrics"):
                return ClientStore(client)
    return None


def _with_earlier_titles(products: Catalogue, earlier: ClientStore | None) -> Catalogue:
    """A product that has left the member's files is still in its users' histories."""
    return products.titled_from(earlier.catalogue()) if earlier else products


def _has_begun(run: RunFolder) -> bool:
    return run.has("run") and any(client.has("run") for client in run.clients())


def _as_it_began(run: RunFolder) -> Live:
    """A run that has begun keeps to the events that it began with."""
    data = live_data(run)
    live = Live()
    live.hear(data.stores())
    live.events = [event for store in data.stores() for event in store.events()]
    marks = sum(
        TrainedEvents.of(ClientStore(client)).marks(live.events) for client in run.clients()
    )
    return replace(live, events=[live.events[n] for n in np.flatnonzero(marks)])


def _next_places(new: Interactions, data: Interactions) -> Array:
    """Where times are only places in each user's sequence, live events take the next ones."""
    assert new.times is not None and data.times is not None
    np.maximum.at(latest := np.zeros(len(data.user_ids)), data.users, data.times)
    last, places = dict(zip(data.user_ids, latest.tolist(), strict=True)), np.empty(len(new))
    for row in np.argsort(new.times, kind="stable").tolist():
        user = new.user_ids[new.users[row]]
        places[row] = last[user] = last.get(user, 0) + 1
    return places


def _update(live: Live) -> Update | None:
    def update(data: Interactions, is_training: bool) -> Interactions:
        gone = live.forgotten.among(data.user_ids)
        keep = ~data.marks_of(gone)
        if data.times is not None:
            local = data.local_marks
            theirs = [
                (data.user_ids[data.users[n]], earliest(data.times[n], local[n]))
                for n in np.flatnonzero(~keep)
            ]
            keep[~keep] = np.logical_not(live.forgotten.erased(theirs))
            for store in live.stores:
                store.keep_out(theirs)
        data = data.where(keep)
        if not (is_training and live.events):
            return data
        _, users, items, values, times, _ = map(list, zip(*live.events, strict=True))
        rows: Array = np.arange(len(users))
        new = Interactions(
            users, items, rows, rows, np.array(values), np.array(times), data.is_events
        )
        known, doubtful = held_already(new := replace(new, live=rows), data)
        if doubtful and data.is_events:
            note = (
                f"{doubtful:,} live event(s) have a user and item that the data has too, at no "
                "time that matches. If the export holds the live events, these count twice: export "
                "with the times that the events were sent with."
            )
            new = replace(new, notes=[note])
        taken = f"{np.sum(~known):,} live event(s); {known.sum():,} more were in the data already"
        log.info(
            "Took in %s. Left out what %d user(s) had before they were forgotten.", taken, len(gone)
        )
        if data.times is not None and 0 < data.times.max(initial=0) <= EARLIEST:
            new = replace(new, times=_next_places(new, data))
        return joined([data, new.where(~known)])

    return update if live.events or live.forgotten else None


def _note_missing_users(dataset: Dataset, earlier: RunFolder) -> None:
    before = {user for client in earlier.clients() for user in ClientStore(client).user_ids()}
    missing = before.difference(dataset.train.user_ids, dataset.test.user_ids)
    if len(missing) > len(before) / 2:
        dataset.notes.append(
            f"{len(missing):,} of the {len(before):,} users of {earlier.path} are not in this "
            "data, so the new run will not know them. --init-from takes the weights, not the old "
            "rows: give the old and the new rows together."
        )


def _live_of_members(data: LiveData, simulation: Simulation) -> Live:
    """Each named member's events, of the users who are its own."""
    live, homes = Live(), simulation.given_homes
    live.hear(data.stores())  # an absent member's forgotten users stay forgotten
    for client, name in enumerate(simulation.names):
        events = data.store(name).events()
        own = [event for event in events if homes.setdefault(event.user, client) == client]
        if len(own) < len(events):
            simulation.notes.append(
                f"{len(events) - len(own):,} live event(s) of {name} are of users whom the data "
                "gives to another member. They stay in its store, and are not used."
            )
        live.events += own
        if simulation.products:  # a title that was given live is matched too
            products = simulation.products[client]
            simulation.products[client] = products.edited(data.store(name).items(), add=True)
    return live


def _following(earlier: RunFolder, simulation: Simulation) -> Live:
    """The live data that a new run takes in. Its users stay with their client."""
    require_same_members(earlier, simulation.names, simulation.settings.prefix_users)
    data, before, settings = live_data(earlier), earlier.settings(), simulation.settings
    if earlier.has_named_members != bool(simulation.names):
        simulation.notes.append(
            f"{earlier.path} has another kind of clients, so the two runs will share no live data."
        )
    if simulation.names:
        absent = [name for name in owners(earlier) if name and name not in simulation.names]
        if absent:
            simulation.notes.append(f"Absent: {', '.join(absent)}. Their live data waits.")
        return _live_of_members(data, simulation)
    if (before.clients, before.partition) == (settings.clients, settings.partition):
        for number, client in enumerate(earlier.clients()):
            if client.has("run") and not earlier.has_named_members:
                simulation.given_homes |= dict.fromkeys(ClientStore(client).user_ids(), number)
    return Live.of(data.stores())


def _keep_what_was_settled(simulation: Simulation, earlier: list[RunFolder]) -> None:
    for client, name in enumerate(simulation.names if simulation.products else [None]):
        store = earlier_store(earlier, name)
        if simulation.products:
            simulation.products[client] = _with_earlier_titles(simulation.products[client], store)
        if name is None and earlier:  # its members, if it names any, have one scale
            store = next(map(ClientStore, earlier[0].clients()), None)
        if store and simulation.settings.live_from and store.settings.feedback == "ratings":
            simulation.scales[client] = store.scale()


def _user_features(
    settings: Settings, dataset: Dataset, in_file: list[str] | None = None
) -> Features | None:
    """A node checks it against all users `in_file`, whom no setting of the server's changes."""
    if not settings.user_features:
        return None
    users = {*dataset.train.user_ids, *dataset.test.user_ids}
    features = read_features(settings.user_features, "user", settings, in_file or sorted(users))
    if lacking := len(users.difference(features.ids)):
        dataset.notes.append(
            f"{lacking:,} of {len(users):,} users have no features, and get zeros."
        )
    return features


def load_simulation(settings: Settings, run: RunFolder, session: str) -> Loaded:
    """The clients that share a process share one copy of the data."""

    def load() -> Loaded:
        served = None if run.has("metrics") else settings.live_from or settings.init_from
        earlier = [RunFolder(Path(served)).whole()] if served else []
        simulation, live = Simulation(settings), Live()
        if _has_begun(run) and all(client.has("run") for client in run.clients()):
            live = _as_it_began(run)
            for number, client in enumerate(run.clients() if simulation.names else ()):
                simulation.given_homes |= dict.fromkeys(ClientStore(client).user_ids(), number)
        elif earlier:
            live = _following(earlier[0], simulation)
        simulation.update = _update(live)
        _keep_what_was_settled(simulation, earlier)
        feedback = simulation.dataset.train.feedback
        if earlier and live.events and earlier[0].settings().feedback != feedback:
            raise FedrecError(
                f"The live data of {served} holds {earlier[0].settings().feedback}, and this data "
                f"{feedback}. Give --feedback, or leave that run out."
            )
        if settings.init_from and not run.has("run"):
            _note_missing_users(simulation.dataset, RunFolder(Path(settings.init_from)))
        if features := _user_features(settings, simulation.dataset):
            has_all = _has_begun(run) and all(client.has("run") for client in run.clients())
            first = [RunFolder(Path(settings.init_from)).whole()] if settings.init_from else []
            stores = (
                ClientStore(c) for each in ([run] if has_all else first) for c in each.clients()
            )
            before = [store.read("features") for store in stores if store.has("features")]
            features = features.numbered(before, simulation.dataset.train.user_ids)
        return Loaded(simulation.dataset, live, earlier, simulation, features=features)

    return by_session.get(session, "simulation", load)


def release_simulation() -> None:
    """Once all clients have joined, each has its own rows, and the whole is of no more use."""
    by_session.drop("simulation")


class UnusableFile(FedrecError):
    """A node's own file cannot be read, or holds another kind of data than the run needs."""


def own_rows(node: Node, settings: Settings) -> Interactions:
    own, kind = node.own_settings(settings), settings.feedback
    try:
        data = read_dataset(own.dataset, own)
    except FedrecError as error:
        raise UnusableFile(str(error)) from None
    if kind and data.feedback != kind:
        raise UnusableFile(f"{own.dataset} holds {data.feedback}, and the run needs {kind}.")
    return data


def load_node(
    node: Node, settings: Settings, run: RunFolder, window: Window | None = None
) -> Loaded:
    """A node takes in the live data of all its earlier runs.

    Nothing is cached: rows that were split by one request must never stand in for another's.
    """
    data = own_rows(node, settings)
    earlier = [each for each in node.home.runs() if each.settings().feedback == data.feedback]
    stores = {s.folder.resolve(): s for each in earlier for s in live_data(each).stores()}
    live = _as_it_began(run) if _has_begun(run) else Live.of(list(stores.values()))
    own = node.own_settings(settings)
    dataset = Dataset.of(data, own, _update(live), window)
    if settings.init_from:
        before = node.home.run(Path(settings.init_from).name)
        if before.has("run"):
            _note_missing_users(dataset, before)
    products = _with_earlier_titles(
        products_in(own.dataset, data, own), earlier_store(earlier, None)
    )
    if settings.user_features and not own.user_features:
        raise UnusableFile(
            'The run reads features of users. Add "user-features-path" to node.json.'
        )
    try:
        features = _user_features(own, dataset, data.user_ids)
    except FedrecError as error:
        raise UnusableFile(str(error)) from None
    return Loaded(dataset, live, earlier, products=products, features=features)
