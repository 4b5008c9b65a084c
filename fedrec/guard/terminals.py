"""The terminals: the named statistics that formulas are made of. All ratings are in stars."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.parallel import kernel
from fedrec.errors import FedrecError
from fedrec.guard import list_terminals
from fedrec.guard.context import L1, Block
from fedrec.guard.formula import ARITY, LARGEST
from fedrec.guard.similarity import COSINE, MIDPOINT, PEARSON
from fedrec.guard.tables import ease_weights, user_means
from fedrec.models.svdpp.weights import BIAS_DAMPING
from fedrec.plugins import load_plugins

Terminal = Callable[[Block], Any]


def _user_mean(block: Block) -> Array:
    return user_means(block.stars, block.statistics.mean)[:, None]


def _item_bias(block: Block) -> Array:
    tables = block.statistics.tables
    return np.asarray(
        (tables["sums"] - block.statistics.mean * tables["counts"])
        / (tables["counts"] + BIAS_DAMPING)
    )


def _user_bias(block: Block) -> Array:
    stars = block.stars
    residuals = stars.values - block.statistics.mean - _item_bias(block)[stars.items]
    return np.asarray(stars.user_sums(residuals) / (stars.lengths + BIAS_DAMPING))[:, None]


def _user_deviation(block: Block) -> Array:
    stars = block.stars
    squares = stars.user_sums(np.square(stars.values - user_means(stars)[stars.owners]))
    return np.asarray(np.sqrt(squares / np.maximum(stars.lengths, 1)))[:, None]


def _opinion(kind: int, block: Block) -> Any:
    return (block.neighbours(kind) @ block.peers.centred).toarray()


def _support(kind: int, block: Block) -> Any:
    return (block.neighbours(kind) @ block.peers.rated).toarray()


def _item_opinion(block: Block) -> Any:
    centred = block.stars.values - block.statistics.item_means[block.stars.items]
    return (block.matrix(centred) @ block.statistics.item_neighbours).toarray()


def _item_support(block: Block) -> Any:
    return (
        block.matrix(np.ones(len(block.stars.items))) @ block.statistics.item_neighbours
    ).toarray()


def _memory(block: Block) -> Any:
    weight = np.maximum(block.neighbours(COSINE).sum(1), 1e-9)[:, None]
    return _user_mean(block) + _opinion(COSINE, block) / weight


def _l1_vote(block: Block) -> Any:
    """The weighted mean of the stars that the nearest users gave; no rating counts as none."""
    weights, stars = block.neighbours(L1), block.peers.stars
    votes = (weights @ stars.matrix(block.statistics.item_count)).toarray()
    return votes / np.maximum(weights.sum(1), 1e-9)[:, None]


def _ease_rows(block: Block) -> Rows:
    return block.stars.with_values(ease_weights(block.stars.values))


def _genre_match(block: Block) -> Any:
    taste = block.matrix(ease_weights(block.stars.values)) @ block.statistics.genres
    taste /= np.maximum(np.linalg.norm(taste, axis=1, keepdims=True), 1e-9)
    return taste @ block.statistics.genres.T


PAPER: dict[str, Terminal] = {
    "user_mean": _user_mean,
    "item_mean": lambda block: block.statistics.item_means,
    "user_bias": _user_bias,
    "item_bias": _item_bias,
    "baseline": lambda block: block.statistics.mean + _user_bias(block) + _item_bias(block),
    "user_deviation": _user_deviation,
    "all_users": lambda block: block.statistics.tables["users"],
    "all_items": lambda block: np.count_nonzero(block.statistics.tables["counts"]),
    "user_count": lambda block: block.stars.lengths[:, None],
    "item_count": lambda block: block.statistics.counts,
    "neighbour_opinion": partial(_opinion, COSINE),
    "pearson_opinion": partial(_opinion, PEARSON),
    "midpoint_opinion": partial(_opinion, MIDPOINT),
    "neighbour_support": partial(_support, COSINE),
    "pearson_support": partial(_support, PEARSON),
    "midpoint_support": partial(_support, MIDPOINT),
    "item_opinion": _item_opinion,
    "item_support": _item_support,
}
EXTENDED: dict[str, Terminal] = {
    "svdpp": list_terminals.predicted_stars,
    "l1_vote": _l1_vote,
    "ease": lambda block: block.statistics.ease.apply(_ease_rows(block)),
    "puresvd": lambda block: block.statistics.puresvd.apply(block.stars),
    "genre_match": _genre_match,
}
BASELINES = {
    "popularity": "item_count", "rating": "svdpp", "memory": "memory",
    "puresvd": "puresvd", "ease": "ease",
}  # fmt: skip
_added: dict[str, Terminal] = {}


def register_terminal(function: Terminal) -> Terminal:
    """A decorator. The function's name becomes a terminal of `--terminals extended`."""
    name = function.__name__
    if not (name.isidentifier() and name.isascii()) or name in (
        *PAPER,
        *EXTENDED,
        *ARITY,
        "memory",
    ):
        raise FedrecError(f"A terminal cannot be named {name!r}.")
    _added[name] = function
    return function


def all_terminals() -> dict[str, Terminal]:
    load_plugins()
    return PAPER | EXTENDED | list_terminals.TERMINALS | _added | {"memory": _memory}


def plug_in_terminals() -> list[str]:
    load_plugins()
    return list(_added)


def terminal_names(kind: str) -> list[str]:
    """What the paper's variants and NSGA-II may use."""
    return list(PAPER) if kind == "paper" else [*PAPER, *EXTENDED, *plug_in_terminals()]


def terminal(block: Block, name: str) -> Array:
    """[users, items], perhaps as a view that repeats a row or a column."""

    def compute() -> Array:
        values = np.asarray(all_terminals()[name](block), np.float32)
        try:
            return np.broadcast_to(values, (len(block.histories), block.statistics.item_count))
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


def terminal_shares(name: str, block: Block, items: Array) -> Array | None:
    """For one user, each history entry's part in a terminal, if it is linear in the history."""
    if name in _added:
        return None
    if name == "graph" or name in list_terminals.LINEAR:
        return list_terminals.linear_shares(name, block, items)
    if name not in ("ease", "puresvd"):
        return None
    rows = _ease_rows(block) if name == "ease" else block.stars
    return np.asarray(
        rows.values[:, None] * getattr(block.statistics, name).cells(rows.items, items)
    )
