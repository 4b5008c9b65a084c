"""Someone to serve: the history that the model was trained on, with what has happened since."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Scale
from fedrec.data.histories import Events, Histories
from fedrec.serving.items import Items
from fedrec.serving.members import Member, Users
from fedrec.store.events import Event

NONE = np.zeros(0, np.int32)


@dataclass(frozen=True)
class User:
    history: Histories  # of this one user, over the trained catalogue
    new_items: Array  # items of their history that were added since training
    member: Member
    peers: Users  # the member's users, among whom this one has `row`
    events: Sequence[Event]  # those that the model was not trained on

    @property
    def held_out(self) -> Array:
        return NONE if self.history.unlisted is None else self.history.unlisted

    @property
    def returned(self) -> Array:
        """The items of which they have sent back all that they had."""
        if self.history.log is None or not (back := self.history.log.rows.values < 0).any():
            return NONE
        items = self.history.log.rows.items
        return np.setdiff1d(items[back & (items >= 0)], self.history.rows.items)

    @property
    def row(self) -> int:
        return -1 if self.history.client_rows is None else int(self.history.client_rows[0])

    @property
    def is_known(self) -> bool:
        return self.row >= 0 or bool(self.events)


def columns_of(events: Events, row: int) -> tuple[Array, Array, Array]:
    span = slice(*events.rows.starts[row : row + 2])
    times = np.zeros(span.stop - span.start) if events.times is None else events.times[span]
    return events.rows.items[span], events.rows.values[span], times


def find_user(
    member: Member,
    items: Items,
    user: str | None,
    events: Sequence[Event],
    with_held_out: bool = False,
    what_if: bool = False,
) -> User:
    """Their held-out events are part of their history, unless `with_held_out` lists them.

    With `what_if`, the events stand in for all their rows of the catalogue's items.
    """
    peers, scale = member.users, member.trained.scale
    shard, row, held_out, new = peers.shard, peers.rows.get(user or "", -1), NONE, NONE
    parts = [(NONE, np.zeros(0, np.float32), np.zeros(0))]
    if row >= 0:
        parts, held_out = [columns_of(shard.events, row)], shard.test.of(row)[0]
        if shard.later and not with_held_out:
            parts.append(columns_of(shard.later, row))
        if what_if:  # no event can name an item outside the catalogue, so those rows stay
            parts = [
                (own[own < 0], values[own < 0], times[own < 0]) for own, values, times in parts
            ]
        elif events:
            events = [
                events[n] for n in np.flatnonzero(~member.trained_events.marks(events)).tolist()
            ]
    if events:
        rows = np.array([items.catalogue.rows.get(event.item, -1) for event in events], np.int32)
        trained, new = (rows >= 0) & (rows < items.trained), rows[rows >= items.trained]
        values, times = np.array([event[3:5] for event in events]).T
        parts.append((rows[trained], values[trained], times[trained]))
    history = replace(
        _history(parts, scale), client_rows=np.array([row]), unlisted=held_out[held_out >= 0]
    )
    return User(history, new, member, peers, events)


def _history(parts: Sequence[tuple[Array, Array, Array]], scale: Scale | None) -> Histories:
    """Of one user, from items, values and times. The first part is the one that was trained on."""
    items, values, times = parts[0]
    if scale and len(parts) == 1:  # stored ratings are one for each item already
        return Histories(Rows.single(items, values), times, scale)
    if len(parts) > 1:
        items, values, times = map(np.concatenate, zip(*parts, strict=True))
        order = times.argsort(kind="stable")
        items, values, times = items[order], values[order], times[order]
    log, order = Events(Rows.single(items, values), times), items.argsort()
    by_item = Rows.single(items[order], values[order])
    if (by_item.items[1:] == by_item.items[:-1]).any() or (values <= 0).any():
        return Histories.of(log, scale)
    return Histories(by_item, times[order], scale, log=None if scale else log)  # nothing adds up


def together(users: Sequence[User]) -> Histories:
    if len(users) == 1:
        return users[0].history

    def stacked(parts: list[Events]) -> Events:
        times = [np.asarray(part.times) for part in parts]
        return Events(Rows.stacked([part.rows for part in parts]), np.concatenate(times))

    histories, scale = [user.history for user in users], users[0].history.scale
    rows, times, _ = stacked([Events(each.rows, each.times) for each in histories])
    log = None if scale else stacked([each.log for each in histories if each.log])
    return Histories(rows, times, scale, np.array([user.row for user in users]), log)
