"""Live data belongs to a member, and outlives its runs.

A member's store begins inside its folder of a run. When a later run follows that one, the store
moves to `live-data` beside the runs, and each holds a link to it. A change of model then copies
nothing. Each run records which events and forgettings its training has taken in.
"""

import json
import logging
import os
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError
from fedrec.store import live
from fedrec.store.batches import finish_pending
from fedrec.store.client import ClientStore
from fedrec.store.files import damaged
from fedrec.store.live import Event, Forgotten, LiveStore, folder_lock
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")
SHARED, OWN, FORMER = "live-data", "live", "former"
_copies: list[tempfile.TemporaryDirectory[str]] = []  # of read-only stores of format 2


def event_keys(ids: Iterable[str]) -> Array:
    return np.frombuffer(b"".join(blake2b(i.encode(), digest_size=8).digest() for i in ids), "<u8")


@dataclass(frozen=True)
class Taken:
    """What of a member's live data is in its training rows already."""

    events: Array  # sorted keys
    forgettings: Array  # their moments

    @classmethod
    def of(cls, store: ClientStore | None) -> "Taken":
        if not store or not store.has("taken"):
            return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64))
        return cls(**store.read("taken"))

    def write(self, store: ClientStore) -> None:
        store.write("taken", {"events": np.sort(self.events), "forgettings": self.forgettings})

    def marks(self, events: Sequence[Event]) -> Array:
        if not len(self.events):
            return np.zeros(len(events), bool)
        keys = event_keys(event.id for event in events)
        return np.asarray(self.events.take(np.searchsorted(self.events, keys), mode="clip") == keys)


def store_of(client: RunFolder) -> LiveStore:
    return LiveStore(client.path / OWN)


def open_stores(run: RunFolder) -> tuple[list[LiveStore], list[LiveStore]]:
    """The stores of the run's clients on this machine, and those of clients that it has no more."""
    whole, clients = run.whole(), run.clients()
    stores = {client.path.resolve(): store_of(client) for client in whole.clients()}
    old = whole.path / ("" if "client" in whole.record() else "clients") / live.FILE
    if old.exists():
        stores = dict(zip(stores, _migrated(old, whole.clients()), strict=True))
    own = [stores[client.path.resolve()] for client in clients]
    for store in own:
        if store.folder.is_symlink() and not store.folder.exists():
            log.warning(live.missing_store(store.folder))
        finish_pending(store)
    return own, [LiveStore(each / OWN) for each in sorted(run.path.glob(f"clients/{FORMER}/*"))]


def _migrated(old: Path, clients: list[RunFolder]) -> list[LiveStore]:
    """Format 2 had one file for all clients. Each gets its part; cut short, this is done again."""
    if not os.access(old.parent, os.W_OK):
        _copies.append(copy := tempfile.TemporaryDirectory())
        for part in old.parent.glob(f"{live.FILE}*"):
            shutil.copyfile(part, Path(copy.name, part.name))
        stores = [LiveStore(Path(copy.name, str(n))) for n in range(len(clients))]
        _split(Path(copy.name, live.FILE), clients, stores, in_place=False)
        return [store.frozen() for store in stores]
    stores = [store_of(client) for client in clients]
    with RunFolder(old.parent).waiting_lock(".migrating"):
        if old.exists():
            _split(old, clients, stores, in_place=True)
            for part in sorted(old.parent.glob(f"{live.FILE}*")):
                part.unlink()
    return stores


def _split(old: Path, clients: list[RunFolder], stores: list[LiveStore], in_place: bool) -> None:
    try:
        with closing(sqlite3.connect(old)) as connection:
            if not connection.execute("SELECT * FROM sqlite_master").fetchall():
                return
            queries = (
                "id, user, item, value, time, trained FROM events ORDER BY number",
                "item, content FROM items",
                "salt, digest FROM forgotten",
            )
            events, items, hashes = (connection.execute(f"SELECT {q}").fetchall() for q in queries)
    except sqlite3.DatabaseError as error:
        raise damaged(old, error) from None
    users = [ClientStore(client).user_ids() for client in clients]
    homes = {user: n for n, each in enumerate(users) for user in each}
    # Its forgetting had cleared the run's files. Whoever is in them now has come back since.
    forgotten = Forgotten({tuple(key): int(key[1][:14], 16) for key in hashes})
    moments = np.array(list(forgotten.values()), np.int64)
    for number, (client, store) in enumerate(zip(clients, stores, strict=True)):
        own = [row for row in events if homes.get(row[1], 0) == number]
        with store.transaction() as connection:
            live.put_events(connection, (Event(*row[:5]) for row in own if in_place or not row[5]))
            live.put_items(connection, {item: json.loads(each) for item, each in items}, now=0)
            live.put_forgotten(connection, forgotten if in_place else Forgotten())
        if in_place:
            Taken(event_keys(row[0] for row in own if row[5]), moments).write(ClientStore(client))


def _link(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent.resolve()))


def _moved_out(store: LiveStore, runs: Path) -> Path:
    """Open connections go on working: their files are the same, and the old path leads to them."""
    folder, moving = store.folder, store.folder.with_name(live.MOVING)
    with folder_lock(folder.parent):
        if moving.exists():
            moving.replace(folder)
        if not folder.is_symlink():
            folder.mkdir(0o700, exist_ok=True)
            (target := runs / SHARED / secrets.token_hex(8)).parent.mkdir(exist_ok=True)
            with folder_lock(folder):
                _link(moving, target)
                folder.rename(target)
                moving.replace(folder)
    return folder.resolve()


def share(earlier: LiveStore, later: LiveStore, runs: Path) -> None:
    """From now on the two are one store, kept under `runs`, with all that either held."""
    if later.folder.resolve() == earlier.folder.resolve():
        return
    if earlier.folder.is_symlink() and not earlier.folder.exists():
        raise FedrecError(live.missing_store(earlier.folder))
    try:
        target = None if earlier.is_frozen else _moved_out(earlier, runs)
    except OSError:
        target = None
    if target is None:
        log.warning("%s cannot be moved, so its live data was copied as it is now.", earlier.folder)
        later.absorb(earlier)
        return
    if later.file:
        earlier.absorb(later)
    later.close()
    later.folder.parent.mkdir(parents=True, exist_ok=True)
    with folder_lock(later.folder.parent):
        if later.folder.is_dir() and not later.folder.is_symlink():
            shutil.rmtree(later.folder)
        _link(later.folder, target)


def counterparts(earlier: Sequence[str], later: Sequence[str]) -> list[int | None]:
    """For each earlier member, by the members' names, its place among the later ones."""
    if len(earlier) == len(later) and not set(earlier) & set(later):  # files named by their date
        return list(range(len(later)))
    return [later.index(name) if name in later else None for name in earlier]


def follow(earlier: RunFolder, later: RunFolder) -> None:
    """Give each member of the later run the store that it has in the earlier one."""
    (own, former), runs = open_stores(earlier), earlier.whole().path.resolve().parent
    clients, places = later.clients(), counterparts(earlier.member_names(), later.member_names())
    # A named member that has left takes its data along. A mere share of one dataset does not.
    named = earlier.has_named_members and later.has_named_members
    later_own, later_former = open_stores(later)
    shared = {store.folder.resolve() for store in later_own + later_former}
    for store, place in zip(own + former, [*places, *[None] * len(former)], strict=True):
        if store.folder.resolve() in shared:
            continue
        if place is not None:
            share(store, store_of(clients[place]), runs)
        elif not named and "client" not in later.record():
            (folder := later.path / "clients" / FORMER / secrets.token_hex(8)).mkdir(0o700, True)
            share(store, LiveStore(folder / OWN), runs)
