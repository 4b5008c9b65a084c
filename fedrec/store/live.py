"""A member's live data: events, item changes and forgotten users, in SQLite.

Every write is on disk when it returns. Several processes may share a store. They write and
checkpoint under one file lock, since SQLite before 3.51.3 can corrupt a file if those two race.
"""

import fcntl
import hashlib
import json
import os
import secrets
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fedrec.errors import WriteFailed
from fedrec.store.files import damaged

SCHEMA = """
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, user TEXT NOT NULL, item TEXT NOT NULL,
    value REAL NOT NULL, time REAL NOT NULL, list_id TEXT);
CREATE INDEX IF NOT EXISTS events_by_user ON events (user);
CREATE TABLE IF NOT EXISTS items (
    item TEXT, field TEXT, value TEXT NOT NULL, changed INTEGER NOT NULL, version INTEGER NOT NULL,
    PRIMARY KEY (item, field)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS forgotten (
    salt TEXT, digest TEXT, forgotten INTEGER NOT NULL, PRIMARY KEY (salt, digest));
CREATE TABLE IF NOT EXISTS served (
    user TEXT, arm TEXT, lists INTEGER NOT NULL, PRIMARY KEY (user, arm)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS versions (items INTEGER NOT NULL, forgotten INTEGER NOT NULL);
INSERT INTO versions SELECT 0, 0 WHERE NOT EXISTS (SELECT * FROM versions);
"""
FILE, MOVING = "live.sqlite", ".live.moving"
COLUMNS = "id, user, item, value, time, list_id"
BUSY_SECONDS = 30
ItemChanges = dict[str, dict[str, Any]]  # by item, each changed field's value


class Event(NamedTuple):
    id: str
    user: str
    item: str
    value: float  # a rating, or a weight
    time: float
    list_id: str | None = None  # of the list that led to it


class Forgotten(dict[tuple[str, str], int]):
    """By salt and salted hash of a user's id: when they were last forgotten, in nanoseconds."""

    def among(self, users: Iterable[str]) -> set[str]:
        salts = {salt for salt, _ in self}
        return (
            {u for u in users for salt in salts if (salt, _digest(salt, u)) in self}
            if self
            else set()
        )

    def later_than(self, other: "Forgotten") -> "Forgotten":
        return Forgotten({key: when for key, when in self.items() if when > other.get(key, -1)})

    def unless_in(self, known: Iterable[int]) -> "Forgotten":
        moments = set(known)
        return Forgotten({key: when for key, when in self.items() if when not in moments})


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256(f"{salt}/{user}".encode()).hexdigest()


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Waits its turn, between threads as between processes."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


class LiveStore:
    """`folder` is made by the first write, so reading changes nothing. It may be a link."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._local = folder, threading.local()
        # While a store moves out of its run, only the second name leads to it.
        self._names = [str(each / FILE) for each in (folder, folder.with_name(MOVING), folder)]
        self.is_frozen = False
        self._copy: tempfile.TemporaryDirectory[str] | None = None

    def frozen(self) -> "LiveStore":
        """For a stand-in whose writes would be lost."""
        self.is_frozen = True
        return self

    @property
    def file(self) -> str | None:
        return next((name for name in self._names if os.access(name, os.F_OK)), None)

    def _connection(self, file: str) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(file, BUSY_SECONDS, isolation_level=None)
            try:
                connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
                connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
            except sqlite3.OperationalError:
                if os.access(Path(file).parent, os.W_OK):
                    raise
                connection = sqlite3.connect(self._readable_copy(file), isolation_level=None)
            self._local.connection = connection
        made: sqlite3.Connection = self._local.connection
        return made

    def _readable_copy(self, file: str) -> Path:
        """Even to read, SQLite needs to make a file beside its log."""
        if self._copy is None:
            copy = tempfile.TemporaryDirectory()
            for part in Path(file).parent.glob(f"{FILE}*"):
                shutil.copyfile(part, Path(copy.name, part.name))
            self._copy = copy
        return Path(self._copy.name, FILE)

    def rows(self, query: str, *values: object) -> list[Any]:
        file = "" if hasattr(self._local, "connection") else self.file
        try:
            return [] if file is None else self._connection(file).execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            if "no such table" in str(error):  # its first write has not finished
                return []
            raise damaged(self.folder / FILE, error) from None

    @contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        with ExitStack() as stack:
            try:
                if self.is_frozen:
                    raise OSError("the run's disk is read-only")
                with folder_lock(self.folder.parent):  # not while the store is being moved
                    if (moving := self.folder.with_name(MOVING)).exists():
                        moving.replace(self.folder)
                    if self.folder.is_symlink() and not self.folder.exists():
                        raise WriteFailed(missing_store(self.folder))
                    self.folder.mkdir(0o700, exist_ok=True)
                    stack.enter_context(folder_lock(self.folder))
                if not getattr(self._local, "ready", False):
                    # Opening a file that SQLite holds, and closing it, would drop SQLite's locks.
                    with suppress(FileExistsError):
                        (self.folder / FILE).touch(0o600, exist_ok=False)
                    connection = self._connection(self._names[0])
                    if self._copy:
                        raise sqlite3.OperationalError("its disk is read-only")
                    connection.executescript(f"PRAGMA journal_mode=WAL; BEGIN; {SCHEMA} COMMIT")
                    self._local.ready = True
                yield self._local.connection
            except (sqlite3.Error, OSError) as error:
                self.close()
                raise WriteFailed(
                    f"Cannot write {self.folder}: {error}. Nothing was stored."
                ) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._locked() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        """This thread's connection."""
        if hasattr(self._local, "connection"):
            self._local.connection.close()
        self._local.__dict__.clear()

    def versions(self) -> tuple[int, int]:
        """The first number changes with the items, and the second when a user is forgotten."""
        return next(iter(self.rows("SELECT items, forgotten FROM versions")), (0, 0))

    def events(self) -> list[Event]:
        return list(map(Event._make, self.rows(f"SELECT {COLUMNS} FROM events ORDER BY number")))

    def events_of(self, user: str) -> list[Event]:
        """In the order in which they came."""
        query = f"SELECT {COLUMNS} FROM events WHERE user = ? ORDER BY number"
        return list(map(Event._make, self.rows(query, user)))

    def events_with(self, ids: Sequence[str]) -> list[Event]:
        query = f"SELECT {COLUMNS} FROM events WHERE id IN (SELECT value FROM json_each(?))"
        return list(map(Event._make, self.rows(query, json.dumps(ids))))

    def has_user(self, user: str) -> bool:
        return bool(self.rows("SELECT 1 FROM events WHERE user = ? LIMIT 1", user))

    def users(self, start: str = "", most: int = -1) -> list[str]:
        query = "SELECT DISTINCT user FROM events WHERE user >= ? ORDER BY user LIMIT ?"
        return [user for (user,) in self.rows(query, start, most) if user.startswith(start)]

    def items(self, since: int = 0, item: str | None = None) -> ItemChanges:
        """What has changed after that version."""
        query = "SELECT item, field, value FROM items WHERE version > ?" + " AND item = ?" * bool(
            item
        )
        rows, changes = self.rows(query, since, *([item] if item else [])), ItemChanges()
        values = json.loads(f"[{','.join(row[2] for row in rows)}]")
        for (name, field, _), value in zip(rows, values, strict=True):
            changes.setdefault(name, {})[field] = value
        return changes

    def items_among(self, ids: Sequence[str]) -> set[str]:
        query = "SELECT item FROM items WHERE item IN (SELECT value FROM json_each(?))"
        return {item for (item,) in self.rows(query, json.dumps(ids))}

    def lists_served(self, user: str) -> dict[str, int]:
        return dict(self.rows("SELECT arm, lists FROM served WHERE user = ?", user))

    def mentions(self, user: str) -> bool:
        return self.has_user(user) or bool(self.lists_served(user))

    def forgotten(self) -> Forgotten:
        return Forgotten({(s, d): when for s, d, when in self.rows("SELECT * FROM forgotten")})

    def forget(self, user: str) -> None:
        """Delete the user's events, and remember to leave them out."""
        with self.transaction() as connection:
            [(salt, last)] = connection.execute("SELECT min(salt), max(forgotten) FROM forgotten")
            salt, now = salt or secrets.token_hex(16), max(time.time_ns(), (last or 0) + 1)
            put_forgotten(connection, Forgotten({(salt, _digest(salt, user)): now}))
            _delete(connection, [user])
        self._scrub([user])

    def erase(self, users: Sequence[str]) -> None:
        with self.transaction() as connection:
            _delete(connection, users)
        self._scrub(users)

    def _scrub(self, users: Sequence[str]) -> None:
        """The ids of these deleted users are then in no byte of the store."""
        with self._locked() as connection:
            _empty_log(connection)
            # SQLite zeroes what it deletes, but not a copy that an earlier move left in a page.
            if len(users) > 1 or users[0].encode() in connection.serialize():
                connection.execute("VACUUM")
                _empty_log(connection)

    def absorb(self, other: "LiveStore") -> None:
        """Take in all that another store holds. The later change or forgetting wins."""
        own, theirs, events = self.forgotten(), other.forgotten(), other.events()
        gone = own.later_than(theirs).among({event.user for event in events})
        if stale := theirs.later_than(own).among(self.users()):
            self.erase(sorted(stale))
        with self.transaction() as connection:
            put_events(connection, (event for event in events if event.user not in gone))
            put_forgotten(connection, theirs)
            served = other.rows("SELECT * FROM served")
            gone = own.later_than(theirs).among(row[0] for row in served)
            put_served(connection, (row for row in served if row[0] not in gone))
            _put_fields(connection, other.rows("SELECT item, field, value, changed FROM items"))


def missing_store(link: Path) -> str:
    return (
        f"{link} leads to {os.readlink(link)}, which is missing. That folder holds this run's live "
        "events, items and forgotten users. Bring it back, or delete the link to do without."
    )


def _delete(connection: sqlite3.Connection, users: Sequence[str]) -> None:
    for table in ("events", "served"):
        connection.executemany(f"DELETE FROM {table} WHERE user = ?", zip(users))


def put_served(connection: sqlite3.Connection, counts: Iterable[Sequence[Any]]) -> None:
    """Add so many lists, for each user and arm."""
    query = """INSERT INTO served VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET lists = lists + excluded.lists"""
    connection.executemany(query, counts)


def _empty_log(connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise sqlite3.OperationalError("it is being read")


def put_events(connection: sqlite3.Connection, events: Iterable[Event]) -> int:
    query = f"INSERT OR IGNORE INTO events ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
    return connection.executemany(query, events).rowcount


def put_forgotten(connection: sqlite3.Connection, forgotten: Forgotten) -> None:
    connection.execute("UPDATE versions SET forgotten = forgotten + 1")
    query = """INSERT INTO forgotten VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET forgotten = max(forgotten, excluded.forgotten)"""
    connection.executemany(query, ((*key, when) for key, when in forgotten.items()))


def _put_fields(
    connection: sqlite3.Connection, rows: Iterable[Sequence[Any]], always: bool = False
) -> None:
    [(version,)] = connection.execute("UPDATE versions SET items = items + 1 RETURNING items")
    query = f"""INSERT INTO items VALUES (?, ?, ?, ?, {version:d}) ON CONFLICT DO UPDATE
        SET value = excluded.value, changed = excluded.changed, version = excluded.version
        WHERE {always:d} OR excluded.changed > changed"""
    connection.executemany(query, rows)


def put_items(connection: sqlite3.Connection, changes: ItemChanges, now: int) -> None:
    plain = {True: "true", False: "false"}
    rows = (
        (item, field, plain[value] if isinstance(value, bool) else json.dumps(value), now)
        for item, change in changes.items()
        for field, value in (change or {"listed": True}).items()
    )
    _put_fields(connection, rows, always=True)
