"""The blend: a member's own signals and the federation's, weighed at home.

    score = (the weighted sum of the signals' scores) * (powers of popularity and the like)
            + a trace of the member's best sellers

But for a Keras model's, each term is linear in the history, so shares are exact.
On ratings, a blend that uses the federation's exact sums is also multiplied by the graph's power of
the predicted rating, and penalises dislikes as it does.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedrec.all_signals import all_signals
from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.plugins import VARIABLE
from fedrec.settings import Settings
from fedrec.signals.base import FLOOR, TRAINED, Signal, Signals, Summand
from fedrec.signals.graph import rating_factor, rescale_by_predicted_rating
from fedrec.signals.private import PrivateItems
from fedrec.signals.scorer import POPULAR, Contributions, Reason, citing, largest_shares

BORROWED_ROWS = 200  # the federation's best sellers count as this many of the member's own rows
# The signals by a power of which the sum is multiplied, and those that are the same for all users.
FACTORS = {"popularity", "model"}
TIMED_FACTORS = {"trending", "popular_then", "item_age"}
SAME_FOR_ALL = {"popularity", "trending", "item_age"}
NOBODY = Histories(Rows.of_table(np.zeros((1, 0))), None, None)


class Term(NamedTuple):
    side: str  # "own" or "shared"
    signal: str
    view: str  # of the history; "power" for a factor

    @classmethod
    def parse(cls, text: str) -> "Term":
        return cls(*text.split("/"))

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def is_power(self) -> bool:
        return self.view == "power"

    @property
    def needs_joining(self) -> bool:
        return self.side == "shared" or self.signal == PrivateItems.name


def _views_of(kind: type[Signal], timed: bool) -> list[str]:
    views = kind.blend_views(timed) if issubclass(kind, Summand) else []
    is_factor = kind.name in FACTORS or (timed and kind.name in TIMED_FACTORS)
    return [*views, "power"] if is_factor else views


def blend_terms(settings: Settings) -> list[Term]:
    """The same on every client, with the powers last. Order and time count only where the split
    can show their worth."""
    if settings.user_clients:  # one user has too few rows to weigh anything on
        return []
    timed = settings.split in ("time", "last")
    terms = [
        Term(side, name, view)
        for name, kind in all_signals().items()
        if kind.is_wanted(settings)
        for side in kind.sums_of
        for view in _views_of(kind, timed)
    ]
    return sorted(terms, key=lambda term: term.is_power)


def uses_rating(shared: Signals) -> bool:
    """Noised sums count no users. Their predicted ratings can cost the lists a twentieth of their
    NDCG, which validation rows cannot show, since the sums hold those too."""
    return shared.has("rating") and bool(shared.users)


def weight_arrays(terms: Sequence[Term], weights: Array) -> Arrays:
    used = np.flatnonzero(weights[: len(terms)])
    return {
        "terms": np.array([str(terms[n]) for n in used.tolist()], str),
        "weights": weights[used],
    }


class Blend(Signal):
    name = "blend"

    def __init__(self, shared: Signals, own: Signals, fitted: Arrays, sold: Array | None) -> None:
        super().__init__(shared)
        terms = list(map(Term.parse, fitted["terms"].tolist()))
        self.sides, self.joined = (
            {"own": own, "shared": shared},
            any(t.side == "shared" for t in terms),
        )
        self.rating = shared["rating"] if self.joined and uses_rating(shared) else None
        self._has_powers = any(term.is_power for term in terms)
        self._views: dict[Any, list[tuple[str, np.float32]]] = {}
        self._powers: list[tuple[Any, np.float32]] = []
        self._common_factor = np.ones((1, len(self.counts)), np.float32)
        for term, weight in zip(terms, fitted["weights"].astype(np.float32), strict=True):
            if term.signal not in shared.kinds:
                raise FedrecError(
                    f"The blend uses the signal {term.signal!r}. Name its plug-in in {VARIABLE}."
                )
            if self.sides[term.side].has(term.signal):
                signal = self.sides[term.side][term.signal]
                if term.is_power and term.signal in SAME_FOR_ALL:
                    self._common_factor *= np.asarray(signal.values(NOBODY), np.float32) ** weight
                elif term.is_power:
                    self._powers.append((signal, weight))
                else:
                    self._views.setdefault(signal, []).append((term.view, weight))
        borrowed = shared.counts * (1 if sold is None else sold) * self.joined
        best_sellers = own.counts + BORROWED_ROWS * borrowed / max(borrowed.sum(), 1)
        self._baseline = (FLOOR * best_sellers / max(best_sellers.max(), 1)).astype(np.float32)

    @cached_property
    def preferred(self) -> Array:  # type: ignore[override]
        known = self.sides["own"].counts + self.joined * self.signals.counts > 0
        if self.joined and self.signals.has("model"):  # it may know an item by its features
            known |= self.signals["model"].preferred
        return np.asarray(known)

    def _factor(self, histories: Histories) -> Array:
        """It broadcasts to [users, items]."""

        def multiply() -> Array:
            factor = self._common_factor
            for signal, power in self._powers:
                values = np.asarray(signal.values(histories), np.float32)
                factor = factor * values.clip(1e-12, 1e12) ** power
            return factor

        return histories.once((self, "factor"), multiply)

    def _sum(self, histories: Histories) -> Array:
        scores: Any = None
        for signal, views in self._views.items():
            scores = signal.term(histories, views, scores)
        if scores is None:
            scores = np.zeros((len(histories), len(self.counts)), np.float32)
        if self._has_powers:
            scores *= self._factor(histories)
        return scores

    def score(self, histories: Histories) -> Array:
        scores = self._sum(histories)
        scores += self._baseline
        if self.rating:
            self.signals["graph"].penalties(histories, scores)
            rescale_by_predicted_rating(scores, self.rating.scores(histories))
        return scores

    def _by_signal(self, history: Histories, items: Array) -> Array:
        """[signals, entries, items], before the rating's factor."""
        parts = [s.term_shares(history, views, items) for s, views in self._views.items()]
        shape = len(parts), len(history.rows.items), len(items)
        return np.asarray(
            np.array(parts, np.float32).reshape(shape) * self._factor(history)[0, items]
        )

    def contributions(self, history: Histories, items: Array) -> Contributions:
        """The factors, and the weights of the other entries, stay as they are."""
        shares = self._by_signal(history, items).sum(0)
        baseline = self._baseline[items]
        together = np.zeros(len(items))
        if any(signal.name in TRAINED for signal in self._views):  # a model's shares do not add up
            together = self._sum(history)[0, items] - shares.sum(0)
        if self.rating:
            factor = rating_factor(self.rating.scores(history)[0, items])
            shares = (shares + self.signals["graph"].penalty_shares(history, items)) * factor
            baseline = baseline * factor
        return Contributions(baseline, shares, together)

    def reasons(self, history: Histories, items: Array, titles: Sequence[str]) -> list[Reason]:
        """The liked entry with the largest share, in the words of its strongest signal."""
        parts, signals = self._by_signal(history, items), list(self._views)
        entries = largest_shares(parts.sum(0), history, self._baseline[items])
        if not parts.size:
            return [Reason(POPULAR)] * len(items)
        strongest = parts[:, np.maximum(entries, 0), np.arange(len(items))].argmax(0).tolist()
        return [
            signals[signal].words(history, entry, titles)
            if entry >= 0
            else citing(history, entry, titles)
            for signal, entry in zip(strongest, entries, strict=True)
        ]

    def similar(self, item: int) -> Array:
        """By the graph, unless this member does better without the federation."""
        if self.joined:
            scores, own = self.signals["graph"].similar(item), self.sides["own"]
            # A noised graph, which counts no users, knows only the best sellers.
            if self.signals.users or scores.any():
                return np.asarray(
                    own[PrivateItems].completed(item, scores) if own.has(PrivateItems) else scores
                )
        rows = Rows.single(np.array([item]), np.ones(1))
        return np.asarray(self._sum(Histories(rows, None, None))[0])
