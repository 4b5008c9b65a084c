"""A live event, as it is stored."""

from typing import NamedTuple


class Event(NamedTuple):
    id: str
    user: str
    item: str
    value: float  # a rating, or a weight
    time: float
    list_id: str | None = None  # of the list that led to it
