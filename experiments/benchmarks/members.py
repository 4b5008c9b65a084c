"""What each member gains by joining. `--dataset` is a folder with one file for each member.

One row of each user is held out, and only users and items are used.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.benchmarks.harness import Given, frame, trained
from fedrec.cli.tables import Table, number, percent
from fedrec.data.dataset import read_dataset
from fedrec.data.member_files import member_files
from fedrec.serving.recommender import Recommender
from fedrec.settings import FileOptions

Members = dict[str, pd.DataFrame]  # user, item, and whether the row is `held`
PENALTIES = (2, 5, 10, 20, 50, 100, 200, 500)
LARGEST_YOUNG = 4


def read_members(folder: str) -> Members:
    files, members = sorted(map(str, Path(folder).iterdir())), Members()
    for name, file in member_files(",".join(files)).items():
        rows = frame(read_dataset(file, FileOptions(feedback="events"))).drop_duplicates()
        rows = rows.assign(user=name + "/" + rows.user).sample(frac=1, random_state=0)
        members[name] = rows.assign(
            held=~rows.duplicated("user") & rows.duplicated("user", keep=False)
        )
    return members


def ease_alone(rows: pd.DataFrame) -> float:
    """NDCG@10 of EASE on these rows alone, at the penalty that is best on the held-out rows, or of
    popularity if that is better. It shares no code with the product."""
    from scipy.linalg import inv

    table = pd.crosstab(rows.user[~rows.held], rows.item[~rows.held])
    seen, held = table.to_numpy(np.float32), rows[rows.held]
    users, items = table.index.get_indexer(held.user), table.columns.get_indexer(held.item)
    gram, popularity = seen.T @ seen, seen.sum(0)

    def ndcg(scores: np.ndarray) -> float:
        scores = np.where(seen[users] > 0, -np.inf, scores + 1e-7 * popularity)
        ranks = (scores >= scores[np.arange(len(users)), items, None]).sum(1)
        return float(np.mean((items >= 0) * (ranks <= 10) / np.log2(ranks + 1)))

    found = [ndcg(popularity)]
    for penalty in PENALTIES:
        inverse = inv(
            gram + np.float32(penalty) * np.eye(len(gram), dtype=np.float32), assume_a="pos"
        )
        found.append(ndcg(seen[users] @ (inverse / -inverse.diagonal())))
    return max(found)


def _joined(
    members: Members,
    out: Path,
    given: Given,
    sold: Members | None = None,
) -> dict[str, tuple[float, int, Any]]:
    """For each member: the NDCG@10 of its served lists, how many listed items it does not sell, and
    its entry of `gains`."""
    out.mkdir(parents=True)
    settings = {key: value for key, value in given.items() if key != "dataset"}
    for name, rows in members.items():
        rows.loc[~rows.held, ["user", "item"]].to_csv(out / f"{name}.csv", index=False)
        (sold or members)[name][["item"]].drop_duplicates().to_csv(
            out / f"{name}-items.csv", index=False
        )
    settings["client_files"] = ",".join(str(out / f"{name}.csv") for name in members)
    if sold:
        settings["client_items"] = ",".join(str(out / f"{name}-items.csv") for name in members)
    everyone = pd.concat(members.values())
    trained(out / "run", test=everyone.loc[everyone.held, ["user", "item"]], **settings)
    served, found = Recommender(out / "run"), {}
    for (name, rows), gain in zip(members.items(), served.gains()["clients"], strict=True):
        lists = served.recommend_all(with_held_out=True, client=name)
        listed = pd.DataFrame(
            [
                (each["user"], entry["item"], place)
                for each in lists
                for place, entry in enumerate(each["items"])
            ],
            columns=["user", "item", "place"],
        )
        hits = rows[rows.held].merge(listed, on=["user", "item"])
        unsold = int((~listed.item.isin((sold or members)[name].item)).sum())
        found[name] = float((1 / np.log2(hits.place + 2)).sum() / rows.held.sum()), unsold, gain
    return found


def _ratios(
    name: str, joined: dict[str, tuple[float, int, Any]], alone: dict[str, float]
) -> list[str]:
    ratios = {member: joined[member][0] / alone[member] for member in alone if member in joined}
    cells = [number(ratios.get(member), 3) for member in alone]
    return [
        name,
        *cells,
        number(float(np.mean(list(ratios.values()))), 3),
        str(sum(each[1] for each in joined.values())),
    ]


def members(given: Given, scratch: Path) -> Table:
    data = read_members(given["dataset"])
    alone = {name: ease_alone(rows) for name, rows in data.items()}
    cases: dict[str, Given] = {
        "defaults": {},
        "--lists low-rank": {"lists": "low-rank"},
        "--min-users 5": {"min_users": 5},
        "--epsilon 10": {"epsilon": 10},
    }
    found = {
        name: _joined(data, scratch / str(n), given | own)
        for n, (name, own) in enumerate(cases.items())
    }
    rows = [["EASE alone, NDCG@10", *(number(each, 3) for each in alone.values()), "-", "-"]]
    rows += [_ratios(name, joined, alone) for name, joined in found.items()]
    gains = [each[2] for each in found["defaults"].values()]
    own = {name: (gain["alone"], 0, None) for name, gain in zip(data, gains, strict=True)}
    rows.append(_ratios("the ranker `alone`", own, alone))
    rows.append(
        [
            "`gains`",
            *(" to ".join(map(percent, g["interval"] or [None])) for g in gains),
            "-",
            "-",
        ]
    )
    return Table(
        "NDCG@10, as a multiple of EASE alone", ["", *data, "Mean", "Unsold items listed"], rows
    )


def young_members(given: Given, scratch: Path) -> Table:
    """Each of `young=a,b` in turn keeps a tenth of its customers, and its whole assortment."""
    data, rows = read_members(given["dataset"]), []
    largest = sorted(data, key=lambda name: -len(data[name]))[:LARGEST_YOUNG]
    for name in given.pop("young").split(",") if "young" in given else largest:
        users = data[name].user.unique()
        cut = data | {name: data[name][data[name].user.isin(users[: len(users) // 10])]}
        sold = {n: own if n == name else own[~own.held] for n, own in data.items()}
        (ndcg, _, gain), alone = (
            _joined(cut, scratch / name, given, sold)[name],
            ease_alone(cut[name]),
        )
        rows.append(
            [
                name,
                *(number(each, 3) for each in (alone, ndcg, ndcg / alone)),
                f"{gain['gain']:+.1%}",
            ]
        )
    rows.append(["Mean", "", "", number(float(np.mean([float(row[3]) for row in rows])), 3), ""])
    return Table(
        "With a tenth of its customers",
        ["Member", "EASE alone", "Joined", "Ratio", "`gains`"],
        rows,
    )


def bad_partners(given: Given, scratch: Path) -> Table:
    data, random = read_members(given["dataset"]), np.random.default_rng(0)
    alone, everyone = (
        {name: ease_alone(rows) for name, rows in data.items()},
        pd.concat(data.values()),
    )
    largest, items = max(data, key=lambda name: len(data[name])), everyone.item.unique()
    shuffled = data[largest].assign(
        item=data[largest].item.map(dict(zip(items, random.permutation(items), strict=True)))
    )
    noise = everyone.assign(user="noise/" + everyone.user, item=random.choice(items, len(everyone)))
    cases = {
        f"{largest}'s item ids shuffled": (largest, shuffled),
        "a partner of random rows, as large as all": (
            "noise",
            noise.drop_duplicates(["user", "item"]),
        ),
    }
    rows = []
    for name, (bad, table) in cases.items():
        joined = _joined(data | {bad: table}, scratch / bad, given)
        rows.append(
            _ratios(name, {member: each for member, each in joined.items() if member != bad}, alone)
        )
    return Table(
        "Honest members' NDCG@10, as a multiple of EASE alone",
        ["", *data, "Mean", "Unsold items listed"],
        rows,
    )
