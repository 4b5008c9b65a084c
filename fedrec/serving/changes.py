"""What may change after training: events, items, and users who are to be forgotten."""

import math
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fedrec import limits
from fedrec.data.catalogue import Scale
from fedrec.data.interactions import Interactions
from fedrec.data.moments import parse_time
from fedrec.data.shard import check_scale
from fedrec.errors import FedrecError
from fedrec.store.client import ClientStore
from fedrec.store.live import Event, LiveStore, require_text
from fedrec.store.run import RunFolder

FIELDS = {"user", "item", "rating", "weight", "time", "id"}
HEAVIEST = 1e9


def as_events(
    given: Iterable[Mapping[str, Any]], scale: Scale | None, with_users: bool
) -> list[Event]:
    """Checked events. The time defaults to now, and the id to a random one."""
    events, now = [], time.time()
    for number, each in enumerate(given, 1):
        try:
            events.append(
                _event({k: v for k, v in each.items() if v is not None}, scale, with_users, now)
            )
        except FedrecError as error:
            raise FedrecError(f"Event {number}: {error}") from None
    return events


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
    )


def from_interactions(data: Interactions, scale: Scale | None) -> list[Event]:
    """A row's id is made of its content, so that adding the same file twice stores it once."""
    if scale:
        check_scale(data.values, scale)
    digest, now = data.fingerprint(), time.time()
    times = np.full(len(data), now) if data.times is None else data.times
    rows = zip(
        data.users.tolist(), data.items.tolist(), data.values.tolist(), times.tolist(), strict=True
    )
    return [
        Event(
            f"{digest[:24]}/{n}/{'' if data.times is None else moment}",
            data.user_ids[user],
            data.item_ids[item],
            value,
            moment,
        )
        for n, (user, item, value, moment) in enumerate(rows)
    ]


def item_change(
    title: str | None, genres: Iterable[str] | None, available: bool | None
) -> dict[str, Any]:
    change: dict[str, Any] = {} if available is None else {"available": bool(available)}
    if title is not None:
        change["title"] = require_text(title, "A title", limits.TITLE_CHARACTERS)
    if genres is not None:
        named = [genres] if isinstance(genres, str) else genres
        change["genres"] = [require_text(genre, "A genre", limits.ID_CHARACTERS) for genre in named]
    return change


def forget_user(run: RunFolder, live: LiveStore, user: str) -> None:
    """Out of every file of the run.

    The shared weights keep a trace until a training from scratch.
    """
    with run.locked():
        live.forget(user)  # first, so that no later training brings them back if this is cut short
        run.remove_studies()
        for folder in dict.fromkeys([run, *run.clients()]):
            folder.remove_mentions(user)
        for folder in run.clients():
            ClientStore(folder).forget(user)
        live.forget(user)  # again, which tells other processes that the files have changed
