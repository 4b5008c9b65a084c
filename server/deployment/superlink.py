"""Flower's SuperLink, closed to other machines but for the nodes' API.

Its other routes register nodes and run code, and ask for no login.
"""

from typing import Any

from fastapi.responses import JSONResponse

from fedrec.serving.http.gate import App, Message, Receive, Send, is_loopback
from server.deployment.flower_internals import run_superlink

NODES_API = "/v1/fleet/"


class Fence:
    def __init__(self, app: App) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        peer: Any = scope.get("client") or ("",)
        for_nodes = scope["type"] == "http" and scope["path"].startswith(NODES_API)
        if scope["type"] == "lifespan" or for_nodes or is_loopback(peer[0].removeprefix("::ffff:")):
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            await JSONResponse({"detail": "Only the nodes' API is open to other machines."}, 403)(
                scope, receive, send
            )
        else:
            await send({"type": "websocket.close"})


if __name__ == "__main__":
    run_superlink(Fence)
