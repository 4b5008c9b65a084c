"""The bodies of requests, and the limits on them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

from fedrec import limits

BODY_BYTES = 2**21
BATCH_EVENTS = 10_000
LIST_ITEMS = 1000
FILTER_IDS = 10_000
BASKET_ITEMS = 200
OFFSET = limits.CATALOGUE_ITEMS

Text = Annotated[StrictStr, Field(min_length=1, max_length=limits.ID_CHARACTERS)]
Id = Text | StrictInt
Ids = Annotated[list[Id], Field(max_length=FILTER_IDS)]
Rules = Annotated[list[Annotated[str, Field(max_length=1400)]], Field(max_length=50)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Ranker = Annotated[str, Field(max_length=100, description="One of those that /v1/run lists.")]
Distance = Literal["taste", "ratings"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class VisitorEvent(Body):
    item: Id
    rating: Number | None = None
    weight: Number | None = None
    type: Text | None = Field(None, description="Such as view: one that the run has a weight for.")
    time: Number | StrictStr | None = Field(None, description="Epoch seconds, or an ISO date.")


class UserEvent(VisitorEvent):
    user: Id
    id: Id | None = Field(None, description="An event that was sent before is not stored again.")
    client: Id | None = Field(None, description="In a whole simulation, a new user's member.")
    list_id: Text | None = Field(None, description="The list that led to it.")


class PageQuery(Body):
    """In an address, every value is text, and a parameter may repeat."""

    n: int = Field(10, ge=1, le=LIST_ITEMS)
    genre: list[str] = Field(
        default_factory=list, max_length=100, description="An item must have one of these."
    )
    exclude: list[Text] = Field(default_factory=list, max_length=FILTER_IDS)
    only: list[Text] = Field(default_factory=list, max_length=FILTER_IDS)
    where: Rules = Field(
        default_factory=list, description="Conditions that must all hold, as price<20."
    )
    boost: Rules = Field(
        default_factory=list,
        description="As brand=Acme:1.5, which divides those items' places by 1.5.",
    )
    at_most: Rules = Field(default_factory=list, description="As genre:3.")
    client: Text | None = None

    def given(self) -> dict[str, Any]:
        """An address cannot hold an empty list, so there an empty `only` was left out."""
        return vars(self) | {"only": self.only or None}


class ListQuery(PageQuery):
    offset: int = Field(0, ge=0, le=OFFSET)
    allow_seen: bool = False
    repeats: Literal["yes", "no", "only"] | None = None
    ranker: Ranker | None = None


class Page(PageQuery):
    exclude: Ids = []  # type: ignore[assignment]
    only: Ids | None = None  # type: ignore[assignment]
    client: Id | None = None  # type: ignore[assignment]

    def given(self) -> dict[str, Any]:
        return dict(self)


class UserList(Page, ListQuery):
    pass


class VisitorList(UserList):
    events: list[VisitorEvent] = Field([], max_length=BATCH_EVENTS)
    as_user: Id | None = Field(None, description="The user whose history these events replace.")


class Basket(Page):
    items: list[Id] = Field(min_length=1, max_length=BASKET_ITEMS)
    user: Id | None = None


class VisitorExplanation(Body):
    item: Id
    events: list[VisitorEvent] = Field([], max_length=BATCH_EVENTS)
    ranker: Ranker | None = None
    client: Id | None = None
    as_user: Id | None = None
    distance: Distance | None = Field(None, description="Between users. By default taste.")


class ItemChange(Body):
    title: str | None = Field(None, min_length=1, max_length=limits.TITLE_CHARACTERS)
    genres: list[str] | None = Field(None, max_length=100)
    available: StrictBool | None = None
    attributes: (
        dict[str, StrictBool | StrictStr | StrictInt | Number | list[Text] | None] | None
    ) = Field(None, max_length=100, description="null removes one.")


class ItemQuery(Body):
    client: Text | None = None
    decimal: Literal[".", ","] | None = Field(None, description="Of numbers that are sent as text.")
    date_format: Text | None = Field(None, description="Of dates that are not ISO, as %d/%m/%Y.")


class NamedItemChange(ItemChange):
    item: Id


class Problem(BaseModel):
    detail: str = Field(description="The cause.")
