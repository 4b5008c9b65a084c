"""Before training: find the clients, agree on the catalogue and scale, and hand them out."""

import hashlib
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import STARS, Catalogue, Scale
from fedrec.data.ids import report_join
from fedrec.data.readers.features import read_features
from fedrec.errors import FedrecError
from fedrec.federation.calls import Call
from fedrec.federation.protocol import Packet
from fedrec.graph.tasks import DEGREES
from fedrec.settings import Settings
from server.features import Columns, fingerprint_of, public_features, settled_columns
from server.modes import Mode

log = logging.getLogger("fedrec")

Reply = dict[str, Any]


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
    feature_columns: Columns
    features: Arrays


def _require_known_items(catalogue: Catalogue, used: list[str], notes: list[str]) -> None:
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


def _all_items(listed: Catalogue, replies: list[Reply], notes: list[str]) -> Catalogue:
    """Those that the items file lists, and those that the clients have described."""
    used = [item for each in replies for item in each.get("items", [])]
    if len(listed) and used and "catalogue" not in replies[0]:
        _require_known_items(listed, used, notes)
    titles = {item: title for each in replies for item, title in each.get("titles", {}).items()}
    assorted = replies[0].get("assorted", {})
    titles |= {item: title for item, title in assorted.items() if title}
    catalogue = listed.including([*used, *assorted], titles)
    for each in replies:  # a live title is served anyway, for as long as no file has a later one
        changes = {i: c for i, c in each.get("changed_items", {}).items() if i not in listed.rows}
        catalogue = catalogue.edited(changes, add=False)
    return catalogue


def _common_scale(settings: Settings, scales: list[Any], notes: list[str]) -> Scale:
    """In which the whole run's errors are given. A masked node does not say its own."""
    if settings.scale:
        return Scale.parse(settings.scale)
    if all(scales) and len({tuple(each) for each in scales}) == 1:
        return Scale(*scales[0])
    if any(scales) or settings.epsilon is None:  # noised nodes send no errors
        notes.append(
            "Each member has its own scale, so any error of all together is in 1 to 5 stars."
        )
    return STARS


def agree_on_public(federation: Mode) -> Public:
    settings, run = federation.settings, federation.run
    if settings.scale and settings.feedback == "events":
        raise FedrecError("--scale needs ratings, and this run reads events. Leave it out.")
    listed, replies = federation.describe()
    first, notes = replies[0], list(replies[0].get("notes", []))
    if len({each["feedback"] for each in replies}) > 1:
        raise FedrecError("Some nodes hold ratings and some events. Give --feedback events.")
    rated = first["feedback"] == "ratings" or bool(settings.scale)
    catalogue = _all_items(listed, replies, notes)
    if "catalogue" in first:  # members with files of their own have made it from their items
        catalogue = Catalogue.from_json(first["catalogue"])
    items, columns = None, {"user": first["user_columns"]} if settings.user_features else {}
    if settings.item_features:
        items = read_features(settings.item_features, "item", settings, catalogue.ids)
        columns["item"] = items.columns
    if "catalogue" not in first:
        catalogue = federation.titled(catalogue.including(items.ids) if items else catalogue)
    scale = _common_scale(settings, [r.get("scale") for r in replies], notes) if rated else None
    if "catalogue" in first:
        scale = _common_scale(settings, first["scales"], notes) if rated else None
    if federation.has_begun():
        # It keeps what it began with: a user who was forgotten since may have been an item's only
        # one. The data's own fingerprint shows any other change.
        stored = run.record().get("scale")
        scale = Scale(*stored) if stored else scale
        follows = settings.live_from or settings.init_from
        if first.get("updated") or "catalogue" in first or follows:
            catalogue = run.server.catalogue()
    columns = settled_columns(columns, settings, run, notes)
    features = public_features(items, columns, catalogue.ids, notes)
    public = hashlib.sha256(repr((catalogue.ids, scale)).encode()).hexdigest()
    public += fingerprint_of(features)
    fingerprint = hashlib.sha256((public + first.get("fingerprint", "")).encode()).hexdigest()
    if "catalogue" in first and run.has("run"):
        log.info("The members keep the links that this run began with; a new run makes new ones.")
    else:
        for summary in first.get("summaries", []):  # they name private items, so are not stored
            log.info(summary)
    names, users = first.get("names", []), first.get("users", 0)
    split = first["split"] if all(each["split"] == first["split"] for each in replies) else "random"
    return Public(catalogue, scale, split, fingerprint, notes, names, users, columns, features)


def _tell_of_counts(federation: Mode, public: Public) -> None:
    """Members hear how many users have each item, but nothing of one that too few have."""
    fewest = federation.settings.min_users or 1
    counts = federation.sum(DEGREES, everyone=fewest > 1, items=len(public.catalogue))["counts"]
    counts = np.where(counts > fewest - 0.5, counts.round(), 0)
    if fewest > 1 and not counts.any():
        raise FedrecError(
            f"No shared item has {fewest} users, so there is nothing to train together. Begin a "
            "new run with more rows, or with a lower --min-users."
        )
    (federation.tell if fewest > 1 else federation.offer)(
        Call.MATCH, Packet(arrays={"counts": counts})
    )
    federation.retire()


def enrol(federation: Mode, public: Public) -> None:
    settings = federation.settings
    federation.join({"scale": public.scale, "settings": settings.model_dump()}, public.catalogue)
    may_differ = settings.assortment == "own" and settings.clients > 1
    if settings.hides_rare or (may_differ and settings.epsilon is None):
        _tell_of_counts(federation, public)
