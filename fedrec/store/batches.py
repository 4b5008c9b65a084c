"""Writing to several members' stores at once, all or nothing."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import compress
from typing import Any

from fedrec.errors import Conflict, WriteFailed
from fedrec.store.events import Event
from fedrec.store.files import read_json, write_json
from fedrec.store.forgotten import Forgotten, earliest
from fedrec.store.live import ItemChanges, LiveStore, forgotten_in, put_events, put_items
from fedrec.store.live_data import LiveData

PENDING = "pending.json"
AT_ONCE = 32  # stores with an open transaction; each takes file descriptors
Batch = Mapping[
    str, Any
]  # by the place of its store: {"events": ...} or {"items": ..., "now": ...}


def _put(connection: sqlite3.Connection, part: Mapping[str, Any]) -> None:
    if "events" in part:
        put_events(connection, part["events"])
    else:
        put_items(connection, part["items"], part["now"])


def _apply(data: LiveData, batch: Batch) -> None:
    """None of a group commits before all of it has written."""
    places = list(batch)
    for start in range(0, len(places), AT_ONCE):
        with ExitStack() as stack:
            for place in places[start : start + AT_ONCE]:
                _put(stack.enter_context(LiveStore(data, place).transaction()), batch[place])


def _write(data: LiveData, batch: Batch, undo: Callable[[], None] = lambda: None) -> None:
    if len(batch) < 2:
        _apply(data, batch)
        return
    write_json(data.folder / PENDING, batch, 0o600, None)  # for `finish_pending`, after a kill
    try:
        _apply(data, batch)
    except WriteFailed:
        (data.folder / PENDING).unlink()
        undo()
        raise
    (data.folder / PENDING).unlink()


def finish_pending(data: LiveData) -> None:
    if (data.folder / PENDING).exists():
        with suppress(WriteFailed), data.locked():
            if (data.folder / PENDING).exists():  # else its writer was alive, and has finished
                _apply(data, read_json(data.folder / PENDING))
                (data.folder / PENDING).unlink()


def change_items(data: LiveData, changes: Mapping[LiveStore, ItemChanges], now: int) -> None:
    with data.locked():
        finish_pending(data)
        _write(data, {store.place: {"items": own, "now": now} for store, own in changes.items()})


def _counting(
    store: LiveStore, forgotten: Forgotten, events: Sequence[Event], local: Collection[str]
) -> list[Event]:
    """Less those from before their user was forgotten: by their time, or by their id."""
    gone = forgotten.among({event.user for event in events})
    if not (theirs := [event for event in events if event.user in gone]):
        return list(events)
    rows = [(event.user, earliest(event.time, event.id in local)) for event in theirs]
    store.keep_out(rows)
    old = set(compress(theirs, forgotten.erased(rows))) | forgotten.resent(theirs)
    return [event for event in events if event not in old]


def add_events(
    data: LiveData,
    events: Mapping[LiveStore, Sequence[Event]],
    untimed: set[str],
    local: Collection[str] = (),
) -> int:
    """Returns how many were new.

    Those in `untimed` were given no time, so any stored one fits. Those in `local` named no zone.
    """
    fresh: dict[LiveStore, list[Event]] = {}

    def undo() -> None:
        for store, own in fresh.items():
            with suppress(WriteFailed), store.transaction() as connection:
                connection.executemany("DELETE FROM events WHERE id = ?", ((e.id,) for e in own))

    with data.locked():
        finish_pending(data)
        forgotten = forgotten_in(data.stores())
        for store, given in events.items():
            own = _counting(store, forgotten, given, local)
            fresh[store] = new_among(own, store.events_with([e.id for e in own]), untimed)
        _write(data, {store.place: {"events": own} for store, own in fresh.items()}, undo)
    return sum(map(len, fresh.values()))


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
