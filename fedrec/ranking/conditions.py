"""The attributes of a member's items, and the items that meet a condition such as price<20.

A condition is data. Its text is split at one operator, and nothing in it is run.
"""

import operator
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.attributes import CODE, YES_OR_NO, Value, Values, iso
from fedrec.data.catalogue import Catalogue
from fedrec.data.values import DATE, Doubt, one_number, read_dates, read_numbers
from fedrec.errors import FedrecError

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SPELLINGS = {"==": "=", "=<": "<=", "=>": ">=", "<>": "!=", "≤": "<=", "≥": ">=", "≠": "!="}
OPERATOR = re.compile("|".join([*SPELLINGS, "!=", "<=", ">=", "=", "<", ">"]))
QUOTED = re.compile("[\"'“‘„](.*)[\"'”’“]")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(t\d\d:\d\d:\d\d)?")


def as_texts(value: Value) -> list[str]:
    if isinstance(value, bool):
        return ["yes" if value else "no"]
    return value if isinstance(value, list) else [str(value)] * (value != "")


class Column:
    """One attribute. An item has no value, one, or several."""

    def __init__(self, values: Iterable[list[str]]) -> None:
        each, codes = list(values), dict[str, int]()
        flat = np.array(
            [codes.setdefault(v.casefold(), len(codes)) for own in each for v in own], np.int32
        )
        self.texts, self.rows = list(codes), Rows(np.cumsum([0, *map(len, each)]), flat, flat)

    @cached_property
    def numbers(self) -> Array:
        """A text is read too: earlier formats stored nothing else."""
        return np.array([one_number(text.upper()) for text in self.texts])

    @cached_property
    def kind(self) -> str:
        """That of at least half of its values."""
        if all(text in YES_OR_NO or text in ("0", "1") for text in self.texts) and not set(
            self.texts
        ) <= {"0", "1"}:
            return "yes or no"
        if sum(map(bool, map(ISO_DATE.fullmatch, self.texts))) >= len(self.texts) / 2 > 0:
            return "date"
        return "number" if np.isfinite(self.numbers).sum() >= len(self.texts) / 2 else "text"

    def _by_date(self, sign: str, value: str) -> list[bool]:
        if not DATE.fullmatch(value) or np.isnan(seconds := read_dates([value], None)[0]):
            raise FedrecError("the value must be a date, as 2026-03-01.")
        date, compare = iso(seconds).casefold(), ORDERS.get(sign, operator.eq)
        return [
            bool(ISO_DATE.fullmatch(text)) and compare(f"{text}t00:00:00"[: len(date)], date)
            for text in self.texts
        ]

    def _fitting(self, sign: str, value: str) -> Iterable[bool]:
        text, is_order = value.casefold(), sign in ORDERS
        if (
            not is_order
            and text in YES_OR_NO
            and (self.kind == "yes or no" or set(self.texts) <= {"0", "1"})
        ):
            return [YES_OR_NO.get(each, each == "1") == YES_OR_NO[text] for each in self.texts]
        if (
            not is_order
            and text in self.texts
            and (self.kind != "date" and np.isnan(one_number(value)) or CODE.fullmatch(value))
        ):
            return [each == text for each in self.texts]
        if self.kind == "date":
            return self._by_date(sign, value)
        if self.kind != "number" and is_order:
            raise FedrecError(
                f"the attribute holds {self.kind}, such as {self.texts[0]!r}, which has no size."
            )
        number = read_numbers([value], None)[0]
        if np.isnan(number) and self.kind != "text" and self.texts:
            wanted = "a number" if self.kind == "number" else self.kind
            raise FedrecError(f"the value must be {wanted}, as the attribute's are.")
        return list(ORDERS.get(sign, operator.eq)(self.numbers, number))

    def matching(self, sign: str, value: str) -> Array:
        if value.casefold() not in self.texts:
            if re.match("[<>=!]", value) or not value:
                raise FedrecError("one of = != < <= > >= must be followed by a value.")
            value = quoted[1] if (quoted := QUOTED.fullmatch(value)) else value
        fitting = np.array(self._fitting(sign, value), bool)
        found = self.rows.user_sums(fitting[self.rows.items]) > 0
        return np.asarray(~found if sign == "!=" else found)


class Attributes:
    """`values` hold, for each attribute, the value of each item that has one."""

    def __init__(self, catalogue: Catalogue, values: Values) -> None:
        self.catalogue, self.values = catalogue, values
        listed = [*["genre"] * any(catalogue.genres), *["year"] * any(catalogue.years)]
        self.names = list(dict.fromkeys([*values, *listed]))
        self.column, self.marks = lru_cache(64)(self._column), lru_cache(256)(self._marks)

    def changed(self, catalogue: Catalogue, changes: Values) -> "Attributes":
        merged = {name: {**self.values.get(name, {}), **own} for name, own in changes.items()}
        return Attributes(catalogue, {**self.values, **merged})

    def of(self, item: str) -> dict[str, Value]:
        return {name: own[item] for name, own in self.values.items() if own.get(item, "") != ""}

    def spelling_of(self, name: str) -> str:
        """`Price` is `price`, if that is what the items have."""
        alike = (each for each in self.names if each.casefold() == name.strip().casefold())
        return name if name in self.names else next(alike, name)

    def known(self, name: str) -> str:
        found = self.spelling_of(name)
        if (
            found not in self.names
            and (found := found.strip().casefold().replace("genres", "genre")) not in self.names
        ):
            names = (
                ", ".join(sorted(self.names)[:60]) or "none: they are an items file's other columns"
            )
            raise FedrecError(f"There is no attribute {name[:100]!r}. The attributes are {names}.")
        return found

    def texts(self, name: str) -> Iterator[list[str]]:
        """Each item's values."""
        catalogue, own = self.catalogue, self.values.get(name, {})
        listed: dict[str, Iterable[Value | None]] = {
            "genre": catalogue.genres,
            "year": catalogue.years,
        }
        for item, given in zip(catalogue.ids, listed.get(name, [""] * len(catalogue)), strict=True):
            yield as_texts(own.get(item, given or ""))

    def _column(self, name: str) -> Column:
        return Column(self.texts(name))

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
        column = self.column(self.known(condition[: found.start()]))
        sign, value = SPELLINGS.get(found[0], found[0]), condition[found.end() :].strip()
        if f"{found[0][1:]}{value}".casefold() in column.texts and found[0][0] == "=":
            sign, value = "=", found[0][1:] + value  # as in size=<3, where "<3" is a size
        try:
            return column.matching(sign, value)
        except Doubt:
            raise FedrecError(
                f"In {condition[:100]!r}, the value has two readings. Write a number as 1299.5, "
                "and a date as 2026-03-01."
            ) from None
        except FedrecError as error:
            raise FedrecError(f"In {condition[:100]!r}, {error}") from None

    def met(self, condition: str) -> Array:
        """The same, for a rule that would do nothing if no item met it."""
        if not (marks := self.marks(condition)).any():
            raise FedrecError(
                f"No item meets {condition[:100]!r}. Correct --boost, or leave it out."
            )
        return marks
