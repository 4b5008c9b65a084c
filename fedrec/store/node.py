"""What a deployed node keeps across runs: their folders, and the record of its uploads."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrec.errors import FedrecError
from fedrec.store.migration import SHARED
from fedrec.store.run import RunFolder

# Ends the name of a run that a node makes itself. A server that could name one would learn from
# its existence whether it has passed the node's checks, and so something of the node's rows.
OWN = "-home"


@dataclass(frozen=True)
class NodeFolder:
    """The folder that holds a node's runs."""

    path: Path

    def run(self, name: str) -> RunFolder:
        """One that the server has named."""
        if not name or name.startswith("."):
            raise FedrecError("A run's name cannot be empty, or begin with a dot.")
        if name.casefold() == SHARED or name.casefold().endswith(OWN):
            raise FedrecError(f"A run cannot be named {SHARED}, or end in {OWN}. Choose another.")
        return RunFolder(self.path / name)

    def runs(self) -> list[RunFolder]:
        """Oldest first."""
        found = sorted(self.path.glob("*/run.json"), key=lambda file: file.stat().st_mtime)
        return [RunFolder(file.parent) for file in found if not file.parent.is_symlink()]

    def attempts(self) -> list[RunFolder]:
        """Its runs, and those that failed before they began. Oldest first."""
        files = [*self.path.glob("*/run.json"), *self.path.glob("*/failure.json")]
        files.sort(key=lambda file: file.stat().st_mtime)
        return list(dict.fromkeys(RunFolder(f.parent) for f in files if not f.parent.is_symlink()))

    def record_upload(self, entry: dict[str, Any]) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        with open(os.open(self.path / ".uploads.jsonl", flags, 0o600), "w") as stream:
            # The line break comes first, so a line that a crash cut short spoils no other.
            stream.write("\n" + json.dumps(entry))
            stream.flush()
            os.fsync(stream.fileno())

    def uploads(self) -> list[dict[str, Any]]:
        file = self.path / ".uploads.jsonl"
        lines = file.read_text().splitlines() if file.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}")]
