"""Are the explanations true?"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from experiments.benchmarks.harness import Given, trained
from fedrec.cli.tables import Table
from fedrec.compute.arrays import Array, Rows
from fedrec.models.svdpp.distances import distances
from fedrec.serving.neighbours import NEAREST, by_distance
from fedrec.serving.recommender import Recommender

USERS, CITED = 500, 3


def faithfulness(given: Given, scratch: Path) -> Table:
    trained(scratch, lists="off", **given)
    served, random = Recommender(scratch), np.random.default_rng(0)
    client, scorer = served.members.all[0].users, served.trained.signals["rating"]
    everyone, held_out = client.vectors, client.shard.test_stars
    assert everyone is not None
    table = everyone.stars.matrix(len(scorer.counts)).toarray()
    asked = random.permutation(np.flatnonzero(everyone.stars.lengths > CITED))[:USERS]
    falls: dict[str, list[float]] = defaultdict(list)
    errors: dict[str, list[Array]] = defaultdict(list)
    for row, apart in zip(asked, distances(everyone.take(asked), everyone), strict=True):
        history, (items, stars) = client.shard.histories.take(np.array([row])), held_out.of(row)
        seen = np.append(history.rows.items, items)
        top, score = scorer.best(history, 1, Rows.single(seen, seen))
        shuffled = random.permutation(len(history.rows.items))
        removals = {
            "the three cited ratings": np.argsort(-scorer.split(history, top[0]).shares[:, 0]),
            "the user's three favourites": shuffled[
                np.argsort(-history.rows.values[shuffled], kind="stable")
            ],
            "three ratings at random": shuffled,
        }
        for name, order in removals.items():
            without = scorer.users(history.where(~np.isin(np.arange(len(order)), order[:CITED])))
            falls[name].append(score[0, 0] - without.score(Rows.of_table(top))[0])
        others = by_distance(apart, row)[1:]
        groups = {"nearest": others[:NEAREST], "random": random.permutation(others)[:NEAREST]}
        theirs = {
            name: table[np.ix_(group, items)] * (items >= 0) for name, group in groups.items()
        }
        both = np.all([ratings.any(0) for ratings in theirs.values()], axis=0)
        for name, ratings in theirs.items():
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
