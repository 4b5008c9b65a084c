"""The routes under /v1."""

import json
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Body, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic_core import to_json

from fedrec.errors import FedrecError
from fedrec.serving import results
from fedrec.serving.http import schemas
from fedrec.serving.http.figures import Figures
from fedrec.serving.http.service import Service

PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Problem} for status in (400, 401, 403, 404, 409, 413, 415, 422, 503)
}
Count = Annotated[int, Query(ge=1, le=schemas.LIST_ITEMS)]
Search = Annotated[str, Query(max_length=200)]
Client = Annotated[schemas.Text | None, Query()]
ItemQuery = Annotated[schemas.ItemQuery, Query()]
Only = Annotated[list[schemas.Text] | None, Query(max_length=schemas.LIST_ITEMS)]
LIST_FIELDS = schemas.ListQuery.model_json_schema()["properties"]
REPEATED = {name for name, each in LIST_FIELDS.items() if each.get("type") == "array"}
LIST_PARAMETERS = {
    "parameters": [
        {"name": "user", "in": "path", "required": True, "schema": {"type": "string"}},
        *(
            {"name": name, "in": "query", "required": False, "schema": each}
            for name, each in LIST_FIELDS.items()
        ),
    ]
}


class Direct(APIRoute):
    """Its function gets the bare request, since FastAPI reads parameters slowly."""

    def get_route_handler(self) -> Any:
        return self.endpoint


def _list_query(request: Request) -> schemas.ListQuery:
    given = request.query_params
    try:
        return schemas.ListQuery.model_validate(
            {name: given.getlist(name) if name in REPEATED else given[name] for name in given}
        )
    except ValidationError as error:
        raise RequestValidationError(
            [each | {"loc": ("query", *each["loc"])} for each in error.errors()]
        ) from None


def as_json(content: Any, status: int = 200) -> Response:
    """The library's own results, without a second validation on the way out."""
    return Response(json.dumps(content), status, media_type="application/json")


def _id(encoded: str) -> str:
    try:
        return unquote(encoded, errors="strict")
    except UnicodeError:
        raise FedrecError("An id in the path is not percent-encoded UTF-8.") from None


def routes(service: Service, figures: Figures) -> APIRouter:
    """A user's list is quick, and runs on the event loop. All else runs in threads."""
    router = APIRouter(prefix="/v1", responses=PROBLEMS)

    def _list(result: Any, arm: str | None = None) -> Response:
        marked = result | {"list_id": service.counts.list_id(arm), "arm": arm}
        return Response(to_json(marked), media_type="application/json")  # faster than `json`

    def users_list(user: str, options: dict[str, Any]) -> Response:
        """A list that asks for its ranker is in no arm, and is not counted."""
        if options.get("ranker") is not None:
            return _list(service.current.recommend(user, **options))
        user = service.current.user_id(user, options.get("client"))
        options["ranker"] = service.arm_of(user)
        result = service.current.recommend(user, **options)
        service.counts.add(user, options.get("client"), result["ranker"])
        figures.count_list("fallback" in result)
        return _list(result, result["ranker"])

    async def recommend(request: Request) -> Response:
        """A user's list. An unknown user gets best sellers."""
        return users_list(_id(request.path_params["user"]), _list_query(request).given())

    router.add_api_route(
        "/users/{user}/recommendations",
        recommend,
        response_model=results.RecommendedList,
        openapi_extra=LIST_PARAMETERS,
        route_class_override=Direct,
    )

    @router.post("/users/{user}/recommendations", response_model=results.RecommendedList)
    def recommend_by_post(user: str, body: schemas.UserList) -> Response:
        """The same with its options in the body, for long filters."""
        return users_list(_id(user), body.given())

    @router.post("/recommendations", response_model=results.RecommendedList)
    def recommend_to_a_visitor(body: schemas.VisitorList) -> Response:
        """A list for the events in the body. Nothing is stored."""
        given = body.model_dump()
        return _list(service.current.recommend(ratings=given.pop("events"), **given))

    @router.post("/baskets", response_model=results.SimilarItems)
    def basket(body: schemas.Basket) -> Response:
        """What goes with these items."""
        return _list(service.current.basket(**body.given()))

    @router.get("/items/{item}/similar", response_model=results.SimilarItems)
    def similar(item: str, query: Annotated[schemas.PageQuery, Query()]) -> Response:
        return _list(service.current.similar(_id(item), **query.given()))

    @router.get("/items/{item}", response_model=results.DescribedItem)
    def item(item: str, client: Client = None) -> Response:
        """The item as it now is."""
        return as_json(service.current.item(_id(item), client=client))

    @router.put("/items/{item}", response_model=results.DescribedItem)
    def put_item(item: str, body: schemas.ItemChange, query: ItemQuery) -> Response:
        """Add an item, or change the fields that are given."""
        return as_json(service.current.put_item(_id(item), **dict(query), **dict(body)))

    @router.post("/items")
    def put_items(
        items: Annotated[list[schemas.NamedItemChange], Body(max_length=schemas.BATCH_EVENTS)],
        query: ItemQuery,
    ) -> Response:
        """The same for many. All are stored or none."""
        return as_json(service.current.put_items([dict(item) for item in items], **dict(query)))

    @router.get("/items", response_model=results.FoundItems)
    def search_items(
        q: Search = "", n: Count = 10, only: Only = None, client: Client = None
    ) -> Response:
        """Items whose title holds every word of `q`. Exact and leading matches come first."""
        return as_json(service.current.search(q, n, only=only, client=client))

    def explained(distance: str | None, **given: Any) -> Response:
        given |= {"distance": distance} if distance else {}
        return as_json(service.current.explain(end_user=True, **given))

    @router.get("/users/{user}/explanations/{item}", response_model=results.Explanation)
    def explain(
        user: str,
        item: str,
        ranker: schemas.Ranker | None = None,
        distance: schemas.Distance | None = None,
        client: Client = None,
    ) -> Response:
        """Why an item scores as it does, in a form that names no other user."""
        ranker = ranker or service.arm_of(service.current.user_id(_id(user), client))
        return explained(distance, user=_id(user), item=_id(item), ranker=ranker, client=client)

    @router.post("/explanations", response_model=results.Explanation)
    def explain_to_a_visitor(body: schemas.VisitorExplanation) -> Response:
        given = body.model_dump()
        return explained(ratings=given.pop("events"), **given)

    @router.get("/users/{user}/arm")
    def arm(user: str, client: Client = None) -> Response:
        """The ranker that the experiment gives a user; null without one. Nothing is counted."""
        return as_json({"arm": service.arm_of(service.current.user_id(_id(user), client))})

    @router.post("/events", response_model=results.Stored)
    def add_events(
        events: Annotated[list[schemas.UserEvent], Body(max_length=schemas.BATCH_EVENTS)],
    ) -> Response:
        """All are stored or none, and they are on disk before the reply."""
        return as_json(service.current.add([dict(event) for event in events]))

    @router.get("/users")
    def search_users(q: Search = "", n: Count = 20) -> Response:
        """The first user ids that begin with `q`."""
        return as_json({"users": service.current.users(q, n)})

    @router.get("/users/{user}")
    def export_user(user: str, client: Client = None) -> Response:
        """All that is held about a user."""
        return as_json(service.current.export(_id(user), client=client))

    @router.delete("/users/{user}")
    def forget_user(user: str, client: Client = None) -> Response:
        """It is recorded for later training even if nothing is held of the user yet."""
        return as_json(
            {
                "held": service.current.forget(_id(user), client=client),
                "forgotten": True,
                "note": "Their trace in the shared weights lasts until a training from scratch.",
            }
        )

    @router.get("/results")
    def count_results() -> Response:
        """How often each arm's lists led to an event."""
        service.counts.flush(service.current.members)
        return as_json(service.current.results(service.arms.text if service.arms else None))

    @router.get("/run", response_model=results.RunDescription)
    def describe_run(client: Client = None) -> Response:
        """What the page needs to know of the run."""
        return as_json(service.current.describe(client))

    return router
