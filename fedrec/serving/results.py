"""What serving answers. These are the keys of `--json`, of the Python API and of HTTP."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Attributes = dict[str, bool | int | float | str | list[str]]


class Item(TypedDict):
    item: str
    title: str


class DescribedItem(Item):
    genres: list[str]
    available: bool
    attributes: Attributes


class ScoredItem(Item):
    attributes: Attributes
    score: float
    reason: NotRequired[str]


class ListedItem(ScoredItem):
    prediction: NotRequired[float]  # the predicted rating; absent for events


class Heading(TypedDict):
    ranker: str
    formula: NotRequired[str]


class RecommendedList(Heading):
    user: NotRequired[str]
    fallback: NotRequired[Literal["user"]]  # nothing is known of this user
    unmet: NotRequired[list[str]]  # the conditions that no item meets
    unknown_items: NotRequired[list[str]]  # the ids of a filter that matched nothing
    list_id: NotRequired[str]
    arm: NotRequired[str | None]
    items: list[ListedItem]


class SimilarItems(TypedDict):
    unmet: NotRequired[list[str]]  # the conditions that no item meets
    unknown_items: NotRequired[list[str]]
    list_id: NotRequired[str]
    arm: NotRequired[str | None]
    items: list[ScoredItem]


class FoundItems(TypedDict):
    items: list[DescribedItem]
    more: bool  # whether a larger `n` would give more


class Share(Item):
    share: float
    rating: NotRequired[float]
    weight: NotRequired[float]


class Ranking(TypedDict):
    score: float
    reason: str
    baseline: float
    together: float
    contributions: list[Share]


class Neighbour(TypedDict):
    user: str
    distance: float
    influence: str
    in_common: str


class NeighbourTables(TypedDict):
    distance: str
    users: list[str]
    distances: list[list[float]]
    influence: dict[str, list[Neighbour]]  # for each user the others, nearest first


class Bar(TypedDict("Bar", {"from": float})):  # type: ignore[misc]
    to: float
    people: int


class Opinion(TypedDict, total=False):
    asked: int | None
    rated: int | None
    had: int | None
    mean_rating: float | None
    histogram: list[Bar]
    mean_predicted: float | None


class Explanation(TypedDict, total=False):
    ranker: str
    formula: str
    neighbors_from: str
    distance: str
    in_common: str  # for an end user: what at least five of the nearest share with them
    neighbors: list[Neighbour]
    opinion: Opinion
    item: str
    title: str
    attributes: Attributes
    score: float
    prediction: float
    baseline: float
    item_baseline: float
    time_effect: float
    together: float
    contributions: list[Share]
    ranking: Ranking
    terminals: dict[str, float]


class Stored(TypedDict):
    stored: int
    duplicates: int
    unknown_items: int  # their events count once the item is added


class Row(TypedDict, total=False):
    id: str
    item: str | None
    title: str | None
    rating: float
    weight: float
    time: float | None
    list_id: str
    had: str  # in a history of events: how often and when, as a list's reason says it


class Export(TypedDict):
    user: str
    client: str
    history: list[Row]
    rows: list[Row]  # what `history` sums up; sent with `as_user`, they give the same list
    held_out: list[Row]
    live_events: list[Row]
    lists_served: dict[str, int]
    vector: list[float] | None
    features: NotRequired[dict[str, float]]  # those that are not zero
    weights: NotRequired[dict[str, list[Any]]]  # their own in a Keras model, by name


class RunDescription(TypedDict):
    feedback: str
    scale: Sequence[float] | None  # the lowest and the highest rating
    rankers: list[str]
    titles: dict[str, str]
    default: str
    genres: list[str]
    attributes: list[str]
    values: dict[str, list[str]]  # each attribute's commonest
    numeric: list[str]  # the attributes that hold numbers
    dated: list[str]  # and those that hold dates
    client: str  # the member that is described
    clients: list[str]
    repeats: bool
    latest: float | None  # the end of the last day of the training rows
