"""SQLite connections to the live stores, and the true cause when one fails."""

import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from fedrec.errors import FedrecError
from fedrec.store.files import damaged

OLDEST_SQLITE = (3, 35)  # for RETURNING
BUSY_SECONDS = 30
MOST_IDLE = 48  # each holds three file descriptors
NEARLY_FULL = 2**20


class Connections:
    """A few stay open for any thread to use. They go by their file's inode, so a store that has
    moved keeps them, and one that was replaced does not."""

    def __init__(self) -> None:
        require_recent_sqlite()
        self._idle: list[tuple[int, sqlite3.Connection]] = []
        self._lock = threading.Lock()

    def _take(self, inode: int) -> sqlite3.Connection | None:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == inode:
                    return self._idle.pop(place)[1]
        return None

    @contextmanager
    def to(self, file: str, inode: int) -> Iterator[sqlite3.Connection]:
        connection = self._take(inode) or _opened(file)
        try:
            yield connection
        finally:
            with self._lock:
                self._idle.append((inode, connection))
                if len(self._idle) > MOST_IDLE:
                    self._idle.pop(0)[1].close()


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise FedrecError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and live data needs 3.35 or later. "
            "Install a newer Python."
        )


def _opened(file: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{Path(file).absolute().as_uri()}?mode=rw",
        BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    try:
        # On macOS only fullfsync reaches the disk.
        connection.executescript(
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON"
        )
    except sqlite3.Error:
        connection.close()
        raise
    return connection


@contextmanager
def without_writing(file: str) -> Iterator[sqlite3.Connection]:
    """For a full or read-only disk, on which SQLite cannot make the index of its log."""
    mode = "mode=ro&vfs=unix-none" if os.path.exists(f"{file}-wal") else "immutable=1"
    with closing(sqlite3.connect(f"{Path(file).absolute().as_uri()}?{mode}", uri=True)) as opened:
        opened.execute("PRAGMA locking_mode=EXCLUSIVE")  # which keeps that index in memory
        yield opened


def cause_of(error: Any, folder: Path) -> str:
    """SQLite says "unable to open" or "I/O error" for causes that it does not tell apart."""
    try:
        for handle in [os.open(os.devnull, os.O_RDONLY), *os.pipe()]:
            os.close(handle)
        if folder.exists() and shutil.disk_usage(folder).free < NEARLY_FULL:
            return "the disk is full"
    except OSError as found:
        error = found
    return str(getattr(error, "strerror", None) or error).lower()


def unreadable(error: sqlite3.Error, file: Path) -> FedrecError:
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(file, error)
    return FedrecError(f"Cannot read {file}: {cause_of(error, file.parent)}.")
