"""Flower's SuperLink, closed to other machines but for the nodes' API.

Its other routes register nodes and run code, and ask for no login.
"""

from typing import Any

from fastapi.responses import JSONResponse

from fedrec.serving.http.gate import App, Message, Receive, Send, is_loopback
from server.deployment.flower_internals import run_superlink
from server.deployment.middleware import buffered

NODES_API = "/v1/fleet/"
BODY_BYTES = 2**24  # Flower sends a large message in pieces of 5 MiB


def _is_bounded(scope: Message) -> bool:
    """Flower reads a whole body before it looks at the key."""
    headers = dict(scope["headers"])
    length = headers.get(b"content-length", b"0")
    return b"transfer-encoding" not in headers and length.isdigit() and int(length) <= BODY_BYTES


class Fence:
    def __init__(self, app: App) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        peer: Any = scope.get("client") or ("",)
        for_nodes = scope["type"] == "http" and scope["path"].startswith(NODES_API)
        if for_nodes and not _is_bounded(scope):
            await JSONResponse({"detail": f"Give a Content-Length of at most {BODY_BYTES}."}, 413)(
                scope, receive, send
            )
        elif (
            scope["type"] == "lifespan" or for_nodes or is_loopback(peer[0].removeprefix("::ffff:"))
        ):
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            await JSONResponse({"detail": "Only the nodes' API is open to other machines."}, 403)(
                scope, receive, send
            )
        else:
            await send({"type": "websocket.close"})


if __name__ == "__main__":
    run_superlink(lambda app: Fence(buffered(app)))
