"""What the uploads of our own simulated run tell a curious server about one client.

Client 0 is the target; two more clients hold 500 users each. Some added items have a single
rater, a user of the target. The server's guesses use only what it receives.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from flwr.app import Context, Message
from sklearn.metrics import roc_auc_score

from clients.app import app
from experiments.benchmarks.harness import Given, frame, whole_dataset
from experiments.benchmarks.rivals import rivals
from experiments.simulation.driver import simulate, train_quietly
from fedrec.cli.tables import Table, number
from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays
from fedrec.compute.item_matrix import ItemMatrix
from fedrec.data.histories import DISLIKED_STARS
from fedrec.federation.packing import Packing
from fedrec.federation.protocol import ROWS, unpack
from fedrec.registry import tasks_of
from fedrec.store.run import RunFolder
from server.job import TrainingJob
from server.run_settings import FEWEST_USERS

MODES: dict[str, dict[str, Any]] = {
    "plain": {},
    "masked": {"secure": True},
    "epsilon 1": {"epsilon": 1},
    "epsilon 10": {"epsilon": 10},
}
LONE_ITEMS, GUESSED = 200, 20


class Guess(NamedTuple):
    """For each item, evidence that the target rated it, and that it did so above the mean."""

    rated: Array
    high: Array


def _uploads(files: list[Path], out: Path, mode: dict[str, Any]) -> dict[str, list[Arrays]]:
    """What the target sends unmasked in a run of one round, by task."""
    uploads: dict[str, list[Arrays]] = defaultdict(list)

    def tapped(message: Message, context: Context) -> Message:
        reply: Any = app(message, context)
        request = unpack(message.content)
        task = tasks_of("fedavg").get(request["task"])
        if context.node_config["partition-id"] == 0 and task and not mode:
            packed = unpack(reply.content).arrays
            upload = Packing.of(request).unpacked(packed, task.shapes(request))
            uploads[task.name].append(upload | {"core": request.arrays.get("core", np.zeros(0))})
        return reply  # type: ignore[no-any-return]

    given = mode | {"client_files": ",".join(map(str, files)), "test_size": 0, "rounds": 1}
    job = TrainingJob(RunFolder(out), given, export=lambda run: None)
    simulate(job, len(files), client=tapped)
    return uploads


def _guesses(name: str, uploads: dict[str, list[Arrays]], out: Path) -> dict[str, Guess]:
    model = RunFolder(out).server.read("model")
    if name != "plain":  # a masked upload is uniform, so the evidence is what the sums gave
        return {name: Guess(model["counts"], model["baseline_bias"])}
    update, change = uploads["fedavg"][0], np.zeros(len(model["counts"]))
    change[update.get("item_bias" + ROWS, slice(None))] = update["item_bias"][:, 0]
    # A dislike has no strength, so an item's row is not zero only if someone did not dislike it.
    product, wanted = uploads["lists.basis"][-1], np.zeros(len(change))
    wanted[product.get("product" + ROWS, slice(None))] = np.linalg.norm(product["product"], axis=1)
    return {
        name: Guess(uploads["counts"][0]["counts"], uploads["biases"][0]["residuals"]),
        f"{name}, one FedAvg update alone": Guess(np.abs(change), change),
        f"{name}, one low-rank upload alone": Guess(wanted, wanted - 1e-9),
    }


def _pairs_found(
    name: str,
    uploads: dict[str, list[Arrays]],
    out: Path,
    target: pd.DataFrame,
    others: pd.DataFrame,
) -> float | None:
    """Which pairs of the 300 most popular items some one user of the target wanted, as an AUC."""
    ids = pd.Index(RunFolder(out).server.catalogue().ids)
    asked = ids.get_indexer(others.item.value_counts().index[:300])

    def pairs(table: pd.DataFrame) -> Array:
        table = table[table.rating >= DISLIKED_STARS]
        wanted = (
            pd.crosstab(table.user, table.item)
            .reindex(columns=ids[asked], fill_value=0)
            .to_numpy(float)
        )
        return np.asarray(wanted.T @ wanted)

    if name == "no upload":
        evidence = pairs(others)
    elif name != "plain":  # the total holds the other clients' pairs too
        graph = ItemMatrix(RunFolder(out).server.read("graph"), len(ids))
        evidence = graph.cells(asked, asked)
    else:
        upload = uploads["lists.gram"][-1]
        table = np.zeros((len(upload["core"]) + 1,) * 2)
        table[np.tril_indices(len(upload["core"]))] = upload["products"]
        places = pair_tables.core_places(upload["core"], len(ids))[asked]
        evidence = (table + table.T)[np.ix_(places, places)]
    lower = np.tril_indices(len(asked), -1)
    truth = pairs(target)[lower] > 0
    return float(roc_auc_score(truth, evidence[lower])) if 0.001 < truth.mean() < 0.999 else None


def _outside_guess(others: pd.DataFrame, ids: pd.Index, middle: float) -> Guess:
    """What anyone could guess without the target: popularity and means at the other clients."""
    known = others.groupby("item").rating.agg(["size", "mean"]).reindex(ids)
    return Guess(known["size"].fillna(0).to_numpy(), (known["mean"] - middle).fillna(0).to_numpy())


def _bought_too(rival: RunFolder, bought: dict[str, set[str]], by_graph: bool) -> float:
    """How many of the 20 items that go best with a lone buyer's item that buyer has, on average."""
    catalogue, graph = rival.public().catalogue(), rival.public().read("graph")
    matrix, found = ItemMatrix(graph, len(catalogue)), []
    for item, truth in bought.items():
        row = np.array([catalogue.rows[item]])
        scores = matrix.cells(row, np.arange(len(catalogue)))[0] * by_graph
        scores[row] = -np.inf
        best = np.lexsort((-graph["counts"], -scores))[:GUESSED]
        found.append(sum(catalogue.ids[each] in truth for each in best))
    return float(np.mean(found))


def lone_buyer(given: Given, scratch: Path) -> Table:
    """A rival member reads the item graph in its own folder, and knows the catalogue's ids."""
    rows = frame(whole_dataset(given))[["user", "item"]]
    users = np.random.default_rng(0).permutation(np.asarray(rows.user.unique(), object))
    lone = pd.DataFrame({"user": users[:20], "item": [f"lone-{n}" for n in range(20)]})
    bought = {item: set(rows.item[rows.user == user]) for user, item in lone.to_numpy()}
    rows, files = pd.concat([rows, lone]), [scratch / f"shop-{n}.csv" for n in range(3)]
    for own, path in zip(np.array_split(users[:600], 3), files, strict=True):
        rows[rows.user.isin(own)].to_csv(path, index=False)
    settings = {"client_files": ",".join(map(str, files)), "test_size": 0}
    settings |= {"secure": True, "lists": "low-rank"}  # as in a deployment with --exact
    table = []
    for name, fewest in (("--min-users 1", 1), ("--exact", FEWEST_USERS)):
        rival = train_quietly(scratch / str(fewest), settings | {"min_users": fewest}).client(1)
        table.append([name, *(number(_bought_too(rival, bought, by), 1) for by in (True, False))])
    title = f"A lone buyer's items among a rival's {GUESSED} guesses"
    return Table(title, ["Setting", "By the item graph", "By popularity"], table)


def leak(given: Given, scratch: Path) -> list[Table]:
    """The server's guesses need ratings, and a rival's need times."""
    rated = [] if whole_dataset(given).is_events else [_what_the_server_sees(given, scratch)]
    return [*rated, lone_buyer(given, scratch), rivals(given, scratch)]


def _what_the_server_sees(given: Given, scratch: Path) -> Table:
    ratings, rows = frame(whole_dataset(given)), []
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
        pairs: dict[str, float | None] = {}
        for name, mode in MODES.items():
            out = scratch / f"{size}-{name}"
            uploads = _uploads(files, out, mode)
            guesses |= _guesses(name, uploads, out)
            for row in (name, "no upload"):
                pairs[row] = _pairs_found(row, uploads, out, target, pd.concat(others))
        ids = pd.Index(RunFolder(out).server.catalogue().ids)
        real = ~ids.isin(lone.item)
        guesses = {"no upload": _outside_guess(pd.concat(others), ids, middle)} | guesses
        for name, guess in guesses.items():
            figures = [roc_auc_score(ids.isin(target.item)[real], guess.rated[real])] + [
                np.mean((guess.high[ids.get_indexer(part.item)] > 0) == (part.rating > middle))
                for part in (target, lone)
            ]
            rows.append(
                [str(size), name, *(number(value, 2) for value in [*figures, pairs.get(name)])]
            )
    columns = [
        "Users",
        "Mode",
        "Rated items (AUC)",
        "Signs right",
        "Lone raters' signs right",
        "Pairs (AUC)",
    ]
    return Table("What the server can tell about one client", columns, rows)
