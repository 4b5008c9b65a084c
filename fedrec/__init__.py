"""A federated recommender.

The names below are the public API; the modules behind them may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedrec.version import __version__ as __version__

if TYPE_CHECKING:
    from fedrec.data.inspection import inspect
    from fedrec.errors import FedrecError
    from fedrec.federation.tasks import SumTask
    from fedrec.models.keras.model import KerasModel
    from fedrec.models.named import register_model
    from fedrec.models.svdpp.strategy import Strategy
    from fedrec.models.svdpp.variants import Model
    from fedrec.registry import register_signal, register_strategy, register_terminal
    from fedrec.serving.recommender import Recommender
    from fedrec.signals.base import LinearSignal, Signal

__all__ = [
    "FedrecError",
    "KerasModel",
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
    "KerasModel": "models.keras.model",
    "LinearSignal": "signals.base",
    "Model": "models.svdpp.variants",
    "Recommender": "serving.recommender",
    "Signal": "signals.base",
    "Strategy": "models.svdpp.strategy",
    "SumTask": "federation.tasks",
    "inspect": "data.inspection",
    "register_model": "models.named",
    "register_signal": "registry",
    "register_strategy": "registry",
    "register_terminal": "registry",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `fedrec --help` does not wait for the compiler."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"fedrec.{_HOMES[name]}"), name)
