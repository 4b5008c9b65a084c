"""A SuperNode that runs only the code that its owner has installed.

Flower sends a node the app to run. Its own signature check needs apps from Flower's hub, so this
compares each app with the local packages before the SuperNode stores it.
"""

import io
import logging
import sys
import tomllib
import zipfile
from pathlib import Path
from typing import Any

import fedrec

ROOT = Path(fedrec.__file__).parents[1]
PACKAGES = ("fedrec", "server", "clients")
CLIENT_APP = "clients.app:app"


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


def main() -> None:
    from flwr.supernode import start_client_internal as internals
    from flwr.supernode.cli import flower_supernode

    pull = internals._pull_and_store_message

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
    flower_supernode()


if __name__ == "__main__":
    main()
