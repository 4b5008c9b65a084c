"""A simulation's shards as tables again, for runs that are made from another run's data."""

from typing import Any

import numpy as np
import pandas as pd

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Scale
from fedrec.data.shard import Shard
from fedrec.models.named import learner_of
from fedrec.settings.run import FEATURES
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from fedrec.strategies import strategy_named
from fedrec.training.flower import Flower


def common_ids(store: ClientStore) -> Array:
    """A member's items by the catalogue's ids. A private one gets an id that no other has."""
    items, name = store.own_items(store.folder.public().catalogue()), store.folder.member_names()[0]
    pairs = zip(items.catalogue.ids, items.links.tolist(), strict=True)
    ids = [items.shared.ids[link] if link >= 0 else f"{name}/{item}" for item, link in pairs]
    return np.array(ids, object)


def _frame(shard: Shard, rows: Rows, times: Array | None, ids: Array, scale: Any) -> pd.DataFrame:
    items, values = ids[rows.items], rows.values
    outside = np.flatnonzero(rows.items < 0)
    items[outside] = [f"(outside the catalogue {n})" for n in range(len(outside))]
    if shard.scale and shard.scale != scale:
        values = scale.from_stars(shard.scale.to_stars(values))
    columns = {"user": np.array(shard.users, object)[rows.owners], "item": items}
    columns["rating" if shard.scale else "quantity"] = values
    return pd.DataFrame(columns | ({} if times is None else {"time": times}))


def data_of(run: RunFolder, clients: list[RunFolder]) -> dict[str, Any]:
    """The settings dataset, test, items and scale that hold just these clients' rows."""
    catalogue, stores = run.public().catalogue(), list(map(ClientStore, clients))
    parts, scale = [(store.shard, common_ids(store)) for store in stores], stores[0].shard.scale
    if scale and (common := run.whole().record().get("scale")):
        scale = Scale(*common)
    train = pd.concat([_frame(s, s.train, s.times, ids, scale) for s, ids in parts])
    test = pd.concat([_frame(s, s.test, s.test_times, ids, scale) for s, ids in parts])
    genres = list(map("|".join, catalogue.genres))
    years = [str(year or "") for year in catalogue.years]
    items = {"item": catalogue.ids, "title": catalogue.titles, "genres": genres, "year": years}
    return {
        "dataset": train,
        "items": pd.DataFrame(items),
        "scale": f"{scale.low!r},{scale.high!r}" if scale and scale.low < scale.high else None,
    } | ({"test": test} if len(test) else {"test_size": 0})


def method_of(run: RunFolder) -> dict[str, Any]:
    """The run's settings that say how to train, for one client."""
    settings = run.settings()
    names = {"seed", "split_seed", "rounds", "strategy", "model", "factors", "epsilon", "delta"}
    names |= {
        "lists",
        "rank",
        "at",
        "repeats",
        "ties",
        "time_effects",
        *FEATURES,
        *learner_of(settings.model).own_settings(settings.model).model_fields,
        *strategy_named(settings.strategy).Settings.model_fields,
    }
    names -= {"rounds"} if settings.user_clients else set()
    split = None if settings.split == "kfold" else settings.split
    names -= {"fraction", "dropout", "upload_bits", "aggregate", "mods"}
    method = settings.model_dump(include=names) | {"clients": 1, "split": split}
    # Flower's strategies differ in how they join updates, and one client's need no joining.
    return method | ({"strategy": "fedavg"} if strategy_named(settings.strategy) is Flower else {})
