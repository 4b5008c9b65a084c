"""A merchant's rules between a score and a list: conditions, boosts and caps on attributes.

A rule is data. Its text is split at one operator, and nothing in it is run.
"""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Catalogue
from fedrec.errors import FedrecError

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATOR = re.compile("!=|<=|>=|=|<|>")
BOOSTS = (0.01, 100.0)


def _number(text: str) -> float:
    with suppress(ValueError):
        if np.isfinite(number := float(text)):
            return number
    return np.nan


class Column:
    """One attribute. An item has no value, one, or as with genres several."""

    def __init__(self, values: Iterable[Iterable[str]]) -> None:
        each, codes = [list(own) for own in values], dict[str, int]()
        flat = np.array(
            [codes.setdefault(v.casefold(), len(codes)) for own in each for v in own], np.int32
        )
        self.texts, self.rows = list(codes), Rows(np.cumsum([0, *map(len, each)]), flat, flat)

    @cached_property
    def numbers(self) -> Array:
        return np.array([_number(text) for text in self.texts])

    def matching(self, sign: str, value: str) -> Array:
        """Numbers compare as numbers, and all else as text without case."""
        compare = ORDERS.get(sign, operator.eq)
        if np.isnan(number := _number(value)):
            fitting = np.array([compare(text, value.casefold()) for text in self.texts], bool)
        else:
            fitting = compare(self.numbers, number)
        found = self.rows.user_sums(fitting[self.rows.items]) > 0
        return np.asarray(~found if sign == "!=" else found)


class Attributes:
    """`values` hold, for each attribute, the value of each item that has one."""

    def __init__(self, catalogue: Catalogue, values: Mapping[str, Mapping[str, str]]) -> None:
        self.catalogue, self.values = catalogue, values
        self.names = [*values, *["genre"] * any(catalogue.genres), *["year"] * any(catalogue.years)]
        self.column, self.marks = lru_cache(64)(self._column), lru_cache(256)(self._marks)

    def changed(
        self, catalogue: Catalogue, changes: Mapping[str, Mapping[str, str]]
    ) -> "Attributes":
        merged = {name: {**self.values.get(name, {}), **own} for name, own in changes.items()}
        return Attributes(catalogue, {**self.values, **merged})

    def of(self, item: str) -> dict[str, str]:
        return {name: values[item] for name, values in self.values.items() if values.get(item)}

    def known(self, name: str) -> str:
        alike = (each for each in self.names if each.casefold() == name.strip().casefold())
        if (found := name if name in self.names else next(alike, None)) is None:
            names = (
                ", ".join(sorted(self.names)[:60]) or "none: they are an items file's other columns"
            )
            raise FedrecError(f"There is no attribute {name[:100]!r}. The attributes are {names}.")
        return found

    def _column(self, name: str) -> Column:
        catalogue = self.catalogue
        if name in self.values:
            return Column(filter(None, [self.values[name].get(item)]) for item in catalogue.ids)
        return Column(
            catalogue.genres if name == "genre" else ([str(y)] * bool(y) for y in catalogue.years)
        )

    def _marks(self, condition: str) -> Array:
        """The items that meet a condition. An item with no value meets only `!=`."""
        # An attribute's own name may hold an operator, so the known names are tried first.
        ends = sorted(
            (len(name) for name in self.names if condition.startswith(name)), reverse=True
        )
        found = next(filter(None, (OPERATOR.match(condition, end) for end in ends)), None)
        if not (found := found or OPERATOR.search(condition)):
            raise FedrecError(
                f"{condition[:100]!r} is no condition. Give an attribute, one of = != < <= > >=, "
                "and a value, as price<20."
            )
        name, sign, value = condition[: found.start()], found[0], condition[found.end() :]
        column = self.column(self.known(name))
        if sign in ORDERS and np.isnan(_number(value)) and np.isfinite(column.numbers).all():
            raise FedrecError(
                f"In {condition[:100]!r}, the value must be a number, as the attribute's are."
            )
        return column.matching(sign, value.strip())


def _with_number(rule: str, low: float, high: float, example: str) -> tuple[str, float]:
    text, colon, last = rule.rpartition(":")
    if not (colon and low <= _number(last) <= high):
        raise FedrecError(
            f"{rule[:100]!r} must end in a number from {low:g} to {high:g}, as {example}."
        )
    return text, float(last)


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
            [Boost(text, attributes.marks(text), factor) for text, factor in lifted],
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
