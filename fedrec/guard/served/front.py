"""Trading hits against novelty and diversity: NSGA-II on the served lists.

It starts from the best formulas of the search, each also in some forms that favour rare items.
"""

from collections.abc import Callable, Sequence
from itertools import product
from random import Random

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.guard.formulas.formula import Formula, for_ranking
from fedrec.guard.formulas.selection import HITS, crowded_order, front
from fedrec.guard.formulas.variation import Variation

# For each formula: its NDCG, its novelty and its diversity.
Fitness = Callable[[list[Formula]], Array]
POWERS = (0.05, 0.1, 0.2, 0.3, 0.45, 0.7)
OFFSETS = (3.0, 12.0, 50.0)
SIZE = 40


def evolved_front(
    starts: list[Formula], variation: Variation, score: Fitness, generations: int, useful: float
) -> dict[Formula, list[float]]:
    """The formulas that no other beats on all three measures, with those; the most hits first.

    The front is spread above the `useful` share of the best NDCG.
    """
    fitness: dict[Formula, list[float]] = {}
    population = list[Formula]()
    children = [form for each in starts for form in _novel_forms(each, variation.terminals)]
    for number in range(generations + 1):
        fitting = (each for each in map(for_ranking, children) if len(each) <= variation.cap)
        if new := list(dict.fromkeys(each for each in fitting if each not in fitness)):
            # Rounded, so that the order in which clients' sums were added decides nothing.
            fitness |= zip(new, score(new).round(6).tolist(), strict=True)
        # Of formulas that rank alike, the shortest stands for all.
        everyone = sorted([*population, *new], key=len, reverse=True)
        distinct = list({tuple(fitness[each]): each for each in everyone}.values())
        table = np.array([fitness[each] for each in distinct])
        order = crowded_order(table, useful * table[:, HITS].max())
        population = [distinct[n] for n in order[:SIZE]]
        if number < generations:
            children = [_child(population, variation, variation.random) for _ in range(2 * SIZE)]
    best = [population[n] for n in front(np.array([fitness[each] for each in population]))]
    return {each: fitness[each] for each in sorted(best, key=lambda f: -fitness[f][HITS])}


def _novel_forms(formula: Formula, terminals: Sequence[str]) -> list[Formula]:
    """A power of popularity reorders the best sellers too, which costs hits and covers nothing.
    The last forms leave those alone, and lift a rare item if a second signal speaks for it."""
    forms: list[Formula] = [("/", *formula, "pow", "popularity", power) for power in POWERS]
    seconds: list[str | float] = [1.0, *terminals]
    for second, offset in product(seconds, OFFSETS):
        forms.append(("*", *formula, "+", offset, "/", second, "popularity"))
    return [formula, *forms]


def _child(population: list[Formula], variation: Variation, random: Random) -> Formula:
    first, second = (population[min(random.choices(range(len(population)), k=2))] for _ in "ab")
    draw = random.random()
    if draw < 0.45:
        return variation.constant_mutation(first)
    return variation.grow_mutation(first) if draw < 0.8 else variation.crossover(first, second)
