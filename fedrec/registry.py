"""Every name that a plug-in could take: of rankers, terminals, strategies, models and tasks."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from fedrec import all_signals as signals
from fedrec import strategies
from fedrec.errors import FedrecError
from fedrec.evaluation.exposure import EXPOSURE
from fedrec.evaluation.task import EVALUATE
from fedrec.federation.calls import Call
from fedrec.federation.misfit import MISFIT
from fedrec.federation.tasks import SumTask
from fedrec.guard import terminals
from fedrec.guard.formulas.formula import ARITY
from fedrec.guard.paper import tasks as paper_tasks
from fedrec.guard.paper import terminals as paper_terminals
from fedrec.guard.requests import CENSUS
from fedrec.guard.served import tasks as served_tasks
from fedrec.models.named import LEARNERS
from fedrec.models.svdpp import private
from fedrec.plugins import load_plugins
from fedrec.ranking import weighing
from fedrec.ranking.home import Home
from fedrec.settings import Settings, flag
from fedrec.signals.base import Signal, name_of
from fedrec.signals.popularity import BestSellers
from fedrec.signals.scorer import Scorer
from fedrec.training.strategy import BaseStrategy

# The rankers that combine signals, with their titles. They go before the signals themselves.
COMBINED = {
    "guard": "GUARD's formula",
    "blend": "the blend",
    "alone": "the member alone",
    "best_sellers": "its own best sellers",
}
# The built-in signals that make a list on their own.
SIGNAL_RANKERS = {
    "graph": "the item graph",
    "rating": "predicted rating",
    "model": "the trained model",
    "popularity": "popularity",
    "frequency": "the customer's own frequency",
}
FROM_HOME: dict[str, Callable[[Home], Scorer]] = {
    "blend": lambda home: home.blend,
    "alone": lambda home: home.alone,
    "best_sellers": lambda home: BestSellers(home.own),
}
# Requests that are no sums, and the words that a signal's `needs` may hold.
RESERVED = (*Call, "times", "ratings", "titles")
Function = TypeVar("Function", bound=Callable[..., Any])


def ranker_titles() -> dict[str, str]:
    """By the names that `--ranker` takes. The first that a run has is its default."""
    load_plugins()
    return COMBINED | SIGNAL_RANKERS | {name: name for name in signals.added}


def _tasks(chosen: Iterable[type[BaseStrategy]]) -> list[SumTask]:
    owners: tuple[Any, ...] = (*(signals.BUILT_IN | signals.added).values(), *LEARNERS, *chosen)
    general = (*private.RELEASES, *weighing.TASKS, EVALUATE, EXPOSURE)
    guard = (CENSUS, *served_tasks.TASKS, *paper_tasks.TASKS)
    return [*general, MISFIT, *guard, *(task for each in owners for task in each.tasks)]


def tasks_of(strategy: str) -> dict[str, SumTask]:
    """All that a client may be asked for in a run of this strategy."""
    load_plugins()
    return {task.name: task for task in _tasks([strategies.strategy_named(strategy)])}


def _require_free(kind: str, name: str, taken: Collection[str]) -> None:
    if name in taken:
        raise FedrecError(f"The {kind} name {name!r} is taken. Choose another.")


def _require_free_tasks(tasks: Iterable[SumTask], beside: Iterable[type[BaseStrategy]]) -> None:
    """A task that is in use already may be used again."""
    known = _tasks(beside)
    for task in tasks:
        if task not in known:
            _require_free("task", task.name, [*RESERVED, *(each.name for each in known)])
            known.append(task)


def _require_free_terminal(kind: str, name: str) -> None:
    if not (name.isidentifier() and name.isascii()):
        raise FedrecError(f"A {kind} cannot be named {name!r}. Use letters, digits and _.")
    kinds = signals.BUILT_IN | signals.added
    taken = {*kinds, *terminals.RENAMED.values(), *COMBINED, *RESERVED}
    _require_free(kind, name, taken | {*ARITY, *paper_terminals.BUILT_IN, *terminals.added})


def register_signal(signal: type[Signal]) -> type[Signal]:
    """A decorator. Makes a signal a ranker, and a terminal of GUARD."""
    _require_free_terminal("signal", signal.name)
    everyone = (strategies.BUILT_IN | strategies.added).values()
    _require_free("signal", signal.name, [task.name for task in _tasks(everyone)])
    _require_free_tasks(signal.tasks, everyone)
    known = {"times", "ratings", "titles", *signals.BUILT_IN, *signals.added}
    if unknown := set(map(name_of, signal.needs)) - known:
        raise FedrecError(f"The signal {signal.name!r} needs {min(unknown)!r}, which is unknown.")
    signals.added[signal.name] = signal
    return signal


def register_terminal(function: Function) -> Function:
    """A decorator. The function's name becomes a terminal of `--terminals extended`."""
    _require_free_terminal("terminal", function.__name__)
    terminals.added[function.__name__] = function
    return function


def register_strategy(strategy: type[BaseStrategy]) -> type[BaseStrategy]:
    """A decorator. Makes a strategy available as `--strategy NAME`, and its settings as flags."""
    _require_free("strategy", strategy.name, strategies.BUILT_IN | strategies.added)
    if taken := set(strategy.Settings.model_fields) & set(Settings.model_fields):
        raise FedrecError(f"The strategy {strategy.name!r} cannot have its own {flag(min(taken))}.")
    _require_free_tasks(strategy.tasks, ())  # a run has one strategy, so two may share a name
    strategies.added[strategy.name] = strategy
    return strategy
