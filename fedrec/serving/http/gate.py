"""What every request passes before it reaches a route: the key, the host, the body's kind and
size.
"""

import hmac
import ipaddress
import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Histogram

from fedrec.serving.http.schemas import BODY_BYTES

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(header: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + header.decode("latin-1")).hostname or "")
    except ValueError:
        return False


class Gate:
    def __init__(self, app: App, key: str | None, registry: CollectorRegistry) -> None:
        self.app, self.key = app, key
        self.requests = Counter(
            "fedrec_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "fedrec_request_seconds",
            "Time to answer.",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )

    def _refusal(self, scope: Message) -> tuple[int, str] | None:
        headers = dict(scope["headers"])
        if self.key is None and not _names_loopback(headers.get(b"host", b"")):
            return 403, "Without --api-key-file, the Host header must name this machine's loopback."
        guarded = self.key is not None and scope["path"].startswith("/v1")
        if guarded and not hmac.compare_digest(
            headers.get(b"x-api-key", b""), str(self.key).encode()
        ):
            return 401, "Send the service's key in the X-API-Key header."
        kind = headers.get(b"content-type", b"").split(b";")[0].strip().lower()
        # A page in the operator's browser can post a form here, but not JSON.
        if scope["method"] in ("POST", "PUT") and kind != b"application/json":
            return 415, "Send the body as JSON, with Content-Type: application/json."
        return None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, status, body, size = time.perf_counter(), 500, list[Message](), 0
        # Routes match the path as it was sent, so that an encoded slash stays inside its id.
        scope["path"] = scope["raw_path"].decode("latin-1")
        refusal = self._refusal(scope)
        while (
            not refusal
            and scope["method"] in ("POST", "PUT")
            and (not body or body[-1].get("more_body"))
        ):
            body.append(await receive())
            if (size := size + len(body[-1].get("body", b""))) > BODY_BYTES:
                refusal = (
                    413,
                    f"The body is over the limit of {BODY_BYTES:,} bytes. Send it in parts.",
                )

        async def replay() -> Message:
            return body.pop(0) if body else await receive()

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self.app
            await app(scope, replay, watched)
        finally:
            route = getattr(scope.get("route"), "path", "other")  # the template, which holds no id
            self.requests.labels(route, status).inc()
            self.seconds.labels(route).observe(time.perf_counter() - started)
