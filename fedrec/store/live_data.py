"""A run's live data: one folder, with one store for each named member.

Numbered clients and a node are one owner. Their store has the name "", and lies at the top.
"""

import hashlib
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from fedrec.errors import FedrecError, WriteFailed
from fedrec.store.connections import Connections, cause_of
from fedrec.store.files import read_json, write_json
from fedrec.store.live import FILE, LiveStore
from fedrec.store.moving import folder_lock, replace_by_link, settle

OWNER = ""
MEMBERS, ALIASES = "members", "aliases.json"


def place_of(name: str) -> str:
    """A store's folder within the live data. The hash tells apart what a file system may not."""
    if name == OWNER:
        return "."
    digest = hashlib.sha256(name.encode()).hexdigest()[:12]
    return f"{MEMBERS}/{re.sub('[^a-z0-9]+', '-', name.lower())[:40]}-{digest}"


def is_missing(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def missing(link: Path) -> FedrecError:
    return FedrecError(
        f"The live data is missing: {link} leads to {os.readlink(link)}, which is not there. "
        "Without it, lists would show sold-out items and forgotten users. Bring it back. To do "
        f"without it all the same, delete the link {link}."
    )


class LiveData:
    """`folder` is made by the first write, so reading changes nothing. It may be a link.

    `links` name the member behind each link in a client's folder, by which a copy of that folder
    takes its store along.
    """

    def __init__(self, folder: Path, links: Mapping[Path, str] | None = None) -> None:
        self.folder, self.links = folder, links or {}
        self.connections = Connections()
        self.read_only = False
        self._thread, self._is_linked = threading.local(), False

    def store(self, name: str) -> LiveStore:
        return LiveStore(self, self.aliases().get(name) or place_of(name))

    def aliases(self) -> dict[str, str]:
        """In format 3 one store could go by a new name in each run. Each such name's place."""
        file = self.folder / ALIASES
        return dict(read_json(file)) if file.exists() else {}

    def add_aliases(self, places: Mapping[str, str]) -> None:
        if places:
            write_json(self.folder / ALIASES, dict(places) | self.aliases(), 0o600)

    def places(self) -> list[str]:
        """Of every store, those of absent members too."""
        return [
            ".",
            *(f"{MEMBERS}/{each.name}" for each in sorted(self.folder.glob(f"{MEMBERS}/*"))),
        ]

    def stores(self) -> list[LiveStore]:
        """Those that hold something."""
        found = (LiveStore(self, place) for place in self.places())
        return [store for store in found if (store.folder / FILE).exists()]

    def require_present(self) -> None:
        settle(self.folder)
        if is_missing(self.folder):
            settle(self.folder)  # it may have begun to move just now
            if is_missing(self.folder):
                raise missing(self.folder)

    def link_client(self, folder: Path) -> None:
        for link in (link for link in self.links if link.parent == folder):
            (target := self.store(self.links[link]).folder).mkdir(0o700, True, exist_ok=True)
            if folder.exists() and not os.path.lexists(link):
                with suppress(FileExistsError):
                    link.symlink_to(os.path.relpath(target, folder))

    def link_clients(self) -> None:
        for link in self.links:
            self.link_client(link.parent)
        self._is_linked = True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Every write holds this lock, which a thread may take again. SQLite before 3.51.3 can
        corrupt a file if a write and a checkpoint race."""
        if getattr(self._thread, "has_lock", False):
            yield
            return
        try:
            if self.read_only:
                raise OSError("the run's disk is read-only")
            with self._lock_of_present_folder():
                self._thread.has_lock = True
                if not self._is_linked:
                    self.link_clients()
                yield
        except OSError as error:
            cause = cause_of(error, self.folder)
            raise WriteFailed(f"Cannot write {self.folder}: {cause}.") from None
        finally:
            self._thread.has_lock = False

    @contextmanager
    def _lock_of_present_folder(self) -> Iterator[None]:
        while True:  # the folder may be replaced while this waits for its lock
            self.require_present()
            if not os.path.lexists(self.folder):
                with folder_lock(self.folder.parent):
                    self.folder.mkdir(0o700, exist_ok=True)
            with folder_lock(self.folder) as inode:
                self.require_present()
                if self.folder.stat().st_ino == inode:
                    yield
                    return

    def absorb(self, other: "LiveData") -> None:
        """Take in a copy of all that the other holds. Doing so twice changes nothing."""
        with self.locked():
            self.add_aliases(other.aliases())
            for place in other.places():
                (self.folder / place).mkdir(0o700, True, exist_ok=True)
                LiveStore(self, place).absorb(LiveStore(other, place))

    def join(self, other: "LiveData") -> None:
        """From now on this is `other`, which then holds all that either held."""
        with self.locked():
            if (own := self.folder.resolve()) != other.folder.resolve():
                other.absorb(self)
                replace_by_link(own, other.folder.resolve())
