"""Writing live data: each event and item change goes to the member that it is for."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fedrec.data.overlap import matched
from fedrec.errors import Conflict
from fedrec.serving.members import Member, Members
from fedrec.serving.updates import columns_in, fitted
from fedrec.serving.users import columns_of
from fedrec.store import batches
from fedrec.store.live import Event, ItemChanges, LiveStore, forgotten_in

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
        stored = [event for store in members.stores for event in store.events_with(ids)]
        events = batches.new_among(events, stored, untimed)
    absent = set(members.data.stores() if members.are_named else ()).difference(members.stores)
    batch: dict[LiveStore, list[Event]] = {}
    for user, own in _by_user(events).items():
        home = members.home_of(user)
        named = members.named(clients[user]) if user in clients else None
        if home and named and home is not named:
            raise Conflict(
                f"User {user[:100]!r} belongs to member {home.name}, not to {named.name}. "
                "Nothing was stored."
            )
        if not (home or named) and any(store.has_user(user) for store in absent):
            raise Conflict(
                f"User {user[:100]!r} belongs to a member that is not served here. "
                "Nothing was stored."
            )
        member = home or named or members.selling(event.item for event in own)
        member.require_in_scale(own)
        batch.setdefault(member.live, []).extend(own)
    return batches.add_events(members.data, batch, untimed) if batch else 0


def unseen_rows(members: Members, events: Sequence[Event], timed: bool) -> list[Event]:
    """Of a file's rows, those that are not in the training data or the live store already.

    An export is often cumulative. Without times, a repeat cannot be told from a new event.
    """
    fresh, again, users = list[Event](), 0, _by_user(events)
    for user, own in users.items():
        member = members.home_of(user) or members.largest
        known = [
            ((event.item, event.value < 0), event.time) for event in member.live.events_of(user)
        ]
        if (row := member.users.rows.get(user)) is not None:
            shard, ids = member.users.shard, member.trained.catalogue.ids
            for part in filter(None, (shard.events, shard.later)):
                rows = zip(*(column.tolist() for column in columns_of(part, row)), strict=True)
                known += [((ids[item], value < 0), time) for item, value, time in rows]
        # A return is no repeat of its purchase, though both may have one date.
        kinds = [(event.item, event.value < 0) for event in own]
        codes = {kind: code for code, kind in enumerate(set(kinds))}
        pairs = np.array([codes[kind] for kind in kinds])
        theirs = np.array([codes.get(kind, -1) for kind, _ in known])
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
    forgotten = forgotten_in(members.data.stores())
    if back := forgotten.among(users):
        cumulative = again or len(fresh) < len(events)
        done = (
            "their rows were left out, as this export is cumulative"
            if cumulative
            else "they are back"
        )
        log.warning("%d user(s) of the file had been forgotten: %s.", len(back), done)
        last = max(forgotten.values()) / 1e9
        fresh = [
            e for e in fresh if not (cumulative and e.user in back and (not timed or e.time < last))
        ]
    return fresh


def _fitted(member: Member, changes: ItemChanges) -> ItemChanges:
    """Only attributes need the member's items, which take time to load."""
    return fitted(changes, member.items().attributes) if columns_in(changes) else changes


def shared_out(members: Members, changes: ItemChanges, client: object) -> dict[Member, ItemChanges]:
    """For the named client. Else for those that sell each item, or for all if none does."""
    chosen = members.require_any() if client is None else [members.named(client)]
    parts = dict.fromkeys(chosen, changes)
    if members.differ and members.are_named and len(chosen) > 1:
        sold = {member: member.selling(changes) for member in chosen}
        sellers = Counter(item for each in sold.values() for item in each)
        if members.have_own_ids and (unclear := [i for i in changes if sellers[i] != 1]):
            raise members.ambiguous(unclear[0])
        parts = {
            m: {i: c for i, c in changes.items() if i in sold[m] or not sellers[i]} for m in chosen
        }
    by_store = {member.live: member for member, own in reversed(parts.items()) if own}
    return {
        member: _fitted(member, parts[member]) for member in parts if member in by_store.values()
    }


def change_items(members: Members, parts: Mapping[Member, ItemChanges]) -> None:
    by_store = {member.live: own for member, own in parts.items()}
    batches.change_items(members.data, by_store, time.time_ns())
