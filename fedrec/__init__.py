"""A federated recommender.

The names below are the public API; the modules behind them may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrec.data.inspection import inspect
    from fedrec.errors import FedrecError
    from fedrec.federation.tasks import SumTask
    from fedrec.models.svdpp.variants import Model, register_model
    from fedrec.registry import register_signal, register_strategy, register_terminal
    from fedrec.serving.recommender import Recommender
    from fedrec.signals.base import LinearSignal, Signal
    from fedrec.strategies import Strategy

__all__ = [
    "FedrecError",
    "LinearSignal",
    "Model",
    "Recommender",
    "Signal",
    "Strategy",
    "SumTask",
    "inspect",
    "register_model",
    "register_signal",
    "register_strategy",
    "register_terminal",
]

_HOMES = {
    "FedrecError": "errors",
    "LinearSignal": "signals.base",
    "Model": "models.svdpp.variants",
    "Recommender": "serving.recommender",
    "Signal": "signals.base",
    "Strategy": "strategies",
    "SumTask": "federation.tasks",
    "inspect": "data.inspection",
    "register_model": "models.svdpp.variants",
    "register_signal": "registry",
    "register_strategy": "registry",
    "register_terminal": "registry",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `fedrec --help` does not wait for the compiler."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"fedrec.{_HOMES[name]}"), name)
