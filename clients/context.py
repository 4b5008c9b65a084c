"""One request with the client that it reached, and what that client keeps between requests."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from clients.node import Node, Refusal
from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.own_items import OwnData, OwnItems
from fedrec.data.shard import HELD_OUT, Shard
from fedrec.data.split import Window
from fedrec.federation.checks import Known, require
from fedrec.federation.protocol import Packet, digest_of
from fedrec.models.named import learner_of
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.run import PublicFiles, RunFolder

Value = TypeVar("Value")
PRIVATE = "-private"  # ends the name of a work file that the server may not write


class _Cache:
    """Emptied whenever it is asked under another version."""

    def __init__(self) -> None:
        self._lock, self._version = threading.RLock(), object()
        self._values: dict[object, Any] = {}
        self._making: dict[object, threading.Lock] = {}

    def get(self, version: object, key: object, make: Callable[[], Value]) -> Value:
        with self._lock:
            if version != self._version:
                self._version, self._values, self._making = version, {}, {}
            values, making = self._values, self._making.setdefault(key, threading.Lock())
        with making:
            if key not in values:
                values[key] = make()
            value: Value = values[key]
        return value

    def drop(self, key: object) -> None:
        self._values.pop(key, None)

    def clear(self) -> None:
        self.get(object(), None, lambda: None)


# A simulation sends its clients many messages in one process, which reads each file once.
# The first lasts for one command of the server; the second until it publishes something.
by_session, by_publication = _Cache(), _Cache()


def clear_caches() -> None:
    by_session.clear()
    by_publication.clear()


class Context:
    """The `Client` that a task sees."""

    def __init__(self, node: Node, request: Packet) -> None:
        self.node, self.request = node, request
        self.index: int = request.config.get("client", node.index)
        self.held_out = request.config.get("held_out", "test")
        self._version = request.digest("session", "publications", "files")
        require(self.held_out in HELD_OUT, "held_out")

    def asking(self, request: Packet) -> "Context":
        return Context(self.node, request)

    @cached_property
    def store(self) -> ClientStore:
        folder = self.node.folder(self.request)
        store = by_session.get(self.request["session"], folder, lambda: ClientStore(folder))
        if store.record["run_id"] != self.request["run_id"] or "joining" in store.record:
            raise Refusal("its folder for this run holds another run")
        return store

    @property
    def settings(self) -> Settings:
        return self.store.settings

    @property
    def _items(self) -> tuple[OwnItems, str]:
        """With a digest of the items that the server has called rare."""

        def read() -> tuple[OwnItems, str]:
            rare = {name: marks for name, marks in self.kept("rare").items() if name == "shared"}
            return self.store.own_items(self.catalogue), digest_of(None, rare)

        return by_publication.get(self._version, (self.store.path, "items"), read)

    @property
    def own(self) -> OwnData:
        def make() -> OwnData:
            shard = self.store.shard.holding_out(self.held_out, self.settings.data_seed)
            return OwnData(self._items[0], shard, self.kept("assortment").get("sold"))

        return self.cached("own", make)

    @property
    def shard(self) -> Shard:
        def make() -> Shard:
            items, shard, _ = self.own
            return items.shared_shard(shard.releasable(self._window) if self._window else shard)

        return self.cached("shard", make)

    @property
    def _window(self) -> Window | None:
        return self.store.record.get("window")

    @property
    def run(self) -> RunFolder:
        """The server's folder, which only a simulated client can see."""
        return RunFolder(Path(self.request["run"]))

    @property
    def catalogue(self) -> Catalogue:
        files = self._public_files()
        return by_session.get(self.request["session"], files.path, files.catalogue)

    @property
    def known(self) -> Known:
        check = partial(learner_of(self.settings.model).check, self)
        return Known(len(self.catalogue), self.settings, check)

    def asked(self) -> str:
        """A digest of all that the server has given it for this request."""
        run = by_session.get(
            self.request["session"],
            (self.store.path, "digest"),
            lambda: digest_of([self.settings.model_dump(), self.catalogue.as_json()]),
        )
        config = {k: v for k, v in self.request.config.items() if k != "client"}
        return digest_of([run, self._items[1], config], self.request.arrays)

    def _public_files(self) -> PublicFiles:
        return self.node.public_files(self.request)

    def kept(self, name: str) -> Arrays:
        return self.store.read(name) if self.store.has(name) else {}

    @property
    def assortment(self) -> Array | None:
        items, _, sold = self.own
        return None if sold is None else self.cached("sold", lambda: items.to_shared(sold) > 0)

    def shared(self, key: str, make: Callable[[], Value]) -> Value:
        return by_publication.get(self._version, (self._public_files().path, key), make)

    def cached(self, key: str, make: Callable[[], Value]) -> Value:
        return by_publication.get(self._version, (self.store.path, self.held_out, key), make)

    def stored(self, key: str, make: Callable[[], Arrays]) -> Arrays:
        name = f"{key}-{self.held_out}-{self._version}{PRIVATE}"

        def load() -> Arrays:
            if self.store.has(name):
                return self.store.read(name)
            self.node.keep_work(self.store, name, arrays := make())
            return arrays

        return self.cached(key, load)

    def published(self, name: str, load: Callable[[Arrays], Value]) -> Value:
        files = self._public_files()
        key: tuple[Path, str, object] = (files.path, name, load)

        def read() -> Arrays:
            self._require_named(name, arrays := files.read(name))
            return arrays

        return by_publication.get(self._version, key, lambda: load(read()))

    def _require_named(self, name: str, arrays: Arrays) -> None:
        named = self.request.config.get("files", {}).get(name)
        if self.node.is_protected(self.settings) and named != digest_of(None, arrays):
            raise Refusal(f"its file {name!r} is not the one that the request names")

    def state_before(self, round_number: int, keep: int = 0) -> Arrays:
        return self.store.state_before(self.held_out, round_number, keep)

    def save_state(self, round_number: int, arrays: Arrays) -> None:
        self.store.save_state(self.held_out, round_number, arrays)

    def keep_state(self, round_number: int) -> None:
        self.store.keep_state(round_number)


class AtHome(Context):
    """Work that a node's owner asks of one of its runs. Nothing leaves."""

    def __init__(self, run: RunFolder, request: Packet, node: Node | None = None) -> None:
        """Without its `node`, it reads nothing but the run."""
        super().__init__(node or Node({"data-path": "", "partition-id": 0}), request)
        self._run = run

    def asking(self, request: Packet) -> "AtHome":
        return AtHome(self._run, request, self.node)

    @cached_property
    def store(self) -> ClientStore:
        return by_session.get(self.request["session"], self._run, lambda: ClientStore(self._run))

    @property
    def _window(self) -> None:
        return None

    def _public_files(self) -> PublicFiles:
        return self._run.public()

    def _require_named(self, name: str, arrays: Arrays) -> None:
        pass
