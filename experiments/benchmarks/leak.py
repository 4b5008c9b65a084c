"""What the uploads of our own simulated run tell a curious server about one client.

Client 0 is the target; two more clients hold 500 users each. Some added items have a single
rater, a user of the target. The server's guesses use only what it receives.
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from flwr.app import Context, Message
from sklearn.metrics import roc_auc_score

from clients.app import app
from experiments.benchmarks.harness import frame
from experiments.simulation.driver import simulate
from experiments.report.tables import Table, number
from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.dataset import read_dataset
from fedrec.federation.protocol import ROWS, deserialise
from fedrec.store.run import RunFolder
from fedrec.settings import FileOptions
from server.job import TrainingJob

MODES: dict[str, dict[str, Any]] = {
    "plain": {},
    "secure": {"secure": True},
    "epsilon 1": {"epsilon": 1},
    "epsilon 10": {"epsilon": 10},
    "epsilon 10, secure": {"epsilon": 10, "secure": True},
}
LONE_ITEMS = 200


class Guess(NamedTuple):
    """For each item, evidence that the target rated it, and that it did so above the mean."""

    rated: Array
    high: Array


def _uploads(files: list[Path], out: Path, mode: dict[str, Any]) -> dict[str, list[Arrays]]:
    """What the target sends in a run of one round, by task."""
    uploads: dict[str, list[Arrays]] = defaultdict(list)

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
    job = TrainingJob(RunFolder(out), given, export=lambda model, path: None)
    simulate(job, len(files), client=tapped)
    return uploads


def _guesses(name: str, uploads: dict[str, list[Arrays]], out: Path) -> dict[str, Guess]:
    model = np.load(out / "server" / "model.npz")
    if "secure" in MODES[name]:  # an upload is uniform, so the evidence is what the sums gave
        return {name: Guess(model["counts"], model["baseline_bias"])}
    if "epsilon" in MODES[name]:
        return {name: Guess(uploads["release"][1]["release"], uploads["release"][2]["release"])}
    update, change = uploads["fedavg"][0], np.zeros(len(model["counts"]))
    change[update.get("item_bias" + ROWS, slice(None))] = update["item_bias"][:, 0]
    return {
        name: Guess(uploads["counts"][0]["counts"], uploads["biases"][0]["residuals"]),
        f"{name}, one FedAvg update alone": Guess(np.abs(change), change),
    }


def _outside_guess(others: pd.DataFrame, ids: pd.Index, middle: float) -> Guess:
    """What anyone could guess without the target: popularity and means at the other clients."""
    known = others.groupby("item").rating.agg(["size", "mean"]).reindex(ids)
    return Guess(known["size"].fillna(0).to_numpy(), (known["mean"] - middle).fillna(0).to_numpy())


def leak(dataset: str, scratch: Path) -> Table:
    ratings, rows = frame(read_dataset(dataset, FileOptions())), []
    users = np.random.default_rng(0).permutation(np.asarray(ratings.user.unique(), object))
    middle, extremes = ratings.rating.mean(), [ratings.rating.min(), ratings.rating.max()]
    others = [ratings[ratings.user.isin(ids)] for ids in (users[-1000:-500], users[-500:])]
    for size in (1, 10, 1000):
        target = ratings[ratings.user.isin(users[:size])]
        lone = pd.DataFrame(
            {
                "user": np.resize(users[:size], LONE_ITEMS),
                "item": [f"lone-{n}" for n in range(LONE_ITEMS)],
                "rating": np.repeat(extremes, LONE_ITEMS // 2),
            }
        )
        files = [scratch / f"{size}-{n}.csv" for n in range(3)]
        for part, path in zip([pd.concat([target, lone]), *others], files, strict=True):
            part.to_csv(path, index=False)
        guesses: dict[str, Guess] = {}
        for name, mode in MODES.items():
            out = scratch / f"{size}-{name}"
            guesses |= _guesses(name, _uploads(files, out, mode), out)
        ids = pd.Index(Catalogue.load(out / "server" / "catalogue.json").ids)
        real = ~ids.isin(lone.item)
        guesses = {"no upload": _outside_guess(pd.concat(others), ids, middle)} | guesses
        for name, guess in guesses.items():
            figures = [roc_auc_score(ids.isin(target.item)[real], guess.rated[real])] + [
                np.mean((guess.high[ids.get_indexer(part.item)] > 0) == (part.rating > middle))
                for part in (target, lone)
            ]
            rows.append([str(size), name, *(number(value, 2) for value in figures)])
    columns = ["Users", "Mode", "Rated items (AUC)", "Signs right", "Lone raters' signs right"]
    return Table("What the server can tell about one client", columns, rows)
