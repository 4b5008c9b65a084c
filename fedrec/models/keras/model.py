"""What a researcher writes: a Keras model, the examples that it learns from, its private layers."""

from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from fedrec import settings as run_settings
from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.errors import FedrecError
from fedrec.settings import Options, flag, setting
from fedrec.training.flower import Flower

BUILT_FROM = ("model", "factors", "seed", "user_clients")  # the settings that `build` may read
KINDS = ("pairs", "ratings", "histories", "sequences")
COMMANDS_OWN = ("out", "resume", "runtime", "tensorboard", "user_data", "on_round", "exact", "name")


class BuildSettings(SimpleNamespace):
    """A run keeps only these for serving, so any other would be the default there."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"self.settings has no {name}; it has {', '.join(vars(self))}")


class KerasModel(ABC):
    """Subclass this, write `build`, and decorate the class with `register_model`.

    Attributes:
        name: what `--model` takes.
        examples: what the model is given, and must return.

            - "pairs": `{"user": [batch, n], "item": [batch, n]}`, and returns [batch, n] logits.
              In training, the first item of a row is the user's own, with the label 1, and
              `negatives` others follow with the label 0.
            - "ratings": the same inputs. It returns stars from 1 to 5, and the label is the rating.
            - "histories": [batch, items] of 0 and 1, and returns [batch, items] logits. The label
              is the input.
            - "sequences": [batch, length] of each item's row plus 1, padded with 0 on the left.
              It returns [batch, length, items] logits, and the label is the next item's row.
        private: the names of the layers that never leave a client. An `Embedding` of `users` rows
            has a row for each user, and any other layer is one for each client. With such an
            `Embedding`, histories and sequences come as `{"user": [batch], "history": ...}`.
        personal: the names of shared layers that each user also tunes, at home, before scoring.
        negatives: of "pairs", the sampled items beside each of the user's own.
        length: of "sequences", the number of latest items that the model sees.
        batch_size: examples in a step.
        defaults: its own defaults for the run's settings, such as `{"local_epochs": 3}`.
        user_client_defaults: further defaults under `--clients users`.
        settings: for `build`: the fields of its `Settings`, and the run's `factors`, `seed` and
            `user_clients`.
        user_feature_width: the d of the input "user_features", [batch, d], which the model gets
            under `--user-features`. Histories and sequences then come as `{"history": ...}`.
    """

    name: ClassVar[str]
    examples: ClassVar[str] = "pairs"
    private: ClassVar[tuple[str, ...]] = ()
    personal: ClassVar[tuple[str, ...]] = ()
    negatives: int = 4
    length: int = 50
    batch_size: int = 256
    defaults: ClassVar[dict[str, Any]] = {}
    user_client_defaults: ClassVar[dict[str, Any]] = {}

    class Settings(Options):
        """Its hyperparameters. Each field becomes a flag, and a key of `compare` and `sweep`."""

        negatives: int | None = setting(None, "Sampled negatives for each pair.", ge=1, le=1000)
        length: int | None = setting(None, "Latest items of a sequence.", ge=1, le=10_000)
        batch_size: int | None = setting(None, "Examples in a step.", ge=1, le=2**16)

    def __init__(
        self, settings: run_settings.Settings, catalogue: Catalogue, features: Arrays
    ) -> None:
        self._catalogue, self._item_features = catalogue, features.get("item_features")
        self._read: set[str] = set()
        self.user_feature_width = len(features.get("user_columns", ()))
        values = settings.model_dump()
        own = self.Settings.of({n: values[n] for n in self.Settings.model_fields if n in values})
        chosen = {name: values[name] for name in BUILT_FROM} | own.model_dump()
        for name in KerasModel.Settings.model_fields:
            chosen[name] = chosen[name] or getattr(self, name)
            setattr(self, name, chosen[name])
        self.settings = BuildSettings(**chosen)

    @property
    def catalogue(self) -> Catalogue:
        """Its `ids`, `titles`, `genres` and `years` are lists, in the order of the items' rows."""
        self._read.add("catalogue")
        return self._catalogue

    @property
    def item_features(self) -> Any:
        """Of `--item-features`: [items, d] float32, in the same order. None without that file."""
        self._read.add("item_features")
        return None if self._item_features is None else self._item_features.copy()

    @abstractmethod
    def build(self, items: int, users: int) -> Any:
        """Make a new model.

        Args:
            items: the number of items in the catalogue.
            users: the number of rows for a private `Embedding` of users.

        Returns:
            A `keras.Model`, compiled with its optimiser and loss.
        """

    @classmethod
    def check_definition(cls) -> None:
        if not issubclass(cls.Settings, KerasModel.Settings):
            raise FedrecError(f"{cls.name!r} must derive its Settings from KerasModel.Settings.")
        ours = {*run_settings.Settings.model_fields, *Flower.Settings.model_fields, *COMMANDS_OWN}
        taken = ours.intersection(cls.Settings.model_fields)
        problems = {
            f"cannot have its own {flag(min(taken, default=''))}, which is fedrec's": bool(taken),
            f"has examples={cls.examples!r}; choose from {', '.join(KINDS)}": (
                cls.examples not in KINDS
            ),
            "has no method build(self, items, users)": bool(cls.__abstractmethods__),
            'must list its layers, as in private = ("user",)': (
                isinstance(cls.private, str) or isinstance(cls.personal, str)
            ),
            "needs a batch_size, length and negatives of at least 1": (
                min(cls.batch_size, cls.length, cls.negatives) < 1
            ),
        }
        for problem, holds in problems.items():
            if holds:
                raise FedrecError(f"The model {cls.name!r} {problem}.")


added: dict[str, type[KerasModel]] = {}


def described_items(definition: KerasModel) -> Array:
    """Marks the items that `build` has read something of. They need no rows to be listed."""
    catalogue, features = definition._catalogue, definition._item_features
    marks = np.zeros(len(catalogue), bool)
    if "catalogue" in definition._read:
        marks |= np.array(catalogue.titles) != np.array(catalogue.ids)
        marks |= list(map(bool, catalogue.genres))
    if "item_features" in definition._read and features is not None:
        marks |= features.any(1)
    return marks


def ignores_item_features(definition: KerasModel) -> bool:
    return definition._item_features is not None and "item_features" not in definition._read


def lacks_item_features(definition: KerasModel) -> bool:
    return definition._item_features is None and "item_features" in definition._read
