"""Arms: which ranker serves each user, and how often each arm's lists lead to an event."""

import hashlib
import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Sequence
from datetime import date
from itertools import combinations
from typing import TypedDict

import numpy as np

from fedrec.data.split import user_draws
from fedrec.errors import FedrecError, WriteFailed
from fedrec.serving.members import Members
from fedrec.store.forgotten import Forgotten
from fedrec.store.live import LiveStore, forgotten_in, put_served, put_serving
from fedrec.store.live_data import OWNER

log = logging.getLogger("fedrec")
DAY = 86_400
NO_ARMS, EARLIER = "none", "earlier"  # format 3 did not tell its experiments apart


class Arms:
    """From a text such as "blend=50,alone=50"."""

    def __init__(self, text: str) -> None:
        try:
            pairs = [part.split("=") for part in text.split(",")]
            shares = {name.strip(): float(share) for name, share in pairs}
        except ValueError:
            shares = {}
        if len(shares) != text.count(",") + 1 or not all(
            0 < each < 1e9 for each in shares.values()
        ):
            raise FedrecError(
                f"--arms {text}: give each ranker once with a positive share, as blend=50,alone=50."
            )
        self.names = sorted(shares)
        parts = np.array([shares[name] for name in self.names]) / sum(shares.values())
        self._ends = np.cumsum(parts)
        self.text = ",".join(f"{n}={100 * p:g}" for n, p in zip(self.names, parts, strict=True))

    def of(self, user: str) -> str:
        return self.names[int(np.searchsorted(self._ends[:-1], user_draws([user], 0, "arm")[0]))]


def tag_of(arms: str) -> str:
    """An experiment is all the serving under one set of arms, or under none."""
    return hashlib.sha256(arms.encode()).hexdigest()[:8]


class Counts:
    """One experiment's lists since the last `flush`. A request adds to them in memory."""

    def __init__(self, arms: Arms | None) -> None:
        self._arms = arms.text if arms else NO_ARMS
        self._tag, self._lock = tag_of(self._arms), threading.Lock()
        self._lists, self._since = Counter[tuple[str, object, str]](), time.time_ns()

    def _key(self, arm: str) -> str:
        return f"{arm}.{self._tag}.{int(time.time() // DAY)}"

    def list_id(self, arm: str | None) -> str:
        """It names its arm, experiment and day, so an event counts with no record of the list."""
        return f"{self._key(arm or '')}.{secrets.token_hex(8)}"

    def add(self, user: str, client: object, arm: str) -> None:
        with self._lock:
            self._lists[user, client, self._key(arm)] += 1

    def flush(self, members: Members) -> None:
        with self._lock:
            lists, since = self._lists, self._since
            self._lists, self._since = Counter(), time.time_ns()
        if lists:
            try:
                with members.data.locked():  # so that nobody is forgotten in between
                    self._store(members, lists, since)
            except WriteFailed as error:
                log.debug("Some lists were not counted: %s", error)

    def _store(self, members: Members, lists: Counter[tuple[str, object, str]], since: int) -> None:
        by_name = {member.name: member.live for member in members}
        unclaimed = members.data.store(OWNER) if len(members.all) > 1 else members.stores[0]
        forgotten = forgotten_in(members.data.stores())
        ever = forgotten.among(user for user, _, _ in lists)
        just_now = Forgotten({k: when for k, when in forgotten.items() if when >= since}).among(
            ever
        )
        by_store: dict[LiveStore, list[tuple[str, str, int]]] = {}
        for (user, client, arm), count in lists.items():
            home = members.home_of(user)
            store = home.live if home else by_name.get(str(client), unclaimed)
            # A forgotten id is not written again, unless its user has come back with an event.
            if user not in just_now and (user not in ever or store.has_user(user)):
                by_store.setdefault(store, []).append((user, arm, count))
        for store, rows in by_store.items():
            with store.transaction() as connection:
                put_served(connection, rows)
                put_serving(connection, self._tag, self._arms, time.time_ns())


class ArmResult(TypedDict):
    arm: str
    users: int
    lists: int
    clicks: int  # the lists that led to an event
    rate: float
    interval: list[float]


class Difference(TypedDict):
    arms: list[str]
    difference: float  # the first arm's rate less the second's
    interval: list[float]


class Results(TypedDict):
    experiment: str  # its arms, as --arms takes them
    other_experiments: list[str]
    first: float | None  # when its first list was served, in epoch seconds, if that is known
    last: float | None
    arms: list[ArmResult]
    differences: list[Difference]


def _experiments(stores: Sequence[LiveStore]) -> dict[str, str]:
    """The tag of each, by its arms. The one that was served last comes first."""
    rows = [
        row for store in stores for row in store.rows("SELECT last, arms, tag FROM experiments")
    ]
    found = {arms: tag for _, arms, tag in sorted(rows, reverse=True)}
    untagged = "SELECT 1 FROM served WHERE instr(arm, '.') = 0 LIMIT 1"
    return found | ({EARLIER: ""} if any(store.rows(untagged) for store in stores) else {})


def _period(stores: Sequence[LiveStore], tag: str | None) -> tuple[float | None, float | None]:
    firsts, lasts = list[int](), list[int]()
    for store in stores:
        firsts += [n for (n,) in store.rows("SELECT first FROM beginnings WHERE tag = ?", tag)]
        lasts += [n for (n,) in store.rows("SELECT last FROM experiments WHERE tag = ?", tag)]
    if not lasts:
        return None, None
    return min(firsts) / 1e9 if len(firsts) == len(lasts) else None, max(lasts) / 1e9


def _arm_of(key: str, wanted: str | None, since: date | None) -> str | None:
    """None for a list of another experiment, or of an earlier day. Format 3 kept neither."""
    arm, tag, day, *_ = [*key.split("."), "", ""]
    is_recent = not since or (day.isdecimal() and int(day) >= (since - date(1970, 1, 1)).days)
    return arm if tag == wanted and is_recent else None


def results(
    stores: Sequence[LiveStore], arms: str | None = None, since: date | None = None
) -> Results:
    known = _experiments(stores)
    chosen = arms or next(iter(known), NO_ARMS)
    chosen = chosen if chosen in (NO_ARMS, EARLIER) else Arms(chosen).text
    lists, clicks = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for store in stores:
        for user, tagged, count in store.rows("SELECT * FROM served"):
            if (arm := _arm_of(tagged, known.get(chosen), since)) is not None:
                lists[user, arm] += count
        query = "SELECT DISTINCT user, list_id FROM events WHERE list_id IS NOT NULL"
        for user, list_id in store.rows(query):
            if (arm := _arm_of(list_id.rpartition(".")[0], known.get(chosen), since)) is not None:
                clicks[user, arm] += 1
    found, differences = compared(lists, clicks)
    first, last = _period(stores, known.get(chosen))
    return {
        "experiment": chosen,
        "first": first,
        "last": last,
        "other_experiments": [each for each in known if each != chosen],
        "arms": found,
        # Without arms, two rankers served at different times, and cannot be compared.
        "differences": [] if chosen == NO_ARMS else differences,
    }


def compared(
    lists: Counter[tuple[str, str]], clicks: Counter[tuple[str, str]]
) -> tuple[list[ArmResult], list[Difference]]:
    """From counts by user and arm. Intervals are 95%, and over users, whose lists go together."""
    found, errors = list[ArmResult](), []
    for arm in sorted({arm for _, arm in lists}):
        shown, taken = np.array(
            [(n, min(n, clicks[key])) for key, n in lists.items() if key[1] == arm]
        ).T
        rate, users = float(taken.sum() / shown.sum()), len(shown)
        # With no click, or one user, the spread says nothing: take that of the least it could be.
        spread = (
            np.square(taken - rate * shown).sum() * users / max(users - 1, 1) / shown.sum() ** 2
        )
        errors.append(max(spread, (users + 2.0) ** -2) ** 0.5 if users > 1 else 1.0)
        interval = np.clip(rate + 1.96 * errors[-1] * np.array([-1, 1]), 0, 1).tolist()
        found.append(
            ArmResult(
                arm=arm,
                users=users,
                lists=int(shown.sum()),
                clicks=int(taken.sum()),
                rate=rate,
                interval=interval,
            )
        )
    differences = list[Difference]()
    for a, b in combinations(np.argsort([-each["rate"] for each in found], kind="stable"), 2):
        gap, half = (
            found[a]["rate"] - found[b]["rate"],
            1.96 * float(np.hypot(errors[a], errors[b])),
        )
        differences.append(
            Difference(
                arms=[found[a]["arm"], found[b]["arm"]],
                difference=gap,
                interval=[gap - half, gap + half],
            )
        )
    return found, differences
