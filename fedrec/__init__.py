"""A federated recommender.

The names below are the public API; the modules behind them may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrec.data.inspection import inspect
    from fedrec.errors import FedrecError
    from fedrec.federation.tasks import SumTask
    from fedrec.guard.terminals import register_terminal
    from fedrec.models.svdpp.variants import Model, register_model
    from fedrec.serving.recommender import Recommender
    from fedrec.strategies import Strategy, register_strategy

__all__ = [
    "FedrecError", "Model", "Recommender", "Strategy", "SumTask", "inspect", "register_model",
    "register_strategy", "register_terminal",
]  # fmt: skip

_HOMES = {
    "FedrecError": "errors",
    "Model": "models.svdpp.variants",
    "Recommender": "serving.recommender",
    "Strategy": "strategies",
    "SumTask": "federation.tasks",
    "register_strategy": "strategies",
    "inspect": "data.inspection",
    "register_model": "models.svdpp.variants",
    "register_terminal": "guard.terminals",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `fedrec --help` does not wait for the compiler."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"fedrec.{_HOMES[name]}"), name)
