"""Flower's SuperLink, closed to all but its owner except for the nodes' API.

Its other routes register nodes and run code, and Flower asks for no login there.
"""

import asyncio
import hmac
import sys
from pathlib import Path
from typing import Any

from fastapi.responses import JSONResponse

from fedrec.data.sources import listed_items
from fedrec.deployment.credentials import CATALOGUE_ROUTE, PROOF_HEADER, is_proof, read_public_key
from fedrec.deployment.processes import end_with_parent
from fedrec.errors import FedrecError
from fedrec.serving.http.gate import App, Message, Receive, Send, is_loopback
from fedrec.settings import Settings
from server.deployment.control import SECRET_FILE, public_keys
from server.deployment.flower_internals import run_superlink
from server.deployment.middleware import buffered

NODES_API = "/v1/fleet/"  # Flower checks the node's key
RUNS_API = "/v1/runtime/"  # Flower checks the run's token, or the secret before it hands one out
BODY_BYTES = 2**24  # Flower sends a large message in pieces of 5 MiB


def _is_bounded(scope: Message) -> bool:
    """Flower reads a whole body before it looks at the key."""
    headers = dict(scope["headers"])
    length = headers.get(b"content-length", b"0")
    return b"transfer-encoding" not in headers and length.isdigit() and int(length) <= BODY_BYTES


def _is_local(scope: Message) -> bool:
    peer: Any = scope.get("client") or ("",)
    return is_loopback(peer[0].removeprefix("::ffff:"))


def _catalogue(scope: Message) -> JSONResponse:
    """For an admitted node. This process runs in the server's folder."""
    proof = dict(scope["headers"]).get(PROOF_HEADER.encode(), b"").decode("latin-1")
    if not is_proof(proof, map(read_public_key, public_keys(Path()).values())):
        return JSONResponse({"detail": "This needs the key of an admitted node."}, 403)
    try:
        return JSONResponse(listed_items(Settings(items="items.csv")).as_json())
    except FedrecError:
        return JSONResponse({"detail": "The server has no items.csv that it can read."}, 404)


class Fence:
    def __init__(self, app: App, secret: str) -> None:
        self.app = app
        self.authorization = f"Bearer {secret}".encode()

    def _is_owner(self, scope: Message) -> bool:
        given = dict(scope["headers"]).get(b"authorization", b"")
        return hmac.compare_digest(given, self.authorization)

    def _refusal(self, scope: Message) -> JSONResponse | None:
        if not scope["path"].startswith(NODES_API) and not _is_local(scope):
            return JSONResponse({"detail": "Only the nodes' API is open to other machines."}, 403)
        if scope["path"].startswith((NODES_API, RUNS_API)):
            if _is_bounded(scope):
                return None
            return JSONResponse({"detail": f"Give a Content-Length of at most {BODY_BYTES}."}, 413)
        if self._is_owner(scope):
            return None
        # Not 401, to which `flwr` says "log in" in place of these words.
        detail = "This needs the server's secret. As its owner, set FLWR_HOME to its flwr folder."
        return JSONResponse({"detail": detail}, 403)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http" and (refusal := self._refusal(scope)):
            await refusal(scope, receive, send)
        elif scope.get("path") == CATALOGUE_ROUTE:
            await (await asyncio.to_thread(_catalogue, scope))(scope, receive, send)
        else:
            await self.app(scope, receive, send)


if __name__ == "__main__":
    end_with_parent()
    secret_file = Path(SECRET_FILE).resolve()
    run_superlink(
        lambda app: Fence(buffered(app), secret_file.read_text()),
        [sys.executable, "-P", "-m", "server.deployment.superexec"],
        secret_file,
    )
