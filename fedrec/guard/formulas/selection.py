"""Who breeds and who survives. Fitness is a row of hits, novelty and diversity for each formula."""

from random import Random

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.guard.formulas.formula import Formula

HITS, NOVELTY, DIVERSITY = range(3)


def dominance(fitness: Array) -> Array:
    """[a, b] is true where a is nowhere worse than b, and somewhere better."""
    a, b = fitness[:, None], fitness[None]
    return np.asarray((a >= b).all(2) & (a > b).any(2))


def front(fitness: Array) -> Array:
    return np.flatnonzero(~dominance(fitness).any(0))


class Pareto:
    """The paper's P3, and on the hits alone its P."""

    def __init__(self, fitness: Array, tournament: int, random: Random) -> None:
        self.fitness, self.tournament, self.random = fitness, tournament, random
        self.beats = dominance(fitness)

    def parent(self) -> int:
        everyone = range(len(self.fitness))
        rivals = self.random.sample(everyone, min(self.tournament, len(everyone)))
        return max(
            self.random.sample(everyone, 2),
            key=lambda one: (self.beats[one, rivals].sum(), -self.beats[rivals, one].sum()),
        )

    def elite(self) -> list[int]:
        best = front(self.fitness).tolist()
        self.random.shuffle(best)
        extremes = [max(best, key=column.__getitem__) for column in self.fitness.T]
        return list(dict.fromkeys(extremes + best))[: len(self.fitness) // 2]


class Lexicographic:
    """The paper's Lex3: hits, then diversity, then novelty; within one deviation is a tie."""

    def __init__(self, fitness: Array, tournament: int, random: Random) -> None:
        self.fitness, self.tournament, self.random = fitness, tournament, random
        self.deviation = fitness.std(0)

    def better(self, one: int, other: int) -> int:
        gaps = self.fitness[one] - self.fitness[other]
        clear = [o for o in (HITS, DIVERSITY, NOVELTY) if abs(gaps[o]) > self.deviation[o]]
        return one if gaps[clear[0] if clear else HITS] >= 0 else other

    def parent(self) -> int:
        winner, *rivals = self.random.choices(range(len(self.fitness)), k=self.tournament)
        for rival in rivals:
            winner = self.better(winner, rival)
        return winner

    def elite(self) -> list[int]:
        return list(dict.fromkeys(self.fitness.argmax(0).tolist()))


def crowded_order(fitness: Array, useful_hits: float) -> list[int]:
    """NSGA-II's order: by front, and within one the loneliest first.

    As in Deb's handling of constraints, a formula with fewer than `useful_hits` comes after all
    the others. Otherwise most of the front is spent on novel lists that nobody would want.
    """
    useful = fitness[:, HITS] >= useful_hits
    beats, remaining, order = dominance(fitness), np.flatnonzero(useful), []
    while len(remaining):
        first = ~beats[np.ix_(remaining, remaining)].any(0)
        members, remaining = remaining[first], remaining[~first]
        room = np.zeros(len(members))
        for column in fitness[members].T:
            ranked = np.argsort(column, kind="stable")
            gaps = column[ranked[2:]] - column[ranked[:-2]]
            room[ranked[1:-1]] += gaps / (np.ptp(column) or 1)
            room[ranked[[0, -1]]] = np.inf
        order += members[np.argsort(-room, kind="stable")].tolist()
    rest = np.flatnonzero(~useful)
    return [*order, *rest[np.argsort(-fitness[rest, HITS], kind="stable")].tolist()]


def choices_among(
    formulas: list[Formula], fitness: dict[Formula, list[float]], keep: float
) -> dict[str, Formula]:
    """The paper's H, N and D, and the most novel and diverse that `keep` enough of the hits.

    The first of `formulas` has the most hits.
    """
    useful = [f for f in formulas if fitness[f][HITS] >= keep * fitness[formulas[0]][HITS]]

    def best(among: list[Formula], objective: int) -> Formula:
        return max(among, key=lambda formula: fitness[formula][objective])

    return {
        "hits": formulas[0],
        "novel": best(useful, NOVELTY),
        "diverse": best(useful, DIVERSITY),
        "most_novel": best(formulas, NOVELTY),
        "most_diverse": best(formulas, DIVERSITY),
    }
