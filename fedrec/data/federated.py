"""The data of a simulation: read once in a process, split, and dealt to the clients."""

import hashlib
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedrec.arrays import Array
from fedrec.data.catalogue import Catalogue, Scale, plain
from fedrec.data.files import only_file
from fedrec.data.generate import generate
from fedrec.data.ids import positions
from fedrec.data.partition import deal
from fedrec.data.ratings import Ratings, doubts, joined, read_ratings
from fedrec.data.shard import Shard, check_scale
from fedrec.data.sources import GENERATED, locate
from fedrec.data.split import id_hashes, split
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions, Settings


def read_dataset(dataset: str, options: FileOptions) -> Ratings:
    return generate() if dataset == GENERATED else read_ratings(locate(dataset).ratings, options)


@dataclass
class Holding:
    """Ratings as one party holds them, and what can be said of them before there is a catalogue."""

    train: Ratings
    test: Ratings
    notes: list[str]

    @classmethod
    def of(cls, ratings: Ratings, settings: Settings) -> "Holding":
        given = read_ratings(only_file(settings.test), settings) if settings.test else None
        notes = ratings.notes + doubts(ratings) + (given.notes if given else [])
        if given is not None and (both := _in_both(ratings, given)).any():
            ratings = ratings.where(~both)
            notes.append(f"{both.sum():,} rating(s) are in --test too, and were not trained on.")
        holding = cls(*split(ratings, given, settings), notes)
        if settings.scale:
            check_scale(holding.train.values, Scale.parse(settings.scale))
        return holding

    @property
    def scale(self) -> Scale:
        return Scale(plain(self.train.values.min()), plain(self.train.values.max()))

    @property
    def fingerprint(self) -> str:
        both = self.train.fingerprint() + self.test.fingerprint()
        return hashlib.sha256(both.encode()).hexdigest()


def _in_both(ratings: Ratings, test: Ratings) -> Array:
    users = positions(test.user_ids, ratings.user_ids)[test.users].astype(np.int64)
    items = positions(test.item_ids, ratings.item_ids)[test.items]
    width = len(ratings.item_ids)
    held_out = (users * width + items)[(users >= 0) & (items >= 0)]
    return np.isin(ratings.users.astype(np.int64) * width + ratings.items, held_out)


class Simulation:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._whole: tuple[Shard, Array] | None = None
        if settings.client_files:
            ratings, self._homes = _read_client_files(settings.client_files.split(","), settings)
            self.holding = Holding.of(ratings, settings)
        else:
            self.holding = Holding.of(read_dataset(settings.dataset, settings), settings)
            owners = deal(self.holding.train, settings).tolist()
            self._homes = dict(zip(self.holding.train.user_ids, owners, strict=True))

    def shard(self, client: int, catalogue: Catalogue, scale: Scale) -> Shard:
        with self._lock:
            if self._whole is None:
                whole = Shard.build(self.holding.train, self.holding.test, catalogue, scale)
                by_lot = id_hashes(whole.users, 0, "client") % np.uint64(self.settings.clients)
                lots = zip(whole.users, by_lot.tolist(), strict=True)
                self._whole = whole, np.array([self._homes.get(user, lot) for user, lot in lots])
            whole, homes = self._whole
        return whole.take(np.flatnonzero(homes == client))


def _read_client_files(paths: list[str], settings: Settings) -> tuple[Ratings, dict[str, int]]:
    parts: list[Ratings] = []
    homes: dict[str, int] = {}
    for client, path in enumerate(paths):
        part = read_ratings(only_file(path), settings)
        if settings.prefix_users:
            name = Path(path).name.split(".")[0]
            part = replace(part, user_ids=[f"{name}/{user}" for user in part.user_ids])
        for user in part.user_ids:
            if homes.setdefault(user, client) != client:
                raise FedrecError(
                    f"User {user!r} is in both {paths[homes[user]]} and {path}, but a user lives "
                    "on one client. If these are different people, give --prefix-users."
                )
        parts.append(part)
    return joined(parts), homes


_loading = threading.Lock()
_loaded: dict[str, Simulation] = {}


def simulation(settings: Settings, session: str) -> Simulation:
    """The clients that share a process share one copy of the data, for one session."""
    with _loading:
        if session not in _loaded:
            _loaded.clear()
            _loaded[session] = Simulation(settings)
        return _loaded[session]


def forget_simulation() -> None:
    with _loading:
        _loaded.clear()
