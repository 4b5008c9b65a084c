"""Joining a run, and receiving its results: the requests that upload nothing."""

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np

from clients.context import Context
from clients.data import Loaded, load_node, load_simulation
from clients.node import Refusal
from clients.policy import Policy
from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.shard import Shard
from fedrec.evaluation import results
from fedrec.federation.protocol import code_version
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import solved
from fedrec.serving.rankers import Rankers
from fedrec.settings import Settings
from fedrec.store.client import OWNER_ONLY, ClientStore
from fedrec.store.live import LiveStore
from fedrec.store.run import FORMAT_VERSION, MOST_COPIES, PublicFiles
from fedrec.strategies import strategy_named

log = logging.getLogger("fedrec")
Reply = dict[str, Any]


def hello(context: Context) -> Reply:
    node = context.node
    version = code_version() if node.deployed else None
    return {
        "client": node.index,
        "clients": node.clients,
        "deployed": node.deployed,
        "version": version,
    }


def _load(context: Context, settings: Settings) -> Loaded:
    node, request = context.node, context.request
    if not node.deployed:
        return load_simulation(settings, context.run, request["session"])
    Policy.of_node(node).check_run(node, settings, request["run_id"])
    return load_node(node, settings, node.folder(request), request["session"])


def describe(context: Context) -> Reply:
    """The kind of data; and item ids and scale, where the server has no list of its own.

    A simulation describes all its data.
    """
    settings, wanted = Settings.of(context.request["settings"]), context.request["wanted"]
    loaded = _load(context, settings)
    dataset = loaded.dataset
    known = {"items": dataset.train.item_ids, "scale": dataset.scale}
    reply: Reply = {name: value for name, value in known.items() if wanted[name] and value}
    if context.node.deployed and (settings.secure or settings.epsilon) and reply:
        raise Refusal(
            "a protected run does not say which items or ratings a node holds; give the run "
            "--items and, for ratings, --scale"
        )
    reply |= {"feedback": dataset.train.feedback, "split": dataset.settings.split}
    if wanted["items"]:
        reply |= {"titles": dataset.train.titles, "changed_items": loaded.changes.items}
    if loaded.simulation:
        reply |= {"fingerprint": dataset.fingerprint, "notes": dataset.notes}
        reply |= {"names": loaded.simulation.names, "updated": bool(loaded.changes)}
        reply["users"] = len(dataset.train.user_ids)
    return reply


def join(context: Context) -> Reply:
    node, request = context.node, context.request
    settings, store = Settings.of(request["settings"]), ClientStore(node.folder(request))
    loaded = _load(context, settings)
    record = {
        "format_version": FORMAT_VERSION,
        "run_id": request["run_id"],
        "client": node.index,
        "deployed": node.deployed,
        "keeps_copies": node.deployed or node.clients <= MOST_COPIES,
        "settings": settings.model_dump(),
    }
    if node.deployed:
        record |= {"fingerprint": loaded.dataset.fingerprint, "notes": loaded.dataset.notes}
        for note in loaded.dataset.notes:
            log.warning(note)
    known = store.folder.has("run")
    if known:
        _require_unchanged(context, record, settings)
    catalogue = Catalogue.from_json(request["catalogue"]) if node.deployed else context.catalogue
    if not store.has("ratings"):
        scale = Scale(*request["scale"]) if request["scale"] else None
        store.create(_shard(loaded, node.index, catalogue, scale))
    if record["keeps_copies"]:
        PublicFiles(store.path, OWNER_ONLY).write_catalogue(catalogue)
    if not known:
        live = LiveStore(store.folder.live_file_of_client(node.deployed))
        if node.deployed or node.index == 0:
            live.take_over(loaded.changes, trained=True)
            live.close()
        store.write_document("run", record)  # last: it says that the rest is there
    if context.store.shard.scale and (node.deployed or node.index == 0):
        strategy_named(settings.strategy).warm_up(context)
    return {}


def _shard(loaded: Loaded, client: int, catalogue: Catalogue, scale: Scale | None) -> Shard:
    if loaded.simulation:
        return loaded.simulation.shard(client, catalogue, scale)
    dataset = loaded.dataset
    # An item that was added live, and is not yet in the federation's catalogue, must wait.
    waiting = {event.item for event in loaded.changes.events} - catalogue.rows.keys()
    if waiting:
        listed = np.array([item not in waiting for item in dataset.train.item_ids])
        dataset = replace(dataset, train=dataset.train.where(listed[dataset.train.items]))
    return dataset.shard(catalogue, scale)


def _require_unchanged(context: Context, record: dict[str, Any], settings: Settings) -> None:
    store = context.store
    if store.record.get("fingerprint") != record.get("fingerprint"):
        raise Refusal("its data has changed since this run began")
    if (settings.secure, settings.epsilon) != (store.settings.secure, store.settings.epsilon):
        raise Refusal("the run's protection has changed since it began")


def receive(context: Context) -> Reply:
    """A piece of a public file. A simulated client copies the whole from the server's folder."""
    request, store = context.request, context.store
    if request["name"].rpartition(".")[0] == "" and request["name"] not in Rankers.FILES:
        raise Refusal("it keeps no file of that name")
    if context.node.deployed:
        piece = request.arrays["piece"].tobytes()
        store.receive(request["name"], request["offset"], piece, request["last"])
    else:
        store.folder.public().copy(request["name"], context.run.server)
    return {}


def finish(context: Context) -> Reply:
    """Solve for every user, and measure the final model. Nothing is sent back."""
    store, shard, at = context.store, context.shard, context.settings.at
    wanted = context.request["files"]
    model, graph = (context.published(n, dict) if n in wanted else None for n in ("model", "graph"))
    rankers = Rankers(model, graph)

    def measure(part: Shard) -> tuple[UserVectors | None, Arrays]:
        users = solved(rankers.model, part.stars) if rankers.model else None
        return users, results.result_sums(Rankers(model, graph, users).scorers, users, part, at)

    if shard.users:  # so that compiling is not timed
        measure(shard.take(np.argsort(-shard.test.lengths)[:1]))
    started = time.perf_counter()
    users, sums = measure(shard)
    seconds, stamp = time.perf_counter() - started, np.array(context.request["round"])
    if users is not None:
        store.write("users", {"vectors": users.vectors, "round": stamp})
    store.write("evaluation", sums | {"seconds": np.array(seconds), "round": stamp})
    own = results.figures(sums, list(rankers.scorers), rankers.model, at, rankers.users)
    store.clear_work("lists")
    store.write_document("metrics", own | {"test_seconds": seconds, "clients": [], "rounds": []})
    return {}


def clear_work(context: Context) -> Reply:
    context.store.clear_work(context.request["job"])
    return {}
