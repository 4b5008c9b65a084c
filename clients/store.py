"""A client's private folder. Everything a client remembers is here, so it survives a restart."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from fedrec.arrays import Array, Arrays
from fedrec.data.shard import Shard
from fedrec.runs import RunFolder
from fedrec.settings import Settings
from fedrec.storage import read_arrays, write_arrays, write_json

OWNER_ONLY = 0o600
Value = TypeVar("Value")


class Store:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, RunFolder(path)
        self._derived: dict[str, Any] = {}

    def create(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)

    @cached_property
    def record(self) -> dict[str, Any]:
        return self.folder.record()

    @cached_property
    def settings(self) -> Settings:
        return self.folder.settings()

    @cached_property
    def shard(self) -> Shard:
        return Shard.from_arrays(self.read("ratings.npz"))

    def derived(self, name: str, make: Callable[[], Value]) -> Value:
        """Something that can be made again from the files, kept while this process lives."""
        if name not in self._derived:
            self._derived[name] = make()
        value: Value = self._derived[name]
        return value

    def shared(self, name: str, make: Callable[[], Value]) -> Value:
        """Like `derived`, for what is made of public files: one copy serves a whole simulation."""
        with _lock:
            if name not in _shared:
                _shared[name] = make()
            value: Value = _shared[name]
        return value

    def forget(self) -> None:
        self._derived.clear()
        with _lock:
            _shared.clear()

    def read(self, name: str) -> Arrays:
        return read_arrays(self.path / name)

    def write(self, name: str, arrays: Mapping[str, Any]) -> None:
        write_arrays(self.path / name, arrays, OWNER_ONLY)

    def write_json(self, name: str, content: Any, indent: int | None = 2) -> None:
        write_json(self.path / name, content, OWNER_ONLY, indent)

    def keep_public(self, name: str, arrays: Arrays) -> None:
        if self.record["keeps_copies"]:
            self.write(name, arrays)

    def read_public(self, name: str) -> Arrays:
        return read_arrays(self.folder.public() / name)

    def factors_before(self, scope: str, round_number: int) -> Array | None:
        """The users' factors as a round finds them.

        Those of this round or later come from an attempt that the server never counted, and go.
        The last two earlier ones stay: the server may yet repeat this round or the one before.
        """
        files = {int(path.stem): path for path in (self.path / scope).glob("[0-9]*.npz")}
        kept = sorted(number for number in files if number < round_number)[-2:]
        for number, path in files.items():
            if number not in kept:
                path.unlink()
        if not kept:
            return None
        latest = kept[-1]
        held = self._derived.pop(f"{scope}/{latest}", None)
        return read_arrays(files[latest])["factors"] if held is None else held

    def save_factors(self, scope: str, round_number: int, factors: Array) -> None:
        self.write(f"{scope}/{round_number}.npz", {"factors": factors})
        self._derived[f"{scope}/{round_number}"] = factors


_lock = threading.Lock()
_shared: dict[str, Any] = {}
_open: dict[str, dict[Path, Store]] = {}


def open_store(path: Path, session: str) -> Store:
    """A simulation sends a client many messages in one process; its files are read once."""
    with _lock:
        if session not in _open:
            _open.clear()
            _shared.clear()
        return _open.setdefault(session, {}).setdefault(path, Store(path))


def close_stores() -> None:
    with _lock:
        _open.clear()
        _shared.clear()
