"""The bodies of requests and replies, and the limits on them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

from fedrec import limits

BODY_BYTES = 2**21
BATCH_EVENTS = 10_000
LIST_ITEMS = 1000
FILTER_IDS = 10_000
OFFSET = limits.CATALOGUE_ITEMS

Id = Annotated[StrictStr, Field(min_length=1, max_length=limits.ID_CHARACTERS)] | StrictInt
Ids = Annotated[list[Id], Field(max_length=FILTER_IDS)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Ranker = Literal["graph", "rating", "guard", "popularity"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class VisitorEvent(Body):
    item: Id
    rating: Number | None = None
    weight: Number | None = None
    time: Number | StrictStr | None = Field(None, description="Epoch seconds, or an ISO date.")


class UserEvent(VisitorEvent):
    user: Id
    id: Id | None = Field(None, description="An id that was seen before is not stored again.")


class Page(Body):
    n: int = Field(10, ge=1, le=LIST_ITEMS)
    genre: list[str] = Field([], max_length=100, description="An item must have one of these.")
    exclude: Ids = []
    only: Ids | None = None


class ListQuery(Page):
    offset: int = Field(0, ge=0, le=OFFSET)
    allow_seen: bool = False
    ranker: Ranker | None = None


class VisitorList(ListQuery):
    events: list[VisitorEvent] = Field([], max_length=BATCH_EVENTS)


class VisitorExplanation(Body):
    item: Id
    events: list[VisitorEvent] = Field([], max_length=BATCH_EVENTS)
    ranker: Ranker | None = None


class ItemChange(Body):
    title: str | None = Field(None, min_length=1, max_length=limits.TITLE_CHARACTERS)
    genres: list[str] | None = Field(None, max_length=100)
    available: StrictBool | None = None


class Problem(BaseModel):
    detail: str = Field(description="The cause.")


class Item(BaseModel):
    item: str
    title: str


class DescribedItem(Item):
    genres: list[str]
    available: bool


class ScoredItem(Item):
    score: float


class ListedItem(ScoredItem):
    prediction: float | None = Field(None, description="The predicted rating; absent for events.")
    reason: str


class RecommendedList(BaseModel):
    ranker: Ranker
    formula: str | None = None
    fallback: Literal["user"] | None = Field(None, description="Nothing is known of this user.")
    items: list[ListedItem]


class SimilarItems(BaseModel):
    items: list[ScoredItem]


class FoundItems(BaseModel):
    items: list[DescribedItem]


class Share(Item):
    share: float
    rating: float | None = None
    weight: float | None = None


class Ranking(BaseModel):
    score: float
    reason: str
    baseline: float
    together: float
    contributions: list[Share]


class Explanation(Item):
    ranker: Ranker
    ranking: Ranking
    opinion: dict[str, Any]
    prediction: float | None = None
    contributions: list[Share] | None = None


class Stored(BaseModel):
    stored: int
    duplicates: int
    unknown_items: int = Field(description="Their events count from the next training on.")
