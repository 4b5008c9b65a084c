"""What has happened since training: new events, item changes and forgotten users, in SQLite.

Every write is one transaction, and is on disk when it returns. Several processes may share a file.
"""

import hashlib
import json
import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fedrec.errors import FedrecError, WriteFailed
from fedrec.store.files import damaged

SCHEMA = """
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, user TEXT NOT NULL, item TEXT NOT NULL,
    value REAL NOT NULL, time REAL NOT NULL, trained INTEGER NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS events_by_user ON events (user);
CREATE TABLE IF NOT EXISTS items (item TEXT PRIMARY KEY, content TEXT NOT NULL, version INTEGER);
CREATE INDEX IF NOT EXISTS items_by_version ON items (version);
CREATE TABLE IF NOT EXISTS forgotten (salt TEXT, digest TEXT, PRIMARY KEY (salt, digest));
"""
COLUMNS = "id, user, item, value, time"
BUSY_SECONDS = 30


class Event(NamedTuple):
    id: str
    user: str
    item: str
    value: float  # a rating, or a weight
    time: float


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256(f"{salt}/{user}".encode()).hexdigest()


@dataclass
class Changes:
    """The content of a live store. A forgotten user is kept as a salted hash of their id."""

    events: list[Event] = field(default_factory=list)
    items: dict[str, dict[str, Any]] = field(default_factory=dict)
    forgotten: set[tuple[str, str]] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.events or self.items or self.forgotten)

    def forgotten_among(self, users: Iterable[str]) -> set[str]:
        salts = {salt for salt, _ in self.forgotten}
        return {u for u in users for salt in salts if (salt, _digest(salt, u)) in self.forgotten}


class LiveStore:
    """The file is made by the first write, so reading changes nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self._local = path, threading.local()

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            self._local.connection = sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None)
            self._local.connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        connection: sqlite3.Connection = self._local.connection
        return connection

    def _rows(self, query: str, *values: object) -> list[Any]:
        if not hasattr(self._local, "connection") and not self.path.exists():
            return []
        try:
            return self._connection().execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            if "no such table" in str(error):  # its first write never finished
                return []
            raise damaged(self.path, error) from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if not getattr(self._local, "ready", False):
                self.path.touch(0o600)
                self._connection().executescript(f"PRAGMA journal_mode=WAL; {SCHEMA}")
                self._local.ready = True
            with self._connection() as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise WriteFailed(f"Cannot write {self.path}: {error}. Nothing was stored.") from None

    def close(self) -> None:
        if hasattr(self._local, "connection"):
            self._local.connection.close()
        self._local = threading.local()

    def add(self, events: Iterable[Event]) -> int:
        """Returns how many were new. An id that was seen before is not stored again."""
        with self._transaction() as connection:
            query = f"INSERT OR IGNORE INTO events ({COLUMNS}) VALUES (?, ?, ?, ?, ?)"
            return connection.executemany(query, events).rowcount

    def events_of(self, user: str) -> list[Event]:
        """Those that the model was not trained on, in the order in which they came."""
        query = f"SELECT {COLUMNS} FROM events WHERE user = ? AND NOT trained ORDER BY number"
        return [Event(*row) for row in self._rows(query, user)]

    def users(self) -> list[str]:
        return [row[0] for row in self._rows("SELECT DISTINCT user FROM events WHERE NOT trained")]

    def put_item(self, item: str, changes: dict[str, Any]) -> dict[str, Any]:
        with self._transaction() as connection:
            found = connection.execute(
                "SELECT content FROM items WHERE item = ?", [item]
            ).fetchone()
            content = (json.loads(found[0]) if found else {}) | changes
            query = "INSERT OR REPLACE INTO items VALUES (?, ?, ?)"
            connection.execute(query, (item, json.dumps(content), self.version()[0] + 1))
        return content

    def items(self) -> dict[str, dict[str, Any]]:
        rows = self._rows("SELECT item, content FROM items ORDER BY item")
        return {item: json.loads(content) for item, content in rows}

    def version(self) -> tuple[int, int]:
        """The first number changes with the items, and the second when a user is forgotten."""
        rows = self._rows(
            "SELECT (SELECT max(version) FROM items), (SELECT max(rowid) FROM forgotten)"
        )
        return (rows[0][0] or 0, rows[0][1] or 0) if rows else (0, 0)

    def forget(self, user: str) -> bool:
        """Delete the user's events and remember to leave them out. Says whether there were any."""
        with self._transaction() as connection:
            found = connection.execute("SELECT salt FROM forgotten LIMIT 1").fetchone()
            salt = found[0] if found else secrets.token_hex(16)
            last = self.version()[1]
            query = "INSERT OR REPLACE INTO forgotten (rowid, salt, digest) VALUES (?, ?, ?)"
            connection.execute(query, (last + 1, salt, _digest(salt, user)))
            deleted = connection.execute("DELETE FROM events WHERE user = ?", [user]).rowcount
        try:  # old pages stay in the file and in its log until both are rewritten
            with closing(sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None)) as other:
                other.execute("VACUUM")
                if other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise sqlite3.OperationalError("it is being read")
        except sqlite3.Error as error:
            raise WriteFailed(f"Cannot clear {self.path}: {error}. Forget again.") from None
        return deleted > 0

    def has_forgotten(self, user: str) -> bool:
        return bool(
            Changes(forgotten=set(self._rows("SELECT * FROM forgotten"))).forgotten_among([user])
        )

    def changes(self, trained_only: bool = False) -> Changes:
        query = f"SELECT {COLUMNS} FROM events WHERE trained >= ? ORDER BY number"
        events = [Event(*row) for row in self._rows(query, int(trained_only))]
        return Changes(events, self.items(), set(self._rows("SELECT * FROM forgotten")))

    def take_over(self, changes: Changes, trained: bool) -> None:
        """Copy what another run's store holds and this one lacks."""
        if not changes:
            return
        gone = self.changes().forgotten - changes.forgotten
        skipped = Changes(forgotten=gone).forgotten_among({event.user for event in changes.events})
        with self._transaction() as connection:
            connection.executemany(
                f"INSERT OR IGNORE INTO events ({COLUMNS}, trained) VALUES (?, ?, ?, ?, ?, ?)",
                ((*event, trained) for event in changes.events if event.user not in skipped),
            )
            version = self.version()[0] + 1
            items = (
                (item, json.dumps(content), version) for item, content in changes.items.items()
            )
            connection.executemany("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", items)
            connection.executemany(
                "INSERT OR IGNORE INTO forgotten VALUES (?, ?)", changes.forgotten
            )


def require_text(text: str, what: str, longest: int) -> str:
    if (
        not 0 < len(text) <= longest
        or "\0" in text
        or text.encode(errors="ignore").decode() != text
    ):
        raise FedrecError(f"{what} must be 1 to {longest} characters of valid text.")
    return text
