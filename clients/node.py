"""Who a client is and where its data is, from its node config."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from clients.ledger import Ledger
from clients.partners import Partners
from fedrec.compute.arrays import Arrays
from fedrec.errors import FedrecError
from fedrec.federation.protocol import Packet
from fedrec.limits import KEEP
from fedrec.settings import FileOptions, Settings
from fedrec.store.client import ClientStore
from fedrec.store.link import Link
from fedrec.store.node import NodeFolder
from fedrec.store.run import PublicFiles, RunFolder

log = logging.getLogger("fedrec")
EXPECTED = (FedrecError, OSError, MemoryError)


class Refusal(FedrecError):
    """A message for the server. Unlike other errors, it never quotes the node's data."""


@dataclass(frozen=True)
class Node:
    """A member's own machine. It has a `data-path`, and trusts no server."""

    config: Mapping[str, Any]
    root: Path = Path()  # its own folder, in which its process runs
    deployed: ClassVar[bool] = True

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
    def home(self) -> NodeFolder:
        return NodeFolder(self.root / str(self._required("runs-path")))

    @property
    def link(self) -> Link:
        """The one that it serves, and moves itself."""
        name = self.config.get("serve-link")
        return Link(self.root / str(name) if name else self.key_file.with_name("current"))

    @property
    def keep(self) -> int:
        """How many of the runs that it made for its link stay on disk."""
        return int(self.config.get("keep-runs", KEEP))

    @property
    def settled_file(self) -> Path:
        return self.key_file.with_name("settled.json")

    @property
    def key_file(self) -> Path:
        return self.root / str(self.config.get("key-path", "node.key"))

    @cached_property
    def partners(self) -> Partners:
        named = self.config.get("partner-keys")
        folder = self.root / str(named) if named else self.key_file.with_name("partners")
        return Partners(self.key_file, folder)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.key_file.with_name("ledger.json"), self.home.path / ".ledger.json")

    def folder(self, request: Packet) -> RunFolder:
        # The server names the run; where a deployed node keeps it is that node's own choice.
        try:
            folder = self.home.run(Path(request["run"]).name)
        except FedrecError as error:
            raise Refusal(str(error)) from None
        if folder.path.is_symlink():
            raise Refusal("the run's name is that of one of its links")
        return folder

    def public_files(self, request: Packet) -> PublicFiles:
        return self.folder(request).public()

    def keep_work(self, store: ClientStore, name: str, arrays: Arrays) -> None:
        """On disk, since Flower may start a process for each message."""
        store.write(name, arrays)

    def is_protected(self, settings: Settings) -> bool:
        """If so, nothing but a masked upload may depend on the node's rows."""
        return settings.secure or settings.epsilon is not None

    def refusal(self, error: Exception) -> str:
        log.warning("Refused a request: %s.", error)
        return str(error)

    def failure(self, error: Exception) -> str:
        """What the server is told. An error may quote a rating or an id, so its text stays here."""
        log.error("%s", error, exc_info=None if isinstance(error, EXPECTED) else error)
        return "it could not read or use its data; the node's own log says why"

    def own_settings(self, settings: Settings) -> Settings:
        """A deployed node reads only the files that its own config names, in its own way."""
        local = {
            name: self.config.get(name.replace("_", "-"), "") for name in FileOptions.model_fields
        }
        local["feedback"] = local["feedback"] or settings.feedback
        paths = {"dataset": self.config["data-path"], "test": self.config.get("test-path", "")}
        paths["user_features"] = settings.user_features and self.config.get("user-features-path")
        return settings.changed(
            **local,
            **paths,
            client_files="",
            client_column="",
            client_items="",
            client_links="",
            items="",
        )


class SimulatedNode(Node):
    """It cuts its shard from the run's dataset, lives in the run's folder, and hides nothing."""

    deployed = False

    def folder(self, request: Packet) -> RunFolder:
        return RunFolder(Path(request["run"])).client(self.index)

    def public_files(self, request: Packet) -> PublicFiles:
        """The server's, so that all clients share one copy in memory."""
        return RunFolder(Path(request["run"])).server

    def keep_work(self, store: ClientStore, name: str, arrays: Arrays) -> None:
        """Its process lasts, and has them in memory."""

    def is_protected(self, settings: Settings) -> bool:
        return False

    def refusal(self, error: Exception) -> str:
        return str(error)

    def failure(self, error: Exception) -> str:
        if not isinstance(error, EXPECTED):
            super().failure(error)
        return str(error) if isinstance(error, FedrecError) else f"{type(error).__name__}: {error}"


def node_with(config: Mapping[str, Any]) -> Node:
    """The one place where a client's mode is chosen."""
    return Node(config) if "data-path" in config else SimulatedNode(config)
