"""Who a client is and where its data is, from its node config."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrec.deployment.credentials import read_partners
from fedrec.errors import FedrecError
from fedrec.federation.partners import Partners
from fedrec.federation.protocol import Packet
from fedrec.settings import FileOptions, Settings
from fedrec.store.node import NodeFolder
from fedrec.store.run import RunFolder


class Refusal(FedrecError):
    """A message for the server. Unlike other errors, it never quotes the node's data."""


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

    @property
    def home(self) -> NodeFolder:
        return NodeFolder(Path(self._required("runs-path")))

    @property
    def partners(self) -> Partners:
        if not self.deployed:
            return Partners()
        pinned = self.config.get("partner-keys")
        return read_partners(
            Path(self.config.get("key-path", "node.key")), Path(pinned) if pinned else None
        )

    def folder(self, request: Packet) -> RunFolder:
        # The server names the run; where a deployed node keeps it is that node's own choice.
        run = Path(request["run"])
        return self.home.run(run.name) if self.deployed else RunFolder(run).client(self.index)

    def own_settings(self, settings: Settings) -> Settings:
        """A deployed node reads only the files that its own config names, in its own way."""
        local = {
            name: self.config.get(name.replace("_", "-"), "") for name in FileOptions.model_fields
        }
        local["feedback"] = local["feedback"] or settings.feedback
        paths = {"dataset": self.config["data-path"], "test": self.config.get("test-path", "")}
        return settings.changed(
            **local, **paths, client_files="", client_column="", client_items="", items=""
        )
