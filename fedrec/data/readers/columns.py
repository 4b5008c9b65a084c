"""Which column plays which role: by flag, then by name, then by place.

A guess stands only where the values bear it out. Where two readings remain, the table is refused.
"""

import re
from collections.abc import Iterable

import numpy as np

from fedrec.data.readers.names import (
    HINTS,
    NOT_A_RATING,
    Form,
    chosen_column,
    named_columns,
    plain_name,
)
from fedrec.data.readers.profile import Profile
from fedrec.data.readers.table import Table
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

INTERACTIONS = Form(
    ("user", "item"), ("rating", "time", "weight", "event", "title", "client", "basket")
)
NEWCOMER = Form(("item",), ("rating", "time", "weight", "event", "user"))
PAIRS = Form(("user", "item"))
ITEMS = Form(("item",), ("title", "genres", "year", "available"))
ITEM_IDS = Form(("item",))
TAGS = Form(("user", "item", "tag"))
# Rows that must repeat an item before "the same for each item" is more than chance.
EVIDENCE = 20


def find_roles(table: Table, form: Form, options: FileOptions) -> dict[str, int]:
    """Each role's place among the table's columns. May add to the table's notes."""
    if not len(table):
        raise FedrecError(f"{table.source} has a header but no rows.")
    width = len(table.columns)
    if width < len(form.required):
        raise FedrecError(
            f"{table.source} has {width} column(s), and needs {' and '.join(form.required)}. "
            "Check the file, or give --delimiter."
        )
    search = _Search(table, form, options)
    if form is ITEMS:
        search.find_item_columns()
    else:
        search.find_ids()
        if "rating" in form.roles:
            search.find_feedback()
    return {role: search.roles[role] for role in form.roles if role in search.roles}


class _Search:
    def __init__(self, table: Table, form: Form, options: FileOptions) -> None:
        self.table, self.form, self.options = table, form, options
        self.names = [plain_name(name) for name in table.names] or [""] * len(table.columns)
        self._profiles: dict[int, Profile] = {}
        self.flagged = self._flagged()
        named = named_columns(table.names, form, options)
        self.roles = {r: p for r, p in named.items() if p not in self.flagged.values()}
        self.roles |= self.flagged

    def __getitem__(self, place: int) -> Profile:
        if place not in self._profiles:
            self._profiles[place] = Profile(self.table.columns[place])
        return self._profiles[place]

    def _flagged(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for role in self.form.roles:
            if (choice := chosen_column(role, self.options)) is None:
                continue
            if choice.isdecimal() and 1 <= int(choice) <= len(self.names):
                found[role] = int(choice) - 1
            elif choice in self.table.names:
                found[role] = self.table.names.index(choice)
            elif self.table.names and plain_name(choice) in self.names:
                found[role] = self.names.index(plain_name(choice))
            elif (self.form, role) != (NEWCOMER, "user"):
                raise self._refusal(f"it has no column {choice!r}", f"Correct --{role}-column")
        exclusive = [
            place for role, place in found.items() if role not in ("title", "client", "basket")
        ]
        if len(set(exclusive)) < len(exclusive):
            raise self._refusal("two flags name one column", "Correct one of them")
        return found

    def _refusal(self, cause: str, remedy: str) -> FedrecError:
        table = self.table
        return FedrecError(f"{table.source}: {cause}. It begins: {table.first_rows()}. {remedy}.")

    @property
    def spare(self) -> list[int]:
        return [p for p in range(len(self.names)) if p not in self.roles.values()]

    def _hinted(self, role: str) -> list[int]:
        return [place for place in self.spare if re.search(HINTS[role], self.names[place])]

    def _unname(self, role: str) -> None:
        if role not in self.flagged:
            self.roles.pop(role, None)

    def _is_index(self, place: int) -> bool:
        unnamed = bool(self.table.names) and self.names[place] in ("", "index", "unnamed0")
        return (unnamed and self[place].is_distinct) or self[place].is_row_number

    def _could_be_id(self, place: int) -> bool:
        return not self._is_index(place) and not self[place].is_fractional

    def find_ids(self) -> None:
        roles, required = self.roles, self.form.required
        named_id = "user" in required and self.names[roles.get("item", 0)] == "id"
        if named_id and "item" in roles:
            others = [
                p for p in self.spare if self.names[p].endswith("id") or p in self._hinted("item")
            ]
            if (others or len(self.table) > EVIDENCE) and self[roles["item"]].is_distinct:
                self._unname("item")  # the row's own id
        if not set(required) <= set(roles):
            self._refuse_a_matrix()
        for role in required if self.table.names else ():
            fitting = [place for place in self._hinted(role) if self._could_be_id(place)]
            fitting = [p for p in fitting if self.names[p].endswith(("id", "no", "key"))] or [
                p
                for p in fitting
                if not re.search(f"{NOT_A_RATING}|{HINTS['rating']}", self.names[p])
            ]
            if role not in roles and len(fitting) == 1:
                roles[role] = fitting[0]
        if missing := [role for role in required if role not in roles]:
            (self._ids_among_names if self.table.names else self._ids_by_place)(missing)

    def _ids_among_names(self, missing: list[str]) -> None:
        left = [
            place
            for place in self.spare
            if (self.form is not INTERACTIONS or self._could_be_id(place))
            and place not in self._hinted("time")
            and not re.search(f"price|{HINTS['rating']}", self.names[place])
        ]
        if missing == ["item"] and not left and "title" in self.roles:
            left = [self.roles["title"]]
        if len(missing) == 1 and len(left) > 1:
            left = [p for p in left if self.names[p].endswith("id")] or left
        in_order = left[:2] == [0, 1] and len(self.names) <= 3 and len(missing) == 2
        if len(missing) == len(left) == 1 or (self.form is NEWCOMER and len(self.names) == 2):
            self.roles[missing[0]] = left[0] if left else self.spare[0]
        elif in_order and self[0].is_grouped and not self[1].is_grouped:
            self.roles |= {"user": 0, "item": 1}
            self.table.notes.append(
                f"{self.table.source}: the header names no user or item, so they were taken in "
                "that order. If it is the other way round, give --user-column 2 --item-column 1."
            )
        elif len(left) < len(missing):
            raise self._refusal(
                f"it has no {missing[-1]} column (row numbers and prices are not ids)",
                f"Add one, or give --{missing[-1]}-column",
            )
        else:
            raise self._unclear_ids(missing, left)

    def _unclear_ids(self, missing: list[str], left: list[int]) -> FedrecError:
        orders = [left, left[1::-1]] if len(missing) == 2 else [[place] for place in left]
        readings = (
            " ".join(f"--{r}-column {p + 1}" for r, p in zip(missing, order, strict=False))
            for order in orders
        )
        return self._refusal(f"cannot tell the {' and '.join(missing)} column", _either(readings))

    def _ids_by_place(self, missing: list[str]) -> None:
        spare, wide = self.spare, len(self.names) > 3
        if self.form is NEWCOMER and len(spare) > 2:
            raise self._refusal(
                "it has more columns than item and rating", "Add a header that names them"
            )
        taken = spare[: len(missing)]
        if len(taken) < len(missing):
            raise self._refusal(f"no column is left for the {missing[-1]}", "Correct the flags")
        if self.form is INTERACTIONS and len(spare) > len(missing):
            if wide and any(map(self._is_index, taken)):
                rest = [place for place in spare if not self._is_index(place)]
                flags = " ".join(
                    f"--{r}-column {p + 1}" for r, p in zip(missing, rest, strict=False)
                )
                raise self._refusal(
                    "it has no header, and an id column may be row numbers", f"If so, give {flags}"
                )
            if self._are_doubtful_ids(taken, spare[len(missing) :]):
                raise self._unclear_ids(
                    missing, [p for p in spare if not self[p].is_usual_scale][:2] or spare
                )
        self.roles |= dict(zip(missing, taken, strict=True))

    def _are_doubtful_ids(self, taken: list[int], rest: list[int]) -> bool:
        """An id that looks like a rating, a price or a time, where no other column does."""
        if len(self.table) <= EVIDENCE:
            return False
        rated = any(self[place].is_usual_scale for place in rest)
        return any(
            self[place].is_fractional
            or (self[place].is_usual_scale and not rated and not self[rest[0]].is_time)
            or (self[place].is_time and self[place].is_distinct and not rated)
            for place in taken
        )

    def _refuse_a_matrix(self) -> None:
        width = len(self.names)
        if width < 4 or len(self.table) < 3 or self.flagged or not self[0].is_distinct:
            return
        cells = [self[place] for place in range(1, min(width, 30))]
        if any(cell.is_wordy for cell in cells) or sum(cell.is_numeric for cell in cells) < 3:
            return
        values = np.concatenate([cell.numbers[1:] for cell in cells])  # the first may be a header
        if np.nanmax(np.abs(values), initial=0) <= 100 and (width > 4 or not self[0].is_row_number):
            raise self._refusal(
                "it looks like a user-by-item matrix, and one row for each user and item is needed",
                "Reshape it, as with pandas: table.melt(table.columns[0], var_name='item', "
                "value_name='rating').dropna(); --unrated leaves out a code for empty cells",
            )

    def find_feedback(self) -> None:
        roles, options = self.roles, self.options
        events = options.feedback == "events" or {"weight", "event"} & set(self.flagged)
        if events and ("rating" in self.flagged or options.feedback == "ratings"):
            raise FedrecError(
                "The flags ask for both ratings and events. --rating-column is for ratings; "
                "--weight-column and --event-column are for events."
            )
        if not options.event_weights:
            self._unname("event")
        self._find_time()
        if events or options.event_weights:
            self._unname("rating")
        elif "rating" not in self.flagged:
            self._find_rating()
        if "rating" in roles:
            self._unname("weight")
        elif options.feedback == "ratings":
            raise self._refusal("it has no rating column", "Give --rating-column")
        elif "weight" in roles and not self[roles["weight"]].is_numeric:
            self._unname("weight")
        if "title" in self.form.roles and self.table.names:
            self._find_title()

    def _find_time(self) -> None:
        if "time" not in self.roles:
            places = self._hinted("time") if self.table.names else self.spare
            times = [place for place in places if self[place].is_time]
            if len(times) == 1:
                self.roles["time"] = times[0]

    def _find_title(self) -> None:
        """A title belongs to the item, so it changes with the item and hardly otherwise."""
        item, named = self[self.roles["item"]], self.roles.get("title")
        if "title" in self.flagged:
            return
        self._unname("title")
        for place in [named] if named is not None else self._hinted("title"):
            if self[place].is_wordy and self[place].distinct_pairs(item) <= 1.2 * len(item.texts):
                self.roles.setdefault("title", place)

    def _fault_as_rating(self, place: int) -> str | None:
        if self[place].is_time:
            return "holds times"
        if len(self.table) > EVIDENCE and self[place].is_row_number:
            return "holds row numbers"
        if self[place].is_fixed_by(self[self.roles["item"]], EVIDENCE):
            return "is the same for each item, so it is not a user's own rating"
        return None

    def _is_own(self, place: int) -> bool:
        """Not an average over the item's or the user's rows."""
        ids = (self[self.roles[role]] for role in ("user", "item") if role in self.roles)
        return not any(self[place].is_fixed_by(other, 3) for other in ids)

    def _find_rating(self) -> None:
        roles, named = self.roles, self.roles.get("rating")
        weight = roles.get("weight")
        if named is None and weight is not None:
            scale = self.names[weight] == "weight" and self[weight].is_usual_scale
            if scale or (self.options.feedback == "ratings" and not self._hinted("rating")):
                roles["rating"] = weight
                return
        if not self.table.names:
            self._rating_by_place()
            return
        hinted = [p for p in self._hinted("rating") if self[p].is_numeric and not self[p].is_time]
        own = [place for place in hinted if self._is_own(place)]
        if named is not None and (self._is_own(named) or not own):
            if fault := self._fault_as_rating(named):
                raise self._unclear_rating([named], f"{self.table.label(named)} {fault}")
        elif len(own) == 1:
            roles["rating"] = own[0]
        elif own:
            raise self._unclear_rating(own)
        elif weight is None:
            self._rating_of_unknown_name()

    def _rating_of_unknown_name(self) -> None:
        possible = [
            place
            for place in self.spare
            if self[place].is_numeric
            and not re.search(NOT_A_RATING, self.names[place])
            and not self._is_index(place)
            and not self._fault_as_rating(place)
        ]
        if possible == self.spare and len(possible) == 1 and self[possible[0]].is_scale:
            self.roles["rating"] = possible[0]
        elif possible:
            raise self._unclear_rating(possible)

    def _rating_by_place(self) -> None:
        first_id = min(self.roles[role] for role in ("user", "item") if role in self.roles)
        spare = [
            place
            for place in self.spare
            if not self[place].is_time and not (place < first_id and self._is_index(place))
        ]
        if not spare:
            return
        first, others = spare[0], spare[1:]
        rivals = [
            p
            for p in others
            if self[p].is_usual_scale and not self[p].is_distinct and not self._fault_as_rating(p)
        ]
        fault = self._fault_as_rating(first)
        if fault or rivals or not self[first].is_numeric or (others and not self[first].is_scale):
            cause = f"{self.table.label(first)} {fault}" if fault else None
            numeric = [place for place in spare if self[place].is_numeric]
            raise self._unclear_rating(
                list(dict.fromkeys([*rivals * bool(fault), *numeric])), cause
            )
        self.roles["rating"] = first
        if others == [3] and len(self.names) == 4:
            self.roles.setdefault("time", 3)

    def _unclear_rating(self, places: list[int], cause: str | None = None) -> FedrecError:
        readings = [f"--rating-column {place + 1}" for place in places[:4]]
        readings.append("--feedback events, if the rows are events and hold no rating")
        return self._refusal(cause or "cannot tell which column is the rating", _either(readings))

    def find_item_columns(self) -> None:
        roles, headed = self.roles, bool(self.table.names)
        if "item" not in roles:
            ids = [p for p in self.spare if self.names[p].endswith(("id", "const"))] or [
                p for p in self.spare if not headed or self.names[p]
            ]
            if not ids:
                raise self._refusal("it has no item column", "Add one named item")
            roles["item"] = ids[0]
        for role in ("genres", "title") if headed else ():
            if role not in roles and (
                hinted := [p for p in self._hinted(role) if self[p].is_wordy]
            ):
                named = [place for place in hinted if "title" in self.names[place]]
                roles[role] = (named or hinted)[0]
        wordy = [place for place in self.spare if self[place].is_wordy]
        if "title" not in roles and wordy and (not headed or len(wordy) == 1):
            piped = [p for p in wordy if np.mean(["|" in text for text in self[p].texts]) > 0.2]
            rest = [place for place in wordy if place not in piped] or wordy
            most = max(len(self[place].texts) for place in rest)
            roles["title"] = next(p for p in rest if len(self[p].texts) >= 0.8 * most)
        for place in () if headed else self.spare:
            levels = self[place].levels
            if self[place].is_wordy:
                roles.setdefault("genres", place)
            elif self[place].is_numeric and 1000 < np.median(levels) < 2200:
                roles.setdefault("year", place)
        if "title" not in roles and len(self.names) > len(roles):
            self.table.notes.append(
                f"{self.table.source}: cannot tell the title column, so ids are shown for titles. "
                f"It begins: {self.table.first_rows(1)}. Give --title-column."
            )


def _either(readings: Iterable[str]) -> str:
    return "Give " + "; or ".join(readings)
