"""Writing live data: each event, item change and forgetting goes to the member that it is for."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from fedrec.data.overlap import matched
from fedrec.errors import Conflict, FedrecError
from fedrec.serving.members import Member, Members
from fedrec.serving.users import columns_of
from fedrec.store.batches import add_events, new_among, transactions
from fedrec.store.client import ClientStore
from fedrec.store.live import Event, ItemChanges, LiveStore, put_items
from fedrec.store.run import Busy, RunFolder

log = logging.getLogger("fedrec")


def _by_user(events: Sequence[Event]) -> dict[str, list[Event]]:
    found: dict[str, list[Event]] = {}
    for event in events:
        found.setdefault(event.user, []).append(event)
    return found


def add(
    members: Members, events: Sequence[Event], clients: Mapping[str, object], untimed: set[str]
) -> int:
    """`clients` holds the client that was named for some users. Returns how many were new."""
    if len(members.stores) > 1:  # an id that one member has may come again for another's user
        ids = [event.id for event in events]
        events = new_among(events, [e for s in members.stores for e in s.events_with(ids)], untimed)
    batch: dict[LiveStore, list[Event]] = {}
    for user, own in _by_user(events).items():
        home, named = (
            members.home_of(user),
            members.named(clients[user]) if user in clients else None,
        )
        if home and named and home is not named:
            raise Conflict(
                f"User {user[:100]!r} belongs to client {home.name}, not to {named.name}. "
                "Nothing was stored."
            )
        member = home or named or members.selling(event.item for event in own)
        batch.setdefault(member.live, []).extend(own)
    return add_events(batch, untimed) if batch else 0


def unseen_rows(members: Members, events: Sequence[Event], timed: bool) -> list[Event]:
    """Of a file's rows, those that are not in the training data or the live store already.

    An export is often cumulative. Without times, a repeat cannot be told from a new event.
    """
    fresh, again, users = list[Event](), 0, _by_user(events)
    for user, own in users.items():
        known = [(event.item, event.time) for event in members.events_of(user)]
        if (member := members.home_of(user)) and (row := member.users.rows.get(user)) is not None:
            shard, ids = member.users.shard, member.trained.catalogue.ids
            for items, _, times in (
                columns_of(part, row) for part in (shard.events, shard.later) if part
            ):
                known += zip((ids[item] for item in items.tolist()), times.tolist(), strict=True)
        codes = {item: code for code, item in enumerate({event.item for event in own})}
        pairs, theirs = (
            np.array([codes.get(i, -1) for i in each])
            for each in ([e.item for e in own], [i for i, _ in known])
        )
        if timed:
            moments = np.array([event.time for event in own]), np.array([time for _, time in known])
            fresh += [
                own[n] for n in np.flatnonzero(~matched(pairs, moments[0], theirs, moments[1], 1.0))
            ]
        else:
            fresh += own
            again += int(np.isin(pairs, theirs).sum())
    if again:
        log.warning(
            "%s row(s) have a user and item that the run has already. The file has no times, so "
            "they count as new events. If it is a cumulative export, give it a time column.",
            f"{again:,}",
        )
    if back := members.forgotten.among(users):
        cumulative = again or len(fresh) < len(events)
        done = (
            "their rows were left out, as this export is cumulative"
            if cumulative
            else "they are back"
        )
        log.warning("%d user(s) of the file had been forgotten: %s.", len(back), done)
        last = max(members.forgotten.values()) / 1e9
        fresh = [
            e for e in fresh if not (cumulative and e.user in back and (not timed or e.time < last))
        ]
    return fresh


def change_items(members: Members, changes: ItemChanges, client: object) -> list[Member]:
    """For the named client. Else for those that sell each item, or for all if none does."""
    chosen = members.require_any() if client is None else [members.named(client)]
    parts = dict.fromkeys(chosen, changes)
    if members.differ and len(chosen) > 1:
        sold = {member: member.selling(changes) for member in chosen}
        sellers = Counter(item for each in sold.values() for item in each)
        parts = {
            m: {i: c for i, c in changes.items() if i in sold[m] or not sellers[i]} for m in chosen
        }
    parts, now = {member: own for member, own in parts.items() if own}, time.time_ns()
    with transactions(member.live for member in parts) as connections:
        for member, own in parts.items():
            put_items(connections[member.live], own, now)
    return list(parts)


def forget(run: RunFolder, members: Members, user: str) -> None:
    """From every file of the run. Shared tables keep a trace until a training from scratch."""
    home = members.home_of(user) or members.largest
    home.live.forget(user)  # first, so that no later training brings them back if this is cut short
    for store in members.stores:
        if store is not home.live and store.mentions(user):
            store.erase([user])
    members.catch_up()
    try:
        _clear_files(run, {user})
    except Busy:
        raise Busy(
            f"The user is served no more, but another process is writing {run.path}, whose files "
            "still hold them. Forget them again when it has finished."
        ) from None


def clear_forgotten(run: RunFolder, members: Members) -> None:
    """Those who were forgotten through another run, after this one had read its data."""
    members.catch_up()
    for member in members:
        pending = members.forgotten.unless_in(member.taken.forgettings.tolist())
        if pending and member.store and (gone := pending.among(member.store.user_ids())):
            with suppress(FedrecError):  # on a read-only disk they stay hidden
                _clear_files(run, gone)


def _clear_files(run: RunFolder, users: set[str]) -> None:
    with run.waiting_lock(".forgetting"), run.locked():
        run.remove_studies()
        for folder in dict.fromkeys([run, *run.clients()]):
            folder.remove_mentions(users)
        for store in map(ClientStore, run.clients()):
            store.forget(users)
