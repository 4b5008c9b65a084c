"""Joining a run and leaving it: the requests that are not sums."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from clients.node import Call, Refusal
from fedrec import metrics
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.shard import Shard
from fedrec.model.scoring import Population
from fedrec.model.shared import SharedModel
from fedrec.model.solve import solve_users
from fedrec.runs import FORMAT_VERSION, MOST_COPIES
from fedrec.settings import Settings

if TYPE_CHECKING:
    from fedrec.data.federated import Holding

log = logging.getLogger("fedrec")


def hello(call: Call) -> dict[str, Any]:
    node = call.node
    return {"client": node.index, "clients": node.clients, "deployed": node.deployed}


def _holding(call: Call, settings: Settings) -> Holding:
    from fedrec.data.federated import Holding, read_dataset, simulation

    if not call.node.deployed:
        return simulation(settings, call["session"]).holding
    call.node.require_promised(settings)
    own = call.node.own_settings(settings)
    return Holding.of(read_dataset(own.dataset, own), own)


def describe(call: Call) -> dict[str, Any]:
    """Item ids and scale, where the server has no list. A simulation describes all its data."""
    settings, wanted = Settings.of(call["settings"]), call["wanted"]
    if call.node.deployed and (settings.secure or settings.epsilon) and any(wanted.values()):
        raise Refusal("a protected run does not say which items or ratings a node holds")
    holding = _holding(call, settings)
    known = {"items": holding.train.item_ids, "scale": holding.scale}
    facts: dict[str, Any] = {name: value for name, value in known.items() if wanted[name]}
    if not call.node.deployed:
        facts |= {"fingerprint": holding.fingerprint, "notes": holding.notes}
    return facts


def join(call: Call) -> dict[str, Any]:
    from clients.training import warm_up

    node, settings = call.node, Settings.of(call["settings"])
    store = node.store(call.request)
    record = {
        "format_version": FORMAT_VERSION,
        "run_id": call["run_id"],
        "client": node.index,
        "deployed": node.deployed,
        "keeps_copies": node.deployed or node.clients <= MOST_COPIES,
        "settings": settings.model_dump(),
    }
    if node.deployed:
        holding = _holding(call, settings)
        record |= {"fingerprint": holding.fingerprint, "notes": holding.notes}
        for note in holding.notes:
            log.warning(note)
    if store.folder.record_file.exists():
        _require_unchanged(call, record, settings)
    else:
        catalogue, scale = Catalogue.from_json(call["catalogue"]), Scale(*call["scale"])
        if node.deployed:
            shard = Shard.build(holding.train, holding.test, catalogue, scale)
        else:
            from fedrec.data.federated import simulation

            shard = simulation(settings, call["session"]).shard(node.index, catalogue, scale)
        store.create()
        store.write("ratings.npz", shard.as_arrays())
        if record["keeps_copies"]:
            store.write_json("catalogue.json", catalogue.as_json(), indent=None)
        store.write_json("run.json", record)  # last: it says that the rest is there
    if node.deployed or node.index == 0:
        warm_up(settings)
    return {}


def _require_unchanged(call: Call, record: dict[str, Any], settings: Settings) -> None:
    store = call.store
    if store.record.get("fingerprint") != record.get("fingerprint"):
        raise Refusal("its ratings have changed since this run began")
    if (settings.secure, settings.epsilon) != (store.settings.secure, store.settings.epsilon):
        raise Refusal("the run's protection has changed since it began")


def deliver(call: Call) -> dict[str, Any]:
    """Keep the final model, solve for every user, and measure. Nothing is sent back."""
    store, model, started = call.store, SharedModel(call.request.arrays), time.perf_counter()
    shard = store.shard
    population = Population(model, shard.stars, solve_users(model, shard.stars))
    sums = metrics.evaluate(population, shard)
    seconds = time.perf_counter() - started
    store.keep_public("model.npz", model.arrays)
    store.write("users.npz", {"vectors": population.vectors, "round": model["round"]})
    store.write("evaluation.npz", sums | {"seconds": np.array(seconds), "round": model["round"]})
    own = metrics.figures(sums, model.scale.star, model.is_bayesian)
    store.write_json("metrics.json", own | {"test_seconds": seconds, "clients": [], "rounds": []})
    store.forget()
    return {}
