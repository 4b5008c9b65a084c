"""Which rows are held out.

In a random split, a row's draw is a hash of the seed, its user id and its item id.
So it does not depend on row order or on who holds the row, and a held-out row stays held out when
the data grows.
"""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.ids import positions
from fedrec.data.moments import parse_time
from fedrec.errors import FedrecError

if TYPE_CHECKING:
    from fedrec.data.interactions import Interactions
    from fedrec.settings import Settings


VALIDATION_SHARE = 0.15
FOUND = {
    "last": "is taken for each user's last rows",
    "time": "is taken for the newest rows",
    "random": "is taken for a random share",
}


class Window(TypedDict):
    """The rows that a noised run may use: dated after `since`, and no later than `until`.

    Both are moments at which runs began. A cut that followed the data would let one user decide
    on the rows of others.
    """

    since: float | None
    until: float


def id_hashes(ids: Iterable[str], seed: int, purpose: str) -> Array:
    prefix = f"{seed}/{purpose}/"
    digests = (blake2b((prefix + text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def pair_draws(
    user_ids: Iterable[str], item_ids: Iterable[str], users: Array, items: Array,
    seed: int, purpose: str,
) -> Array:  # fmt: skip
    """A number in [0, 1) for each (user, item) pair."""
    bits = id_hashes(user_ids, seed, f"{purpose}/user")[users]
    bits ^= id_hashes(item_ids, seed, f"{purpose}/item")[items]
    # Without further mixing, any three corners of a user-item rectangle would fix the fourth.
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2.0**53


def user_draws(users: Iterable[str], seed: int, purpose: str) -> Array:
    """A number in [0, 1) for each user, the same whichever client holds them."""
    return np.asarray((id_hashes(users, seed, purpose) >> np.uint64(11)) / 2.0**53)


def split_kind(data: Interactions, settings: Settings) -> str:
    timed = settings.split_at or (data.is_events and data.times is not None)
    return settings.split or ("time" if timed else "random")


def split_of(train: Interactions, test: Interactions) -> str:
    """How a given test file was cut from the training rows: one of `FOUND`."""
    if train.times is None or not len(test) or not len(train):
        return "random"
    one_each = np.bincount(test.users).max() == 1
    if test.times is None:
        return "last" if one_each else "random"
    if test.times.min() >= train.times.max():
        return "time"
    latest = np.full(len(train.user_ids) + 1, -np.inf)
    np.maximum.at(latest, train.users, train.times)
    owners = positions(test.user_ids, train.user_ids)[test.users]
    return "last" if np.mean(test.times >= latest[owners]) > 0.9 else "random"


def within(times: Array | None, count: int, window: Window) -> Array:
    """Marks the rows of that period. A row without a time counts as older than any."""
    times, since = np.full(count, -np.inf) if times is None else times, window["since"]
    return np.asarray((times <= window["until"]) & (since is None or times > since))


def split(
    data: Interactions, test: Interactions | None, settings: Settings, window: Window | None = None
) -> tuple[Interactions, Interactions]:
    """The training and the held-out part. `test` is the user's own test file, if any.

    Rows outside the `window` stay for training, and have no say in which others are held out.
    """

    def held_out(rows: Interactions, purpose: str, share: tuple[float, float]) -> Array:
        if window is None:
            return _held_out(rows, settings, purpose, share)
        marks = within(rows.times, len(rows), window)
        marks[marks.copy()] = _held_out(rows.where(marks), settings, purpose, share)
        return marks

    if test is None:
        if settings.split_at:
            held = data.required_times("--split-at") >= parse_time(settings.split_at)
        else:
            held = held_out(data, "test", settings.held_out_range)
        data, test = data.where(~held), data.where(held)
    if settings.validation:
        held = held_out(data, "validation", (0.0, settings.validation))
        data, test = data.where(~held), data.where(held)
    if not len(data):
        raise FedrecError("No row is left for training. Hold out less (--test-size), or add rows.")
    return data, test


def validation_rows(train: Interactions, settings: Settings) -> Array:
    """The training rows on which a run tunes its lists."""
    return _held_out(train, settings, "tuning", (0.0, VALIDATION_SHARE))


def _held_out(
    data: Interactions, settings: Settings, purpose: str, share: tuple[float, float]
) -> Array:
    def draws() -> Array:
        ids = (data.user_ids, data.item_ids, data.users, data.items)
        return pair_draws(*ids, settings.data_seed, purpose)

    if settings.split not in ("time", "last"):
        drawn = draws()
        return np.asarray((drawn >= share[0]) & (drawn < share[1]))
    if data.times is None and settings.split == "last" and settings.ties == "hash":
        raise FedrecError(
            "--split last needs times, or else --ties file, if each user's rows are in order."
        )
    times, places = data.required_times(f"--split {settings.split}"), np.empty(len(data))
    by_file = settings.ties == "file"
    # Under --epsilon a cut through everyone's times would let one user move another's rows.
    if settings.split == "time" and settings.epsilon is None:
        # Events of one moment, such as an invoice, stay together.
        if data.is_events and share[1] and len(data):
            return np.asarray(times > np.quantile(times, 1 - share[1], method="lower"))
        newest_first = np.lexsort((-data.file_order, -times) if by_file else (-times,))
        places[newest_first] = np.arange(len(data))
        return np.asarray((places + 0.5) / len(data) < share[1])
    counts = np.bincount(data.users)
    ties = [-data.file_order] if by_file else [-data.file_order, draws()]
    returned = data.values <= 0 if data.is_events else times * 0
    newest_first = np.lexsort((*ties, -times, returned, data.users))
    places[newest_first] = np.arange(len(data)) - np.repeat(np.cumsum(counts) - counts, counts)
    if settings.split == "last":
        return np.asarray((places == 0) & (counts[data.users] > 1) & (share[1] > 0))
    return np.asarray((places + 0.5) / counts[data.users] < share[1])
