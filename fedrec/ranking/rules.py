"""A merchant's rules between a score and a list: boosts and caps on attributes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.values import one_number
from fedrec.errors import FedrecError
from fedrec.ranking.conditions import Attributes, Column

BOOSTS = (0.01, 100.0)


def _with_number(rule: str, low: float, high: float, example: str) -> tuple[str, float]:
    text, colon, last = rule.rpartition(":")
    if not (colon and low <= (number := one_number(last.strip())) <= high):
        raise FedrecError(
            f"{rule[:100]!r} must end in a number from {low:g} to {high:g}, as {example}."
        )
    return text, number


class Boost(NamedTuple):
    condition: str
    marks: Array
    factor: float


@dataclass(frozen=True)
class Rules:
    """A boost divides the place of each matching item, counted from 1, by its factor. The list is
    then read in the new order, and an item that would exceed a cap is passed over."""

    boosts: list[Boost]
    caps: list[tuple[Column, int]]

    def __bool__(self) -> bool:
        return bool(self.boosts or self.caps)

    @classmethod
    def of(cls, attributes: Attributes, boosts: Iterable[str], caps: Iterable[str]) -> "Rules":
        lifted = (_with_number(each, *BOOSTS, "brand=Acme:1.5") for each in boosts)
        capped = (_with_number(each, 1, 10**6, "genre:3") for each in caps)
        return cls(
            [Boost(text, attributes.met(text), factor) for text, factor in lifted],
            [(attributes.column(attributes.known(name)), int(most)) for name, most in capped],
        )

    def arranged(self, ranked: Array, wanted: int, is_whole: bool) -> Array | None:
        """The places in `ranked` of the first `wanted` items. None if those depend on items that
        rank lower still."""
        places = np.arange(1.0, len(ranked) + 1)
        reach = np.inf if is_whole else len(ranked) + 1.0  # no item that is not here gets above it
        for boost in self.boosts:
            places[boost.marks[ranked]] /= boost.factor
            reach /= max(boost.factor, 1)
        order, kept, used = np.argsort(places, kind="stable"), [], Counter[tuple[int, int]]()
        for place in order[places[order] < reach].tolist():
            values = [
                ((n, code), most)
                for n, (column, most) in enumerate(self.caps)
                for code in set(column.rows.of(ranked[place])[0].tolist())
            ]
            if all(used[value] < most for value, most in values):
                used.update(value for value, _ in values)
                kept.append(place)
                if len(kept) == wanted:
                    break
        return np.array(kept, int) if is_whole or len(kept) == wanted else None

    def note(self, item: int) -> str:
        """For the item's reason."""
        return "".join(
            f"; {'boosted' if each.factor > 1 else 'lowered'} for {each.condition}"
            for each in self.boosts
            if each.marks[item] and each.factor != 1
        )
