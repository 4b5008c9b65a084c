"""The messages of all the clients that one node plays, as one message's records."""

from collections.abc import Mapping, Sequence
from typing import Any

Contents = Mapping[int, Mapping[str, Any]]  # each client's records by key, by its node id
Index = Sequence[tuple[int, dict[str, str]]]


def bundled(contents: Contents) -> tuple[dict[str, Any], Index]:
    """A record that many clients are sent is there once."""
    records: dict[int, tuple[str, Any]] = {}
    index = [
        (
            node,
            {key: records.setdefault(id(r), (str(len(records)), r))[0] for key, r in own.items()},
        )
        for node, own in contents.items()
    ]
    return dict(records.values()), index


def unbundled(records: Mapping[str, Any], index: Index) -> dict[int, dict[str, Any]]:
    return {node: {key: records[name] for key, name in own.items()} for node, own in index}
