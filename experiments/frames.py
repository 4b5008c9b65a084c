"""A simulation's shards as tables again, for runs that are made from another run's data."""

import numpy as np
import pandas as pd

from fedrec.arrays import Rows
from fedrec.data.catalogue import Catalogue
from fedrec.data.shard import Shard
from fedrec.runs import RunFolder
from fedrec.storage import read_arrays


def _frame(shard: Shard, rows: Rows, catalogue: Catalogue) -> pd.DataFrame:
    items = np.array(catalogue.ids, object)[rows.items]
    outside = np.flatnonzero(rows.items < 0)
    items[outside] = [f"(outside the catalogue {n})" for n in range(len(outside))]
    users = np.array(shard.users, object)[rows.owners]
    return pd.DataFrame({"user": users, "item": items, "rating": rows.values})


def data_of(run: RunFolder, members: list[RunFolder]) -> dict[str, object]:
    """The settings dataset, test, items and scale that hold just these clients' ratings."""
    catalogue = Catalogue.load(run.public() / "catalogue.json")
    shards = [Shard.from_arrays(read_arrays(member.path / "ratings.npz")) for member in members]
    test = pd.concat([_frame(shard, shard.test, catalogue) for shard in shards])
    items = {
        "item": catalogue.ids,
        "title": catalogue.titles,
        "genres": map("|".join, catalogue.genres),
    }
    low, high = shards[0].scale
    return {
        "dataset": pd.concat([_frame(shard, shard.train, catalogue) for shard in shards]),
        "items": pd.DataFrame({name: list(column) for name, column in items.items()}),
        "scale": f"{low!r},{high!r}" if low < high else None,
    } | ({"test": test} if len(test) else {"test_size": 0})


def method_of(run: RunFolder) -> dict[str, object]:
    """The run's settings that say how to train, for one client."""
    names = (
        "seed split_seed rounds strategy model engine factors learning_rate decay penalty "
        "local_epochs epsilon delta"
    )
    return run.settings().model_dump(include=set(names.split())) | {"clients": 1}
