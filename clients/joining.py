"""Joining a run: saying what kind of data there is, and storing one's own part of it."""

import io
import logging
import shutil
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from clients import fitting
from clients.assortment import write_assortment
from clients.budget import Budget
from clients.context import Context
from clients.data import Loaded, UnusableFile, load_node, load_simulation
from clients.linking import Linking, assortment_tables, link_members, link_node
from clients.node import Refusal
from clients.policy import Policy, hiding_failures
from clients.settled import node_scale
from fedrec.cli.display import write_csv
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.matching.table import COLUMNS, link_rows
from fedrec.data.shard import Shard
from fedrec.data.split import Window
from fedrec.errors import FedrecError
from fedrec.models.named import learner_of
from fedrec.settings import Settings
from fedrec.store import lineage
from fedrec.store.client import OWNER_ONLY, ClientStore
from fedrec.store.files import copy_file
from fedrec.store.run import FORMAT_VERSION, MOST_COPIES, PublicFiles, RunFolder
from fedrec.strategies import strategy_named
from fedrec.training.fedavg import FedAvg

log = logging.getLogger("fedrec")
Reply = dict[str, Any]
JOINING = "joining"  # in the record of a node's run that does not have its rows yet
NOT_SAID = "a masked node does not say which items it holds; give --items"


def _load(context: Context, settings: Settings) -> Loaded:
    node, request = context.node, context.request
    if node.deployed:
        return load_node(node, settings, node.folder(request))
    return load_simulation(settings, context.run, request["session"])


def _checked_settings(context: Context) -> tuple[Settings, Window | None]:
    """The run's, if the node's policy allows them; and the rows that a noised run may use."""
    node, request = context.node, context.request
    settings = Settings.of(request["settings"])
    if not node.deployed:
        return settings, None
    Policy.of_node(node).check_run(node, settings, request)
    _drop_unfinished(folder := node.folder(request))
    if folder.has("run"):
        return settings, folder.record().get("window")
    if settings.epsilon is None:
        return settings, None
    return settings, Budget(node).window(settings, request["run_id"])


def describe(context: Context) -> Reply:
    """The kind of data; and item ids and scale, where the server has no list of its own.

    A simulation describes all its data.
    """
    (settings, window), wanted = _checked_settings(context), context.request["wanted"]
    if context.node.is_protected(settings):
        if wanted["items"]:
            raise Refusal(NOT_SAID)
        return dict(fitting.described(context.node, settings, window))
    loaded = _load(context, settings)
    dataset = loaded.dataset
    scale = dataset.scale if loaded.simulation else node_scale(context.node, settings, dataset)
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
        if features := loaded.features:
            reply["user_columns"] = features.columns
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
        reply["catalogue"] = shared.with_details(()).as_json()
        reply["scales"] = [member.scale for member in members]
        reply["summaries"] = [m.summary(n, shared) for n, m in zip(names, members, strict=True)]
    return reply


def _prepared(
    context: Context,
    settings: Settings,
    store: ClientStore,
    catalogue: Catalogue,
    window: Window | None,
) -> tuple[Loaded, Linking | None]:
    """Its data; and its links, unless it is a part of one dataset."""
    node, request = context.node, context.request
    if node.is_protected(settings):
        own = store.settings if store.folder.has("run") else settings
        loaded = load_node(node, own.changed(scale=""), store.folder, window)
        return fitting.fitted(loaded, link_node(node, own, loaded, catalogue))
    loaded = _load(context, settings)
    if node.deployed:
        return loaded, link_node(node, settings, loaded, catalogue)
    if settings.client_files:
        return loaded, link_members(loaded, request["session"])[1][node.index]
    return loaded, None


def _write_links(
    store: ClientStore, linking: Linking, catalogue: Catalogue, scale: Scale | None
) -> None:
    items, plain = linking.items(catalogue), replace(catalogue, barcodes={}, details={})
    write_csv(COLUMNS, link_rows(linking.own, catalogue, linking.links), text := io.StringIO())
    store.write_links_table(text.getvalue())
    if not items.are_shared or items.catalogue != plain or linking.scale != scale:
        store.write_own_items(items)


def _shard(loaded: Loaded, client: int, catalogue: Catalogue, scale: Scale | None) -> Shard:
    if not loaded.simulation:
        return loaded.dataset.shard(catalogue, scale)
    if (target := loaded.simulation.settings.target_item) and target not in catalogue.rows:
        raise FedrecError("--target-item needs members that all use the catalogue's ids.")
    return loaded.simulation.shard(client, catalogue, scale)


def store_rows(
    store: ClientStore, client: int, prepared: tuple[Loaded, Linking | None],
    catalogue: Catalogue, scale: Scale | None, known: bool = False,
) -> None:  # fmt: skip
    """A run that is `known` keeps its links, and its rows unless that file was deleted."""
    loaded, linking = prepared
    if linking and not known:
        _write_links(store, linking, catalogue, scale)
    if known and store.has("ratings"):
        now = loaded.features and loaded.features.as_stored(store.user_ids())
        if now and not np.array_equal(now["users/values"], store.read("features")["users/values"]):
            log.warning("Users' features have changed. This run goes on with those it began with.")
        return
    if linking and (store.has("links") or not known):
        scale = linking.scale
    shard = _shard(loaded, client, store.own_items(catalogue).catalogue, scale)
    if loaded.features:  # first, so that no rows are ever there without them
        store.make_folder()
        store.write("features", loaded.features.as_stored(shard.users))
    store.create(shard)
    if loaded.misfit:
        store.write("misfit", {"misfit": np.array(loaded.misfit, np.float64)})
    if loaded.live:
        loaded.trained_events(shard.users).write(store)


def _take_in(
    context: Context,
    settings: Settings,
    store: ClientStore,
    catalogue: Catalogue,
    window: Window | None,
) -> tuple[Loaded, Linking | None]:
    """A protected node whose files can be read joins, if need be with no rows."""
    node, known = context.node, store.folder.has("run")
    scale = Scale(*context.request["scale"]) if context.request["scale"] else None
    try:
        prepared = _prepared(context, settings, store, catalogue, window)
        if known and node.deployed:
            _note_changed_data(context, prepared[0])
        elif node.deployed:
            _share_live_data(context, settings, store, prepared[0])
        store_rows(store, node.index, prepared, catalogue, scale, known)
    except Exception as error:
        # No setting of the server's makes a file unusable, so that cannot be used to probe.
        if isinstance(error, UnusableFile) or not node.is_protected(settings):
            raise
        prepared = fitting.without_rows(settings, error)
        store_rows(store, node.index, prepared, catalogue, scale, known)
    return prepared


def _share_live_data(
    context: Context, settings: Settings, store: ClientStore, loaded: Loaded
) -> None:
    """Before the folder holds a row, so that `forget` finds it however the run ends."""
    if loaded.earlier:
        store.make_folder()
        store.write_document("run", _record(context, settings, loaded) | {JOINING: True})
        for earlier in loaded.earlier:
            lineage.follow(earlier, store.folder)


def _drop_unfinished(folder: RunFolder) -> None:
    if folder.has("run") and JOINING in folder.record():
        shutil.rmtree(folder.path)


def _note_changed_data(context: Context, loaded: Loaded) -> None:
    if context.store.record.get("fingerprint") == loaded.dataset.fingerprint:
        return
    if not context.node.is_protected(context.settings):
        raise Refusal("its data has changed since this run began")
    log.error("The data has changed since this run began. It goes on with the earlier rows.")


def _require_same_run(context: Context, settings: Settings, catalogue: Catalogue) -> None:
    store = context.store
    if context.node.deployed and catalogue.ids != context.catalogue.ids:
        raise Refusal("the run's catalogue has changed since it began")
    if (settings.secure, settings.epsilon) != (store.settings.secure, store.settings.epsilon):
        raise Refusal("the run's protection has changed since it began")


def _record(context: Context, settings: Settings, loaded: Loaded) -> dict[str, Any]:
    node = context.node
    record = {
        "format_version": FORMAT_VERSION,
        "run_id": context.request["run_id"],
        "client": node.index,
        "deployed": node.deployed,
        "keeps_copies": node.deployed or node.clients <= MOST_COPIES,
        "settings": settings.model_dump(),
    }
    if loaded.simulation and loaded.simulation.names:
        record["name"] = loaded.simulation.names[node.index]
    if node.deployed:
        record |= {"fingerprint": loaded.dataset.fingerprint, "notes": loaded.dataset.notes}
        record["reading"] = loaded.dataset.settings.meanings()
    return record


def join(context: Context) -> Reply:
    node, request = context.node, context.request
    (settings, window), store = _checked_settings(context), ClientStore(node.folder(request))
    catalogue = Catalogue.from_json(request["catalogue"]) if node.deployed else context.catalogue
    if known := store.folder.has("run"):
        _require_same_run(context, settings, catalogue)
    loaded, linking = _take_in(context, settings, store, catalogue, window)
    record = _record(context, settings, loaded) | ({"window": window} if window else {})
    own_files = PublicFiles(store.path, OWNER_ONLY)
    if node.deployed and not known:
        own_files.write_catalogue(catalogue)
    elif record["keeps_copies"] and not node.deployed:
        copy_file(context.run.server.catalogue_file, own_files.catalogue_file, OWNER_ONLY)
    if not known:
        with hiding_failures(node, settings):
            items, earlier = store.own_items(catalogue), loaded.earlier_store(node.index)
            write_assortment(context, store, settings, items, loaded, earlier)
            if node.deployed and linking:
                fitting.tell_owner(loaded, linking, catalogue, window)
        store.write_document("run", record)  # last: it says that the rest is there
    if loaded.earlier and loaded.simulation:
        lineage.live_data(store.folder).link_client(store.path)
    learner = learner_of(settings.model)
    if learner.learns_from(settings) and (node.deployed or node.index == 0):
        strategy_named(settings.strategy).warm_up(context)
        if issubclass(strategy_named(settings.strategy), FedAvg):
            learner.warm_up(context)
    return {}


def follow(context: Context) -> Reply:
    """One simulated client gives the run the earlier run's live data."""
    for earlier in _load(context, Settings.of(context.request["settings"])).earlier:
        lineage.follow(earlier, context.run)
    return {}
