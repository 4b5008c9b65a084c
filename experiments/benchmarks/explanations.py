"""Are the explanations true?"""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from experiments.benchmarks.harness import Given, fastest, trained
from fedrec.cli.tables import Table, number
from fedrec.compute.arrays import Array, Rows
from fedrec.serving.distances import distances
from fedrec.serving.members import Member
from fedrec.serving.neighbours import NEAREST
from fedrec.serving.recommender import Recommender

USERS, CITED = 500, 3


def _falls(member: Member, random: np.random.Generator) -> Table:
    """A user is solved again without some of their ratings."""
    shard, scorer = member.users.shard, member.trained.signals["rating"]
    asked = random.permutation(np.flatnonzero(shard.stars.lengths > CITED))[:USERS]
    falls: dict[str, list[float]] = defaultdict(list)
    for row in asked.tolist():
        history = shard.histories.take(np.array([row]))
        seen = np.append(history.rows.items, shard.test.of(row)[0])
        top, score = scorer.best(history, 1, Rows.single(seen, seen))
        shuffled = random.permutation(len(history.rows.items))
        favourites = shuffled[np.argsort(-history.rows.values[shuffled], kind="stable")]
        removals = {
            "the three with the largest shares": np.argsort(
                -scorer.contributions(history, top[0]).shares[:, 0]
            ),
            "the user's three favourites": favourites,
            "three at random": shuffled,
        }
        for name, order in removals.items():
            without = scorer.users(history.where(~np.isin(np.arange(len(order)), order[:CITED])))
            falls[name].append(score[0, 0] - without.score(Rows.of_table(top))[0])
    rows = [[name, f"{np.mean(each):.3f}"] for name, each in falls.items()]
    return Table("The fall of the top item's score, in stars", ["Ratings removed", "Fall"], rows)


def _neighbours_sums(member: Member, kinds: list[str], random: np.random.Generator) -> Array:
    """[at random and each kind, (neighbours who have the item, squared error, that of the mean)],
    summed over the held-out items; and last their number."""
    shard, sums = member.users.shard, np.zeros((len(kinds) + 1, 4))
    stars, held_out = shard.stars, shard.test_stars
    means = stars.user_sums(stars.values) / np.maximum(stars.lengths, 1)
    size = len(member.trained.counts) + 1  # the last column is for unknown items
    has = stars.with_values(np.ones(len(stars.items))).matrix(size)
    deviations = stars.with_values(stars.values - means[stars.owners]).matrix(size)
    asked = np.flatnonzero((stars.lengths > 0) & (held_out.lengths > 0))
    asked = random.permutation(asked)[:USERS]
    tables = [
        distances(member.trained, shard.histories.take(asked), member.users, k) for k in kinds
    ]
    tables.insert(0, random.random(tables[0].shape) + 9 * (stars.lengths == 0))
    for total, table in zip(sums, tables, strict=True):
        for row, apart in zip(asked.tolist(), table, strict=True):
            order, (items, truth) = np.argsort(apart, kind="stable"), held_out.of(row)
            nearest = order[order != row][:NEAREST]
            count, lift = (each[nearest].sum(0)[items] for each in (has, deviations))
            # One neighbour's deviation is mostly noise, so it counts for half.
            predicted = np.clip(means[row] + lift / (count + 1), 1, 5)
            errors = (np.square(each - truth).sum() for each in (predicted, means[row]))
            total += count.sum(), *errors, len(items)
    return sums


def faithfulness(given: Given, scratch: Path) -> list[Table]:
    trained(scratch, **given)
    served, random = Recommender(scratch), np.random.default_rng(0)
    rated, first = served.trained.scale is not None, served.members.largest
    kinds = ["taste", "ratings"] if rated else ["taste"]
    sums = np.sum([_neighbours_sums(member, kinds, random) for member in served.members], axis=0)
    users = first.users.shard.users[:50]
    item = first.trained.catalogue.ids[first.trained.counts.argmax()]

    def explain_all(kind: str) -> None:
        for user in users:
            served.explain(user, item, distance=kind)

    seconds = [None, *(1000 * fastest(partial(explain_all, kind)) / len(users) for kind in kinds)]
    rows = [
        [
            name,
            f"{having / count:.2f}",
            f"{having / sums[0, 0]:.2f}",
            number((squares / of_mean) ** 0.5 if rated else None, 3),
            number(time, 1),
        ]
        for name, (having, squares, of_mean, count), time in zip(
            ["at random", *kinds], sums, seconds, strict=True
        )
    ]
    columns = ["Neighbours", "Who have a held-out item", "Times random"]
    columns += ["RMSE over the mean's", "An explanation (ms)"]
    table = Table(f"The {NEAREST} nearest users at the user's own member", columns, rows)
    return [table, _falls(first, random)] if served.trained.signals.has("ratings") else [table]
