"""Who was forgotten, and which of their rows still count. Only salted hashes name them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Sequence

from fedrec.store.events import Event

EVENT = "\0event/"  # before the id of a forgotten user's event; no user's id can hold a NUL
SKEW = 300  # seconds by which the shop's clock may be ahead of this machine's
Row = tuple[str, float]  # a user and a time


class Forgotten(dict[tuple[str, str], int]):
    """By salt and salted hash of a user's id: when they were last forgotten, in nanoseconds."""

    @classmethod
    def of_user(
        cls, user: str, event_ids: Iterable[str], times: Iterable[float], salt: str, now: int
    ) -> Forgotten:
        """The user, their events, and those of their rows that would pass for later ones."""
        names = [user, *(EVENT + name for name in event_ids)]
        names += [_ahead(user, moment) for moment in times if moment > now / 1e9]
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

    def erased(self, rows: Sequence[Row], local_times: bool = False) -> list[bool]:
        """For each row: whether it may be from before its user was forgotten.

        `local_times` named no zone. They were read as UTC, but may be this machine's.
        """
        users = {user for user, _ in rows}
        moments = {user: _as_read(when, local_times) for user, when in self.moments(users).items()}
        latest = _latest(local_times)
        later = {row for row in rows if row[0] in moments and moments[row[0]] < row[1] <= latest}
        held = self.among(_ahead(*row) for row in later)
        return [row[0] in moments and (row not in later or _ahead(*row) in held) for row in rows]

    def dated_ahead(self, rows: Iterable[Row], local_times: bool) -> Forgotten:
        """New entries, for forgotten users' rows that are dated after now, and so wrongly."""
        salts, latest, found = {salt for salt, _ in self}, _latest(local_times), Forgotten()
        for user, moment in (row for row in rows if row[1] > latest):
            for salt in salts:
                if when := self.get((salt, _digest(salt, user))):
                    found[salt, _digest(salt, _ahead(user, moment))] = when
        return found.later_than(self)

    def counting(self, events: Sequence[Event], local_times: bool = False) -> list[Event]:
        """Less those from before their user was forgotten: by their time, or by their id."""
        gone = self.among({event.user for event in events})
        resent = self.among(EVENT + event.id for event in events if event.user in gone)
        erased = self.erased([(event.user, event.time) for event in events], local_times)
        pairs = zip(events, erased, strict=True)
        return [event for event, is_old in pairs if not (is_old or EVENT + event.id in resent)]

    def later_than(self, other: Forgotten) -> Forgotten:
        return Forgotten({key: when for key, when in self.items() if when > other.get(key, -1)})

    def unless_in(self, known: Iterable[int]) -> Forgotten:
        moments = set(known)
        return Forgotten({key: when for key, when in self.items() if when not in moments})


def _as_read(moment: float, local_times: bool) -> float:
    """The latest time that a row of this moment can show. In the east, local time is ahead."""
    return moment + max(time.localtime(moment).tm_gmtoff, 0) if local_times else moment


def _latest(local_times: bool) -> float:
    """Nothing happens after it is read, so a later date is wrong and tells nothing."""
    return _as_read(time.time(), local_times) + SKEW


def _ahead(user: str, moment: float) -> str:
    """Names a row that is dated in the future."""
    return f"\0ahead/{user}/{int(moment)}"


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256(f"{salt}/{user}".encode()).hexdigest()
