"""Writing live data: each event and item change goes to the member that it is for."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fedrec.data.interactions import Interactions
from fedrec.data.overlap import matched
from fedrec.errors import Conflict
from fedrec.serving.identity import identify
from fedrec.serving.members import Member, Members
from fedrec.serving.updates import columns_in, fitted
from fedrec.serving.users import columns_of
from fedrec.store import batches
from fedrec.store.events import Event
from fedrec.store.live import ItemChanges, LiveStore
from fedrec.store.live_data import OWNER

log = logging.getLogger("fedrec")


def _by_user(events: Sequence[Event]) -> dict[str, list[Event]]:
    found: dict[str, list[Event]] = {}
    for event in events:
        found.setdefault(event.user, []).append(event)
    return found


def by_member(
    members: Members, events: Sequence[Event], clients: Sequence[object]
) -> dict[Member, list[Event]]:
    """Each event at its member, under the id by which the run knows its user. `clients` holds the
    member that each event names, or None."""
    absent = set(members.data.stores() if members.are_named else ()).difference(members.stores)
    absent.discard(members.data.store(OWNER))
    groups: dict[tuple[str, str | None], list[int]] = {}
    for place, (event, client) in enumerate(zip(events, clients, strict=True)):
        groups.setdefault((event.user, None if client is None else str(client)), []).append(place)
    homes: dict[str, Member] = {}
    placed: dict[int, tuple[Member, Event]] = {}
    for (given, client), places in sorted(groups.items(), key=lambda each: each[0][1] is None):
        user, member, _ = identify(members, given, client)
        if not member and any(store.has_user(user) for store in absent):
            raise Conflict(f"User {user[:100]!r} belongs to a member that is not served here.")
        if not member:
            member = homes.get(user) or members.selling(events[n].item for n in places)
            user = identify(members, given, member.name).user if members.prefix_users else user
        if homes.setdefault(user, member).live != member.live:
            raise Conflict(
                f"User {user[:100]!r} is given to both {homes[user].name} and {member.name}, but a "
                "user lives at one member. If these are two people, give them different ids."
            )
        for n in places:
            placed[n] = member, events[n]._replace(user=user, item=members.spelt(events[n].item))
    found: dict[Member, list[Event]] = {}
    for member, event in map(placed.__getitem__, sorted(placed)):
        found.setdefault(member, []).append(event)
    for member, own in found.items():
        member.require_in_scale(own)
    return found


def homes_by_column(members: Members, rows: Interactions) -> dict[str, str]:
    """As in training, a new user joins the member that most of their rows name."""
    if rows.clients is None:
        return {}
    names, homes = {member.name for member in members}, dict[str, str]()
    pairs = Counter(zip(rows.users.tolist(), rows.clients.tolist(), strict=True))
    for (user, client), _ in pairs.most_common():
        if rows.client_names[client] in names:
            homes.setdefault(rows.user_ids[user], rows.client_names[client])
    return {user: name for user, name in homes.items() if not members.home_of(user)}


def add(
    members: Members, events: Mapping[Member, Sequence[Event]], untimed: set[str], local: set[str]
) -> int:
    """Returns how many were new. The sets hold the ids of those with no time, and with no zone."""
    if len(members.stores) > 1:  # an id that one member has may come again for another's user
        everything = [event for own in events.values() for event in own]
        ids = [event.id for event in everything]
        stored = [event for store in members.stores for event in store.events_with(ids)]
        batches.new_among(everything, stored, untimed)
    batch: dict[LiveStore, list[Event]] = {}
    for member, own in events.items():
        batch.setdefault(member.live, []).extend(own)
    return batches.add_events(members.data, batch, untimed, local) if any(batch.values()) else 0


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
    if not timed and (back := members.forgotten().among(users)):
        log.warning(
            "%d user(s) of the file had been forgotten, and were left out: without times, their "
            "rows may be from before.",
            len(back),
        )
        return [event for event in fresh if event.user not in back]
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
