"""The user and the item column.

Names make a column a candidate, and its values keep it one. Where two are left that differ, the
usual name is taken and the other is named.
"""

import re
from itertools import product

import numpy as np
import pyarrow.compute as pc

from fedrec.data.readers.names import (
    HINTS,
    ID_ENDINGS,
    INTERACTIONS,
    NEWCOMER,
    NOT_A_RATING,
    NOT_AN_ID,
    NOT_AN_ITEM,
    USUAL_NAMES,
)
from fedrec.data.readers.search import EVIDENCE, ColumnSearch, either
from fedrec.errors import FedrecError

COPY = "barcode|copy|accession|serial|itemnumber"


def find_ids(search: ColumnSearch) -> None:
    roles, required, headed = search.roles, search.form.required, bool(search.table.names)
    unflagged = [role for role in required if role not in search.flagged]
    if not set(required) <= set(roles):
        _refuse_a_matrix(search)
    for role in unflagged if headed else ():
        _choose_by_name(search, role)
    if missing := [role for role in required if role not in roles]:
        (_ids_among_names if headed else _ids_by_place)(search, missing)
    for role in unflagged if headed and search.form is INTERACTIONS else ():
        _name_rivals(search, role)


def _fits(search: ColumnSearch, role: str, place: int) -> bool:
    """Whether the values bear the role out. Only in a longer log must ids vary and repeat."""
    column = search[place]
    if search.form is not INTERACTIONS:
        return True
    if not search.could_be_id(place) or column.is_dated or column.is_duration:
        return False
    return len(search.table) <= EVIDENCE or (
        len(column.texts) > 1 and not (role == "item" and column.is_distinct)
    )


def _suggested(search: ColumnSearch, role: str) -> list[int]:
    """The spare columns whose names suggest the role, and whose values fit it."""
    usual, names = USUAL_NAMES[role].split(), search.names
    named = [p for name in usual for p in search.spare if names[p] == name]
    hinted = [p for p in search.hinted(role) if search.could_be_id(p)]
    hinted = [p for p in hinted if not re.search(NOT_AN_ID, names[p])]
    hinted = [p for p in hinted if names[p].endswith(ID_ENDINGS)] or [
        p for p in hinted if not re.search(f"{NOT_A_RATING}|{HINTS['rating']}", names[p])
    ]
    return [place for place in dict.fromkeys(named + hinted) if _fits(search, role, place)]


def _choose_by_name(search: ColumnSearch, role: str) -> None:
    named = search.roles.get(role)
    rivals = _suggested(search, role)
    is_log = search.form is INTERACTIONS
    if role == "item" and "user" in search.form.required:
        ids = [
            p
            for p in search.spare
            if search.names[p].endswith(ID_ENDINGS) and _fits(search, role, p)
        ]
        ids = [
            p
            for p in ids
            if not re.search(f"{NOT_AN_ID}|{NOT_AN_ITEM}|{HINTS['user']}", search.names[p])
        ]
        rivals = rivals or ids * ("user" in search.roles and is_log)
        if named is not None and search[named].is_distinct:
            own_id, long = search.names[named] == "id", len(search.table) > EVIDENCE
            numbered = search[named].is_row_number and search.spare
            if (own_id and (rivals or ids or long)) or (
                long and is_log and (rivals or ids or numbered)
            ):
                search.unname(role)  # it numbers the rows
    usual = [place for place in rivals if search.names[place] in USUAL_NAMES[role].split()]
    if role not in search.roles and (usual or len(rivals) == 1):
        search.roles[role] = rivals[0]


def _name_rivals(search: ColumnSearch, role: str) -> None:
    table, place, names = search.table, search.roles[role], search.names
    taken, label = search[place], table.label(place)
    fitting = [p for p in search.spare if _fits(search, role, p)]
    if not taken.filled.all():
        suggested = _suggested(search, role)
        fuller = [
            p
            for p in dict.fromkeys(suggested + fitting)
            if search[p].filled.all()
            and (p in suggested or (search[p].identifies(taken) and not search[p].is_calendar))
        ]
        if fuller:
            gaps, other_label = (
                pc.mean(pc.equal(table.columns[place], "")).as_py(),
                table.label(fuller[0]),
            )
            cause = f"{label} is empty in {gaps:.0%} of the rows, and {other_label} in none"
            if not search.options.skip_bad_rows:
                flags = [f"--{role}-column {p + 1}" for p in fuller[:3]]
                skip = "--skip-bad-rows to leave those rows out"
                raise search.refusal(
                    cause, either([*flags, skip] if suggested[:1] == fuller[:1] else [skip, *flags])
                )
            search.tell(f"{cause}. To keep those rows, give --{role}-column {fuller[0] + 1}.")
    if len(table) <= EVIDENCE:
        return
    if role == "item" and taken.is_distinct:
        search.tell(f"no item of {label} comes twice. If it numbers the rows, give --item-column.")
    works = _works(search, fitting) if role == "item" and re.search(COPY, names[place]) else []
    if works and len(search[works[0]].texts) < len(taken.texts):
        search.tell(
            f"one title has several values in {label}, and each counts as an item. If those are "
            f"copies, give {search.flag('item', works[0])}."
        )
    for other in fitting:
        if role == "item" and re.fullmatch("(artist|author|brand)(name)?", names[other]):
            is_name = taken.is_wordy and not re.search("id$|sku|code|asin|isbn", names[place])
            if is_name and not search[other].is_fixed_by(taken, 0):
                search.tell(
                    f"one {table.names[place]} has several values in {table.label(other)}. "
                    "If those are different items, "
                    f"give --item-column {table.names[other]},{table.names[place]}."
                )
        elif (
            re.search(HINTS[role], names[other])
            and names[other].endswith(ID_ENDINGS)
            and "session" not in names[other]
            and search[other].filled.all()
            and len(search[other].texts) != len(taken.texts)
        ):
            search.tell(
                f"{label} was taken as the {role}, and has {len(taken.texts):,} values. "
                f"{table.label(other)} has {len(search[other].texts):,}; "
                f"for that, give --{role}-column {table.names[other]}."
            )


def _works(search: ColumnSearch, places: list[int]) -> list[int]:
    """Where a column numbers the copies of a book, the title and what is one to one with it."""
    title = search.roles.get("title")
    if title is None or not any(re.search(COPY, name) for name in search.names):
        return []
    count = len(search[title].texts)
    same = (
        p
        for p in places
        if search[p].distinct_pairs(search[title]) == len(search[p].texts) == count
    )
    return list(dict.fromkeys([*same, title]))


def _ids_among_names(search: ColumnSearch, missing: list[str]) -> None:
    left = [
        place
        for place in search.spare
        if any(_fits(search, role, place) for role in missing)
        and place not in search.hinted("time")
        and ("user" in missing or place not in search.hinted("user"))
        and not re.search(f"price|{HINTS['rating']}", search.names[place])
    ]
    title = [search.roles["title"]] if "title" in search.roles and "item" in missing else []
    if missing == ["item"] and title and not left:
        search.roles["item"] = title[0]
    elif search.form is NEWCOMER and len(search.names) == 2:
        search.roles[missing[0]] = left[0] if left else search.spare[0]
    elif len(left + title) < len(missing):
        raise search.refusal(
            f"it has no {missing[-1]} column (row numbers and prices are not ids)",
            f"Add one, or give --{missing[-1]}-column",
        )
    else:
        raise _unclear_ids(search, missing, left + title)


def _unclear_ids(search: ColumnSearch, missing: list[str], left: list[int]) -> FedrecError:
    """Only readings that the values bear out are offered, the likeliest first."""

    def likeliest(role: str) -> list[int]:
        fitting = [p for p in left if _fits(search, role, p)]
        fitting = [p for p in fitting if not (search[p].is_time and search[p].is_distinct)]
        fitting = [p for p in fitting if not re.search(NOT_AN_ID, search.names[p])] or fitting
        fitting = [p for p in fitting if not search[p].is_usual_scale] or fitting
        hints = HINTS[role] + "|title" * (role == "item")
        if role == "item" and (works := _works(search, fitting)):
            return works
        return [p for p in fitting if re.search(hints, search.names[p])] or fitting

    orders = [each for each in product(*map(likeliest, missing)) if len(set(each)) == len(each)]
    numbers = any(search[p].is_numeric and not search[p].is_time for p in search.spare)
    events = "" if search.table.names or numbers else " --feedback events"
    readings = [" ".join(map(search.flag, missing, order)) + events for order in orders[:4]]
    remedy = either(readings) if readings else f"Add one, or give --{missing[-1]}-column"
    return search.refusal(f"cannot tell the {' and '.join(missing)} column", remedy)


def _ids_by_place(search: ColumnSearch, missing: list[str]) -> None:
    spare, wide = search.spare, len(search.names) > 3
    if search.form is NEWCOMER and len(spare) > 2:
        raise search.refusal(
            "it has more columns than item and rating", "Add a header that names them"
        )
    taken = spare[: len(missing)]
    if len(taken) < len(missing):
        raise search.refusal(f"no column is left for the {missing[-1]}", "Correct the flags")
    if search.form is INTERACTIONS and len(spare) > len(missing):
        # A file of each user's last rating has its users in order.
        is_usual = len(spare) == 4 and search[2].is_usual_scale and search[3].is_time
        if wide and not is_usual and any(map(search.is_index, taken)):
            rest = [place for place in spare if not search.is_index(place)]
            flags = " ".join(map(search.flag, missing, rest))
            cause = "it has no header, and an id column may be row numbers"
            raise search.refusal(cause, f"If so, give {flags}")
        if _are_doubtful_ids(search, taken, spare[len(missing) :]):
            raise _unclear_ids(search, missing, spare)
    search.roles |= dict(zip(missing, taken, strict=True))


def _are_doubtful_ids(search: ColumnSearch, taken: list[int], rest: list[int]) -> bool:
    """An id that looks like a rating, a price or a time, where no other column does."""
    if len(search.table) <= EVIDENCE:
        return False
    rated = any(search[place].is_usual_scale for place in rest)
    return any(
        search[place].is_fractional
        or (search[place].is_usual_scale and not rated and not search[rest[0]].is_time)
        or (search[place].is_time and search[place].is_distinct and not rated)
        for place in taken
    )


def _refuse_a_matrix(search: ColumnSearch) -> None:
    width = len(search.names)
    if width < 4 or len(search.table) < 3 or search.flagged:
        return
    if not search[0].is_distinct and (width < 10 or search.table.names):
        return
    cells = [search[place] for place in range(1, min(width, 30))]
    if any(cell.is_wordy for cell in cells) or sum(cell.is_numeric for cell in cells) < 3:
        return
    values = np.concatenate([cell.numbers[1:] for cell in cells])  # the first may be a header
    if np.nanmax(np.abs(values), initial=0) <= 100 and (width > 4 or not search[0].is_row_number):
        melt = "melt(table.columns[0]" if search[0].is_distinct else "reset_index().melt('index'"
        raise search.refusal(
            "it looks like a user-by-item matrix, and one row for each user and item is needed",
            f"Reshape it, as with pandas: table.{melt}, var_name='item', "
            "value_name='rating').dropna(); --unrated leaves out a code for empty cells",
        )
