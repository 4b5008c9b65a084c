"""Who was forgotten, and which of their rows still count. Only salted hashes name them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Sequence

from fedrec.store.events import Event

EVENT = "\0event/"  # before the id of a forgotten user's event; no user's id can hold a NUL
SKEW = 300  # seconds by which the shop's clock may be ahead of this machine's
CENTURIES = 1e10  # seconds; the system knows no zone for a date that is much farther off
Row = tuple[str, float]  # a user, and the `earliest` that their row can have happened


class Forgotten(dict[tuple[str, str], int]):
    """By salt and salted hash of a user's id: when they were last forgotten, in nanoseconds."""

    @classmethod
    def of_user(
        cls, user: str, event_ids: Iterable[str], times: Iterable[float], salt: str, now: int
    ) -> Forgotten:
        """The user, their events, and those of their rows that would pass for later ones."""
        names = [user, *(EVENT + name for name in event_ids)]
        # A stored time does not say whether it named a zone.
        moments = (earliest(each, is_local) for each in times for is_local in (False, True))
        names += [_ahead(user, moment) for moment in moments if moment > now / 1e9]
        return cls({(salt, _digest(salt, name)): now for name in names})

    def moments(self, users: Iterable[str]) -> dict[str, float]:
        """Those who were forgotten, and when, in seconds. What is dated later counts again."""
        salts, found = {salt for salt, _ in self}, dict[str, float]()
        for user in users if self else ():
            keys = ((salt, _digest(salt, user)) for salt in salts)
            if times := [self[key] for key in keys if key in self]:
                found[user] = max(times) / 1e9
        return found

    def among(self, users: Iterable[str]) -> set[str]:
        return set(self.moments(users))

    def erased(self, rows: Sequence[Row]) -> list[bool]:
        """For each row: whether it may be from before its user was forgotten."""
        moments, latest = self.moments({user for user, _ in rows}), time.time() + SKEW
        later = [row for row in rows if row[0] in moments and moments[row[0]] < row[1] <= latest]
        # An export may round a time.
        names = {row: {_ahead(row[0], row[1] + step) for step in (-1, 0, 1)} for row in later}
        held = self.among(name for own in names.values() for name in own)
        counting = {row for row in later if held.isdisjoint(names[row])}
        return [row[0] in moments and row not in counting for row in rows]

    def dated_ahead(self, rows: Iterable[Row]) -> Forgotten:
        """New entries, for forgotten users' rows that are dated after now, and so wrongly."""
        salts, latest, found = {salt for salt, _ in self}, time.time() + SKEW, Forgotten()
        for user, moment in (row for row in rows if row[1] > latest):
            for salt in salts:
                if when := self.get((salt, _digest(salt, user))):
                    found[salt, _digest(salt, _ahead(user, moment))] = when
        return found.later_than(self)

    def resent(self, events: Sequence[Event]) -> set[Event]:
        """Those whose id was deleted with their user."""
        known = self.among(EVENT + event.id for event in events)
        return {event for event in events if EVENT + event.id in known}

    def later_than(self, other: Forgotten) -> Forgotten:
        return Forgotten({key: when for key, when in self.items() if when > other.get(key, -1)})

    def unless_in(self, known: Iterable[int]) -> Forgotten:
        moments = set(known)
        return Forgotten({key: when for key, when in self.items() if when not in moments})


def earliest(moment: float, is_local: bool) -> float:
    """A time that named no zone was read as UTC, but may be this machine's, which is ahead of UTC
    in the east."""
    if not is_local or abs(moment - time.time()) > CENTURIES:
        return moment
    return moment - max(time.localtime(moment).tm_gmtoff, 0)


def _ahead(user: str, moment: float) -> str:
    """Names a row that is dated in the future."""
    return f"\0ahead/{user}/{int(moment)}"


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256(f"{salt}/{user}".encode()).hexdigest()
