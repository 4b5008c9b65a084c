"""Joining a run, and receiving its results: the requests that upload nothing."""

import io
import logging
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from clients import fitting
from clients.assortment import mismatch, write_assortment
from clients.context import PRIVATE, Context
from clients.data import Loaded, load_node, load_simulation
from clients.linking import Linking, assortment_tables, link_members, link_node, own_scale
from clients.node import Refusal
from clients.policy import Policy, hiding_failures, is_protected
from fedrec import limits
from fedrec.cli.display import write_csv
from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.matching.table import COLUMNS, link_rows
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.federation.checks import ITEMS, check_request, floats, number, tables
from fedrec.federation.masking import Members
from fedrec.federation.protocol import PROTOCOL, Packet
from fedrec.models.named import learner_of
from fedrec.settings import Settings
from fedrec.store import lineage
from fedrec.store.client import OWNER_ONLY, ClientStore
from fedrec.store.run import FORMAT_VERSION, MOST_COPIES, PublicFiles
from fedrec.strategies import strategy_named
from fedrec.training.fedavg import FedAvg

log = logging.getLogger("fedrec")
Reply = dict[str, Any]
PUBLIC_FILES = ("model", "graph", "signals", "ranker")
NOT_SAID = "a masked node does not say which items it holds; give --items"


def hello(context: Context) -> Reply:
    node = context.node
    reply: Reply = {"client": node.index, "clients": node.clients, "deployed": node.deployed}
    if node.deployed:
        reply["protocol"] = PROTOCOL
        reply["needs"] = Policy.of_node(node).fewest_members(node)
        reply["identity"] = node.partners.own_identity if node.key_file.exists() else None
    return reply


def members_of_run(context: Context) -> Members | None:
    """A node masks among one set of members for a whole run: the first that it accepted."""
    node, store, named = context.node, context.store, context.request.config.get("members", [])
    if not node.deployed:
        return None
    begun = store.folder.has("members")
    if begun and named != store.folder.read("members")["identities"]:
        raise Refusal("the run's members are not those that it began with")
    Policy.of_node(node).check_members(node, named, begun)
    if context.index != named.index(node.partners.own_identity):
        raise Refusal("its client number is not its place among the run's members")
    if len(named) != context.settings.clients:
        raise Refusal("the run's members are not as many as its clients")
    if not begun:
        store.write_document("members", {"identities": named})
    return Members(store.record["run_id"], named, node.partners.own_key)


def _load(context: Context, settings: Settings) -> Loaded:
    node, request = context.node, context.request
    if not node.deployed:
        return load_simulation(settings, context.run, request["session"])
    Policy.of_node(node).check_run(node, settings, request)
    return load_node(node, settings, node.folder(request))


def describe(context: Context) -> Reply:
    """The kind of data; and item ids and scale, where the server has no list of its own.

    A simulation describes all its data.
    """
    settings, wanted = Settings.of(context.request["settings"]), context.request["wanted"]
    if is_protected(context.node, settings):
        Policy.of_node(context.node).check_run(context.node, settings, context.request)
        kinds = fitting.described(context.node, settings)
        if wanted["items"]:
            raise Refusal(NOT_SAID)
        return dict(kinds)
    loaded = _load(context, settings)
    dataset = loaded.dataset
    scale = dataset.scale
    if scale and not loaded.simulation:
        scale = own_scale(context.node, settings, dataset.train)
    known = {"items": dataset.train.item_ids, "scale": scale}
    reply: Reply = {name: value for name, value in known.items() if wanted[name] and value}
    reply |= {"feedback": dataset.train.feedback, "split": dataset.settings.split}
    if wanted["items"]:
        reply["titles"] = dataset.train.titles
    if loaded.simulation and not loaded.simulation.names:  # a named member's changes are its own
        reply["changed_items"] = loaded.live.items
    if loaded.simulation:
        reply |= {"fingerprint": dataset.fingerprint, "notes": dataset.notes}
        reply |= {"names": loaded.simulation.names, "updated": bool(loaded.live)}
        reply["users"] = len(dataset.train.user_ids)
        reply |= _described_members(loaded, settings, context.request["session"])
    return reply


def _described_members(loaded: Loaded, settings: Settings, session: str) -> Reply:
    assert loaded.simulation
    names = loaded.simulation.names or list(map(str, range(settings.clients)))
    tables = filter(None, assortment_tables(settings, names, session))
    reply: Reply = {
        "assorted": {i: t for each in tables for i, t in zip_longest(each.ids, each.titles)}
    }
    if settings.client_files:
        shared, members = link_members(loaded, session)
        reply["catalogue"] = shared.as_json()
        reply["scales"] = [member.scale for member in members]
        reply["summaries"] = [m.summary(n, shared) for n, m in zip(names, members, strict=True)]
    return reply


def _prepared(
    context: Context, settings: Settings, store: ClientStore, catalogue: Catalogue
) -> tuple[Loaded, Linking | None]:
    """Its data; and its links, unless it is a part of one dataset."""
    node, request = context.node, context.request
    if is_protected(node, settings):
        Policy.of_node(node).check_run(node, settings, request)
        own = store.settings if store.folder.has("run") else settings
        return fitting.load_fitted(node, own, store.folder, catalogue)
    loaded = _load(context, settings)
    if node.deployed:
        return loaded, link_node(node, settings, loaded, catalogue)
    if settings.client_files:
        return loaded, link_members(loaded, request["session"])[1][node.index]
    return loaded, None


def _write_links(
    store: ClientStore, linking: Linking, catalogue: Catalogue, scale: Scale | None
) -> None:
    items, plain = linking.items(catalogue), replace(catalogue, barcodes={})
    write_csv(COLUMNS, link_rows(linking.own, catalogue, linking.links), text := io.StringIO())
    store.write_links_table(text.getvalue())
    if not items.are_shared or items.catalogue != plain or linking.scale != scale:
        store.write_own_items(items)


def join(context: Context) -> Reply:
    node, request = context.node, context.request
    settings, store = Settings.of(request["settings"]), ClientStore(node.folder(request))
    scale = Scale(*request["scale"]) if request["scale"] else None
    catalogue = Catalogue.from_json(request["catalogue"]) if node.deployed else context.catalogue
    known = store.folder.has("run")
    if known:
        _require_same_run(context, settings, catalogue)
    loaded, linking = _prepared(context, settings, store, catalogue)
    record = {
        "format_version": FORMAT_VERSION,
        "run_id": request["run_id"],
        "client": node.index,
        "deployed": node.deployed,
        "keeps_copies": node.deployed or node.clients <= MOST_COPIES,
        "settings": settings.model_dump(),
    }
    if loaded.simulation and loaded.simulation.names:
        record["name"] = loaded.simulation.names[node.index]
    if node.deployed:
        record |= {"fingerprint": loaded.dataset.fingerprint, "notes": loaded.dataset.notes}
        for note in loaded.dataset.notes:
            log.warning(note)
        if linking and not known:
            log.info(linking.summary("This node", catalogue))
    if known and store.record.get("fingerprint") != record.get("fingerprint"):
        if settings.epsilon is None:
            raise Refusal("its data has changed since this run began")
        log.error("The data has changed since this run began. It goes on with the earlier rows.")
    if linking and not known:
        _write_links(store, linking, catalogue, scale)
    if not (known and store.has("ratings")):
        items = store.own_items(catalogue)
        if linking and (store.has("links") or not known):
            scale = linking.scale
        store.create(shard := _shard(loaded, node.index, items.catalogue, scale))
        if loaded.misfit:
            store.write("misfit", {"misfit": np.array(loaded.misfit, np.float64)})
        if loaded.live:
            loaded.taken(shard.users).write(store)
    if record["keeps_copies"] and not (known and node.deployed):
        PublicFiles(store.path, OWNER_ONLY).write_catalogue(catalogue)
    if not known:
        with hiding_failures(node, settings):
            write_assortment(context, store, settings, items)
        store.write_document("run", record)  # last: it says that the rest is there
        if node.link:
            node.link.own(store.folder)
    for earlier in loaded.earlier if node.deployed else ():
        lineage.follow(earlier, store.folder)
    learner = learner_of(settings.model)
    if learner.learns_from(settings) and (node.deployed or node.index == 0):
        strategy_named(settings.strategy).warm_up(context)
        if issubclass(strategy_named(settings.strategy), FedAvg):
            learner.warm_up(context)
    return {}


def _shard(loaded: Loaded, client: int, catalogue: Catalogue, scale: Scale | None) -> Shard:
    if not loaded.simulation:
        return loaded.dataset.shard(catalogue, scale)
    if (target := loaded.simulation.settings.target_item) and target not in catalogue.rows:
        raise FedrecError("--target-item needs members that all use the catalogue's ids.")
    return loaded.simulation.shard(client, catalogue, scale)


def follow(context: Context) -> Reply:
    """Once all simulated clients have joined, one gives the run the earlier run's live data."""
    for earlier in () if context.node.deployed else _load(context, context.settings).earlier:
        lineage.follow(earlier, context.run)
    return {}


def match(context: Context) -> Reply:
    """Hear how many users have each item, with 0 for the rare ones. Keep those at home, and tell
    the member's owner, and nobody else, if its items hardly match the others'."""
    check_request(context.request, context.known, [floats("counts", ITEMS, low=0)])
    own, counts, store = context.own, context.request.arrays["counts"], context.store
    # Only once: a server that could change these could tell one member's upload from the rest.
    if context.settings.hides_rare and not store.has("rare"):
        rare = own.items.from_shared(counts == 0, False) & (own.counts > 0)
        store.write("rare", {"shared": counts == 0, "own": rare})
    if context.settings.assortment != "own" or context.settings.clients == 1:
        return {}
    if cause := mismatch(own.items.to_shared(own.counts) * (counts > 0), counts, own.counts.sum()):
        folder = context.store.folder
        note = (
            f"Member {folder.member_names()[0]} hardly matches the federation: {cause}. Check its "
            "item column and its product list. A copy of its links.csv can be corrected, and given "
            "as --client-links or links-path. As it is, it may gain nothing by joining."
        )
        log.warning(note)
        notes = list(dict.fromkeys([*folder.record().get("notes", []), note]))
        context.store.write_document("run", folder.record() | {"notes": notes})
    return {}


def _require_same_run(context: Context, settings: Settings, catalogue: Catalogue) -> None:
    store = context.store
    if context.node.deployed and catalogue.ids != context.catalogue.ids:
        raise Refusal("the run's catalogue has changed since it began")
    if (settings.secure, settings.epsilon) != (store.settings.secure, store.settings.epsilon):
        raise Refusal("the run's protection has changed since it began")


def receive(context: Context) -> Reply:
    """A piece of a public file. A simulated client copies the whole from the server's folder."""
    request, store = context.request, context.store
    if (
        request["name"].lower().endswith(PRIVATE)
        or ("." not in request["name"] and request["name"] not in PUBLIC_FILES)
        or request["name"][0] == "."
    ):
        raise Refusal("it keeps no file of that name")
    if context.node.deployed:

        def check(arrays: Arrays) -> None:
            check_request(Packet(arrays=arrays), context.known, [tables])

        number("offset", 0, 8 * limits.MESSAGE_BYTES, int)(request, context.known)
        piece = request.arrays["piece"].tobytes()
        store.receive(request["name"], request["offset"], piece, request["last"], check)
    else:
        store.folder.public().copy(request["name"], context.run.server)
    return {}


def clear_work(context: Context) -> Reply:
    context.store.clear_work(context.request["job"])
    return {}
