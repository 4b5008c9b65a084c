"""Comparing tonight's items files with last time's."""

import numpy as np

from fedrec.nights.data_checks import LEAST_KEPT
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


def fault_in(new: Recommender, current: Recommender) -> str | None:
    served = {member.name: member for member in current.members}
    pairs = [(each, served[each.name]) for each in new.members if each.name in served]
    if not new.members.are_named:  # they have one file between them
        pairs = [(new.members.all[0], current.members.all[0])]
    for member, earlier in pairs:
        if not (member.store and member.store.has("stated")):
            continue
        for field, words in WORDS.items():
            before = _before(earlier, field)
            if (kept := len(before & _having(member, field))) < LEAST_KEPT * len(before):
                whose = f"Member {member.name}: " if new.members.are_named else ""
                return (
                    f"{whose}Only {kept:,} of the {len(before):,} items of last time's items file "
                    f"{words}. The file may be cut off, or lack a column."
                )
    return None
