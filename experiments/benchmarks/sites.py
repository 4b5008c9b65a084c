"""Members with their own item ids, titles and scales. `--dataset` is a list of them, as a,b,c.

Each is a name or a folder with ratings and titles. A fifth of each one's ratings is held out at
random, and one of at least four stars counts as a hit.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from experiments.benchmarks.harness import Given, frame, trained
from fedrec.cli.tables import Table, number
from fedrec.data.catalogue import Scale
from fedrec.data.dataset import products_in, read_dataset
from fedrec.data.histories import LIKED_STARS
from fedrec.serving.recommender import Recommender
from fedrec.settings import FileOptions
from fedrec.store.run import RunFolder

PENALTIES = (30, 100, 300, 1000)
AT = 10


class Site(NamedTuple):
    rows: pd.DataFrame  # user, item, rating; whether it is `held` out, and whether it is `liked`
    items: pd.DataFrame  # item and title: what it offers

    def young(self) -> "Site":
        """With a tenth of its users, and all that it offered."""
        users = np.random.default_rng(0).permutation(np.asarray(self.rows.user.unique(), object))
        return Site(self.rows[self.rows.user.isin(users[: len(users) // 10])], self.items)


def read_site(dataset: str, name: str) -> Site:
    data = read_dataset(dataset, FileOptions())
    rows, products = frame(data), products_in(dataset, data, FileOptions()).only(data.item_ids)
    rows = rows.assign(
        user=f"{name}/" + rows.user,
        held=np.random.default_rng(0).random(len(rows)) < 0.2,
        liked=Scale.of_member(data.values).to_stars(data.values) >= LIKED_STARS - 1e-4,
    )
    return Site(rows, pd.DataFrame({"item": products.ids, "title": products.titles}))


def ndcg(listed: pd.DataFrame, rows: pd.DataFrame) -> float:
    """`listed` holds user, item and place."""
    wanted = rows[rows.held & rows.liked]
    gains = 1 / np.log2(np.arange(AT) + 2)
    hits = wanted.merge(listed, on=["user", "item"])
    found = pd.Series(gains[hits.place.to_numpy(int)]).groupby(hits.user.to_numpy()).sum()
    ideal = wanted.groupby("user").size().map(lambda count: gains[:count].sum())
    return float((found / ideal).reindex(ideal.index).fillna(0).mean())


def ease_alone(rows: pd.DataFrame) -> float:
    """EASE on these rows alone, with the input and the penalty that are best on the held-out rows.
    It shares no code with the product."""
    train = rows[~rows.held]
    (users, user_ids), (items, item_ids) = map(pd.factorize, (train.user, train.item))
    found = []
    for values in (1.0, train.liked, train.rating / train.rating.max()):
        table = np.zeros((len(user_ids), len(item_ids)), np.float32)
        table[users, items] = values
        # By the table's shorter side, so that a large catalogue with few users stays cheap.
        if len(user_ids) < len(item_ids):
            strengths, right = np.linalg.svd(table, full_matrices=False)[1:]
            squares = strengths**2
        else:
            squares, right = (each.T for each in eigh(table.T @ table, driver="evd"))
        left = table @ right.T
        for penalty in PENALTIES:
            shrink = squares / (squares + penalty)
            own = shrink @ np.square(right)
            scores = ((left * shrink) @ right - table * own) / (1 - own)
            scores[users, items] = -np.inf
            best = np.argpartition(-scores, np.arange(AT), axis=1)[:, :AT]
            columns = {"user": user_ids.repeat(AT), "item": item_ids[best.ravel()]}
            listed = pd.DataFrame(columns | {"place": np.tile(np.arange(AT), len(best))})
            found.append(ndcg(listed, rows))
    return max(found)


def joined(sites: dict[str, Site], out: Path, given: Given) -> dict[str, tuple[float, float]]:
    """Each site's NDCG@10 and RMSE."""
    out.mkdir()
    for name, (rows, items) in sites.items():
        rows.loc[~rows.held, ["user", "item", "rating"]].to_csv(out / f"{name}.csv", index=False)
        items.to_csv(out / f"{name}-items.csv", index=False)
    everyone = pd.concat([site.rows for site in sites.values()])
    trained(
        out / "run",
        client_files=",".join(f"{name}={out / name}.csv" for name in sites),
        client_items=",".join(f"{name}={out / name}-items.csv" for name in sites),
        test=everyone.loc[everyone.held, ["user", "item", "rating"]],
        **given,
    )
    served, found = Recommender(out / "run"), {}
    for (name, site), folder in zip(sites.items(), RunFolder(out / "run").clients(), strict=True):
        listed = [
            (each["user"], entry["item"], place)
            for each in served.recommend_all(AT, with_held_out=True, client=name)
            for place, entry in enumerate(each["items"])
        ]
        table = pd.DataFrame(listed, columns=["user", "item", "place"])
        found[name] = ndcg(table, site.rows), folder.read("metrics")["rmse"]
    return found


def _alone(out: Path) -> dict[str, tuple[float, float]]:
    gains = Recommender(out / "run").gains()["clients"]
    return {each["client"]: (each["alone"] or 0, 0) for each in gains}


def _wrong_links(run: Path, client: int, file: Path) -> Path:
    """A fifth of a member's links, each moved to another's shared item."""
    links = pd.read_csv(RunFolder(run).client(client).path / "links.csv", dtype=str)
    wrong = links.dropna(subset="shared").sample(frac=0.2, random_state=0)
    wrong.assign(shared=np.roll(wrong.shared, 1))[["item", "shared"]].to_csv(file, index=False)
    return file


def sites(given: Given, scratch: Path) -> Table:
    datasets = given.pop("dataset").split(",")
    data = {Path(each).name: read_site(each, Path(each).name) for each in datasets}
    first, largest = next(iter(data)), max(data, key=lambda name: len(data[name].rows))
    young = {name: site if name == largest else site.young() for name, site in data.items()}
    alone = {name: ease_alone(site.rows) for name, site in data.items()}
    alone_young = {name: ease_alone(young[name].rows) for name in data if name != largest}

    def ratios(
        title: str, found: dict[str, tuple[float, float]], base: dict[str, float]
    ) -> list[str]:
        each = {name: found[name][0] / base[name] for name in base}
        mean = float(np.mean(list(each.values())))
        return [title, *(number(each.get(name), 3) for name in data), number(mean, 3)]

    def errors(title: str, found: dict[str, tuple[float, float]]) -> list[str]:
        return [title, *(number(found[name][1], 4) for name in data), "-"]

    usual = joined(data, scratch / "usual", given)
    links = {"client_links": f"{first}={_wrong_links(scratch / 'usual/run', 0, scratch / 'l.csv')}"}
    rows = data[first].rows
    doubled = data | {first: data[first]._replace(rows=rows.assign(rating=2 * rows.rating))}
    table = [
        ["Tuned EASE alone, NDCG@10", *(number(each, 3) for each in alone.values()), "-"],
        ratios("Joined", usual, alone),
        ratios("The ranker `alone`", _alone(scratch / "usual"), alone),
        ratios("With a tenth of its users", joined(young, scratch / "young", given), alone_young),
        ratios("The ranker `alone` of those", _alone(scratch / "young"), alone_young),
        ratios(
            f"A fifth of {first}'s links wrong",
            joined(data, scratch / "wrong", given | links),
            alone,
        ),
        errors("RMSE", usual),
        errors(
            f"RMSE, with {first}'s ratings doubled", joined(doubled, scratch / "doubled", given)
        ),
    ]
    return Table("NDCG@10 as a multiple of EASE alone", ["", *data, "Mean"], table)
