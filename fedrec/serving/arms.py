"""Arms: which ranker serves each user, and how often each arm's lists lead to an event."""

import logging
import secrets
import threading
import time
from collections import Counter
from itertools import combinations
from typing import TypedDict

import numpy as np

from fedrec.data.split import user_draws
from fedrec.errors import FedrecError, WriteFailed
from fedrec.serving.members import Members
from fedrec.store.live import Forgotten, LiveStore, put_served

log = logging.getLogger("fedrec")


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
        self._ends = np.cumsum([shares[name] for name in self.names]) / sum(shares.values())

    def of(self, user: str) -> str:
        return self.names[int(np.searchsorted(self._ends[:-1], user_draws([user], 0, "arm")[0]))]


def list_id(arm: str | None) -> str:
    """It names its arm, so that an event can be counted with no record of the single list."""
    return f"{arm or ''}.{secrets.token_hex(8)}"


class Counts:
    """Lists served since the last `flush`. A request adds to them in memory."""

    def __init__(self) -> None:
        self._lists, self._lock, self._since = (
            Counter[tuple[str, str]](),
            threading.Lock(),
            time.time_ns(),
        )

    def add(self, user: str, arm: str) -> None:
        with self._lock:
            self._lists[user, arm] += 1

    def flush(self, members: Members) -> None:
        with self._lock:
            lists, since = self._lists, self._since
            self._lists, self._since = Counter(), time.time_ns()
        by_store: dict[LiveStore, list[tuple[str, str, int]]] = {}
        for (user, arm), count in lists.items():
            by_store.setdefault((members.home_of(user) or members.largest).live, []).append(
                (user, arm, count)
            )
        for store, rows in by_store.items():
            try:
                with store.transaction() as connection:
                    # Whoever was forgotten meanwhile, by any process, must not come back here.
                    query = "SELECT * FROM forgotten WHERE forgotten >= ?"
                    recent = (row for each in members.stores for row in each.rows(query, since))
                    gone = Forgotten({row[:2]: row[2] for row in recent}).among(
                        row[0] for row in rows
                    )
                    put_served(connection, (row for row in rows if row[0] not in gone))
            except WriteFailed as error:
                log.debug("Some lists were not counted: %s", error)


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
    arms: list[ArmResult]
    differences: list[Difference]


def results(members: Members) -> Results:
    """Intervals are 95%, and over users: one user's lists are not independent."""
    lists, clicks = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for store in members.stores:
        lists.update(
            {(user, arm): count for user, arm, count in store.rows("SELECT * FROM served")}
        )
        clicked = store.rows("SELECT DISTINCT user, list_id FROM events WHERE list_id IS NOT NULL")
        clicks.update((user, each.rpartition(".")[0]) for user, each in clicked)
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
    return {"arms": found, "differences": differences}
