"""A node serves only runs that it has made itself, so that no request can change what it serves."""

import os
import secrets
from typing import Any, TypedDict

from fedrec.store import lineage
from fedrec.store.client import OWNER_ONLY, ClientStore
from fedrec.store.run import DOCUMENTS, FORMAT_VERSION, RunFolder

NOT_COPIED = {DOCUMENTS[name] for name in ("run", "links", "members", "report", "metrics")}


class SharedRun(TypedDict):
    """The run of the federation whose tables a node's run has."""

    name: str
    run_id: str
    round: int


def shared_run(run: RunFolder) -> SharedRun:
    record = run.record()
    if "shared" in record:
        shared: SharedRun = record["shared"]
        return shared
    number = int(ClientStore(run).read("evaluation")["round"])
    return SharedRun(name=run.path.name, run_id=record["run_id"], round=number)


def begin_from(source: RunFolder, run: RunFolder, **changes: Any) -> None:
    """A new run with the source's live data and shared tables' name, and as yet with no row."""
    record = source.record() | {"run_id": secrets.token_hex(8), "shared": shared_run(source)}
    record |= {"format_version": FORMAT_VERSION, "settings": source.settings().model_dump()}
    record.pop("window", None)
    run.path.mkdir(0o700)
    run.write("run", record | changes, OWNER_ONLY)
    lineage.follow(source, run)


def copy_run(source: RunFolder, run: RunFolder) -> None:
    """Files are replaced and never changed, so hard links take no room and stay as they are."""
    begin_from(source, run)
    for file in (
        *source.path.glob("*.npz"),
        *source.path.glob("*.csv"),
        *source.path.glob("*.json"),
    ):
        if file.name not in NOT_COPIED:
            os.link(file, run.path / file.name)
    run.write("metrics", source.read("metrics"), OWNER_ONLY)  # last: it says that all is there
