"""The settings and the name of a run that repeats another."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

from fedrec.settings import Settings
from fedrec.store.run import RunFolder
from fedrec.strategies import departures

HOLDING_OUT = ("test_size", "split_at", "test", "validation", "folds", "fold")


def same_settings(settings: Settings) -> dict[str, Any]:
    """From scratch, so that no forgotten user's trace is handed on."""
    given = departures(settings) | {"secure": settings.secure}
    return {name: value for name, value in given.items() if name not in ("init_from", "live_from")}


def with_moved_files(given: dict[str, Any], run: RunFolder) -> dict[str, Any]:
    """If its folder was moved or restored elsewhere, the files that went with it are meant."""
    home = run.read("links")["home"] if run.has("links") else str(run.path.parent)

    def moved(found: re.Match[str]) -> str:
        return str(path) if (path := run.path.parent / found[1]).exists() else found[0]

    pattern = re.compile(re.escape(home) + "/([^,?]*)")
    return {k: pattern.sub(moved, v) if isinstance(v, str) else v for k, v in given.items()}


def on_everything(given: dict[str, Any]) -> dict[str, Any]:
    """The kind of split stays, since the blend is weighed on rows that are cut in that way."""
    kept = {name: value for name, value in given.items() if name not in HOLDING_OUT}
    return kept | {"test_size": 0} | ({"split": "random"} if kept.get("split") == "kfold" else {})


def dated_run(folder: Path, stem: str, end: str = "") -> RunFolder:
    name = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (folder / (name + (f"-{n}" if n else "") + end) for n in range(1000))
    return RunFolder(next(path for path in paths if not path.exists()))
