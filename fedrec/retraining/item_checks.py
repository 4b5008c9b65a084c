"""Comparing tonight's items files with last time's."""

import numpy as np

from fedrec.data.attributes import ATTRIBUTE
from fedrec.retraining.data_checks import LEAST_KEPT
from fedrec.serving.members import Member
from fedrec.serving.recommender import Recommender
from fedrec.store.stated import LISTED

WORDS = {LISTED: "are still in it", "title": "still have a title"}


def _having(member: Member, field: str) -> set[str]:
    catalogue, stated = member.trained.catalogue, member.stock.stated(member.trained)
    return set(np.array(catalogue.ids, object)[stated.marks(field)])


def _before(member: Member, field: str) -> set[str]:
    """A run of an earlier format does not say what its file held, but its titles show it."""
    if member.store is None or member.store.record["format_version"] >= 5:
        return _having(member, field)
    catalogue, sold = member.trained.catalogue, member.kept_assortment
    titled = np.array(catalogue.ids, object) != np.array(catalogue.titles, object)
    return set(np.array(catalogue.ids, object)[titled & (True if sold is None else sold)])


def _fault_of(member: Member, earlier: Member) -> str | None:
    if not (member.store and member.store.has("stated")):
        had_one = earlier.store and earlier.store.has("stated")
        return "The served run had an items file, and the new one has none." if had_one else None
    for field, words in WORDS.items():
        before = _before(earlier, field)
        if (kept := len(before & _having(member, field))) < LEAST_KEPT * len(before):
            return (
                f"Only {kept:,} of the {len(before):,} items of last time's items file "
                f"{words}. The file may be cut off, or lack a column."
            )
    old, new = (each.stock.stated(each.trained) for each in (earlier, member))
    for field in old.fields:
        # A column that few items filled, such as a sale price, may rightly be empty tonight.
        filled = old.marks(field)[old.marks(LISTED)]
        was_usual = 2 * filled.sum() > len(filled)
        if was_usual and not new.marks(field)[new.marks(LISTED)].any():
            return f"The items file has lost its column {field.removeprefix(ATTRIBUTE)!r}."
    return None


def pairs_of(new: Recommender, current: Recommender) -> list[tuple[Member, Member]]:
    """Each member that has an items file of its own, in both runs."""
    if not new.members.are_named:  # they have one file between them
        return [(new.members.all[0], current.members.all[0])]
    served = {member.name: member for member in current.members}
    return [(each, served[each.name]) for each in new.members if each.name in served]


def fault_in(new: Recommender, current: Recommender) -> str | None:
    for member, earlier in pairs_of(new, current):
        if fault := _fault_of(member, earlier):
            return f"Member {member.name}: {fault}" if new.members.are_named else fault
    return None
