"""The columns of an items file."""

import numpy as np

from fedrec.data.readers.names import ID_ENDINGS
from fedrec.data.readers.search import Search


def find_item_columns(search: Search) -> None:
    roles, headed = search.roles, bool(search.table.names)
    if "item" not in roles:
        ids = [p for p in search.spare if search.names[p].endswith((*ID_ENDINGS, "const"))] or [
            p for p in search.spare if not headed or search.names[p]
        ]
        if not ids:
            raise search.refusal("it has no item column", "Add one named item")
        roles["item"] = next((p for p in ids if search[p].is_distinct), ids[0])
    for role in ("genres", "title") if headed else ():
        if role not in roles and (hinted := [p for p in search.hinted(role) if search[p].is_wordy]):
            named = [place for place in hinted if "title" in search.names[place]]
            roles[role] = (named or hinted)[0]
    wordy = [place for place in search.spare if search[place].is_wordy]
    if "available" in roles:  # a list of stock need not have titles
        return
    if "title" not in roles and wordy and (not headed or len(wordy) == 1):
        piped = [p for p in wordy if np.mean(["|" in text for text in search[p].texts]) > 0.2]
        rest = [place for place in wordy if place not in piped] or wordy
        most = max(len(search[place].texts) for place in rest)
        roles["title"] = next(p for p in rest if len(search[p].texts) >= 0.8 * most)
    for place in () if headed else search.spare:
        levels = search[place].levels
        if search[place].is_wordy:
            roles.setdefault("genres", place)
        elif search[place].is_numeric and 1000 < np.median(levels) < 2200:
            roles.setdefault("year", place)
    if "title" not in roles and len(search.names) > len(roles):
        search.table.notes.append(
            f"{search.table.source}: cannot tell the title column, so ids are shown for titles. "
            f"It begins: {search.table.first_rows(1)}. Give --title-column."
        )
