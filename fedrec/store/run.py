"""The run folder: where its files are, who may write it, and which run is the latest."""

import fcntl
import html
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.download import cache_folder
from fedrec.errors import FedrecError, WriteFailed
from fedrec.settings import Settings
from fedrec.store.files import (
    Stored,
    copy_file,
    damaged,
    read_arrays,
    read_json,
    replacing,
    write_arrays,
    write_json,
    write_text,
)
from fedrec.version import __version__

FORMAT_VERSION = 5
NOISE_FORMAT = 5  # a private run of an earlier format planned its noise in another way
RUNS = Path("runs")
# These are mostly zeros and small integers. Compressing takes about 30 ms a megabyte.
COMPRESSED, COMPRESSED_BYTES = ("evaluation", "stated", "graph"), 10 * 2**20
LOCK = ".lock"
# Above this many, simulated clients read the server's public files and keep no copies.
MOST_COPIES = 8
DOCUMENTS = {
    "run": "run.json",
    "metrics": "metrics.json",
    "attributes": "attributes.json",
    "items": "items.json",
    "links": "links.json",
    "failure": "failure.json",
    "members": "members.json",
    "sweep": "sweep.json",
    "report": "report.json",
    "guard": "guard/results.json",
    "guard table": "guard/table.json",
    "evolution": "guard-work/evolution.json",  # among the public files
}


def array_file(name: str) -> str:
    """A name such as "guard.cases" is kept only while that job is unfinished."""
    job, _, last = name.rpartition(".")
    if not (job.isalnum() or not job) or not last.replace("-", "").isalnum():
        raise FedrecError(f"{name!r} cannot name a file of a run.")
    return f"{job}-work/{last}.npz" if job else f"{last}.npz"


@dataclass(frozen=True)
class RunFolder:
    """A whole run, or one client's folder, which has a run.json of its own."""

    path: Path

    def _file(self, document: str) -> Path:
        is_work = document == "evolution"
        return (self.public().path if is_work else self.path) / DOCUMENTS[document]

    def has(self, document: str) -> bool:
        return (document != "evolution" or self.has("run")) and self._file(document).exists()

    def read(self, document: str) -> Stored:
        return read_json(self._file(document))

    def write(self, document: str, content: Any, mode: int = 0o666) -> None:
        write_json(self._file(document), content, mode)

    def write_report(self, page: str, user_data: bool, parts: Mapping[str, bytes]) -> Path:
        """`parts` are its tables and figures as files, by their names."""
        self._remove_report_parts()
        self.write("report", {"user_data": user_data, "parts": list(parts)})
        write_text(self.report_file, page, mode := 0o600 if user_data else 0o666)
        for name, content in parts.items():
            with replacing(self.report_parts / name, mode) as stream:
                stream.write(content)
        return self.report_file

    @property
    def report_parts(self) -> Path:
        return self.path / "report"

    def _remove_report_parts(self) -> None:
        for name in self.read("report").get("parts", ()) if self.has("report") else ():
            (self.report_parts / Path(name).name).unlink(missing_ok=True)

    @property
    def report_shows_users(self) -> bool:
        """As the report was last asked for. Format 1 kept no record but the page itself."""
        if self.has("report"):
            return bool(self.read("report")["user_data"])
        return not self.report_file.exists() or b"holds user data" in self.report_file.read_bytes()

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    def write_guard_table(self, figures: Any, markdown: str) -> None:
        self.write("guard table", figures)
        write_text(self.path / "guard" / "table.md", markdown)

    def client(self, index: int) -> "RunFolder":
        return RunFolder(self.path / "clients" / str(index))

    def study(self, name: str) -> "RunFolder":
        return RunFolder(self.path / "studies" / name)

    def remove_studies(self) -> None:
        if (self.path / "studies").exists():
            shutil.rmtree(self.path / "studies")

    def remove_mentions(self, users: Collection[str]) -> None:
        """The report may show a user, and a note on the data may quote their id."""
        for file in self.path.glob(".*.partial"):
            file.unlink(missing_ok=True)
        if self.report_shows_users:
            self._remove_report_parts()
        if self.report_shows_users and self.report_file.exists():
            page = html.unescape(self.report_file.read_text("utf-8"))
            if any(user in page for user in users):
                self.report_file.unlink()
        record = self.record()
        notes = [n for n in record.get("notes", []) if not any(repr(user) in n for user in users)]
        if notes != record.get("notes", []):
            self.report_file.unlink(missing_ok=True)
            self.write("run", record | {"notes": notes}, 0o600 if "client" in record else 0o666)

    def record(self) -> Stored:
        file = self.path / DOCUMENTS["run"]
        if not file.exists():
            raise FedrecError(f"{self.path} is not a run: {file} does not exist.")
        record = read_json(file)
        version = record["format_version"]
        if not isinstance(version, int):
            raise damaged(file, "its format_version is not a number")
        if version > FORMAT_VERSION:
            raise FedrecError(
                f"{file} has format version {version}, and this fedrec reads up to "
                f"{FORMAT_VERSION}. Upgrade fedrec."
            )
        return record

    def settings(self) -> Settings:
        record = self.record()
        stored = record["settings"]
        try:
            if record["format_version"] == 1:
                stored = {"lists": "off", "feedback": "ratings"} | stored
                stored |= {"partition": "even"} if stored.get("client_files") else {}
                stored["prefix_users"] = stored["prefix_users"] and bool(stored["client_files"])
            stored = {key: value for key, value in stored.items() if key != "release_plan"}
            stored = {"match": "ids", "min_users": 1} | stored  # before members had links
            if record["format_version"] < 3:
                stored = {"assortment": "shared"} | stored
            return Settings.of(stored)
        except (FedrecError, TypeError, KeyError, AttributeError) as error:
            raise damaged(self.path / DOCUMENTS["run"], error) from None

    @property
    def is_deployed(self) -> bool:
        return bool(self.record()["deployed"])

    @property
    def is_a_nodes(self) -> bool:
        record = self.record()
        return "client" in record and bool(record["deployed"])

    @property
    def takes_requests(self) -> bool:
        """A node's folder that the server named. Those that the node made itself are closed."""
        return self.is_a_nodes and "shared" not in self.record()

    def whole(self) -> "RunFolder":
        """For a client's folder inside its simulation, that simulation. Else this folder."""
        record, parent = self.record(), RunFolder(self.path.resolve().parent.parent)
        inside = "client" in record and not record["deployed"] and parent.has("run")
        return parent if inside and parent.record()["run_id"] == record["run_id"] else self

    def public(self) -> "PublicFiles":
        record = self.record()
        if "client" not in record:
            return self.server
        if record["keeps_copies"]:
            return PublicFiles(self.path, 0o600)
        return RunFolder(self.path.resolve().parents[1]).server

    @property
    def server(self) -> "PublicFiles":
        return PublicFiles(self.path / "server")

    def clients(self) -> list["RunFolder"]:
        """The client folders that are on this machine."""
        record = self.record()
        if "client" in record:
            return [self]
        count = 0 if record["deployed"] else self.settings().clients
        return [self.client(index) for index in range(count)]

    @property
    def has_named_members(self) -> bool:
        return bool(self.whole().record().get("client_names"))

    def member_names(self) -> list[str]:
        """Of `clients()`. Where the data names no client, each goes by its number."""
        record, names = self.record(), self.whole().record().get("client_names")
        numbers = [record["client"]] if "client" in record else range(len(self.clients()))
        return [names[number] if names else record.get("name") or str(number) for number in numbers]

    def stamp(self) -> tuple[object, ...]:
        """Changes when training or GUARD finishes here, a user is forgotten, or a link is moved."""
        names = (DOCUMENTS["metrics"], DOCUMENTS["guard"], "ranker.npz")
        files = [self.path / name for name in names]
        return self.path.resolve(), *(f.stat().st_mtime_ns if f.exists() else 0 for f in files)

    def _stage(self) -> str | None:
        """None once it has finished."""
        if self.has("evolution"):
            return f"GUARD at generation {len(self.read('evolution')['history'])}"
        if self.has("metrics") and not (self.server.path / "lists-work").exists():
            later, finished = self.server.file("checkpoint"), self.path / DOCUMENTS["metrics"]
            if not later.exists() or later.stat().st_mtime <= finished.stat().st_mtime:
                return None
        if self.server.has("lists.components"):
            return "the lists being built"
        if done := self.rounds_done():
            return f"{done} of {self.settings().rounds} rounds done"
        return "nothing done yet"

    def progress(self) -> str:
        stage = self._stage()
        if self.is_busy():
            return f"running, with {stage or 'its last steps to do'}"
        if self.has("failure"):
            failure = self.read("failure")
            state = "failed" if stage else f"finished, but a later {failure['task']} failed"
            return f"{state}: {failure['reason']}"
        if stage:
            return f"stopped, with {stage}"
        absent = self.record().get("absent")
        return (
            "finished"
            + ", with a formula" * self.server.has("ranker")
            + f", but {absent}" * bool(absent)
        )

    def is_busy(self) -> bool:
        if not (self.path / LOCK).exists():
            return False
        try:
            with self.locked(wait=0):
                return False
        except Busy:
            return True

    @contextmanager
    def noting_failure(self, task: str) -> Iterator[None]:
        """So that the folder says why it is as it is."""
        try:
            yield
        except Busy:
            raise
        except Exception as error:
            with suppress(FedrecError):
                self.write("failure", {"task": task, "reason": str(error) or type(error).__name__})
            raise
        (self.path / DOCUMENTS["failure"]).unlink(missing_ok=True)

    def rounds_done(self) -> int:
        if not self.server.has("checkpoint"):
            return 0
        return len(json.loads(self.server.read("checkpoint")["history"].item())["rounds"])

    def holds_something(self) -> bool:
        ours = (LOCK, ".run.json.partial", DOCUMENTS["failure"])
        return self.path.exists() and (
            not self.path.is_dir() or any(child.name not in ours for child in self.path.iterdir())
        )

    @contextmanager
    def locked(self, wait: float = 0.2) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens. The short `wait`
        is for a process that only looks whether the run is busy."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / LOCK, timeout=wait)
        try:
            lock.acquire()
        except Timeout:
            raise Busy(f"Another process is writing {self.path}. Wait for it.") from None
        except OSError as error:
            raise FedrecError(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def waiting_lock(self, name: str) -> Iterator[None]:
        """For short work, which others wait for."""
        try:
            handle = os.open(self.path / name, os.O_RDONLY | os.O_CREAT, 0o600)
        except OSError as error:
            raise WriteFailed(f"Cannot write to {self.path}: {error.strerror}.") from None
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)

    def remember(self) -> None:
        with suppress(FedrecError):  # a read-only home must not fail a finished run
            write_text(cache_folder() / "latest-run", str(self.path.resolve()))


class Busy(FedrecError):
    """Another process holds the run's lock."""


@dataclass(frozen=True)
class PublicFiles:
    """What holds no user's data: the model, the item graph, GUARD's ranker and the catalogue."""

    path: Path
    mode: int = 0o666

    def file(self, name: str) -> Path:
        return self.path / array_file(name)

    def has(self, name: str) -> bool:
        return self.file(name).exists()

    def read(self, name: str) -> Arrays:
        return read_arrays(self.file(name))

    def write(self, name: str, arrays: Mapping[str, Any]) -> None:
        compressed = (
            name in COMPRESSED and sum(a.nbytes for a in arrays.values()) <= COMPRESSED_BYTES
        )
        write_arrays(self.file(name), arrays, self.mode, compressed)

    def copy(self, name: str, source: "PublicFiles") -> None:
        copy_file(source.file(name), self.file(name), self.mode)

    def read_all(self, names: Iterable[str]) -> dict[str, Arrays]:
        """Those that exist."""
        return {name: self.read(name) for name in names if self.has(name)}

    @property
    def catalogue_file(self) -> Path:
        return self.path / "catalogue.json"

    def catalogue(self) -> Catalogue:
        return Catalogue.from_json(read_json(self.catalogue_file))

    def write_catalogue(self, catalogue: Catalogue) -> None:
        write_json(self.catalogue_file, catalogue.as_json(), self.mode, indent=None)

    @property
    def keras_file(self) -> Path:
        return self.path / "model.keras"

    def write_keras(self, content: bytes) -> None:
        with replacing(self.keras_file) as stream:
            stream.write(content)

    def clear_work(self, job: str) -> None:
        work = self.file(f"{job}.all").parent
        # GUARD's checkpoint goes first: it must not outlive the files that it stands on.
        (work / Path(DOCUMENTS["evolution"]).name).unlink(missing_ok=True)
        shutil.rmtree(work, ignore_errors=True)


def new_run_path() -> Path:
    """The random end keeps apart runs that start in the same second."""
    return RUNS / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def find_run(path: str | Path | None, document: str = "metrics") -> RunFolder:
    """The given run; else, of those in ./runs and the last one trained, the latest to finish."""
    if path is not None:
        return RunFolder(Path(path))
    pointer, name = cache_folder() / "latest-run", DOCUMENTS[document]
    last = [Path(pointer.read_text("utf-8"))] if pointer.exists() else []
    marked = [folder / name for folder in (*RUNS.glob("*"), *last) if (folder / name).is_file()]
    if not marked:
        raise FedrecError("There is no run yet. Train one with `experiment`, or name its folder.")
    return RunFolder(max(marked, key=lambda file: file.stat().st_mtime).parent)


def run_to_train(out: str | Path | None, resume: bool) -> RunFolder:
    return find_run(out, "run") if out or resume else RunFolder(new_run_path())


def library_versions() -> dict[str, Any]:
    from importlib.metadata import version

    names = ("flwr", "numpy", "numba", "tensorflow", "keras", "scikit-learn")
    return {"fedrec": __version__} | {name: version(name) for name in names}
