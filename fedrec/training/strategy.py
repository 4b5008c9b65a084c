"""A strategy fits a model's shared weights, round by round, from sums."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from fedrec import settings as run_settings
from fedrec.compute.arrays import Array, Arrays
from fedrec.federation.tasks import Client, SumTask, Total
from fedrec.training.learner import Figures, Learner
from fedrec.training.state import State


class BaseStrategy(ABC):
    """A subclass gives its `name`, its `Settings`, the `tasks` that it asks for, and `round`.

    `self.settings` are the run's, and `self.own` the strategy's.
    """

    name: ClassVar[str]
    tasks: ClassVar[tuple[SumTask, ...]] = ()
    defaults: ClassVar[dict[str, Any]] = {}  # other defaults for the run's settings
    resumes: ClassVar[bool] = True  # whether `State` holds all that it remembers
    follows_rounds: ClassVar[bool] = True  # whether --rounds says how many it makes
    trains: ClassVar[type[Learner]] = Learner  # type: ignore[type-abstract]

    class Settings(run_settings.Options):
        """Each field becomes a flag."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.federation = learner.federation
        self.settings = learner.settings
        self.catalogue = learner.catalogue
        self.own: Any = self.own_settings(self.settings)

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

    def start(self) -> State:
        """The model before round 1."""
        return self.learner.start()

    def warm_start(self, state: State, earlier: Any, rows: Array) -> None:
        """Start from what an earlier model knows; `rows` is each item's row there, or -1."""
        self.learner.warm_start(state, earlier, rows)
        state.memory["warm"] = np.array(True)

    @abstractmethod
    def round(self, number: int, state: State) -> Total:
        """Advance `state`. A sum named "progress" holds the errors of the model as it was sent."""

    def errors(self, number: int, state: State) -> Array | None:
        """The "progress" of all clients before this round, if the round itself asks only some."""
        return None

    def require_restartable(self, state: State) -> None:  # noqa: B027
        """Refuse to drop this checkpoint, if it does not `resume`."""

    def finished(self, rounds_done: int, state: State) -> bool:
        return rounds_done >= self.settings.rounds

    def facts(self, state: State) -> dict[str, Any]:
        """What metrics.json says of the finished training, beside its rounds."""
        return dict(self.learner.facts)

    def final(self, rounds: int, state: State) -> tuple[dict[str, Arrays], Figures]:
        """The files that the training has made, by name, and any figures of the last round."""
        model, figures = self.learner.final(rounds, state)
        return {"model": model}, figures
