"""The columns that say what happened and when: rating, weight, kind, time and title."""

import re
import shlex

import pyarrow.compute as pc

from fedrec.data.readers.names import ID_ENDINGS, NOT_A_RATING
from fedrec.data.readers.search import EVIDENCE, ColumnSearch, either
from fedrec.errors import FedrecError

AFTERWARDS = "ship|deliver|dispatch|updat|modif|due|expir|return|cancel"


def find_feedback(search: ColumnSearch) -> None:
    roles, options = search.roles, search.options
    events = options.feedback == "events" or {"weight", "event"} & set(search.flagged)
    if events and ("rating" in search.flagged or options.feedback == "ratings"):
        raise FedrecError(
            "The flags ask for both ratings and events. --rating-column is for ratings; "
            "--weight-column and --event-column are for events."
        )
    kinds = roles.get("event", next(iter(_kinds(search)), None))
    if not options.event_weights:
        search.unname("event")
    for place in search.spare if "weight" not in roles else ():
        if search.names[place].endswith(("quantity", "qty")) and search[place].is_numeric:
            roles.setdefault("weight", place)
    find_time(search)
    if events or options.event_weights:
        search.unname("rating")
    elif "rating" not in search.flagged:
        _find_rating(search)
    if "rating" in roles:
        search.unname("weight")
    elif options.feedback == "ratings":
        raise search.refusal(
            "it has no rating column", "Leave --feedback out, or give --rating-column"
        )
    elif "weight" in roles and not search[roles["weight"]].is_numeric:
        search.unname("weight")
    if kinds is not None and "rating" not in roles:
        if kinds in _kinds(search):
            search.tell(
                f"{search.table.label(kinds)} holds {len(search[kinds].texts)} kinds of event, "
                f"which count alike. To weigh them, give {_weighing(search, kinds)}"
            )
        if "weight" in roles and search[roles["weight"]].is_empty_by(search[kinds]):
            column = search.table.columns[roles["weight"]]  # such as a view, which has no quantity
            search.table.columns[roles["weight"]] = pc.if_else(pc.equal(column, ""), "1", column)
    if "title" in search.form.roles and search.table.names:
        _find_title(search)


def find_time(search: ColumnSearch) -> None:
    """By its name, or else by its values. Of several, the first step's finest."""
    if "time" in search.roles:
        return
    names, headed = search.names, bool(search.table.names)
    # A birthday or a release date is not when the row happened.
    spare = [p for p in search.spare if not re.search("birth|releas|publi|sign|regist", names[p])]
    times = [p for p in spare if (not headed or p in search.hinted("time")) and search[p].is_time]
    if len(times) != 1:
        dated = [p for p in spare if not names[p].endswith((*ID_ENDINGS, "number"))]
        times = times or [p for p in dated if search[p].is_calendar]
        times = [p for p in times if _is_own(search, p, EVIDENCE)]

    def unlikeliness(place: int) -> tuple[int, ...]:
        column, is_later = search[place], bool(re.search(AFTERWARDS, names[place]))
        return is_later, not column.filled.all(), -len(column.texts), -len(column.texts[0])

    if len(times) == 1 or (times and headed):
        search.roles["time"] = min(times, key=unlikeliness)
    for other in [place for place in times if place in search.spare][:1]:
        label, flag = search.table.label(other), search.flag("time", other)
        search.tell(f"{label} holds dates, and was not taken as the time. For that, give {flag}.")


def _kinds(search: ColumnSearch) -> list[int]:
    places = search.hinted("event") if search.table.names else search.spare
    return [p for p in places if 1 < len(search[p].texts) <= EVIDENCE and search[p].is_wordy]


def _weighing(search: ColumnSearch, place: int) -> str:
    weights = shlex.quote(",".join(f"{kind}=1" for kind in search[place].texts))
    return f"{search.flag('event', place)} --event-weights {weights}"


def _find_title(search: ColumnSearch) -> None:
    """A title belongs to the item, so it changes with the item and hardly otherwise."""
    item, named = search[search.roles["item"]], search.roles.get("title")
    if "title" in search.flagged:
        return
    search.unname("title")
    for place in (
        [named] if named is not None and search.names[named] != "name" else search.hinted("title")
    ):
        if search[place].is_wordy and search[place].distinct_pairs(item) <= 1.2 * len(item.texts):
            search.roles.setdefault("title", place)


def _fault_as_rating(search: ColumnSearch, place: int) -> str | None:
    if search[place].is_time:
        return "holds times"
    if len(search.table) > EVIDENCE and search[place].is_row_number:
        return "holds row numbers"
    if search[place].is_fixed_by(search[search.roles["item"]], EVIDENCE):
        return "is the same for each item, so it is not a user's own rating"
    return None


def _is_own(search: ColumnSearch, place: int, evidence: int = 3) -> bool:
    """Of the row: not a fact or an average of its item or its user."""
    ids = (search[search.roles[role]] for role in ("user", "item") if role in search.roles)
    return not any(search[place].is_fixed_by(other, evidence) for other in ids)


def _find_rating(search: ColumnSearch) -> None:
    roles, named = search.roles, search.roles.get("rating")
    weight = roles.get("weight")
    if named is None and weight is not None:
        scale = search.names[weight] == "weight" and search[weight].is_usual_scale
        if scale or (search.options.feedback == "ratings" and not search.hinted("rating")):
            roles["rating"] = weight
            return
    if not search.table.names:
        _rating_by_place(search)
        return
    hinted = [p for p in search.hinted("rating") if search[p].is_numeric and not search[p].is_time]
    own = [place for place in hinted if _is_own(search, place)]
    if named is not None and (_is_own(search, named) or not own):
        if fault := _fault_as_rating(search, named):
            raise _unclear_rating(search, [named], f"{search.table.label(named)} {fault}")
    elif len(own) == 1:
        roles["rating"] = own[0]
    elif own:
        raise _unclear_rating(search, own)
    elif weight is None:
        _rating_of_unknown_name(search)


def _rating_of_unknown_name(search: ColumnSearch) -> None:
    possible = [
        place
        for place in search.spare
        if search[place].is_numeric
        and not re.search(NOT_A_RATING, search.names[place])
        and not search.is_index(place)
        and not _fault_as_rating(search, place)
    ]
    if possible:
        raise _unclear_rating(search, possible)


def _rating_by_place(search: ColumnSearch) -> None:
    first_id = min(search.roles[role] for role in ("user", "item") if role in search.roles)
    spare = [
        place
        for place in search.spare
        if not search[place].is_time and not (place < first_id and search.is_index(place))
    ]
    if not spare:
        return
    first, others = spare[0], spare[1:]
    rivals = [
        p
        for p in others
        if search[p].is_usual_scale
        and not search[p].is_distinct
        and not _fault_as_rating(search, p)
    ]
    fault = _fault_as_rating(search, first)
    if fault or rivals or not search[first].is_numeric or (others and not search[first].is_scale):
        cause = f"{search.table.label(first)} {fault}" if fault else None
        numeric = [place for place in spare if search[place].is_numeric]
        raise _unclear_rating(search, list(dict.fromkeys([*rivals * bool(fault), *numeric])), cause)
    search.roles["rating"] = first
    if others == [3] and len(search.names) == 4:
        search.roles.setdefault("time", 3)


def _unclear_rating(
    search: ColumnSearch, places: list[int], cause: str | None = None
) -> FedrecError:
    readings = [f"--rating-column {place + 1}" for place in places[:4]]
    readings += [f"{_weighing(search, p)}, with your own weights" for p in _kinds(search)[:1]]
    readings.append("--feedback events, if the rows are events and hold no rating")
    return search.refusal(cause or "cannot tell which column is the rating", either(readings))
