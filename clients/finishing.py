"""What a member does at home with the total: weigh its signals, and measure. Nothing is sent."""

import time

import numpy as np

from clients.context import PRIVATE, Context
from fedrec.all_signals import published_signals
from fedrec.compute.arrays import Arrays
from fedrec.data.shard import Shard
from fedrec.evaluation import results
from fedrec.evaluation.exposure import exposure_sums
from fedrec.evaluation.facts import facts_of
from fedrec.evaluation.lists import Measured, measured
from fedrec.federation.protocol import Packet
from fedrec.models.svdpp import private
from fedrec.ranking.home import home_arrays
from fedrec.ranking.weighing import own_weights
from fedrec.serving.evaluation import gain_in, gain_rankers
from fedrec.serving.rankers import Rankers
from fedrec.store.forgetting import forgotten_since_training
from fedrec.store.lineage import live_data
from fedrec.store.live import forgotten_in

WEIGHTS = f"lists.weights{PRIVATE}"


def weigh(context: Context) -> None:
    context.store.write(WEIGHTS, own_weights(context, context.request))


def _write_blend(context: Context) -> None:
    store, request = context.store, context.request
    if not store.has(WEIGHTS) and request["blend"] and not store.has("blend"):
        # It was away when the others weighed, so it has nothing but its own signals to go by.
        alone = {"held_out": "validation", "terms": request["blend"], "sources": {}}
        weigh(context.asking(Packet(request.config | alone)))
    if store.has(WEIGHTS):
        signals = published_signals(context, request["sources"])
        store.write("blend", home_arrays(context, signals, store.read(WEIGHTS)))


def _lists(
    rankers: Rankers, wanted: dict[str, tuple[str, int]], shard: Shard
) -> dict[str, Measured]:
    found = measured({(n, at): (rankers[n], rankers.sold, at) for n, at in wanted.values()}, shard)
    return {key: found[which] for key, which in wanted.items()}


def finish(context: Context) -> None:
    """Make the blend, and measure the final model."""
    store = context.store
    if context.settings.secure:  # first, or a later upload would show that this one failed
        store.remove("evaluation")
        store.write("finishing", {"asked": np.array(context.asked())})
    shard, at = context.own.shard, context.settings.at
    _write_blend(context)
    signals = published_signals(context, context.request["sources"])
    rankers = Rankers(signals, context.kept, shard)
    names = list(dict.fromkeys([rankers.default, *rankers.names]))
    for_gain = {f"gain {name}": (name, at) for name in gain_rankers(rankers) if rankers.home}
    wanted = results.lists_to_measure(names, at) | for_gain
    if shard.users:  # so that compiling is not timed
        _lists(rankers, wanted, shard.take(np.argsort(-shard.test.lengths)[:1]))
    started, stamp = time.perf_counter(), np.array(context.request["round"])
    lists = _lists(rankers, wanted, shard)
    compared = {key: lists.pop(key) for key in for_gain}
    sums: Arrays = results.result_sums(lists, shard, signals.counts)
    if shard.scale:
        sums |= signals.model.errors(shard)
    own = results.figures(sums, names, shard.scale, at, signals.users)
    own |= {"test_seconds": time.perf_counter() - started, "clients": [], "rounds": []}
    own |= {"facts": facts_of(context.own), "rounds_done": context.request["round"]}
    if context.settings.epsilon is not None:
        own["privacy"] = private.spent(context.settings, context.request["round"])
    for key in lists:  # that a private item was listed stays at home
        sums[f"{key}/listed"] = context.own.items.to_shared(sums[f"{key}/listed"])
    if context.settings.target_item and not context.node.deployed:
        sums |= exposure_sums(context, {name: (rankers[name], rankers.sold) for name in names})
    if compared:
        own["gain"] = gain_in(store.folder.member_names()[0], rankers, compared)
    for name, arrays in signals.model.files_at_home(shard).items() if signals.model else ():
        store.write(name, arrays)
    store.write("evaluation", sums | {"round": stamp})
    store.clear_work("lists")
    store.write_document("metrics", own)
    _clear_forgotten(context)


def _clear_forgotten(context: Context) -> None:
    """Those who were forgotten while this run was training."""
    store = context.store
    forgotten = context.shared("forgotten", lambda: forgotten_in(live_data(store.folder).stores()))
    if gone := forgotten_since_training(store, forgotten):
        store.forget(gone)
