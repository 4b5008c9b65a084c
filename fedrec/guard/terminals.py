"""Terminals: the named quantities that formulas are made of, and their values for some users."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.parallel import kernel
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.guard.formulas.formula import LARGEST
from fedrec.plugins import load_plugins
from fedrec.signals.base import Signal, Signals
from fedrec.signals.scorer import Reason, citing, largest_shares, user_blocks

RENAMED = {"rating": "svdpp"}  # signals that have another name in a formula
# These are built from one member's rows, or for baskets.
NOT_TERMINALS = {"cosine", "twins", "walk", "ease_at_home", "private_items", "basket"}


@dataclass(frozen=True)
class Block:
    """Some users to be scored. A terminal turns this into an array that broadcasts to
    [users, items]."""

    histories: Histories
    catalogue: Catalogue
    terminals: Mapping[str, "Terminal"]

    @property
    def stars(self) -> Rows:
        return self.histories.stars

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        return self.histories.once((id(self.terminals), key), make)


class Terminal(Protocol):
    @property
    def low_reason(self) -> str | None:
        """Its words for an item that a low value raised. Empty: it has none. None: the usual."""

    def values(self, block: Any) -> Any: ...

    def shares(self, block: Any, items: Array) -> Array | None:
        """For one user, each history entry's part in the values, if it has such parts."""

    def reasons(self, block: Any, items: Array, titles: Sequence[str]) -> list[Reason] | None: ...


@dataclass(frozen=True)
class SignalTerminal:
    signal: Signal

    @property
    def low_reason(self) -> str:
        return self.signal.low_reason

    def values(self, block: Block) -> Array:
        return self.signal.values(block.histories)

    def shares(self, block: Block, items: Array) -> Array | None:
        return self.signal.value_shares(block.histories, items)

    def reasons(self, block: Block, items: Array, titles: Sequence[str]) -> list[Reason]:
        return self.signal.reasons(block.histories, items, titles)


@dataclass(frozen=True)
class FunctionTerminal:
    """One of the paper's, or a plug-in's."""

    function: Callable[[Any], Any]
    words: str = ""
    shares_of: Callable[[Any, Array], Array] | None = None
    low_reason: str | None = None

    def values(self, block: Block) -> Any:
        return self.function(block)

    def shares(self, block: Block, items: Array) -> Array | None:
        return self.shares_of(block, items) if self.shares_of else None

    def reasons(self, block: Block, items: Array, titles: Sequence[str]) -> list[Reason] | None:
        if (shares := self.shares(block, items)) is None:
            return [Reason(self.words)] * len(items) if self.words else None
        return [
            citing(block.histories, entry, titles)
            for entry in largest_shares(shares, block.histories)
        ]


added: dict[str, Callable[[Block], Any]] = {}


def plug_in_terminals() -> dict[str, Terminal]:
    load_plugins()
    return {name: FunctionTerminal(function) for name, function in added.items()}


def served_terminals(signals: Signals) -> dict[str, Terminal]:
    """The signals that this run's data supports, and the plug-ins' terminals."""
    return {
        RENAMED.get(name, name): SignalTerminal(signals[name])
        for name in signals.names
        if name not in NOT_TERMINALS
    } | plug_in_terminals()


def formula_blocks(users: int, items: int) -> list[Array]:
    """Smaller than a signal's, since several terminals exist at a time."""
    return user_blocks(users, 2 * items)


def terminal(block: Block, name: str) -> Array:
    """[users, items], perhaps as a view that repeats a row or a column."""

    def compute() -> Array:
        values = np.asarray(block.terminals[name].values(block), np.float32)
        shape = len(block.histories), len(block.catalogue)
        if values.shape in (shape, shape[1:] if shape[0] == 1 else None):
            return values.reshape(shape)
        try:
            return np.broadcast_to(values, shape)
        except ValueError:
            raise FedrecError(f"The terminal {name} must broadcast to [users, items].") from None

    return np.asarray(block.once(name, compute))


@kernel
def _gather(table: Array, wanted: Rows, row: int, rows: int, values: Array) -> None:
    for user in range(len(table)):
        first, last = wanted.starts[user], wanted.starts[user + 1]
        line = values[rows * first + row * (last - first) :]
        for place in range(last - first):
            value = table[user, wanted.items[first + place]]
            line[place] = 0 if np.isnan(value) else min(max(value, -LARGEST), LARGEST)


def terminal_values(block: Block, names: Sequence[str], wanted: Rows) -> Array:
    """For each user in turn, a row for each terminal over the user's `wanted` items; flat."""
    values = np.empty(len(names) * len(wanted.items), np.float32)
    for row, name in enumerate(names):
        _gather(terminal(block, name), wanted, row, len(names), values)
    return values
