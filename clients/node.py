"""Who a client is and where its data is, from its node config."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from clients.store import Store, open_store
from fedrec.errors import FedrecError
from fedrec.protocol import Packet
from fedrec.settings import FileOptions, Settings


@dataclass(frozen=True)
class Node:
    """A deployed node has a `data-path`; a simulated one cuts its shard from the run's dataset."""

    config: Mapping[str, Any]

    def _required(self, key: str) -> Any:
        if key not in self.config:
            raise FedrecError(f"The node config has no {key}. Add it to --node-config.")
        return self.config[key]

    @property
    def index(self) -> int:
        return int(self._required("partition-id"))

    @property
    def clients(self) -> int:
        return int(self._required("num-partitions"))

    @property
    def deployed(self) -> bool:
        return "data-path" in self.config

    def store(self, request: Packet) -> Store:
        run = Path(request.facts["run"])
        if not self.deployed:
            return open_store(run / "clients" / str(self.index), request.facts["session"])
        if run.name in ("", ".."):
            raise FedrecError("The run's folder has no name.")
        # The server names the run; where it is kept is the node's own choice.
        return open_store(Path(self._required("runs-path")) / run.name, request.facts["session"])

    def own_settings(self, settings: Settings) -> Settings:
        """A deployed node reads only the files that its own config names, in its own way."""
        local = {
            name: self.config.get(name.replace("_", "-"), "") for name in FileOptions.model_fields
        }
        paths = {"dataset": self.config["data-path"], "test": self.config.get("test-path", "")}
        return settings.changed(**local, **paths, client_files="", items="")

    def require_promised(self, settings: Settings) -> None:
        """A node can insist on protection, whatever a run asks for."""
        if self.config.get("require-secure") and not settings.secure:
            raise Refusal("this node takes part only with secure aggregation")
        most = self.config.get("max-epsilon")
        if most is not None and (settings.epsilon is None or settings.epsilon > float(most)):
            raise Refusal(f"this node takes part only with an epsilon of at most {most}")


class Refusal(FedrecError):
    """A message for the server. Unlike other errors, it never quotes the node's data."""


@dataclass(frozen=True)
class Call:
    """One request, with the node that it reached."""

    node: Node
    request: Packet

    @cached_property
    def store(self) -> Store:
        store = self.node.store(self.request)
        if store.record["run_id"] != self.request.facts["run_id"]:
            raise Refusal("its folder for this run holds another run")
        return store

    def __getitem__(self, name: str) -> Any:
        return self.request.facts[name]
