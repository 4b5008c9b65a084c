"""The web app: its errors, probes and page, around the routes."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST

from fedrec.errors import Conflict, FedrecError, NotFound, WriteFailed
from fedrec.serving.http.figures import Figures
from fedrec.serving.http.gate import Gate
from fedrec.serving.http.routes import as_json, routes
from fedrec.serving.http.service import Service
from fedrec.store.run import Busy
from fedrec.version import __version__

STATUS = ((NotFound, 404), (Conflict, 409), (Busy, 503), (WriteFailed, 503), (FedrecError, 422))
PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src "
    "data:; frame-ancestors 'none'"
)


def _refuse(request: Request, error: Exception) -> Response:
    # The library's messages name flags of the command line. Here those are fields.
    detail = re.sub(
        r"(?<=[ (])--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), str(error)
    )
    return as_json(
        {"detail": detail}, next(code for kind, code in STATUS if isinstance(error, kind))
    )


def _refuse_invalid(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    where = ".".join(str(part) for part in first["loc"] if "constrained" not in str(part))
    return as_json({"detail": f"{where[:200]}: {first['msg']}."}, 422)


def create_app(service: Service, key: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with service:
            yield

    # The stock documentation pages load their scripts from outside.
    app = FastAPI(
        title="fedrec", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None,
        redirect_slashes=False,
    )  # fmt: skip
    figures, static = Figures(service), files(__package__)
    app.add_middleware(Gate, key=key, registry=figures.registry)
    app.add_exception_handler(FedrecError, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse_invalid)

    @app.get("/health/live")
    async def live() -> Response:
        return as_json({"status": "live"})

    app.include_router(routes(service, figures))

    @app.get("/health/ready")
    async def ready() -> Response:
        """The port opens only once a model is loaded. `models` counts those loaded so far."""
        return as_json({"status": "ready", "models": service.loads})

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        return Response(figures.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", response_class=HTMLResponse)
    def page() -> Response:
        return HTMLResponse(
            (static / "page.html").read_bytes(), headers={"Content-Security-Policy": PAGE_POLICY}
        )

    scripts = {each.name: each for each in static.iterdir()}

    @app.get("/{name}.js", include_in_schema=False)
    def script(name: str) -> Response:
        if (file := scripts.get(f"{name}.js")) is None:
            raise NotFound("The page has no such script.")
        return Response(file.read_bytes(), media_type="text/javascript")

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
