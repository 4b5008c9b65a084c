"""All that a member holds about one user, or about one item."""

from typing import Any

import numpy as np

from fedrec.compute.arrays import unprefixed
from fedrec.data.attributes import ATTRIBUTE
from fedrec.data.catalogue import plain
from fedrec.data.histories import Events
from fedrec.serving.items import Items
from fedrec.serving.members import Member
from fedrec.serving.reasons import occasions
from fedrec.serving.results import DescribedItem, Export
from fedrec.serving.users import User


def exported(name: str, user: User, items: Items) -> Export:
    own, vectors, kind = (
        user.history,
        user.peers.vectors,
        "rating" if user.history.scale else "weight",
    )

    def entry(row: int, value: float, time: float | None) -> Any:
        named = items.entry(row) if row >= 0 else {"item": None, "title": None}
        return {**named, kind: plain(value), "time": time or None}

    history = list(map(entry, own.rows.items, own.rows.values, np.asarray(own.times).tolist()))
    for number, each in enumerate(() if own.scale else history):
        each["had"] = occasions(own, number)
    log = own.log or Events(own.rows, own.times)
    rows = list(map(entry, log.rows.items, log.rows.values, np.asarray(log.times).tolist()))
    added: dict[int, tuple[float, float]] = {}  # the items that training has not seen
    for event in sorted(user.events, key=lambda event: event.time):
        if (row := items.catalogue.rows.get(event.item, -1)) >= items.trained:
            added[row] = event.value + (0 if own.scale else added.get(row, (0, 0))[0]), event.time
            rows.append(entry(row, event.value, event.time))
    held = zip(*user.peers.shard.test.of(user.row), strict=True) if user.row >= 0 else ()
    events: Any = [
        {"id": e.id, "item": e.item, kind: e.value, "time": e.time}
        | ({"list_id": e.list_id} if e.list_id else {})
        for e in user.events
    ]
    result: Export = {
        "user": name,
        "client": user.member.name,
        "history": history + [entry(row, *latest) for row, latest in added.items()],
        "rows": [each for each in rows if each["item"] is not None],
        "held_out": [entry(row, value, None) for row, value in held],
        "live_events": events,
        "lists_served": user.member.live.lists_served(name) if user.member.store else {},
        "vector": vectors.vectors[user.row].tolist()
        if vectors is not None and user.row >= 0
        else None,
    }
    files = user.peers.private if user.row >= 0 else {}
    if stored := files.get("features"):
        pairs = zip(stored["names"].tolist(), stored["users/values"][user.row], strict=True)
        result["features"] = {name: plain(value) for name, value in pairs if value}
    tables = unprefixed("users", files.get("private", {}) | files.get("personal", {}))
    if weights := {n: table[user.row].tolist() for n, table in tables.items() if n != "trained"}:
        result["weights"] = weights
    return result


def one_item(member: Member, item: str) -> DescribedItem:
    """From the store, so that the time does not grow with the number of changed items."""
    trained, catalogue = member.trained, member.trained.catalogue
    change = member.stock.changes(trained, item=item).get(item, {})
    row = catalogue.rows.get(item)
    given = {
        name: values[item] for name, values in member.stock.attributes.items() if item in values
    }
    given |= {k.removeprefix(ATTRIBUTE): v for k, v in change.items() if k.startswith(ATTRIBUTE)}
    return {
        "item": item,
        "title": change.get("title", item if row is None else catalogue.titles[row]),
        "genres": change.get("genres", [] if row is None else catalogue.genres[row]),
        "available": change.get("available", row not in member.stock.unavailable(trained)),
        "attributes": {name: value for name, value in given.items() if value != ""},
    }
