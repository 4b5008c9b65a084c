"""What training needs of a kind of model. All else is the strategy's, and the same for each."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.errors import FedrecError
from fedrec.federation.checks import Known
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.settings import Options, Settings
from fedrec.training.state import NamedArrays, State

Figures = dict[str, float | None]


class Learner(ABC):
    """The server's side of one model's training. Its tasks are the clients' side.

    `update` trains for a round, and uploads `update_shapes`. `errors` uploads only "progress",
    which in both measures the model as it was sent.
    """

    update: ClassVar[SumTask]
    local_training: ClassVar[Any]  # the `LocalTraining` that `update` runs
    errors: ClassVar[SumTask]
    tasks: ClassVar[tuple[SumTask, ...]]
    weights_type: ClassVar[type[NamedArrays]] = NamedArrays
    largest_weight: ClassVar[float] = 1e9  # past this, training has diverged
    sees_validation_rows: ClassVar[bool]
    has_personal_users: ClassVar[bool] = False  # whether it can serve each user other weights

    def __init__(
        self,
        federation: Federation,
        catalogue: Catalogue,
        scale: Scale | None,
        features: Arrays | None = None,
    ) -> None:
        self.federation = federation
        self.settings = federation.settings
        self.catalogue = catalogue
        self.scale = scale
        self.features = features or {}
        self.facts: dict[str, Any] = {}  # for metrics.json

    @classmethod
    def own_settings(cls, model: str) -> type[Options]:
        """The hyperparameters that this model declares."""
        return Options

    @classmethod
    def defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """This model's own defaults for the run's settings."""
        return {}

    @classmethod
    @abstractmethod
    def checked(cls, settings: Settings) -> Settings:
        """Refuse settings that this model cannot honour."""

    @classmethod
    @abstractmethod
    def learns_from(cls, settings: Settings) -> bool:
        """Whether the run's kind of data trains this model."""

    @classmethod
    @abstractmethod
    def check(cls, client: Client, request: Packet, known: Known) -> None:
        """On a client: refuse arrays that are not this run's model."""

    @classmethod  # noqa: B027
    def warm_up(cls, client: Client) -> None:
        """On a client, before round 1: compile, so that the rounds are not charged for it."""

    @classmethod
    @abstractmethod
    def exported(cls, arrays: Arrays, settings: Settings, catalogue: Catalogue) -> bytes:
        """The content of model.keras, from that of the file "model"."""

    def notes(self, given: Mapping[str, Any]) -> list[str]:
        """Warnings that the run keeps. `given` are the settings that the user asked for."""
        return []

    def publish_constants(self, state: State) -> None:  # noqa: B027
        """Before the rounds: give the clients what no round changes."""

    @abstractmethod
    def start(self) -> State:
        """The model before round 1."""

    @abstractmethod
    def require_alike(self, earlier: Arrays) -> None:
        """Refuse an earlier run's model that this one cannot start from."""

    @abstractmethod
    def warm_start(self, state: State, earlier: Any, rows: Array) -> None:
        """Start from an earlier model. `rows` is each item's row there, or -1."""

    @abstractmethod
    def trained_names(self, model: Any) -> list[str]:
        """The arrays that the clients train."""

    @abstractmethod
    def round_config(self, number: int, state: State) -> dict[str, Any]:
        """What a round's request says beside the weights."""

    def has_gradient(self, name: str) -> bool:
        """Any other array gets the clients' plain mean, and no step of the server's optimiser."""
        return True

    def require_sane(self, state: State, number: int) -> None:
        sizes = (np.abs(state.model[name]).max() for name in self.trained_names(state.model))
        if not all(size < self.largest_weight for size in sizes):
            raise FedrecError(
                f"Training diverged in round {number}, and that model was not saved. "
                "Lower --learning-rate or --server-rate."
            )

    def divisor(self, name: str, examples: float, state: State) -> Array | float:
        """What the sum of an array's weighted changes is divided by."""
        return examples

    @abstractmethod
    def figures(self, progress: Array) -> Figures:
        """A point of the curve by round."""

    def observe(self, number: int, state: State, progress: Array) -> None:  # noqa: B027
        """Hear how good `state.model` is, which round `number` gave."""

    @abstractmethod
    def final(self, rounds: int, state: State) -> tuple[Arrays, Figures]:
        """The file "model", and any figures of the last round."""


def update_shapes(request: Packet, names: list[str], progress: int) -> Shapes:
    """The change in each trained array times the client's weight, and that weight."""
    shapes: Shapes = {name: request.arrays[name].shape for name in names}
    if request.config.get("ranges"):
        shapes["ranges"] = (len(names),)
    if request.config.get("played"):
        shapes["played"] = (2,)  # the users who were clients, and the bytes that they would send
    return shapes | {"examples": (1,), "progress": (progress,)}
