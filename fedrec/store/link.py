"""A link that is served, with the record of its nights that lies beside it."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrec.errors import FedrecError
from fedrec.store.files import read_json, write_json
from fedrec.store.migration import LIVE
from fedrec.store.run import Busy, RunFolder


@dataclass(frozen=True)
class Link:
    path: Path

    @property
    def _file(self) -> Path:
        return self.path.with_name(f".{self.path.name}.nights.json")

    def record(self) -> dict[str, Any]:
        """`runs` are those that were made for it, oldest first, and `check` is the last one."""
        return {"runs": []} | (dict(read_json(self._file)) if self._file.exists() else {})

    def note(self, **entries: Any) -> None:
        write_json(self._file, self.record() | entries)

    def note_check(self, passed: bool, verdict: str) -> None:
        self.note(check={"time": time.time(), "passed": passed, "verdict": verdict})

    def run(self) -> RunFolder | None:
        """None if there is no link yet."""
        if self.path.exists() and not self.path.is_symlink():
            raise FedrecError(
                f"{self.path} is not a symbolic link. If it is a run, give it another name, and "
                f"make the link with `fedrec promote NAME {self.path}`."
            )
        if self.path.is_symlink() and not self.path.exists():
            raise FedrecError(
                f"{self.path} leads to {os.readlink(self.path)}, which is gone, so its live data "
                "cannot pass on. Point it at a run that has that data, or delete it to begin anew."
            )
        return RunFolder(self.path.resolve()) if self.path.exists() else None

    def _way_to(self, path: Path) -> str:
        return os.path.relpath(path.resolve(), self.path.parent.resolve())

    def has_led_to(self, run: RunFolder) -> bool:
        return str(self.path.parent.resolve() / self.path.name) in _recorded_links(run.whole())

    def move_to(self, run: RunFolder) -> None:
        whole, own = run.whole(), str(self.path.parent.resolve() / self.path.name)
        if os.access(whole.path, os.W_OK):  # so that no other link's pruning deletes it
            first = whole.read("links") if whole.has("links") else {}
            record = {"home": str(whole.path.resolve().parent)} | first
            whole.write("links", record | {"links": sorted({*_recorded_links(whole), own})})
        (moving := self.path.with_name(f".{self.path.name}.moving")).unlink(missing_ok=True)
        moving.symlink_to(self._way_to(run.path))
        moving.replace(self.path)

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        from filelock import FileLock, Timeout

        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=wait)
        try:
            lock.acquire()
        except Timeout:
            raise Busy(f"Another process is replacing the run behind {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def own(self, run: RunFolder) -> None:
        """Only such a run is ever pruned."""
        self.note(runs=list(dict.fromkeys([*self.record()["runs"], self._way_to(run.path)])))

    def prune(self, keep: int) -> list[str]:
        """Delete its own runs but the last `keep`. Returns their names."""
        ways = [way for way in self.record()["runs"] if (self.path.parent / way).exists()]
        runs = {way: RunFolder((self.path.parent / way).resolve()) for way in ways}
        finished = [way for way in ways if runs[way].has("metrics")]
        kept = {*finished[-keep:], *ways[-1:]}
        gone = [way for way in ways if way not in kept and self.discard(runs[way])]
        self.note(runs=[way for way in ways if way not in gone])
        return [Path(way).name for way in gone]

    def discard(self, run: RunFolder) -> bool:
        """Unless a link leads to it, it is being written, or it holds live data itself."""
        path, live = run.path.resolve(), run.path / LIVE
        links = [
            *map(Path, _recorded_links(run)),
            *self.path.parent.iterdir(),
            *path.parent.iterdir(),
        ]
        if any(link.is_symlink() and link.resolve().is_relative_to(path) for link in links):
            return False
        if run.is_busy() or (not live.is_symlink() and any(live.rglob("*.sqlite"))):
            return False
        shutil.rmtree(path, ignore_errors=not path.exists())
        return True


def _recorded_links(run: RunFolder) -> list[str]:
    return list(run.read("links")["links"]) if run.has("links") else []
