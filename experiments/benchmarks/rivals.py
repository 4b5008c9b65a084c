"""What a member of a deployment can tell of one customer of a partner, from its own folder.

Three shops share 700 customers. On a quiet day, after all their rows, one more customer of the
first shop places one order. The second shop guesses that order.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from flwr.app import Context, Message

from clients.app import app
from experiments.benchmarks.harness import Given, frame, whole_dataset
from experiments.simulation.driver import simulate
from fedrec.cli.tables import Table, number
from fedrec.compute.arrays import Array
from fedrec.deployment import credentials
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from server.job import TrainingJob

SHOPS, CUSTOMERS, VICTIMS, ORDER = 3, 700, 8, 20
QUIET_SECONDS = 7 * 86_400
MODES: dict[str, Given] = {"--exact": {"exact": True}, "the default": {}}


def _deployed(folder: Path, shops: list[pd.DataFrame], items: Path, given: Given) -> RunFolder:
    """A run of new nodes with keys and ledgers, in this process. Returns the rival's folder."""
    shutil.rmtree(folder, ignore_errors=True)
    homes = [folder / str(shop) for shop in range(SHOPS)]
    identities = [credentials.write_node_key(home) for home in homes]
    for home, rows in zip(homes, shops, strict=True):
        credentials.write_public_keys(home / "partners", identities)
        rows.to_csv(home / "orders.csv", index=False)
    paths = {"data-path": "orders.csv", "runs-path": "runs", "key-path": "node.key"}
    consent = {"allow-exact": True} if given else {}

    def node(message: Message, context: Context) -> Any:
        home = homes[int(context.node_config["partition-id"])]
        own: Given = {key: str(home / name) for key, name in paths.items()}
        context.node_config = context.node_config | own | consent
        return app(message, context)

    settings = given | {"items": str(items), "test_size": 0}
    simulate(TrainingJob(RunFolder(folder / "run"), settings), SHOPS, client=node)
    return RunFolder(homes[1] / "runs" / "run")


def _counts(rival: RunFolder) -> Array:
    return np.asarray(rival.public().read("graph")["counts"])


def _less_own_rows(rival: RunFolder) -> Array:
    """The last period's purchases, none of which is its own; without those, partners' buyers."""
    tables = rival.public().read_all(["signals"]).get("signals", {})
    if "trending/activity" in tables:
        return np.asarray(tables["trending/activity"][:, -1])
    rows = ClientStore(rival).shard.histories.rows
    return np.asarray(_counts(rival) - rows.item_sums(None, len(_counts(rival))))


def rivals(given: Given, scratch: Path) -> Table:
    data, random = whole_dataset(given), np.random.default_rng(0)
    rows = frame(data).assign(time=data.required_times("This benchmark"))[data.values > 0]
    rows = rows[["user", "item", "time"]]
    users = random.permutation(np.asarray(rows.user.unique(), object))
    shops = [rows[rows.user.isin(own)] for own in np.array_split(users[:CUSTOMERS], SHOPS)]
    rows[["item"]].drop_duplicates().to_csv(items := scratch / "items.csv", index=False)
    others = rows[rows.user.isin(users[CUSTOMERS:])].drop_duplicates(["user", "item"])
    orders = [each.head(ORDER) for _, each in others.groupby("user") if len(each) >= ORDER]
    table = []
    for mode, settings in MODES.items():
        right = []
        without = _deployed(scratch / "without", shops, items, settings)
        yesterday, ids = _counts(without), np.array(without.public().catalogue().ids)
        for order in orders[:VICTIMS]:
            late = order.assign(time=rows.time.max() + QUIET_SECONDS)
            today = _deployed(
                scratch / "with", [pd.concat([shops[0], late]), *shops[1:]], items, settings
            )
            if not settings:  # another draw of the noise
                without = _deployed(scratch / "without", shops, items, settings)
            evidence = [_less_own_rows(run) for run in (today, without)]
            evidence += [_counts(run) - yesterday for run in (today, without)]
            guesses = (ids[np.lexsort((-yesterday, -each))[:ORDER]] for each in evidence)
            right.append([order.item.isin(guess).sum() for guess in guesses])
        table.append([mode, *(number(each, 1) for each in np.mean(right, axis=0))])
    columns = ["Less its own rows", "Without the customer", "Two runs", "Without the customer"]
    return Table(f"Of an order's {ORDER} items, how many a rival guesses", ["Run", *columns], table)
