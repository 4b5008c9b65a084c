"""A node's node.json. An unknown key may be a misspelt policy, so it stops the node."""

import json
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from clients.node import Node
from clients.policy import Policy
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions, Settings

REQUIRED = ("partition-id", "num-partitions", "data-path", "runs-path")
OPTIONAL = (
    "assortment-path", "links-path", "test-path", "key-path", "scale", "serve-link", "keep-runs",
    "user-features-path",
)  # fmt: skip
KEYS = [
    *REQUIRED,
    *OPTIONAL,
    *(name.replace("_", "-") for name in (*Policy.model_fields, *FileOptions.model_fields)),
]


def _require_known(given: Collection[str], known: Collection[str], where: str) -> None:
    for key in given:
        if key in known:
            continue
        nearest = get_close_matches(key, [*known, *KEYS], n=1, cutoff=0)[0]
        place = "" if nearest in known else ', which belongs inside "config"'
        raise FedrecError(
            f'{where} has the unknown key "{key}". The nearest is "{nearest}"{place}.'
        )


def check_config(config: Mapping[str, Any], where: str) -> None:
    _require_known(config, KEYS, where)
    for key in REQUIRED:
        if key not in config:
            raise FedrecError(f'{where} has no "{key}". Add it.')
    for key in ("partition-id", "num-partitions"):
        if not str(config[key]).isdecimal():
            raise FedrecError(f'{where}: "{key}" must be a whole number.')
    if not str(keep := config.get("keep-runs", 1)).isdecimal() or not int(keep):
        raise FedrecError(f'{where}: "keep-runs" must be a whole number from 1 up.')
    try:
        Policy.of_node(Node(config))
        Settings.of({"scale": config.get("scale", "")})
    except FedrecError as error:
        raise FedrecError(f"{where}: {str(error).removeprefix('--')}") from None


def read_node(home: Path) -> Node:
    """The node whose folder this is. Its paths start from there."""
    file = home / "node.json"
    try:
        record = json.loads(file.read_bytes())
    except ValueError as error:
        raise FedrecError(f"{file} is not valid JSON: {error}. Correct it.") from None
    if not isinstance(record, dict) or not isinstance(record.get("config"), dict):
        raise FedrecError(f'{file} must hold an object with "superlink" and "config".')
    _require_known(record, ("superlink", "config"), str(file))
    if "superlink" not in record:
        raise FedrecError(f'{file} has no "superlink". Add the server\'s address, as host:port.')
    check_config(record["config"], str(file))
    return Node(record["config"], home)


def node_of(path: Path) -> Node:
    """The node that a link or a run belongs to."""
    for home in (*path.absolute().parents, *path.resolve().parents):
        if (home / "node.json").exists():
            return read_node(home)
    raise FedrecError(
        f"{path} is a node's run, and no folder above it has the node.json that names its data. "
        "Use the link in the node's own folder."
    )
