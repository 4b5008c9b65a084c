"""The Strategy interface: how the shared weights are fitted, round by round, from sums."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from fedrec import settings as run_settings
from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask, Total
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.variants import model_named
from fedrec.models.svdpp.weights import Weights
from fedrec.strategies.baseline import fit_baseline


@dataclass
class State:
    """All that a round reads and writes on the server. A checkpoint holds exactly this."""

    model: Weights
    memory: Arrays = field(default_factory=dict)


class Strategy(ABC):
    """A subclass gives its `name`, its `Settings`, the `tasks` that it asks for, and `round`.

    `self.settings` are the run's, and `self.own` the strategy's.
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[SumTask, ...]] = ()
    defaults: ClassVar[dict[str, Any]] = {}  # other defaults for the run's settings
    first_spread: ClassVar[float] = 0.1  # standard deviation of the first item factors

    class Settings(run_settings.Options):
        """Each field becomes a flag."""

    def __init__(self, federation: Federation, catalogue: Catalogue, scale: Scale | None) -> None:
        self.federation, self.settings = federation, federation.settings
        self.own: Any = self.own_settings(self.settings)
        self.catalogue, self.item_count, self.scale = (
            catalogue,
            len(catalogue),
            scale or Scale(1, 5),
        )

    @classmethod
    def own_settings(cls, settings: run_settings.Settings) -> Any:
        given = settings.model_extra or {}
        return cls.Settings.of({k: v for k, v in given.items() if k in cls.Settings.model_fields})

    @classmethod
    def checked(cls, settings: run_settings.Settings) -> run_settings.Settings:
        """Refuse settings that this strategy cannot honour."""
        return settings

    @classmethod
    def upload_cells(cls, factors: int) -> int:
        """Numbers for each item in the largest upload, from which a run's memory is estimated."""
        return 3 * factors

    @classmethod  # noqa: B027
    def warm_up(cls, client: Client) -> None:
        """On a client, before round 1: compile, so that the rounds are not charged for it."""

    @staticmethod
    def user_vectors(client: Client, request: Packet) -> Array:
        """For a task: each user's [factors, bias], solved under the weights in the request."""
        return solve_users(Weights(request.arrays), client.shard.stars)

    def start(self) -> State:
        """The model before round 1."""
        return State(
            self.with_random_factors(fit_baseline(self.federation, self.item_count, self.scale))
        )

    @abstractmethod
    def round(self, number: int, state: State) -> Total:
        """Advance `state`. A sum named "progress" holds the errors of the model as it was sent."""

    def errors(self, number: int, state: State) -> Array | None:
        """The "progress" of all clients before this round, if the round itself asks only some."""
        return None

    def finished(self, rounds_done: int, state: State) -> bool:
        return rounds_done >= self.settings.rounds

    def take_over(self, state: State, earlier: Weights, rows: Array) -> None:
        """Start from what an earlier model knows; `rows` is each item's row there, or -1."""
        taken = {}
        for name in state.model.variant.weight_names:
            if not name.startswith("neighbour"):  # the neighbours themselves may have changed
                taken[name] = np.where(rows[:, None] >= 0, earlier[name][rows], state.model[name])
        state.model = state.model.updated(**taken)
        state.memory["warm"] = np.array(True)

    def with_random_factors(self, model: Weights) -> Weights:
        variant = model_named(self.settings.model)
        shape = (self.item_count, self.settings.factors * variant.factors)
        factors = np.random.default_rng(self.settings.seed).normal(0, self.first_spread, shape)
        model = model.with_factors(variant.name, factors * (model["counts"] > 0)[:, None])
        return model.updated(**{name: np.zeros(shape, np.float32) for name in variant.tables})
