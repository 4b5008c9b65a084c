"""Are the explanations true?"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from experiments.benchmarks.harness import trained
from experiments.report.tables import Table
from fedrec.compute.arrays import Array
from fedrec.serving.neighbours import NEAREST, by_distance, distances
from fedrec.members import Member
from fedrec.models.svdpp.weights import Weights
from fedrec.models.svdpp.shares import User
from fedrec.store.run import RunFolder
from fedrec.store.files import read_arrays

USERS, CITED = 500, 3


def faithfulness(dataset: str, scratch: Path) -> Table:
    trained(scratch, dataset=dataset)
    model, random = (
        Weights(read_arrays(scratch / "server" / "model.npz")),
        np.random.default_rng(0),
    )
    member = Member(RunFolder(scratch).client(0), model)
    everyone, held_out = member.population, member.shard.test_stars
    table = everyone.stars.matrix(model.item_count).toarray()
    asked = random.permutation(np.flatnonzero(everyone.stars.lengths > CITED))[:USERS]
    falls: dict[str, list[float]] = defaultdict(list)
    errors: dict[str, list[Array]] = defaultdict(list)
    for row, apart in zip(asked, distances(everyone.take(asked), everyone), strict=True):
        user, (items, stars) = everyone.user(row), held_out.of(row)
        scores = np.where(model.well_rated, user.scores(np.arange(model.item_count)), -np.inf)
        scores[user.items] = scores[items] = -np.inf
        top, shuffled = int(scores.argmax()), random.permutation(len(user.items))
        removals = {
            "the three cited ratings": np.argsort(-user.shares(top)),
            "the user's three favourites": shuffled[
                np.argsort(-user.stars[shuffled], kind="stable")
            ],
            "three ratings at random": shuffled,
        }
        for name, order in removals.items():
            without = User(model, user.items[order[CITED:]], user.stars[order[CITED:]])
            falls[name].append(scores[top] - without.scores(np.array([top]))[0])
        others = by_distance(apart, row)[1:]
        groups = {"nearest": others[:NEAREST], "random": random.permutation(others)[:NEAREST]}
        given = {name: table[np.ix_(group, items)] * (items >= 0) for name, group in groups.items()}
        both = np.all([ratings.any(0) for ratings in given.values()], axis=0)
        for name, ratings in given.items():
            errors[name].append(ratings.sum(0)[both] / (ratings > 0).sum(0)[both] - stars[both])
    rows = [
        [f"Fall of the top item's score without {n}", f"{np.mean(v):.3f}"] for n, v in falls.items()
    ]
    cited, favourites = (np.mean(fallen) for fallen in list(falls.values())[:2])
    rows.append(["The first over the second", f"{cited / favourites:.2f}"])
    for name, parts in errors.items():
        rmse = np.sqrt(np.mean(np.concatenate(parts) ** 2))
        rows.append([f"RMSE of the mean real rating of {NEAREST} {name} users", f"{rmse:.3f}"])
    return Table(f"{len(asked)} users of one client", ["Measure", "Value"], rows)
