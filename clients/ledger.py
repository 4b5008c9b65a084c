"""The privacy budget that a node has spent: in all, and on any one row.

It lies beside the node's key, so that restoring or deleting runs does not give any of it back.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fedrec.data.split import Window
from fedrec.federation.noise import epsilon_of
from fedrec.store.files import read_json, write_json


class Entry(Window):
    """One noised release."""

    run: str
    run_id: str
    noise: float  # the standard deviation that hid a user


Entries = dict[str, Entry]  # by the release's digest


def add_entry(entries: Entries, digest: str, entry: Entry) -> None:
    """Sending a release again costs nothing more, unless less noise hides it this time."""
    if digest not in entries or entry["noise"] < entries[digest]["noise"]:
        entries[digest] = entry


def total_epsilon(entries: Collection[Entry], delta: float) -> float:
    """The bound for a user whose rows were in every run."""
    return epsilon_of((each["noise"] for each in entries), delta)


def row_epsilon(entries: Collection[Entry], delta: float) -> float:
    """The most that was spent on any one row."""

    def holding(moment: float) -> list[Entry]:
        return [each for each in entries if (each["since"] or -math.inf) < moment <= each["until"]]

    ends = {each["until"] for each in entries}
    return max((total_epsilon(holding(end), delta) for end in ends), default=0.0)


@dataclass(frozen=True)
class Ledger:
    file: Path
    among_runs: Path  # where formats 2 and 3 kept it

    def entries(self) -> Entries:
        entries: Entries = {}
        for file in filter(Path.exists, (self.file, self.among_runs)):
            every_row = {"since": None, "until": file.stat().st_mtime}  # before format 5
            for digest, entry in read_json(file).items():
                add_entry(entries, digest, every_row | entry)
        return entries

    @contextmanager
    def changing(self) -> Iterator[Entries]:
        with FileLock(self.file.with_name(".ledger.lock")):
            yield (entries := self.entries())
            write_json(self.file, entries, 0o600)
            self.among_runs.unlink(missing_ok=True)

    def migrate(self) -> None:
        if self.among_runs.exists():
            with self.changing():
                pass
