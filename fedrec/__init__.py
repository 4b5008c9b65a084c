"""Federated SVD++. The names below are the public API; the modules behind them may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrec.data.inspection import inspect
    from fedrec.errors import FedrecError
    from fedrec.guard.terminals import register_terminal
    from fedrec.model.family import Model, register_model
    from fedrec.recommender import Recommender

__all__ = ["FedrecError", "Model", "Recommender", "inspect", "register_model", "register_terminal"]

_HOMES = {
    "FedrecError": "errors",
    "Model": "model.family",
    "Recommender": "recommender",
    "inspect": "data.inspection",
    "register_model": "model.family",
    "register_terminal": "guard.terminals",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `fedrec --help` does not wait for the compiler."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"fedrec.{_HOMES[name]}"), name)
