"""The run folder: where its files are, who may write it, and which run is the latest."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from fedrec.data.download import cache_folder
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.storage import Stored, damaged, read_json, write_text

FORMAT_VERSION = 1
RUNS = Path("runs")
LOCK = ".lock"
GUARD_WORK = "guard-work"  # what an unfinished GUARD needs, on the server and on each client
# Above this many, simulated clients read the server's public files and keep no copies.
MOST_COPIES = 8


@dataclass(frozen=True)
class RunFolder:
    """A whole run, or one client's folder, which has a run.json of its own."""

    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def server(self) -> Path:
        return self.path / "server"

    @property
    def guard(self) -> Path:
        return self.path / "guard"

    def client(self, index: int) -> "RunFolder":
        return RunFolder(self.path / "clients" / str(index))

    def record(self) -> Stored:
        if not self.record_file.exists():
            raise FedrecError(f"{self.path} is not a run: {self.record_file} does not exist.")
        record = read_json(self.record_file)
        version = record["format_version"]
        if not isinstance(version, int):
            raise damaged(self.record_file, "its format_version is not a number")
        if version > FORMAT_VERSION:
            raise FedrecError(
                f"{self.record_file} has format version {version}, and this fedrec reads up to "
                f"{FORMAT_VERSION}. Upgrade fedrec."
            )
        return record

    def settings(self) -> Settings:
        stored = self.record()["settings"]
        try:
            return Settings.of(stored)
        except (FedrecError, AttributeError) as error:
            raise damaged(self.record_file, error) from None

    def public(self) -> Path:
        """The folder with the model, the catalogue and GUARD's tables."""
        record = self.record()
        if "client" not in record:
            return self.server
        return self.path if record["keeps_copies"] else self.path.resolve().parents[1] / "server"

    def members(self) -> list["RunFolder"]:
        """The client folders that are on this machine."""
        record = self.record()
        if "client" in record:
            return [self]
        return (
            [] if record["deployed"] else [self.client(k) for k in range(self.settings().clients)]
        )

    def holds_something(self) -> bool:
        ours = (LOCK, ".run.json.partial")
        return self.path.exists() and (
            not self.path.is_dir() or any(child.name not in ours for child in self.path.iterdir())
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise FedrecError(f"Another process is writing {self.path}. Wait for it.") from None
        except OSError as error:
            raise FedrecError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def remember(self) -> None:
        with suppress(FedrecError):  # a read-only home must not fail a finished run
            write_text(cache_folder() / "latest-run", str(self.path.resolve()))


def new_run_path() -> Path:
    stamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    names = (stamp + (f"-{n}" if n else "") for n in range(1000))
    return next(RUNS / name for name in names if not (RUNS / name).exists())


def find_run(path: str | Path | None, marker: str = "metrics.json") -> RunFolder:
    """The given run; else, of those in ./runs and the last one trained, the latest to finish."""
    if path is not None:
        return RunFolder(Path(path))
    pointer = cache_folder() / "latest-run"
    candidates = [
        *RUNS.glob("*"),
        *([Path(pointer.read_text("utf-8"))] if pointer.exists() else []),
    ]
    marked = [folder / marker for folder in candidates if (folder / marker).is_file()]
    if not marked:
        raise FedrecError("There is no run yet. Train one with `experiment`, or name its folder.")
    return RunFolder(max(marked, key=lambda file: file.stat().st_mtime).parent)


def library_versions() -> dict[str, Any]:
    from importlib.metadata import version

    names = ("fedrec", "flwr", "numpy", "numba", "tensorflow", "keras", "scikit-learn")
    return {name: version(name) for name in names}
