"""Live data as earlier formats kept it, and its way into today's form.

Format 2 had one file for all clients. Format 3 had a store in each client's folder, and those of
clients that were gone in `clients/former`; a copy made with `cp -rL` looks the same.

Each step first copies, in a way that can be repeated, and only then removes. So after a kill, the
next opening goes on.
"""

import json
import os
import secrets
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from fedrec.store import live
from fedrec.store.client import ClientStore
from fedrec.store.connections import unreadable
from fedrec.store.events import Event
from fedrec.store.files import read_json
from fedrec.store.forgotten import Forgotten
from fedrec.store.live import FILE, LiveStore
from fedrec.store.live_data import MEMBERS, OWNER, LiveData
from fedrec.store.moving import replace_by_link, settle
from fedrec.store.run import RunFolder
from fedrec.store.trained_events import TrainedEvents, event_keys

LIVE, SHARED = "live", "live-data"
_stand_ins: list[tempfile.TemporaryDirectory[str]] = []  # for runs on a read-only disk


def earlier_links(run: Path) -> list[Path]:
    """All the places where a run of any format may lead to live data."""
    return [run / LIVE, *run.glob(f"clients/*/{LIVE}"), *run.glob(f"clients/former/*/{LIVE}")]


def _old_stores(run: RunFolder) -> dict[Path, str | None]:
    """With the member's name, or None for a store that is not one named member's."""
    if "client" in run.record():
        return {}
    found: dict[Path, str | None] = {}
    for client, name in zip(run.clients(), run.member_names(), strict=True):
        settle(path := client.path / LIVE)
        is_new = path.is_symlink() and Path(os.readlink(path)).parts[:3] == ("..", "..", LIVE)
        if os.path.lexists(path) and not is_new:
            found[path] = name if run.has_named_members else None
    return found | {each / LIVE: None for each in sorted(run.path.glob("clients/former/*"))}


def _format_2_file(run: RunFolder) -> Path:
    return run.path / ("" if "client" in run.record() else "clients") / FILE


def migrated(run: RunFolder, data: LiveData) -> LiveData:
    if not (_old_stores(run) or _format_2_file(run).exists()):
        return data
    if not os.access(run.path, os.W_OK):
        return _stand_in(run, data)
    with run.waiting_lock(".migrating"):
        if _format_2_file(run).exists():
            _from_format_2(run, data, in_place=True)
        if stores := _old_stores(run):
            _from_format_3(run, data, stores)
    return data


def _stand_in(run: RunFolder, data: LiveData) -> LiveData:
    _stand_ins.append(scratch := tempfile.TemporaryDirectory())
    copy = LiveData(Path(scratch.name, LIVE))
    copy.absorb(data)
    if _format_2_file(run).exists():
        _from_format_2(run, copy, in_place=False)
    for path, name in _old_stores(run).items():
        _copy(_opened(path), name, run, copy)
    copy.read_only = True
    return copy


def _opened(folder: Path) -> LiveStore:
    (old := LiveData(folder)).require_present()
    return old.store(OWNER)


def _copy(old: LiveStore, name: str | None, run: RunFolder, data: LiveData) -> None:
    """These stores were one run's, so each has heard of every forgetting that concerned it."""
    if name is not None or not run.has_named_members:
        data.store(name or OWNER).absorb(old, unheard=False)
        return
    names, known = run.member_names(), [set(ClientStore(c).user_ids()) for c in run.clients()]
    known[0] |= set(old.users()).difference(*known)
    for name, users in zip(names, known, strict=True):
        data.store(name).absorb(old, unheard=False, users=users)


def _shared_home(run: RunFolder, stores: dict[Path, str | None]) -> Path | None:
    """Where the live data must lie so that other runs of these stores come to share it too."""
    linked = [path.resolve() for path in stores if path.is_symlink()]
    if run.has_named_members:
        begun = [each.parents[1] for each in linked if each.parent.name == MEMBERS]
        new = [each.parent / secrets.token_hex(8) for each in linked]
        return next(iter(begun + new), None)
    return next((each for each in linked if each.parent.name != MEMBERS), None)


def _from_format_3(run: RunFolder, data: LiveData, stores: dict[Path, str | None]) -> None:
    for path in stores:
        _finish_batches(_opened(path))
    if not data.folder.is_symlink() and (home := _shared_home(run, stores)):
        data.join(LiveData(home))
    with data.locked():
        reals = [path.resolve() for path in stores]
        for owner, real in zip(stores.values(), reals, strict=True):
            name = owner if reals.count(real) == 1 else None
            target = data.store(owner or OWNER).folder
            if name and real.parent == data.folder.resolve() / MEMBERS and real != target.resolve():
                data.add_aliases({name: f"{MEMBERS}/{real.name}"})  # another run has moved it here
                with suppress(OSError):
                    target.rmdir()
                continue
            if real != target.resolve():
                target.mkdir(0o700, True, exist_ok=True)
                _copy(_opened(real), name, run, data)
                # Other runs lead to it too, and from now on find the new store there.
                if name or (not run.has_named_members and real.parent.name != MEMBERS):
                    replace_by_link(real, target.resolve())
        for path in stores:
            if path.is_symlink():
                path.unlink()
        shutil.rmtree(run.path / "clients" / "former", ignore_errors=True)
        data.link_clients()


def _finish_batches(store: LiveStore) -> None:
    """A batch for several stores, whose writer was killed between two of them."""
    for record in store.folder.glob("*.pending.json"):
        for way, events in read_json(record).items():
            with _opened((record.parent / way).resolve()).transaction() as connection:
                live.put_events(connection, events)
        record.unlink()


def _from_format_2(run: RunFolder, data: LiveData, in_place: bool) -> None:
    file = _format_2_file(run)
    with tempfile.TemporaryDirectory() as scratch:
        for part in file.parent.glob(f"{FILE}*"):
            shutil.copyfile(part, Path(scratch, part.name))
        events, items, forgotten = _read_format_2(Path(scratch, FILE), file)
        old = _opened(Path(scratch, LIVE))
        with old.transaction() as connection:
            # Where nothing can record which events training has had, those are left out.
            live.put_events(connection, (event for event, had in events if in_place or not had))
            live.put_items(connection, items, now=0)
            live.put_forgotten(connection, forgotten if in_place else Forgotten())
        _copy(old, None, run, data)
    if in_place:
        # Its forgetting had cleared the run's files. Whoever is in them now has come back since.
        moments = np.array(list(forgotten.values()), np.int64)
        taken = TrainedEvents(event_keys(event.id for event, had in events if had), moments)
        for client in run.clients():
            taken.write(ClientStore(client))
        for part in sorted(file.parent.glob(f"{FILE}*")):
            part.unlink()


def _read_format_2(
    copy: Path, file: Path
) -> tuple[list[tuple[Event, bool]], live.ItemChanges, Forgotten]:
    queries = (
        "SELECT id, user, item, value, time, trained FROM events ORDER BY number",
        "SELECT item, content FROM items",
        "SELECT salt, digest FROM forgotten",
    )
    try:
        with closing(sqlite3.connect(copy)) as connection:
            if not connection.execute("SELECT * FROM sqlite_master").fetchall():
                return [], {}, Forgotten()
            events, items, hashes = (connection.execute(each).fetchall() for each in queries)
    except sqlite3.Error as error:
        raise unreadable(error, file) from None
    return (
        [(Event(*row[:5]), bool(row[5])) for row in events],
        {item: json.loads(content) for item, content in items},
        Forgotten({tuple(key): int(key[1][:14], 16) for key in hashes}),
    )
