"""The routes."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest, multiprocess

from fedrec.errors import FedrecError, NotFound, WriteFailed
from fedrec.serving.http import schemas
from fedrec.serving.http.gate import Gate
from fedrec.serving.http.service import Service
from fedrec.store.run import Busy

STATUS = ((NotFound, 404), (Busy, 503), (WriteFailed, 503), (FedrecError, 422))
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Problem} for status in (400, 401, 403, 404, 413, 415, 422, 503)
}
PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src "
    "data:; frame-ancestors 'none'"
)
Count = Annotated[int, Query(ge=1, le=schemas.LIST_ITEMS)]
Search = Annotated[str, Query(max_length=200)]


def _json(content: Any, status: int = 200) -> Response:
    """The library's own results, without a second validation on the way out."""
    return Response(json.dumps(content), status, media_type="application/json")


def _id(encoded: str) -> str:
    try:
        return unquote(encoded, errors="strict")
    except UnicodeError:
        raise FedrecError("An id in the path is not percent-encoded UTF-8.") from None


def _routes(service: Service) -> APIRouter:
    """Lists take a millisecond or two, and run on the event loop. All else runs in threads."""
    router = APIRouter(prefix="/v1", responses=PROBLEMS)

    @router.get("/users/{user}/recommendations", response_model=schemas.RecommendedList)
    async def recommend(user: str, query: Annotated[schemas.ListQuery, Query()]) -> Response:
        """A user's list. An unknown user gets popular items."""
        return _json(service.current.recommend(_id(user), **dict(query)))

    @router.post("/recommendations", response_model=schemas.RecommendedList)
    def recommend_to_a_visitor(body: schemas.VisitorList) -> Response:
        """A list for the events in the body. Nothing is stored."""
        given = body.model_dump()
        return _json(service.current.recommend(ratings=given.pop("events"), **given))

    @router.get("/users/{user}/explanations/{item}", response_model=schemas.Explanation)
    def explain(user: str, item: str, ranker: schemas.Ranker | None = None) -> Response:
        """Why an item scores as it does, in a form that names no other user."""
        return _json(service.current.explain(_id(user), _id(item), ranker=ranker, end_user=True))

    @router.post("/explanations", response_model=schemas.Explanation)
    def explain_to_a_visitor(body: schemas.VisitorExplanation) -> Response:
        given = body.model_dump()
        return _json(service.current.explain(ratings=given.pop("events"), end_user=True, **given))

    @router.get("/items/{item}/similar", response_model=schemas.SimilarItems)
    def similar(item: str, query: Annotated[schemas.Page, Query()]) -> Response:
        return _json(service.current.similar(_id(item), **dict(query)))

    @router.get("/items", response_model=schemas.FoundItems)
    def search_items(q: Search = "", n: Count = 10) -> Response:
        """Items whose title holds every word of `q`, the most popular first."""
        return _json(service.current.search(q, n))

    @router.put("/items/{item}", response_model=schemas.DescribedItem)
    def put_item(item: str, body: schemas.ItemChange) -> Response:
        """Add an item, or change the fields that are given."""
        return _json(service.current.put_item(_id(item), **dict(body)))

    @router.post("/events", response_model=schemas.Stored)
    def add_events(
        events: Annotated[list[schemas.UserEvent], Body(max_length=schemas.BATCH_EVENTS)],
    ) -> Response:
        """All are stored or none, and they are on disk before the reply."""
        return _json(service.current.add([dict(event) for event in events]))

    @router.get("/users")
    def search_users(q: Search = "", n: Count = 20) -> Response:
        """The first user ids that begin with `q`."""
        return _json({"users": service.current.users(q, n)})

    @router.get("/users/{user}")
    def export_user(user: str) -> Response:
        """All that is held about a user."""
        return _json(service.current.export(_id(user)))

    @router.delete("/users/{user}")
    def forget_user(user: str) -> Response:
        service.current.forget(_id(user))
        return _json(
            {
                "forgotten": True,
                "note": "Their trace in the shared weights lasts until a training from scratch.",
            }
        )

    @router.get("/run")
    def describe_run() -> Response:
        """What the page needs to know of the run."""
        recommender = service.current
        snapshot, genres = recommender._snapshot, recommender._items().catalogue.genres
        return _json(
            {
                "feedback": snapshot.settings.feedback,
                "scale": snapshot.scale,
                "rankers": snapshot.ranker_names,
                "default": snapshot.ranker_name(None),
                "genres": sorted({genre for each in genres for genre in each})[:200],
            }
        )

    return router


def _refuse(request: Request, error: Exception) -> Response:
    return _json(
        {"detail": str(error)}, next(code for kind, code in STATUS if isinstance(error, kind))
    )


def _refuse_invalid(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    where = ".".join(str(part) for part in first["loc"] if "constrained" not in str(part))
    return _json({"detail": f"{where[:200]}: {first['msg']}."}, 422)


def create_app(service: Service, key: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with service:
            yield

    # The stock documentation pages load their scripts from outside.
    app = FastAPI(
        title="fedrec", version=version("fedrec"), lifespan=lifespan, docs_url=None, redoc_url=None,
        redirect_slashes=False,
    )  # fmt: skip
    registry, static = CollectorRegistry(), files(__package__)
    app.add_middleware(Gate, key=key, registry=registry)
    app.add_exception_handler(FedrecError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse_invalid)

    @app.get("/health/live")
    async def live() -> Response:
        return _json({"status": "live"})

    app.include_router(_routes(service))

    @app.get("/health/ready")
    async def ready() -> Response:
        """The port opens only once a model is loaded. `models` counts those loaded so far."""
        return _json({"status": "ready", "models": service.loads})

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        figures = registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            multiprocess.MultiProcessCollector(figures := CollectorRegistry())
        return Response(generate_latest(figures), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", response_class=HTMLResponse)
    def page() -> Response:
        return HTMLResponse(
            (static / "page.html").read_bytes(), headers={"Content-Security-Policy": PAGE_POLICY}
        )

    @app.get("/page.js", include_in_schema=False)
    def script() -> Response:
        return Response((static / "page.js").read_bytes(), media_type="text/javascript")

    @app.get("/page.css", include_in_schema=False)
    def style() -> Response:
        return Response((static / "page.css").read_bytes(), media_type="text/css")

    if key is not None:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {
            "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"}
        }
        for path, methods in schema["paths"].items():
            for operation in methods.values() if path.startswith("/v1") else ():
                operation["security"] = [{"key": []}]
    return app
