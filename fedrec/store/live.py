"""One member's store of live data: events, item changes and forgotten users, in SQLite.

Every write is on disk when it returns. Several processes may share a store.
"""

from __future__ import annotations

import json
import os
import secrets
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from fedrec.errors import WriteFailed
from fedrec.store.connections import Connections, cause_of, unreadable, without_writing
from fedrec.store.events import Event
from fedrec.store.forgotten import Forgotten, Row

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
CREATE TABLE IF NOT EXISTS experiments (
    tag TEXT PRIMARY KEY, arms TEXT NOT NULL, last INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS beginnings (tag TEXT PRIMARY KEY, first INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS versions (items INTEGER NOT NULL, forgotten INTEGER NOT NULL);
INSERT INTO versions SELECT 0, 0 WHERE NOT EXISTS (SELECT * FROM versions);
"""
SCHEMA_VERSION = 5
FILE = "live.sqlite"
COLUMNS = "id, user, item, value, time, list_id"
# Whether a file holds some bytes. It runs as a process of its own, because closing a file that
# SQLite holds would drop all of this process's locks on it.
SEARCH = """
import sys
wanted, last = sys.stdin.buffer.read(), b""
with open(sys.argv[1], "rb") as file:
    while piece := file.read(2**22):
        if wanted in (last := last[-len(wanted):] + piece):
            sys.exit(1)
"""
ItemChanges = dict[str, dict[str, Any]]  # by item, each changed field's value
TimedChanges = list[tuple[str, str, Any, int]]  # item, field, value, and when, in nanoseconds


class Versions(NamedTuple):
    inode: int  # another one means another store, whose numbers say nothing of this one's
    items: int
    forgotten: int


class Home(Protocol):
    """The live data that a store is in."""

    folder: Path
    connections: Connections

    def require_present(self) -> None: ...

    def locked(self) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class LiveStore:
    data: Home
    place: str

    @property
    def folder(self) -> Path:
        return self.data.folder / self.place

    @cached_property
    def _file(self) -> str:
        return str(self.folder / FILE)

    def _inode(self) -> int:
        """0 while nothing has been written."""
        with suppress(FileNotFoundError):
            return os.stat(self._file).st_ino
        self.data.require_present()
        return os.stat(self._file).st_ino if os.access(self._file, os.F_OK) else 0

    def _select(self, inode: int, query: str, values: Sequence[object]) -> list[Any]:
        try:
            with self.data.connections.to(self._file, inode) as connection:
                return connection.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            if "no such table" in str(error):
                raise
            with without_writing(self._file) as connection:
                return connection.execute(query, values).fetchall()

    def rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._select(inode, query, values) if (inode := self._inode()) else []
        except sqlite3.Error as error:
            if "no such table" in str(error):  # its first write has not finished
                return []
            raise unreadable(error, self.folder / FILE) from None

    @contextmanager
    def _writing(self, outcome: str = "Nothing was stored") -> Iterator[sqlite3.Connection]:
        with self.data.locked():
            try:
                if not self._inode():
                    self.folder.mkdir(0o700, True, exist_ok=True)
                    (self.folder / FILE).touch(0o600)
                with self.data.connections.to(self._file, self._inode()) as connection:
                    if connection.execute("PRAGMA user_version").fetchone()[0] < SCHEMA_VERSION:
                        _make_tables(connection)
                    yield connection
            except (sqlite3.Error, OSError) as error:
                cause = cause_of(error, self.folder)
                raise WriteFailed(f"Cannot write {self.folder}: {cause}. {outcome}.") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def versions(self) -> Versions:
        """`items` rises when an item is changed, and `forgotten` when a user is forgotten."""
        if not (inode := self._inode()):
            return Versions(0, 0, 0)
        found = self.rows("SELECT items, forgotten FROM versions")
        return Versions(inode, *(found[0] if found else (0, 0)))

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

    def timed_items(self, since: int = 0, item: str | None = None) -> TimedChanges:
        """What has changed after that version."""
        query = "SELECT item, field, value, changed FROM items WHERE version > ?"
        rows = self.rows(f"{query} AND item = ?", since, item) if item else self.rows(query, since)
        values = json.loads(f"[{','.join(row[2] for row in rows)}]")
        return [(*row[:2], value, row[3]) for row, value in zip(rows, values, strict=True)]

    def put_timed_items(self, changes: TimedChanges) -> None:
        """Each counts only if it is later than what is stored."""
        with self.transaction() as connection:
            _put_fields(connection, ((i, f, json.dumps(v), when) for i, f, v, when in changes))

    def items(self) -> ItemChanges:
        changes = ItemChanges()
        for item, field, value, _ in self.timed_items():
            changes.setdefault(item, {})[field] = value
        return changes

    def items_among(self, ids: Sequence[str]) -> set[str]:
        query = "SELECT item FROM items WHERE item IN (SELECT value FROM json_each(?))"
        return {item for (item,) in self.rows(query, json.dumps(ids))}

    def lists_served(self, user: str) -> dict[str, int]:
        """By arm, over all experiments."""
        lists = Counter[str]()
        for arm, count in self.rows("SELECT arm, lists FROM served WHERE user = ?", user):
            lists[arm.partition(".")[0]] += count
        return dict(lists)

    def mentions(self, user: str) -> bool:
        return self.has_user(user) or bool(self.lists_served(user))

    def forgotten(self) -> Forgotten:
        return Forgotten({(s, d): when for s, d, when in self.rows("SELECT * FROM forgotten")})

    def forget(self, user: str, trained_times: Iterable[float] = ()) -> None:
        """Delete the user's events, and remember to leave them and those events out."""
        with self.transaction() as connection:
            [(salt, last)] = connection.execute("SELECT min(salt), max(forgotten) FROM forgotten")
            salt, now = salt or secrets.token_hex(16), max(time.time_ns(), (last or 0) + 1)
            query = "SELECT id, time FROM events WHERE user = ?"
            events = connection.execute(query, [user]).fetchall()
            ids = [name for name, _ in events]
            times = [*trained_times, *(moment for _, moment in events)]
            put_forgotten(connection, Forgotten.of_user(user, ids, times, salt, now))
            _delete(connection, [user])
        self._scrub([user])

    def keep_out(self, rows: Iterable[Row]) -> None:
        """A forgotten user's row that is dated ahead must not count when its time comes."""
        if found := self.forgotten().dated_ahead(rows):
            with self.transaction() as connection:
                put_forgotten(connection, found)

    def _scrub(self, users: Sequence[str]) -> None:
        """The ids of these deleted users are then in no byte of the store."""
        with self._writing("The rows are deleted, but not yet overwritten") as connection:
            _empty_log(connection)
            # SQLite zeroes what it deletes, but not a copy that an earlier move left in a page.
            search = [sys.executable, "-I", "-S", "-c", SEARCH, self._file]
            if len(users) > 1 or subprocess.run(search, input=users[0].encode()).returncode:
                connection.execute("VACUUM")
                _empty_log(connection)

    def absorb(
        self, other: LiveStore, unheard: bool = True, users: Collection[str] | None = None
    ) -> None:
        """Take in what another store holds, or with `users` only those users' part of it.

        The later change or forgetting wins, and doing it twice changes nothing. With `unheard`,
        either may hold rows of a user whom the other forgot.
        """
        if other._inode() in (0, self._inode()):
            return
        own, theirs = self.forgotten(), other.forgotten()
        gone = own.later_than(theirs).among(other._everyone()) if unheard else set()
        stale = sorted(theirs.later_than(own).among(self._everyone())) if unheard else []

        def wanted(user: str) -> bool:
            return user not in gone and (users is None or user in users)

        with self.transaction() as connection:
            _delete(connection, stale)
            put_forgotten(connection, theirs)
            put_events(connection, (event for event in other._stream() if wanted(event.user)))
            _put_fields(connection, other.rows("SELECT item, field, value, changed FROM items"))
            put_experiments(connection, other.rows("SELECT * FROM experiments"))
            connection.executemany(
                """INSERT INTO beginnings VALUES (?, ?)
                ON CONFLICT DO UPDATE SET first = min(first, excluded.first)""",
                other.rows("SELECT * FROM beginnings"),
            )
            # The larger count, not the sum: one store is often a copy of the other.
            connection.executemany(
                """INSERT INTO served VALUES (?, ?, ?)
                ON CONFLICT DO UPDATE SET lists = max(lists, excluded.lists)""",
                (row for row in other.rows("SELECT * FROM served") if wanted(row[0])),
            )
        if stale:
            self._scrub(stale)

    def _everyone(self) -> list[str]:
        return [*self.users(), *(user for (user,) in self.rows("SELECT DISTINCT user FROM served"))]

    def _stream(self) -> Iterator[Event]:
        query = f"SELECT number, {COLUMNS} FROM events WHERE number > ? ORDER BY number LIMIT 50000"
        last = 0
        while rows := self.rows(query, last):
            last = rows[-1][0]
            yield from (Event(*row[1:]) for row in rows)


def forgotten_in(stores: Iterable[LiveStore]) -> Forgotten:
    forgotten = Forgotten()
    for store in stores:
        forgotten |= store.forgotten().later_than(forgotten)
    return forgotten


def _make_tables(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    with connection:
        connection.executescript(f"BEGIN; {SCHEMA} PRAGMA user_version={SCHEMA_VERSION}")


def put_experiments(connection: sqlite3.Connection, rows: Iterable[Sequence[Any]]) -> None:
    """Each one's tag, its arms, and when a list of it was last served."""
    query = """INSERT INTO experiments VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET last = max(last, excluded.last)"""
    connection.executemany(query, rows)


def put_serving(connection: sqlite3.Connection, tag: str, arms: str, now: int) -> None:
    """An experiment is being served. One that an earlier release began gets no beginning."""
    query = "INSERT INTO beginnings SELECT ?, ? WHERE ? NOT IN (SELECT tag FROM experiments)"
    connection.execute(query, (tag, now, tag))
    put_experiments(connection, [(tag, arms, now)])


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
