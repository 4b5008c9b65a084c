"""What the uploads of our own simulated run tell a curious server about one client.

Client 0 is the target; two more clients hold 500 users each. One item is rated by a single user
of the target. The server's guesses use only what it receives.
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flwr.app import Context, Message
from sklearn.metrics import roc_auc_score

from clients.app import app
from experiments.benchmarks.harness import frame
from experiments.driver import simulate
from experiments.tables import Table, number
from fedrec.arrays import Array
from fedrec.data.catalogue import Catalogue
from fedrec.data.federated import read_dataset
from fedrec.protocol import ROWS, deserialise
from fedrec.runs import RunFolder
from fedrec.settings import FileOptions
from server.job import TrainingJob

MODES: dict[str, dict[str, Any]] = {
    "plain": {},
    "plain, bayes": {"strategy": "bayes"},
    "secure": {"secure": True},
    "epsilon 1": {"epsilon": 1},
    "epsilon 10": {"epsilon": 10},
    "epsilon 10, secure": {"epsilon": 10, "secure": True},
}
LONE_ITEM = "lone"


def _observed(files: list[Path], out: Path, mode: dict[str, Any]) -> tuple[Array, Array]:
    """Per item, the server's evidence that the target rated it, and that it did so highly."""
    uploads: dict[str, list[dict[str, Array]]] = defaultdict(list)

    def tapped(message: Message, context: Context) -> Message:
        reply: Any = app(message, context)
        if context.node_config["partition-id"] == 0:
            asked: Any = message.content
            arrays = deserialise(
                reply.content["text"]["layout"], reply.content["arrays"]["payload"].data
            )
            uploads[json.loads(asked["text"]["facts"])["task"]].append(arrays)
        return reply  # type: ignore[no-any-return]

    given = mode | {"client_files": ",".join(map(str, files)), "test_size": 0, "rounds": 1}
    simulate(
        TrainingJob(RunFolder(out), given, export=lambda model, path: None),
        len(files),
        client=tapped,
    )
    if "secure" in mode:  # an upload is uniform, so the best evidence is what the sums gave
        model = np.load(out / "server" / "model.npz")
        return model["counts"], model["baseline_bias"]
    if "epsilon" in mode:
        return uploads["release"][1]["release"], uploads["release"][2]["release"]
    # The first round's update alone; the counts sent before it would settle the matter outright.
    name, column = ("pulls", -2) if mode else ("item_bias", 0)
    update, size = uploads["bayes" if mode else "fedavg"][0], len(uploads["counts"][0]["counts"])
    change = np.zeros(size)
    change[update.get(name + ROWS, np.arange(size))] = update[name][:, column]
    return np.abs(change), change


def leak(dataset: str, scratch: Path) -> Table:
    ratings, rows = frame(read_dataset(dataset, FileOptions())), []
    users = np.random.default_rng(0).permutation(np.asarray(ratings.user.unique(), object))
    middle = ratings.rating.mean()
    for size in (1, 10, 1000):
        lone = pd.DataFrame(
            {"user": [users[0]], "item": [LONE_ITEM], "rating": [ratings.rating.max()]}
        )
        parts = [
            ratings[ratings.user.isin(ids)]
            for ids in (users[:size], users[-1000:-500], users[-500:])
        ]
        parts[0] = pd.concat([parts[0], lone])
        files = [scratch / f"{size}-{n}.csv" for n in range(3)]
        for part, path in zip(parts, files, strict=True):
            part.to_csv(path, index=False)
        for name, mode in MODES.items():
            out = scratch / f"{size}-{name}"
            rated, high = _observed(files, out, mode)
            ids = pd.Index(Catalogue.load(out / "server" / "catalogue.json").ids)
            truth, at = ids.isin(parts[0].item), ids.get_indexer(parts[0].item)
            # What anyone could guess without the target: popularity and means at the other clients.
            outside = pd.concat(parts[1:]).groupby("item").rating.agg(["size", "mean"]).reindex(ids)
            guesses = {name: (rated, high)}
            if name == next(iter(MODES)):
                guesses = {
                    "no upload": (
                        outside["size"].fillna(0).to_numpy(),
                        outside["mean"].fillna(middle).to_numpy() - middle,
                    )
                } | guesses
            for label, (evidence, sign) in guesses.items():
                right = np.mean((sign[at] > 0) == (parts[0].rating > middle))
                outranked = np.mean(evidence[~truth] < evidence[ids.get_loc(LONE_ITEM)])
                rows.append(
                    [
                        str(size),
                        label,
                        *(number(v, 2) for v in (roc_auc_score(truth, evidence), right, outranked)),
                    ]
                )
    columns = ["Users", "Mode", "Rated items (AUC)", "Signs right", "Lone item above unrated ones"]
    return Table("What the server can tell about one client", columns, rows)
