"""A night at home: a node renews all that is its own, around the shared tables that it serves."""

import secrets
from typing import Any

import numpy as np

from clients import finishing, fitting
from clients.adoption import keep_formula
from clients.assortment import write_assortment
from clients.context import AtHome
from clients.data import Loaded, load_node
from clients.joining import store_rows
from clients.linking import Linking, link_node
from clients.node import Node
from fedrec.all_signals import FILES, signals_from
from fedrec.compute.arrays import Array
from fedrec.data.ids import positions
from fedrec.data.shard import Shard
from fedrec.federation.protocol import Packet
from fedrec.ranking.blend import blend_terms
from fedrec.ranking.home import weights_in
from fedrec.ranking.renewal import can_refit, renewed_weights
from fedrec.retraining.again import on_everything
from fedrec.retraining.rows import Keys
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.copies import begin_from, shared_run
from fedrec.store.run import RunFolder


def night_settings(served: RunFolder) -> Settings:
    return Settings.of(on_everything(served.settings().model_dump())).changed(init_from="")


def read_tonight(node: Node, served: RunFolder, run: RunFolder) -> tuple[Loaded, Linking]:
    settings, catalogue = night_settings(served), served.public().catalogue()
    loaded = load_node(node, settings.changed(scale=""), run)
    return fitting.fitted(loaded, link_node(node, settings, loaded, catalogue, at_home=True))


def _in_shared_tables(store: ClientStore, before: ClientStore) -> Array:
    """Marks the training rows that the shared run was trained on too."""

    def keys(each: ClientStore) -> Array:
        return Keys().of_training_rows(each.shard, each.catalogue())

    marks = before.shard.in_shared
    return np.isin(keys(store), keys(before) if marks is None else keys(before)[marks])


def _keep_unknown_items_private(store: ClientStore, shard: Shard) -> None:
    """The shared tables say nothing of an item that nobody had when they were made."""
    files = store.folder.public()
    catalogue = files.catalogue()
    unknown = signals_from(catalogue, files.read_all(FILES)).counts == 0
    items = store.own_items(catalogue)
    had = shard.histories.rows.item_sums(None, len(items.catalogue)) > 0
    if (own := items.from_shared(unknown, False) & had).any():
        store.write("rare", {"shared": unknown, "own": own})


def _keep_private_layers(store: ClientStore, before: ClientStore) -> None:
    """A Keras model's, by user id. A newcomer's are fitted when they are served."""
    if not before.has("private"):
        return
    layers, rows = before.read("private"), positions(store.user_ids(), before.user_ids())
    for name in [name for name in layers if name.startswith("users/")]:
        layers[name] = layers[name][rows]
        layers[name][rows < 0] = 0
    store.write("private", layers)


def train_at_home(
    node: Node, served: RunFolder, run: RunFolder, tonight: tuple[Loaded, Linking]
) -> None:
    (loaded, linking), settings = tonight, night_settings(served)
    store, before, files = ClientStore(run), ClientStore(served), served.public()
    dataset, catalogue = loaded.dataset, files.catalogue()
    facts: dict[str, Any] = {"fingerprint": dataset.fingerprint, "notes": dataset.notes}
    facts["reading"] = dataset.settings.meanings()
    begin_from(served, run, settings=settings.model_dump(), **facts)
    sources = {name: name for name in FILES if files.has(name)}
    for name in sources:
        run.public().copy(name, files)
    run.public().write_catalogue(catalogue)
    model = signals_from(catalogue, files.read_all(["model"])).model
    store_rows(store, node.index, tonight, catalogue, model and model.scale)
    store.write(
        "ratings", store.shard.as_arrays() | {"in_shared": _in_shared_tables(store, before)}
    )
    _keep_unknown_items_private(store, store.shard)
    _keep_private_layers(store, before)

    terms = list(map(str, blend_terms(settings))) if settings.lists != "off" else []
    request: dict[str, Any] = {"session": secrets.token_hex(8), "sources": sources}
    request |= {"terms": terms, "blend": terms, "round": shared_run(served)["round"]}
    home = AtHome(run, Packet(request), node)
    write_assortment(home, store, settings, store.own_items(catalogue), loaded, before)
    fitting.tell_owner(loaded, linking, catalogue)
    if terms and before.has("blend"):
        rows = "unshared" if can_refit(home.store.shard) else "validation"
        trial = home.asking(Packet(request | {"held_out": rows}))
        weights = renewed_weights(trial, trial.request, weights_in(before.read("blend")))
        store.write(finishing.WEIGHTS, weights)
    keep_formula(served, run)
    finishing.finish(home)
