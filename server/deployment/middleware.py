"""The SuperLink's own middlewares, run more cheaply on the routes that carry messages.

Starlette gives each of them a task group and a stream for every request, so that a response may
be streamed. That took a third of a deployed run's time. These routes never stream.
"""

import re
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.middleware.base import BaseHTTPMiddleware

MESSAGE_ROUTES = re.compile(
    r"/v1/(fleet|runtime)/((push|pull)-(messages|object)|confirm-message-received|get-nodes)"
)


class Buffered(BaseHTTPMiddleware):
    """The same `dispatch`, given the inner app's whole response."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or not MESSAGE_ROUTES.fullmatch(scope["path"]):
            await super().__call__(scope, receive, send)
            return

        async def call_next(request: Request) -> Response:
            body, sent = await request.body(), list[Any]()

            async def replay() -> Any:
                return {"type": "http.request", "body": body}

            async def collect(message: Any) -> None:
                sent.append(message)

            await self.app(scope, replay, collect)
            response = Response(b"".join(each["body"] for each in sent[1:]), sent[0]["status"])
            response.raw_headers = list(sent[0]["headers"])
            return response

        response = await self.dispatch_func(Request(scope, receive), call_next)
        await response(scope, receive, send)


def buffered(app: FastAPI) -> FastAPI:
    for each in app.user_middleware:
        kind: Any = each.cls
        if isinstance(kind, type) and issubclass(kind, BaseHTTPMiddleware):
            bases = (Buffered,) if kind is BaseHTTPMiddleware else (kind, Buffered)
            each.cls = type(kind.__name__, bases, {})  # type: ignore[assignment]
    return app
