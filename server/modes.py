"""The two kinds of federation. The roll call chooses one, and it then answers for itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedrec import limits
from fedrec.data.catalogue import Catalogue
from fedrec.data.readers.features import read_features
from fedrec.data.sources import listed_items
from fedrec.errors import FedrecError
from fedrec.federation.calls import Call
from fedrec.federation.misfit import check_fit
from fedrec.federation.protocol import Packet, digest_of
from fedrec.settings import Settings, flag
from fedrec.store.run import MOST_COPIES, RunFolder
from fedrec.strategies import departures, strategy_named
from fedrec.training.flower import SINGLE_UPDATES, Flower
from server.federation import Aggregator
from server.run_settings import FEWEST_USERS, as_deployed, require_public
from server.transport import Failure

PIECE_BYTES = 2**26


class Simulation(Aggregator):
    """All clients are on this machine, and one researcher may see all that they have."""

    @staticmethod
    def asked(given: Mapping[str, Any], stored: Settings | None, nodes: int) -> Mapping[str, Any]:
        """The given settings, with this mode's protection. A resumed run has `stored` ones."""
        if given.get("clients") != "users" and int(given.get("clients") or 0) not in (0, nodes):
            raise FedrecError(
                f"The run asks for {given['clients']} clients, but there are {nodes} nodes. In a "
                "simulation, set num-supernodes in --federation-config."
            )
        return given

    def defaults(self, resuming: bool) -> dict[str, Any]:
        """Of the settings that depend on the mode. It refuses those that it cannot honour."""
        settings = self.settings
        if settings.secure and settings.clients < limits.FEWEST_MEMBERS and not settings.epsilon:
            raise FedrecError("--secure needs at least three clients: raise --clients.")
        if settings.match != "auto" and not (settings.client_files or resuming):
            raise FedrecError("--match links the items of --client-files. Leave it out.")
        assortment = "own" if settings.client_files or settings.client_items else "shared"
        return {"assortment": assortment, "lists": "graph", "min_users": 1}

    def describe(self) -> tuple[Catalogue, list[dict[str, Any]]]:
        """The items file, and what the clients say of their data. One can describe it all."""
        listed = listed_items(self.settings)
        reply = self.tell(Call.DESCRIBE, _description(self.settings, True), [0])[0].config
        if self.settings.secure:
            note = "This simulation takes its catalogue and scale from the data, as public."
            reply["notes"].append(note)
        return listed.with_details(()), [reply]

    def titled(self, catalogue: Catalogue) -> Catalogue:
        """With the titles of the items that have left the files since the earlier run."""
        earlier = self.settings.live_from or self.settings.init_from
        if not earlier or self.run.has("run"):
            return catalogue
        return catalogue.titled_from(RunFolder(Path(earlier)).public().catalogue())

    def has_begun(self) -> bool:
        return self.run.has("run") and self.run.client(0).has("run")

    def join(self, config: dict[str, Any], catalogue: Catalogue) -> None:
        if self.settings.live_from or self.settings.init_from:
            self.tell(Call.FOLLOW, Packet(config), [0])  # first, so that `forget` finds every row
        self.tell(Call.JOIN, Packet(config))

    def hand_out(self, name: str) -> None:
        super().hand_out(name)
        if "." not in name and len(self.nodes) <= MOST_COPIES:
            self.tell(Call.COPY, Packet({"name": name}))

    def spare_memory(self, is_large: bool) -> None:
        self.channel.one_at_a_time = is_large

    def _excuse(self, client: int, task: str, failure: Failure) -> str:
        if failure.its_own:  # one disk holds every client, and the run is not whole without each
            raise FedrecError(f"Client {client} failed in the step '{task}': {failure.reason}")
        return failure.reason


class Deployment(Aggregator):
    """Each node holds its own data, trusts nobody, and may be away."""

    sees_all = False

    @staticmethod
    def asked(given: Mapping[str, Any], stored: Settings | None, nodes: int) -> Mapping[str, Any]:
        return as_deployed(given, stored)

    def defaults(self, resuming: bool) -> dict[str, Any]:
        settings, changed = self.settings, departures(self.settings)
        if strategy_named(settings.strategy) is Flower:
            raise FedrecError(SINGLE_UPDATES)
        refused = settings.simulation_only + [
            name for name in ("dropout", "aggregate") if changed.get(name, "clipped") != "clipped"
        ]
        if refused:
            raise FedrecError(f"{flag(refused[0])} exists in a simulation only. Leave it out.")
        if settings.secure and "fraction" in changed:
            raise FedrecError("A masked sum needs every node, so there is no --fraction. Drop it.")
        if settings.epsilon is None:
            return {"assortment": "own", "lists": "low-rank", "min_users": FEWEST_USERS}
        return {"assortment": "own", "lists": "graph", "min_users": 1}

    def describe(self) -> tuple[Catalogue, list[dict[str, Any]]]:
        settings = self.settings
        require_public(settings)
        # Nodes bring their own data, so the default dataset says nothing about their items.
        is_named = settings.items or settings.dataset != "sample"
        listed = listed_items(settings) if is_named else Catalogue.empty()
        replies = self.tell(Call.DESCRIBE, _description(settings, not len(listed)))
        public = {}
        if settings.user_features:  # the server's file is an example, which names the columns
            example = read_features(settings.user_features, "user", settings, [])
            public["user_columns"] = example.columns
        return listed, [reply.config | public for reply in replies.values()]

    def titled(self, catalogue: Catalogue) -> Catalogue:
        return catalogue

    def has_begun(self) -> bool:
        return self.run.has("run")

    def join(self, config: dict[str, Any], catalogue: Catalogue) -> None:
        self.tell(Call.JOIN, Packet(config | {"catalogue": catalogue.as_json()}))
        if self.settings.secure and self.settings.epsilon is None:
            check_fit(self)

    def name_files(self, *names: str) -> None:
        """Requests name the files that they stand on, so that masks bind those too."""
        if self.settings.secure:
            digests = {name: digest_of(None, self.run.server.read(name)) for name in names}
            self.channel.header["files"] = self.channel.header.get("files", {}) | digests

    def hand_out(self, name: str) -> None:
        super().hand_out(name)
        self.name_files(name)
        content = np.memmap(self.run.server.file(name), np.uint8, "r")
        for offset in range(0, len(content), PIECE_BYTES):
            config = {"name": name, "offset": offset, "last": offset + PIECE_BYTES >= len(content)}
            piece = content[offset : offset + PIECE_BYTES]
            self.offer(Call.RECEIVE, Packet(config, {"piece": piece}))

    def offer(self, task: Call, packet: Packet) -> None:
        if self.settings.secure:
            self.tell(task, packet)
            return
        dropped: dict[int, str] = {}
        list(self.ask(task, dict.fromkeys(self.everyone, packet), dropped))
        self._note(task, dropped)


Mode = Simulation | Deployment


def _description(settings: Settings, with_items: bool) -> Packet:
    wanted = {"items": with_items, "scale": settings.scale is None}
    return Packet({"settings": settings.model_dump(), "wanted": wanted})
