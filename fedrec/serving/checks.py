"""Checking the events and item changes that arrive after training."""

import math
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fedrec import limits
from fedrec.data.attributes import ATTRIBUTE, Value, in_stock, typed
from fedrec.data.catalogue import Scale
from fedrec.data.interactions import Interactions
from fedrec.data.moments import parse_time
from fedrec.data.scales import require_within
from fedrec.data.shard import check_scale
from fedrec.data.values import Doubt
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions
from fedrec.store.events import Event
from fedrec.store.live import ItemChanges

FIELDS = {"user", "item", "rating", "weight", "type", "time", "id", "client", "list_id"}
HEAVIEST = 1e9


def as_events(
    given: Iterable[Mapping[str, Any]],
    scale: Scale | None,
    kinds: Mapping[str, float],
    with_users: bool,
) -> list[Event]:
    """Checked events. The time defaults to now, and the id to a random one."""
    events, now = [], time.time()
    for number, each in enumerate(given, 1):
        try:
            fields = {name: value for name, value in each.items() if value is not None}
            event = _event(fields, scale, with_users, now)
            events.append(event._replace(value=event.value * _weight_of(fields.get("type"), kinds)))
        except FedrecError as error:
            raise FedrecError(f"Event {number}: {error}") from None
    return events


def _weight_of(kind: object, kinds: Mapping[str, float]) -> float:
    if kind is None:
        return 1
    if str(kind) not in kinds:
        known = f"its types are {', '.join(kinds)}" if kinds else "it was trained without types"
        raise FedrecError(f"the run has no weight for the type {str(kind)[:100]!r}; {known}.")
    return kinds[str(kind)]


def _event(fields: dict[str, Any], scale: Scale | None, with_user: bool, now: float) -> Event:
    if unknown := fields.keys() - FIELDS:
        raise FedrecError(
            f"it has no field {min(unknown)!r}; the fields are {', '.join(sorted(FIELDS))}."
        )
    if scale and ("rating" not in fields or "weight" in fields):
        raise FedrecError("this run was trained on ratings, so it needs a rating and no weight.")
    if not scale and "rating" in fields:
        raise FedrecError("this run was trained on events, so it takes a weight and no rating.")
    try:
        value = float(fields.get("rating", fields.get("weight", 1)))
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= HEAVIEST:
        raise FedrecError(
            f"its {'rating' if scale else 'weight'} must be a number within ±{HEAVIEST:g}."
        )
    if scale:
        check_scale(np.array([value], np.float32), scale)

    def text(name: str, default: str = "") -> str:
        return require_text(str(fields.get(name, default)), f"its {name}", limits.ID_CHARACTERS)

    moment = parse_time(str(fields["time"])) if "time" in fields else now
    return Event(
        text("id", secrets.token_hex(16)),
        text("user") if with_user else "",
        text("item"),
        value,
        moment,
        text("list_id") if "list_id" in fields else None,
    )


def from_interactions(data: Interactions, scale: Scale | None) -> list[Event]:
    """In the file's order. An id is made of the file's content, so that adding the same file twice
    stores it once."""
    if scale:
        require_within(data, scale)
    digest, now, order = data.fingerprint()[:24], time.time(), np.argsort(data.file_order)
    times = np.full(len(data), now) if data.times is None else data.times
    columns = (order, *(each[order] for each in (data.users, data.items, data.values, times)))
    return [
        Event(
            f"{digest}/{n}/{'' if data.times is None else moment}",
            data.user_ids[user],
            data.item_ids[item],
            value,
            moment,
        )
        for n, user, item, value, moment in zip(*(each.tolist() for each in columns), strict=True)
    ]


def _attribute(value: Any) -> Value:
    """An attribute whose value is None or empty is removed."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple | set):
        return [
            require_text(str(each), "A list's entry", limits.TITLE_CHARACTERS) for each in value
        ] or ""
    if isinstance(value, int | float):
        return value if abs(value) < 1e30 else ""
    text = "" if value is None else str(value)
    return text and require_text(text, "An attribute's value", limits.TITLE_CHARACTERS)


def item_change(
    title: str | None = None,
    genres: Iterable[str] | None = None,
    available: object = None,
    attributes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    change: dict[str, Any] = {} if available is None else {"available": in_stock(str(available))}
    if None in change.values():
        raise FedrecError(f"`available` is {available!r}. Give yes, no or the number in stock.")
    if title is not None:
        change["title"] = require_text(title, "A title", limits.TITLE_CHARACTERS)
    if genres is not None:
        named = [genres] if isinstance(genres, str) else genres
        change["genres"] = [require_text(genre, "A genre", limits.ID_CHARACTERS) for genre in named]
    for name, value in (attributes or {}).items():
        field = ATTRIBUTE + require_text(name, "An attribute's name", limits.ID_CHARACTERS)
        change[field] = _attribute(value)
    return change


def with_types(changes: ItemChanges, options: FileOptions) -> ItemChanges:
    """An attribute's texts are read as a file's column is."""
    columns: dict[str, list[dict[str, Any]]] = {}
    for change in changes.values():
        for field, value in change.items():
            if field.startswith(ATTRIBUTE) and isinstance(value, str):
                columns.setdefault(field, []).append(change)
    for field, own in columns.items():
        name = field.removeprefix(ATTRIBUTE)
        try:
            values = typed(name, [change[field] for change in own], options)
        except Doubt as doubt:
            raise FedrecError(f"The attribute {name}: {doubt}") from None
        for change, value in zip(own, values, strict=True):
            change[field] = value
    return changes


def require_text(text: str, what: str, longest: int) -> str:
    if (
        not 0 < len(text) <= longest
        or "\0" in text
        or text.encode(errors="ignore").decode() != text
    ):
        raise FedrecError(f"{what} must be 1 to {longest} characters of valid text.")
    return text
