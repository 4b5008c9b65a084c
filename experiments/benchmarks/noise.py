"""What members gain by joining under noise. `--dataset` is a folder that holds the data sets.

`sets=online-retail,ml-1m,xmarket` chooses among them, `draws=5` is the number of noised runs, and
`cut=0` seeds which users each member gets and which rows are held out.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.benchmarks.harness import Given, frame, trained
from experiments.benchmarks.members import LARGEST_YOUNG, Members, read_members
from fedrec.cli.tables import Table, number
from fedrec.data.dataset import read_dataset
from fedrec.serving.recommender import Recommender
from fedrec.settings import FileOptions

AT, YOUNG_MEMBERS, HELD_DAYS, HELD_SHARE = 10, 5, 60, 0.2
PENALTIES = (2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)
GAINS = 1 / np.log2(np.arange(AT) + 2)


class Cut(NamedTuple):
    members: Members
    young: list[str]
    sold: dict[str, pd.Series]  # each member's assortment


def _by_user(rows: pd.DataFrame, young_users: int, seed: int) -> Cut:
    """Five young members, and two large ones with the other users. All sell the same items."""
    users = np.random.default_rng(seed).permutation(sorted(set(rows.user[~rows.held])))
    first = YOUNG_MEMBERS * young_users
    parts = {f"young{n}": part for n, part in enumerate(np.split(users[:first], YOUNG_MEMBERS))}
    young = list(parts)
    parts |= {f"large{n}": part for n, part in enumerate(np.array_split(users[first:], 2))}
    members = {name: rows[rows.user.isin(part)] for name, part in parts.items()}
    return Cut(members, young, dict.fromkeys(members, rows.item[~rows.held]))


def _shop(folder: Path, seed: int) -> Iterator[Cut]:
    """Held out are the items that a customer first buys in the last 60 days."""
    lines = pd.read_csv(folder / "invoices.csv", dtype={"CustomerID": str, "StockCode": str})
    lines = lines[lines.CustomerID.notna() & (lines.Quantity > 0)]
    times = pd.to_datetime(lines.InvoiceDate)
    rows = pd.DataFrame({"user": lines.CustomerID, "item": lines.StockCode, "time": times})
    rows = rows.assign(held=times > times.max() - pd.Timedelta(days=HELD_DAYS)).sort_values(
        "time", kind="stable"
    )
    yield _by_user(rows[~(rows.held & rows.duplicated(["user", "item"]))], 170, seed)


def _films(folder: Path, seed: int) -> Iterator[Cut]:
    """Each rating is an event, and a fifth of them is held out at random."""
    rows = frame(read_dataset(str(folder), FileOptions()))[["user", "item"]]
    held = np.random.default_rng(seed).random(len(rows)) < HELD_SHARE
    yield _by_user(rows.assign(held=held), 200, seed)


def _markets(folder: Path, seed: int) -> Iterator[Cut]:
    """As in `young_members`: each of the largest in turn keeps a tenth of its customers."""
    data = read_members(str(folder))
    for name in sorted(data, key=lambda name: -len(data[name]))[:LARGEST_YOUNG]:
        tenth = len(users := data[name].user.unique()) // 10
        kept = data[name].user.isin(users[seed % 10 * tenth :][:tenth])
        sold = {n: own.item if n == name else own.item[~own.held] for n, own in data.items()}
        yield Cut(data | {name: data[name][kept]}, [name], sold)


SETS = {"online-retail": _shop, "ml-1m": _films, "xmarket": _markets}


def _ndcg(users: np.ndarray, items: np.ndarray, places: np.ndarray, rows: pd.DataFrame) -> float:
    wanted = rows[rows.held]
    hits = wanted.merge(pd.DataFrame({"user": users, "item": items, "gain": GAINS[places]}))
    sizes = wanted.groupby("user").size()
    found = hits.groupby("user").gain.sum().reindex(sizes.index, fill_value=0)
    return float((found / GAINS.cumsum()[np.minimum(sizes, AT) - 1]).mean())


def _baselines(rows: pd.DataFrame) -> tuple[float, float]:
    """NDCG@10 of the member's best sellers, and of EASE on its rows at the penalty that is best on
    the held-out rows, or the former if that is better. It shares no code with the product."""
    train = rows[~rows.held]
    (users, user_ids), (items, item_ids) = map(pd.factorize, (train.user, train.item))
    seen = np.zeros((len(user_ids), len(item_ids)))
    seen[users, items] = 1
    sales = seen.sum(0)

    def ndcg(scores: np.ndarray) -> float:
        scores = np.where(seen > 0, -np.inf, scores + 1e-9 * sales)
        best = np.argpartition(-scores, np.arange(AT), axis=1)[:, :AT].ravel()
        return _ndcg(user_ids.repeat(AT), item_ids[best], np.arange(len(best)) % AT, rows)

    left, values, right = np.linalg.svd(seen, full_matrices=False)
    found = [ndcg(sales)]
    for penalty in PENALTIES:
        shrink = values**2 / (values**2 + penalty)
        found.append(ndcg((left * values * shrink) @ right / (1 - shrink @ right**2)))
    return found[0], max(found)


def _served(cut: Cut, out: Path, given: Given) -> pd.DataFrame:
    """Each member's NDCG@10, of the lists that it serves and of the ranker `alone`."""
    out.mkdir()
    for name, rows in cut.members.items():
        rows[~rows.held].drop(columns="held").to_csv(out / f"{name}.csv", index=False)
        cut.sold[name].drop_duplicates().to_csv(out / f"{name}-items.csv", index=False)
    everyone = pd.concat(cut.members.values())
    trained(
        out / "run",
        client_files=",".join(str(out / f"{name}.csv") for name in cut.members),
        client_items=",".join(str(out / f"{name}-items.csv") for name in cut.members),
        test=everyone[everyone.held].drop(columns="held"),
        **{"feedback": "events", "repeats": "no"} | given,
    )
    served = Recommender(out / "run")

    def ndcg(name: str, ranker: str | None) -> float:
        listed = [
            (each["user"], entry["item"], place)
            for each in served.recommend_all(AT, ranker=ranker, with_held_out=True, client=name)
            for place, entry in enumerate(each["items"])
        ]
        users, items, places = map(np.array, zip(*listed, strict=True))
        return _ndcg(users, items, places, cut.members[name])

    found = {name: (ndcg(name, None), ndcg(name, "alone")) for name in cut.members}
    shutil.rmtree(out)
    return pd.DataFrame(found, index=["served", "alone"]).T


def _ratios(cut: Cut, found: pd.DataFrame, ease: pd.Series) -> pd.DataFrame:
    columns = {"ease": found.served / ease, "alone": found.served / found.alone}
    return pd.DataFrame(columns).assign(young=lambda table: table.index.isin(cut.young))


def _row(title: str, draws: list[pd.DataFrame]) -> list[str]:
    """Each draw has the `_ratios` of every cut."""
    cells = [title]
    for column in ("ease", "alone"):
        means = [each[column][each.young].mean() for each in draws]
        spread = f" ± {np.std(means, ddof=1):.3f}" if len(means) > 1 else ""
        cells.append(number(float(np.mean(means)), 3) + spread)
    others = pd.concat([each.alone[~each.young] for each in draws]).dropna()
    lowest = (others.groupby(level=0).mean().min(), others.min())
    return cells + [number(each, 3) if len(others) else "-" for each in lowest]


def _table(name: str, cuts: list[Cut], draws: int, given: Given, scratch: Path) -> Table:
    noised = {"epsilon": 10} | given
    exact = {key: value for key, value in given.items() if key != "epsilon"}
    titles = ["best sellers", "`alone`", "exact", f"`--epsilon {noised['epsilon']}`"]
    found: list[list[pd.DataFrame]] = []
    for cut in cuts:
        own = pd.DataFrame({n: _baselines(cut.members[n]) for n in cut.young}, ["best", "ease"]).T
        runs = [_served(cut, scratch / name, each) for each in (exact, *[noised] * draws)]
        simple = [runs[0].assign(served=each).loc[cut.young] for each in (own.best, runs[0].alone)]
        found.append([_ratios(cut, each, own.ease) for each in (*simple, *runs)])
    joined = [pd.concat(each) for each in zip(*found, strict=True)]
    groups = [*([each] for each in joined[:3]), joined[3:]]
    columns = ["Young / EASE", "Young / `alone`", "Lowest other / `alone`", "In its worst run"]
    return Table(
        f"{name}: NDCG@10 as a multiple, over {draws} draws of the noise",
        ["", *columns],
        list(map(_row, titles, groups)),
    )


def noise(given: Given, scratch: Path) -> list[Table]:
    folder, names = Path(given.pop("dataset")), given.pop("sets", ",".join(SETS)).split(",")
    draws, seed = int(given.pop("draws", 5)), int(given.pop("cut", 0))
    return [
        _table(name, list(SETS[name](folder / name, seed)), draws, given, scratch) for name in names
    ]
