"""Before training: find the clients, agree on the catalogue and scale, and hand them out."""

import hashlib
import logging
import time
from dataclasses import dataclass
from typing import Any

from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.sources import listed_items
from fedrec.errors import FedrecError
from fedrec.protocol import Packet
from server.channel import LONGEST_PAUSE, Channel
from server.federation import Federation

log = logging.getLogger("fedrec")


def find_clients(channel: Channel) -> tuple[list[int], bool]:
    """Node ids in client order, and whether the nodes hold their own data.

    Nodes may still be registering; each one that answers says how many there are to be.
    """
    greetings: dict[int, dict[str, Any]] = {}
    deadline, trouble = time.monotonic() + channel.timeout, ""
    while True:
        new = sorted(channel.connected() - set(greetings))
        replies = channel.ask("hello", ((node, Packet()) for node in new))
        for node, reply in zip(new, replies, strict=True):
            if isinstance(reply, Packet):
                greetings[node] = reply.facts
            else:
                trouble = f" One failed: {reply}"
        expected = max((facts["clients"] for facts in greetings.values()), default=1)
        if len(greetings) >= expected:
            break
        if time.monotonic() > deadline:
            raise FedrecError(
                f"Only {len(greetings)} of {expected} node(s) answered within "
                f"{channel.timeout:g} s. Start the others, or raise --timeout.{trouble}"
            )
        time.sleep(LONGEST_PAUSE)
    nodes = sorted(greetings, key=lambda node: greetings[node]["client"])
    if [greetings[node]["client"] for node in nodes] != list(range(expected)):
        raise FedrecError(f"The nodes' partition-id values must be 0 to {expected - 1}, once each.")
    kinds = {facts["deployed"] for facts in greetings.values()}
    if len(kinds) > 1:
        raise FedrecError("Some nodes have a data-path in their node config and some do not.")
    return nodes, kinds.pop()


@dataclass(frozen=True)
class Public:
    """What everyone may know before any training."""

    catalogue: Catalogue
    scale: Scale
    fingerprint: str
    notes: list[str]


def agree_on_public(federation: Federation) -> Public:
    settings, deployed = federation.settings, federation.deployed
    catalogue = listed_items(settings, deployed)
    guarded = settings.secure or settings.epsilon is not None
    wanted = {"items": not (deployed and len(catalogue)), "scale": settings.scale is None}
    if deployed and guarded and any(wanted.values()):
        raise FedrecError(
            "Under secure or epsilon the nodes are not asked which items or ratings they hold. "
            "Give the catalogue and the scale in the run config, as items and scale."
        )
    request = Packet({"settings": settings.model_dump(), "wanted": wanted})
    # In a simulation any client can describe the whole dataset.
    replies = federation.tell("describe", request, None if deployed else [0])
    facts = [reply.facts for reply in replies.values()]
    catalogue = catalogue.including(item for each in facts for item in each.get("items", []))
    if settings.scale:
        scale = Scale.parse(settings.scale)
    else:
        scale = Scale(min(f["scale"][0] for f in facts), max(f["scale"][1] for f in facts))
    notes = list(facts[0].get("notes", []))
    if guarded and not deployed:
        notes.append("This simulation takes its catalogue and scale from the data, as public.")
    listed = hashlib.sha256(repr((catalogue.ids, scale)).encode()).hexdigest()
    fingerprint = hashlib.sha256((listed + facts[0].get("fingerprint", "")).encode()).hexdigest()
    return Public(catalogue, scale, fingerprint, notes)


def enrol(federation: Federation, public: Public) -> None:
    facts = {"catalogue": public.catalogue.as_json(), "scale": public.scale}
    federation.tell("join", Packet(facts | {"settings": federation.settings.model_dump()}))
