"""The terminals: the named statistics that formulas are made of. All ratings are in stars."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.errors import FedrecError
from fedrec.guard.context import L1, Block
from fedrec.guard.formula import ARITY, LARGEST
from fedrec.guard.similarity import COSINE, MIDPOINT, PEARSON
from fedrec.guard.tables import ease_weights, user_means
from fedrec.model.shared import BIAS_DAMPING
from fedrec.plugins import load_plugins

Terminal = Callable[[Block], Any]


def _user_mean(block: Block) -> Array:
    return user_means(block.stars, block.site.mean)[:, None]


def _item_bias(block: Block) -> Array:
    tables = block.site.tables
    return np.asarray(
        (tables["sums"] - block.site.mean * tables["counts"]) / (tables["counts"] + BIAS_DAMPING)
    )


def _user_bias(block: Block) -> Array:
    stars = block.stars
    residuals = stars.values - block.site.mean - _item_bias(block)[stars.items]
    return np.asarray(stars.user_sums(residuals) / (stars.lengths + BIAS_DAMPING))[:, None]


def _user_deviation(block: Block) -> Array:
    stars = block.stars
    squares = stars.user_sums(np.square(stars.values - user_means(stars)[stars.owners]))
    return np.asarray(np.sqrt(squares / np.maximum(stars.lengths, 1)))[:, None]


def _opinion(kind: int, block: Block) -> Any:
    return (block.neighbours(kind) @ block.site.centred).toarray()


def _support(kind: int, block: Block) -> Any:
    return (block.neighbours(kind) @ block.site.rated).toarray()


def _item_opinion(block: Block) -> Any:
    centred = block.stars.values - block.site.item_means[block.stars.items]
    return (block.matrix(centred) @ block.site.item_neighbours).toarray()


def _item_support(block: Block) -> Any:
    return (block.matrix(np.ones(len(block.stars.items))) @ block.site.item_neighbours).toarray()


def _memory(block: Block) -> Any:
    weight = np.maximum(block.neighbours(COSINE).sum(1), 1e-9)[:, None]
    return _user_mean(block) + _opinion(COSINE, block) / weight


def _l1_vote(block: Block) -> Any:
    """The weighted mean of the stars that the nearest users gave; no rating counts as none."""
    weights, stars = block.neighbours(L1), block.site.population.stars
    votes = (weights @ stars.matrix(block.site.item_count)).toarray()
    return votes / np.maximum(weights.sum(1), 1e-9)[:, None]


def _puresvd(block: Block) -> Array:
    factors = block.site.tables["puresvd"]
    return block.through_core(block.stars.values, factors, factors.T)


def _genre_match(block: Block) -> Any:
    taste = block.matrix(ease_weights(block.stars.values)) @ block.site.genres
    taste /= np.maximum(np.linalg.norm(taste, axis=1, keepdims=True), 1e-9)
    return taste @ block.site.genres.T


PAPER: dict[str, Terminal] = {
    "user_mean": _user_mean,
    "item_mean": lambda block: block.site.item_means,
    "user_bias": _user_bias,
    "item_bias": _item_bias,
    "baseline": lambda block: block.site.mean + _user_bias(block) + _item_bias(block),
    "user_deviation": _user_deviation,
    "all_users": lambda block: block.site.tables["users"],
    "all_items": lambda block: np.count_nonzero(block.site.tables["counts"]),
    "user_count": lambda block: block.stars.lengths[:, None],
    "item_count": lambda block: block.site.tables["counts"],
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
    "svdpp": lambda block: block.users.score_all(slice(None)),
    "l1_vote": _l1_vote,
    "ease": lambda block: block.through_core(ease_weights(block.stars.values), block.site.ease),
    "puresvd": _puresvd,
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
    return PAPER | EXTENDED | _added | {"memory": _memory}


def terminal_names(kind: str) -> list[str]:
    """What evolution may use."""
    return (
        list(PAPER) if kind == "paper" else [name for name in all_terminals() if name != "memory"]
    )


def _finite(values: Array) -> Array:
    return np.clip(np.nan_to_num(np.asarray(values, np.float32)), -LARGEST, LARGEST)


def terminal_values(block: Block, names: Sequence[str], wanted: Rows) -> Array:
    """For each user in turn, a row for each terminal over the user's `wanted` items; flat."""
    known, shape = all_terminals(), (len(block.users), block.site.item_count)
    owners, lengths = wanted.owners, wanted.lengths
    first = (len(names) - 1) * wanted.starts[:-1][owners] + np.arange(len(owners))
    values, stride = np.empty(len(names) * len(owners), np.float32), lengths[owners]
    for row, name in enumerate(names):
        computed = known[name](block)
        try:
            table = np.broadcast_to(computed, shape)
        except ValueError:
            raise FedrecError(f"The terminal {name} must broadcast to [users, items].") from None
        values[first + row * stride] = _finite(table[owners, wanted.items])
    return values
