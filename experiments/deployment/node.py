"""A SuperNode that runs only the code that its owner has installed.

Flower sends a node the app to run. Its own signature check needs apps from Flower's hub, so this
compares each app with the local packages before the SuperNode stores it.
"""

import io
import logging
import sys
import time
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import fedrec

ROOT = Path(fedrec.__file__).parents[1]
PACKAGES = ("fedrec", "server", "clients")
CLIENT_APP = "clients.app:app"
HEARTBEAT_SECONDS = 10  # the shortest that Flower allows


def app_files() -> dict[str, bytes]:
    paths = (path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py")))
    return {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths}


def foreign_parts(bundle: bytes) -> list[str]:
    """What a Flower app bundle holds that is not this installation's code."""
    own = app_files()
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        inert = ("pyproject.toml", ".info/CONTENT")
        foreign = [
            e.filename
            for e in archive.infolist()
            if e.filename not in inert and own.get(e.filename) != archive.read(e)
        ]
        project = tomllib.loads(archive.read("pyproject.toml").decode())
    if project["tool"]["flwr"]["app"]["components"]["clientapp"] != CLIENT_APP:
        foreign.append("the clientapp named in pyproject.toml")
    return foreign


def _check_code() -> None:
    from flwr.supernode import start_client_internal as internals

    pull: Any = internals._pull_and_store_message

    def pull_checked(**arguments: Any) -> int | None:
        fetch = arguments["get_fab"]

        def fetch_checked(*which: Any) -> Any:
            bundle = fetch(*which)
            if foreign := foreign_parts(bundle.content):
                logging.getLogger("flwr").error(
                    "Refused code that is not installed here: %s", foreign[:5]
                )
                sys.exit(3)
            return bundle

        return pull(**(arguments | {"get_fab": fetch_checked}))

    setattr(internals, "_pull_and_store_message", pull_checked)  # noqa: B010


def _rejoin_after_a_crash() -> None:
    """The SuperLink refuses a node until two of its heartbeats are overdue. Flower gives up at
    the first refusal; this beats faster, and waits them out."""
    from flwr.supercore import heartbeat
    from flwr.supernode import fleet_http_connection
    from flwr.supernode.fleet_http_client import FleetHttpClient

    for module in (heartbeat, fleet_http_connection):
        setattr(module, "HEARTBEAT_DEFAULT_INTERVAL", HEARTBEAT_SECONDS)  # noqa: B010
    activate = FleetHttpClient.ActivateNode

    def activate_patiently(*arguments: Any, **keywords: Any) -> Any:
        for _ in range(3 * HEARTBEAT_SECONDS):
            with suppress(Exception):  # the last attempt, below, reports it
                return activate(*arguments, **keywords)
            time.sleep(1)
        return activate(*arguments, **keywords)

    setattr(FleetHttpClient, "ActivateNode", activate_patiently)  # noqa: B010


def main() -> None:
    from flwr.supernode.cli import flower_supernode

    _check_code()
    _rejoin_after_a_crash()
    flower_supernode()


if __name__ == "__main__":
    main()
