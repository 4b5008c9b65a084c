"""The terminals of the default search: the graph, time and content.

Those that read the history are linear in it. Each is divided by its largest value over the user's
unseen items, so that one formula suits long and short histories.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.guard.context import Block, Statistics
from fedrec.guard.time_tables import STEP_DECAY
from fedrec.models.blend import blended, rating_factor

FLOOR = 1e-3  # times popularity: it orders the items of which a history says nothing
HISTORY_SHARE = 1 / 6  # the half-life of `graph_by_date`, as a share of the data's period


def _last_times(block: Block) -> Array:
    """A user with no history is here now."""

    def find() -> Array:
        histories, last = block.histories, np.full(len(block.histories), -np.inf)
        if histories.times is not None:
            np.maximum.at(last, histories.rows.owners, histories.times)
        return np.where(np.isfinite(last), last, block.statistics.calendar.end)

    return np.asarray(block.once("last times", find))


def _by_steps(decay: float, block: Block) -> Array:
    histories = block.histories
    if histories.times is None:
        return histories.strengths.values
    steps, nearest = histories.steps_back, np.full(len(histories), np.inf)
    np.minimum.at(nearest, histories.rows.owners, steps)  # a large last basket is still the last
    return np.asarray(
        histories.strengths.values * decay ** (steps - nearest[histories.rows.owners])
    )


def _by_date(block: Block) -> Array:
    histories = block.histories
    if histories.times is None:
        return histories.strengths.values
    ages = _last_times(block)[histories.rows.owners] - histories.times
    half_life = HISTORY_SHARE * block.statistics.calendar.span
    return np.asarray(histories.strengths.values * 0.5 ** (ages / half_life))


def _graph(statistics: Statistics) -> Any:
    assert statistics.graph
    return statistics.graph.filter


# For each: the weight of each history entry, and the item-by-item matrix that it multiplies.
LINEAR: dict[str, tuple[Callable[[Block], Array], Callable[[Statistics], Any]]] = {
    "graph_recent": (partial(_by_steps, 0.9), _graph),
    "graph_last": (partial(_by_steps, 0.5), _graph),
    "graph_by_date": (_by_date, _graph),
    "follows": (partial(_by_steps, 0.6), lambda statistics: statistics.follows),
    "next_item": (partial(_by_steps, STEP_DECAY), lambda statistics: statistics.next_item),
    "content": (partial(_by_steps, 0.8), lambda statistics: statistics.content),
}


def _weighted(name: str, block: Block) -> Rows:
    def make() -> Rows:
        weights = LINEAR[name][0](block)
        return block.histories.rows.with_values(weights * (weights > 2e-3))

    rows: Rows = block.once(("weights", name), make)
    return rows


def _largest_unseen(scores: Array, seen: Rows) -> Array:
    cells = seen.owners, seen.items
    kept, scores[cells] = scores[cells], 0
    largest = np.maximum(scores.max(1, keepdims=True), 1e-9)
    scores[cells] = kept
    return np.asarray(largest)


def _scaled(name: str, scores: Array, block: Block) -> Array:
    largest = block.once(("largest", name), lambda: _largest_unseen(scores, block.histories.rows))
    scaled: Array = np.maximum(scores, 0)
    scaled /= largest
    scaled += FLOOR * block.statistics.popularity
    return scaled


def _linear(name: str, block: Block) -> Array:
    rows = _weighted(name, block)
    return _scaled(
        name, LINEAR[name][1](block.statistics).apply(rows.where(rows.values > 0)), block
    )


def predicted_stars(block: Block) -> Array:
    return np.asarray(block.once("predicted stars", lambda: block.users.score_all()))


def default_scores(block: Block) -> Array:
    """What the run ranks by without a formula."""

    def make() -> Array:
        assert block.statistics.graph
        scores = block.statistics.graph.score(block.histories)
        return blended(scores, predicted_stars(block)) if block.statistics.model else scores

    return np.asarray(block.once("default scores", make))


def linear_shares(name: str, block: Block, items: Array) -> Array:
    """For one user, [history entries, items]: each entry's part in a terminal already computed."""
    statistics = block.statistics
    if name == "graph":
        assert statistics.graph
        shares = statistics.graph.split(block.histories, items).shares
        shares *= rating_factor(predicted_stars(block)[0, items]) if statistics.model else 1
    else:
        rows = _weighted(name, block)
        shares, used = np.zeros((len(rows.items), len(items)), np.float32), rows.values > 0
        shares[used] = rows.values[used, None] * LINEAR[name][1](statistics).cells(
            rows.items[used], items
        )
    return np.asarray(shares / block.once(("largest", name), lambda: 1.0))


def _user_idle(block: Block) -> Array:
    calendar = block.statistics.calendar
    return np.asarray(((calendar.end - _last_times(block)) / calendar.span).clip(0.01, 1))[:, None]


def _popular_then(block: Block) -> Array:
    calendar = block.statistics.calendar
    return np.asarray(calendar.by_bin[calendar.bins(_last_times(block))])


TERMINALS: dict[str, Callable[[Block], Any]] = {
    "graph": lambda block: _scaled("graph", default_scores(block), block),
    **{name: partial(_linear, name) for name in LINEAR},
    "popularity": lambda block: block.statistics.popularity,
    "trending": lambda block: block.statistics.calendar.trending,
    "rising": lambda block: block.statistics.calendar.trending / block.statistics.popularity,
    "popular_then": _popular_then,
    "item_age": lambda block: block.statistics.calendar.ages,
    "user_idle": _user_idle,
}
OF_TIME = "graph_recent graph_last graph_by_date trending rising popular_then item_age user_idle"


def available(statistics: Statistics) -> list[str]:
    """The terminals that this run's data supports."""
    tables, catalogue = statistics.tables, statistics.catalogue
    names = ["graph", "popularity", "user_count"] + ["svdpp"] * bool(statistics.model)
    names += OF_TIME.split() if "activity" in tables else []
    names += [n for n in ("follows", "next_item") if any(key.startswith(f"{n}/") for key in tables)]
    return names + ["content"] * (catalogue.titles != catalogue.ids or any(catalogue.genres))
