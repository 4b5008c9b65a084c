"""Tracks which live events are already in a client's training set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.store.client import ClientStore
from fedrec.store.events import Event


def event_keys(ids: Iterable[str]) -> Array:
    return np.frombuffer(b"".join(blake2b(i.encode(), digest_size=8).digest() for i in ids), "<u8")


@dataclass(frozen=True)
class TrainedEvents:
    events: Array  # sorted keys
    forgettings: Array  # their moments

    @classmethod
    def of(cls, store: ClientStore | None) -> "TrainedEvents":
        if not store or not store.has("taken"):
            return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64))
        return cls(**store.read("taken"))

    def write(self, store: ClientStore) -> None:
        store.write("taken", {"events": np.sort(self.events), "forgettings": self.forgettings})

    def marks(self, events: Sequence[Event]) -> Array:
        if not len(self.events):
            return np.zeros(len(events), bool)
        keys = event_keys(event.id for event in events)
        return np.asarray(self.events.take(np.searchsorted(self.events, keys), mode="clip") == keys)
