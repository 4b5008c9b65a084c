"""Who the clients of FedAvg are, and which of them take part in a round."""

from functools import partial
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.split import user_draws
from fedrec.federation.tasks import Client
from fedrec.limits import FEWEST_MEMBERS
from fedrec.settings import Settings
from fedrec.training.settings import FedAvgSettings

# Clients are small if there are this many, with fewer ratings each than this on average.
MANY_CLIENTS, FEW_RATINGS = 50, 500


class CrossSilo:
    """Each client is an organisation. The server samples them, and has their uploads rounded."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.fedavg = settings, FedAvgSettings.within(settings)
        self.count = max(1, round(self.fedavg.fraction * settings.clients))
        self.leaves_clients_out = self.fedavg.fraction < 1 or self.fedavg.dropout > 0
        self.upload_bits = self.fedavg.upload_bits or 32

    def request(self, number: int) -> dict[str, Any]:
        return {"sample": partial(self._draw, number) if self.leaves_clients_out else None}

    def _draw(self, number: int, attempt: int) -> list[int]:
        """Those who are sampled, less those who drop out. Enough stay for a sum."""
        random = np.random.default_rng([self.settings.seed, number, attempt])
        chosen = random.permutation(self.settings.clients)[: self.count]
        staying = int(np.sum(random.random(len(chosen)) >= self.fedavg.dropout))
        return sorted(
            chosen[: max(staying, FEWEST_MEMBERS if self.settings.secure else 1)].tolist()
        )

    def are_small(self, ratings: float) -> bool:
        clients = self.settings.clients
        return clients >= MANY_CLIENTS and ratings < FEW_RATINGS * clients


class CrossDevice(CrossSilo):
    """`--clients users`: each user is a client. A few nodes play them all, so the server asks every
    node, and the nodes sample their users and round those ones' uploads."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.leaves_clients_out, self.upload_bits = False, 32

    def request(self, number: int) -> dict[str, Any]:
        return {"played": True}

    def are_small(self, ratings: float) -> bool:
        return True


def sampling_of(settings: Settings) -> CrossSilo:
    return CrossDevice(settings) if settings.user_clients else CrossSilo(settings)


def present_users(client: Client, number: int) -> Array:
    """A cross-device round's users: drawn by id, so it does not matter which node plays them."""
    seed = client.settings.seed
    own = FedAvgSettings.within(client.settings)
    draws = client.cached("round draws", lambda: user_draws(client.shard.users, seed, "rounds"))
    multiplier = np.random.default_rng([seed, number]).uniform(1e5, 1e6)
    present = draws * multiplier % 1 < own.fraction * (1 - own.dropout)
    return np.flatnonzero(present & (client.shard.stars.lengths > 0))
