"""Before training: find the clients, agree on the catalogue and scale, and hand them out."""

import hashlib
import time
from dataclasses import dataclass
from typing import Any

from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.ids import report_join
from fedrec.data.sources import listed_items
from fedrec.errors import FedrecError
from fedrec.federation.protocol import Packet, code_version
from fedrec.graph.tasks import DEGREES
from server.federation import Aggregator
from server.transport import LONGEST_PAUSE, Channel


def find_clients(channel: Channel, count: int | None = None) -> tuple[list[int], bool]:
    """Node ids in client order, and whether the nodes hold their own data.

    Nodes may still be registering. A deployment waits for `count` of them, if that is given;
    otherwise each one that answers says how many there are to be.
    """
    greetings: dict[int, dict[str, Any]] = {}
    deadline, trouble = time.monotonic() + channel.timeout, ""
    while True:
        new = sorted(channel.connected() - set(greetings))
        replies = channel.ask("hello", ((node, Packet()) for node in new))
        for node, reply in zip(new, replies, strict=True):
            if isinstance(reply, Packet):
                greetings[node] = reply.config
            else:
                trouble = f" One failed: {reply.reason}"
        expected = max((each["clients"] for each in greetings.values()), default=1)
        if count and any(each["deployed"] for each in greetings.values()):
            expected = count
        if len(greetings) >= expected:
            break
        if time.monotonic() > deadline:
            raise FedrecError(
                f"Only {len(greetings)} of {expected} node(s) answered within "
                f"{channel.timeout:g} s. Start the others, or raise --timeout.{trouble}"
            )
        time.sleep(LONGEST_PAUSE)
    nodes = sorted(greetings, key=lambda node: greetings[node]["client"])
    if len({each["client"] for each in greetings.values()}) < len(nodes):
        raise FedrecError("Two nodes have the same partition-id. Give each its own.")
    # A revoked node leaves a gap in the ids, so a run numbers its clients itself.
    channel.places = {node: {"client": place} for place, node in enumerate(nodes)}
    for each in greetings.values():
        if each["deployed"] and each.get("version") != code_version():
            raise FedrecError(
                f"Node {each['client']} runs fedrec {each.get('version')}, and the server "
                f"{code_version()}. Install the same version on both."
            )
    kinds = {each["deployed"] for each in greetings.values()}
    if len(kinds) > 1:
        raise FedrecError("Some nodes have a data-path in their node config and some do not.")
    return nodes, kinds.pop()


@dataclass(frozen=True)
class Public:
    """What everyone may know before any training."""

    catalogue: Catalogue
    scale: Scale | None  # None for events
    split: str
    fingerprint: str
    notes: list[str]
    names: list[str]  # of the clients, where the data names them
    users: int  # 0 in a deployment


def agree_on_public(federation: Aggregator) -> Public:
    settings, deployed, run = federation.settings, federation.deployed, federation.run
    catalogue = listed_items(settings, deployed)
    wanted = {"items": not (deployed and len(catalogue)), "scale": settings.scale is None}
    request = Packet({"settings": settings.model_dump(), "wanted": wanted})
    # In a simulation any client can describe the whole dataset.
    replies = [
        r.config for r in federation.tell("describe", request, None if deployed else [0]).values()
    ]
    first, notes = replies[0], list(replies[0].get("notes", []))
    if len({each["feedback"] for each in replies}) > 1:
        raise FedrecError("Some nodes hold ratings and some events. Give --feedback events.")
    used = [item for each in replies for item in each.get("items", [])]
    if len(catalogue) and used:
        notes += report_join(
            "item(s) of the data", list(dict.fromkeys(used)), catalogue.ids, "the items file"
        )
        if catalogue.rows.keys().isdisjoint(used):
            rivals = " ".join(note for note in notes if "--item-column" in note)
            raise FedrecError(
                f"No item of the data, such as {used[0]!r}, is in the items file, which has "
                f"{catalogue.ids[0]!r}. Give --item-column with a column that both files have. "
                f"{rivals}".strip()
            )
    titles = {item: title for each in replies for item, title in each.get("titles", {}).items()}
    assorted = first.get("assorted", {})
    catalogue = catalogue.including(
        [*used, *assorted], titles | {i: t for i, t in assorted.items() if t}
    )
    for each in replies:
        catalogue = catalogue.edited(each.get("changed_items", {}), add=False)
    scale = Scale.parse(settings.scale) if settings.scale else None
    if first["feedback"] == "ratings" and scale is None:
        scale = Scale(min(r["scale"][0] for r in replies), max(r["scale"][1] for r in replies))
    if (settings.secure or settings.epsilon is not None) and not deployed:
        notes.append("This simulation takes its catalogue and scale from the data, as public.")
    if deployed and settings.epsilon is not None and not (settings.scale or settings.feedback):
        notes.append("Without --scale, a private run takes each node's rows as events.")
    if first.get("updated") and run.has("run") and run.client(0).has("run"):
        # A user who was forgotten since may have been an item's only one.
        catalogue, stored = run.server.catalogue(), run.record().get("scale")
        scale = Scale(*stored) if stored else scale
    listed = hashlib.sha256(repr((catalogue.ids, scale)).encode()).hexdigest()
    fingerprint = hashlib.sha256((listed + first.get("fingerprint", "")).encode()).hexdigest()
    names, users = first.get("names", []), first.get("users", 0)
    return Public(catalogue, scale, first["split"], fingerprint, notes, names, users)


def enrol(federation: Aggregator, public: Public) -> None:
    config: dict[str, Any] = {"scale": public.scale, "settings": federation.settings.model_dump()}
    if federation.deployed:
        config["catalogue"] = public.catalogue.as_json()
    federation.tell("join", Packet(config))
    settings = federation.settings
    if not federation.deployed and (settings.live_from or settings.init_from):
        federation.tell("follow", Packet(), [0])
    if settings.assortment == "own" and settings.epsilon is None and settings.clients > 1:
        counts = federation.sum(DEGREES, items=len(public.catalogue))["counts"]
        federation.offer("match", Packet(arrays={"counts": counts}))
