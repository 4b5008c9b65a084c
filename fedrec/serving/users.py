"""Someone to serve: the history that the model was trained on, with what has happened since."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.histories import Events, Histories
from fedrec.serving.items import Items
from fedrec.serving.members import Member, Users
from fedrec.store.live import Event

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
    own, values, times = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    log, held_out = Events(Rows.single(own, values), times), held_out[held_out >= 0]
    if scale and len(parts) == 1:  # stored ratings are one for each item already
        history = Histories(log.rows, times, scale, np.array([row]), None, held_out)
    else:
        log = log.sorted_by(times) if len(parts) > 1 else log
        history = replace(Histories.of(log, scale), client_rows=np.array([row]), unlisted=held_out)
    return User(history, new, member, peers, events)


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
