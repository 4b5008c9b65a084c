"""Simulations on one machine. `train` and `guard` are this package's public API."""

import os
from typing import TYPE_CHECKING, Any

from fedrec.deployment.processes import QUIET

if TYPE_CHECKING:
    from experiments.api import guard, train

__all__ = ["guard", "train"]

for _name, _value in QUIET.items():  # Flower reads these when it is imported
    os.environ.setdefault(_name, _value)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from experiments import api

    return getattr(api, name)
