"""Simulations on one machine. `train`, `guard`, `compare` and `sweep` are the public API."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrec.deployment.processes import QUIET

if TYPE_CHECKING:
    from experiments.api import compare, guard, sweep, train

__all__ = ["compare", "guard", "sweep", "train"]

for _name, _value in QUIET.items():  # Flower reads these when it is imported
    os.environ.setdefault(_name, _value)

# Flower's users often have such a file. Taking its name from it would break their own imports.
for _name, _ours in (("server", "job.py"), ("clients", "dispatch.py")):
    _origin = getattr(find_spec(_name), "origin", None)
    if _origin and not Path(_origin).with_name(_ours).exists():
        raise ImportError(
            f"{_origin} hides fedrec's package `{_name}`. Rename it, as to my_{_name}, or keep it "
            "in another folder than your script."
        )


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from experiments import api

    return getattr(api, name)
