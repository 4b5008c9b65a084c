"""A client's part in a round, for any model: what the model does, and what is then uploaded."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.attackers import attacking
from fedrec.federation.packing import Packing
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client
from fedrec.training import robustness
from fedrec.training.fedavg import weighted
from fedrec.training.quantisation import with_ranges
from fedrec.training.sampling import present_users
from fedrec.training.settings import FedAvgSettings


class Update(NamedTuple):
    """What one client's training gives."""

    changes: Arrays
    examples: float
    loss: float  # at the round's start
    rows: Array | slice = slice(None)  # of each array; no others have changed


class LocalTraining(ABC):
    """One round of one model on one node. `users` are its clients under `--clients users`."""

    names: list[str]  # of the arrays that it trains
    progress: Array  # the errors of the weights as they were sent
    first_item = 0  # the row of the first item in a table that has further rows

    def __init__(self, client: Client, request: Packet, users: Array) -> None:
        self.client, self.request, self.users = client, request, users
        self.settings, self.fedavg = client.settings, FedAvgSettings.within(client.settings)
        self.attackers = attacking(self.settings, client.index, client.shard.users)

    @abstractmethod
    def train(self) -> Update:
        """On all its rows, as one client."""

    @abstractmethod
    def train_each(self, users: Array, starts: Sequence[Arrays]) -> Iterator[Update]:
        """Each user alone, from their own starting weights."""

    @abstractmethod
    def train_and_sum(self, users: Array) -> tuple[Arrays, float]:
        """The sum of their weighted changes, and of their weights, in one compiled loop."""

    @abstractmethod
    def upload_bytes(self, bits: int) -> float:
        """What all `users` would send."""

    @abstractmethod
    def row_bound(self, name: str) -> float:
        """The longest change to one item's row that `--aggregate clipped` lets through."""

    @abstractmethod
    def save(self) -> None:
        """Its private weights, for the next round."""

    def has_gradient(self, name: str) -> bool:
        return True

    @property
    def rounds_itself(self) -> bool:
        """Otherwise the message's packing does, or nothing."""
        return (self.fedavg.upload_bits or 32) < 32 and "packing" not in self.request.config

    def as_sent(self, update: Update, start: Arrays, user: int | None = None) -> Update:
        """After the attack, the defence, and the rounding to fewer bits."""
        changes, sender = dict(update.changes), [self.client.index, user or 0]
        items = robustness.Items(len(self.client.catalogue), self.first_item, update.rows)
        for name in filter(self.has_gradient, changes):
            if self.attackers[user or 0 :][:1].any():
                changes[name] = self._poisoned(name, changes[name], start[name], items, sender)
            if self.fedavg.aggregate == "clipped":
                axis = items.axis(start[name].shape)
                changes[name] = robustness.clipped(changes[name], axis, self.row_bound(name))
        if self.rounds_itself:
            seed = int(self._random(sender).integers(2**62))
            packing = Packing(self.fedavg.upload_bits or 32, dict.fromkeys(changes), seed)
            shapes = {name: each.shape for name, each in changes.items()}
            changes = packing.unpacked(packing.packed(changes, 0), shapes)
        return update._replace(changes=changes)

    def _random(self, more: list[int]) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, self.request["round"], *more])

    def _poisoned(
        self, name: str, change: Array, start: Array, items: robustness.Items, sender: list[int]
    ) -> Array:
        if self.settings.attack == "noise":
            return robustness.noise(change, self._random([*sender, *name.encode()]))
        target = self.client.catalogue.rows[str(self.settings.target_item)]
        boost = 1 if self.request.config.get("small") else robustness.boost(self.settings)
        leaders = robustness.leaders(self.request.arrays, target)
        return robustness.promoting(change, start, items, target, leaders, boost)

    def _weight(self, update: Update) -> float:
        return 1 if self.request.config.get("small") else update.examples

    def _sum_of_users(self) -> Arrays:
        arrays, users = self.request.arrays, self.users
        singly = self.attackers[users] | (self.fedavg.aggregate != "sum" or self.rounds_itself)
        sums, examples = self.train_and_sum(users[~singly])
        updates = self.train_each(users[singly], [arrays] * int(singly.sum()))
        for user, update in zip(users[singly].tolist(), updates, strict=True):
            for name, change in self.as_sent(update, arrays, user).changes.items():
                sums[name][update.rows if change.ndim else ...] += self._weight(update) * change
            examples += self._weight(update)
        played = [len(users), self.upload_bytes(self.fedavg.upload_bits or 32)]
        return sums | {"examples": np.array([examples], float), "played": np.array(played, float)}

    @classmethod
    def upload(cls, client: Client, request: Packet) -> Arrays:
        """FedAvg's upload: the change in each shared array, times the number of examples."""
        users = present_users(client, request["round"]) if request.config.get("played") else None
        local = cls(client, request, np.zeros(0, int) if users is None else users)
        progress = local.progress
        with np.errstate(all="ignore"):  # a diverged update is refused by the upload check
            if users is None:
                update = local.as_sent(local.train(), request.arrays)
                upload = weighted(update.changes, local._weight(update))
            else:
                upload = local._sum_of_users()
        local.save()
        return with_ranges(upload, local.names, request) | {"progress": progress}
