"""Going back to an earlier model does not go back to its prices and stock."""

from typing import Any

from fedrec.data.attributes import ATTRIBUTE
from fedrec.retraining.item_checks import pairs_of
from fedrec.serving.items import Items
from fedrec.serving.members import Member
from fedrec.serving.recommender import Recommender
from fedrec.store.live import TimedChanges


def _fields(items: Items, item: str) -> dict[str, Any]:
    if (row := items.catalogue.rows.get(item)) is None:
        return {"available": False}
    fields: dict[str, Any] = dict(items.described(row))
    attributes = fields.pop("attributes")
    return fields | {ATTRIBUTE + name: value for name, value in attributes.items()}


def _later_values(member: Member, served: Member) -> TimedChanges:
    """Where the served run's items file is the later one, and says something else."""
    own, theirs = (each.stock.stated(each.trained) for each in (member, served))
    if theirs.times.max() <= own.times.max():
        return []
    changes, old, new = TimedChanges(), member.items(), served.items()
    for item in old.catalogue.ids:
        was = _fields(old, item)
        for field, value in _fields(new, item).items():
            when = theirs.time_of(item, field)
            if value != was.get(field) and when > own.time_of(item, field):
                changes.append((item, field, value, when))
    return changes


def keep_later_values(new: Recommender, served: Recommender) -> None:
    """They become live changes, dated as their file was."""
    for member, earlier in pairs_of(new, served):
        if changes := _later_values(member, earlier):
            member.live.put_timed_items(changes)
