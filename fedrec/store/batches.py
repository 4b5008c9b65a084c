"""Writing to several members' live stores at once, all or nothing."""

import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedrec.errors import Conflict, FedrecError, WriteFailed
from fedrec.store.files import read_json, write_json
from fedrec.store.live import Event, LiveStore, put_events

PENDING = "pending.json"


@contextmanager
def transactions(stores: Iterable[LiveStore]) -> Iterator[dict[LiveStore, sqlite3.Connection]]:
    """None commits before all have written. Every process takes the locks in one order."""
    with ExitStack() as stack:
        ordered = sorted(stores, key=lambda store: store.folder.resolve())
        yield {store: stack.enter_context(store.transaction()) for store in ordered}


def add_events(batch: Mapping[LiveStore, Sequence[Event]], untimed: set[str]) -> int:
    """All or none, in one store or several. Returns how many were new.

    The events whose ids are in `untimed` were given no time, so any stored time fits them.
    """
    record = next(iter(batch)).folder / PENDING
    fresh: dict[LiveStore, list[Event]] = {}
    try:
        with transactions(batch) as connections:
            for store, events in batch.items():
                fresh[store] = new_among(events, store.events_with([e.id for e in events]), untimed)
                put_events(connections[store], fresh[store])
            if len(batch) > 1:  # should the process die between two commits, this finishes it
                record = record.with_name(f"{secrets.token_hex(8)}.{PENDING}")
                write_json(record, {_way(record, s): e for s, e in fresh.items()}, 0o600, None)
    except WriteFailed:
        for store, events in fresh.items() if len(batch) > 1 else ():
            with suppress(WriteFailed), store.transaction() as connection:
                connection.executemany("DELETE FROM events WHERE id = ?", ((e.id,) for e in events))
        raise
    finally:
        if len(batch) > 1:
            record.unlink(missing_ok=True)
    return sum(map(len, fresh.values()))


def _way(record: Path, store: LiveStore) -> str:
    return os.path.relpath(store.folder.resolve(), record.parent.resolve())


def finish_pending(store: LiveStore) -> None:
    for record in store.folder.glob(f"*.{PENDING}"):
        with suppress(FedrecError):  # its writer was alive, and has finished
            for way, events in read_json(record).items():
                with LiveStore((record.parent / way).resolve()).transaction() as connection:
                    put_events(connection, events if record.exists() else [])
            record.unlink(missing_ok=True)


def new_among(events: Iterable[Event], stored: Iterable[Event], untimed: set[str]) -> list[Event]:
    """Less those that were sent before. An id may not come again with other content."""
    known, fresh = {event.id: event for event in stored}, []
    for event in events:
        if (earlier := known.get(event.id)) is None:
            fresh.append(known.setdefault(event.id, event))
        elif event[:4] != earlier[:4] or (event.id not in untimed and event.time != earlier.time):
            raise Conflict(
                f"The event id {event.id[:100]!r} was sent before with other content. Give each "
                "event its own id. Nothing was stored."
            )
    return fresh
