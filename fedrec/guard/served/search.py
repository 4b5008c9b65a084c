"""The default search: genetic programming on the NDCG of the served lists.

Each generation's children are screened on a fresh sample of users, and the best of them are then
scored on all. Only that second score decides who survives.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError
from fedrec.guard.formulas.formula import Formula, for_ranking, parse, terminals_of, text
from fedrec.guard.formulas.rewriting import algebraic, pruned, rounded
from fedrec.guard.formulas.variation import Variation
from fedrec.settings import GuardSettings

# Scores formulas on the sample with this number, or with None on all users of the search.
Fitness = Callable[[list[Formula], int | None], Array]
SEED_FORMULAS = (
    "blend * rising",
    "blend * graph",
    "blend + 0.2 * content",
    "blend / pow(popularity, 0.1)",
    "graph_by_date * rising",
    "graph * trending",
    "graph + graph_recent",
    "next_item + graph_recent",
    "follows * graph",
    "graph * pow(svdpp, 2)",
    "graph / pow(popularity, 0.1)",
    "graph + 0.2 * content",
)
GENERATIONS, MAX_SIZE, TOURNAMENT = 40, 15, 4
SURVIVORS = 30
PROMOTED_SHARE = 0.2  # of a generation's children
NODE_COST = 4e-4  # of the fitness: a longer formula must earn its length
FREE_LOSS = 1e-3  # of the NDCG: a plainer formula that loses no more costs nothing
PRUNINGS = 4
CONSTANTS_FROM = 0.85  # the last part of the search only tunes constants


def seed_formulas(terminals: list[str]) -> list[Formula]:
    found = []
    for source in SEED_FORMULAS:
        try:
            found.append(for_ranking(parse(source, terminals)))
        except FedrecError:  # this data lacks one of its terminals
            continue
    return found


@dataclass
class FormulaSearch:
    """Two populations evolve apart: one from our starting formulas, one from random ones alone.

    A generation depends only on the seed, its number and the one before: it can be resumed.
    """

    settings: GuardSettings
    terminals: list[str]
    populations: dict[str, list[Formula]] = field(default_factory=dict)
    fitness: dict[Formula, float] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    screened: int = 0

    @property
    def generations(self) -> int:
        return self.settings.generations or GENERATIONS

    @property
    def cap(self) -> int:
        return self.settings.max_size or MAX_SIZE

    @property
    def finished(self) -> bool:
        return len(self.history) > self.generations

    @property
    def singles(self) -> list[Formula]:
        return [(name,) for name in self.terminals]

    @property
    def seeds(self) -> list[Formula]:
        return [f for f in seed_formulas(self.terminals) if len(f) <= self.cap]

    def merit(self, formula: Formula) -> float:
        return self.fitness[formula] * (1 - NODE_COST * len(formula))

    def best(self, start: str | None = None) -> Formula:
        chosen = [start] if start else self.populations
        return max((self.populations[name][0] for name in chosen), key=self.merit)

    def step(self, score: Fitness) -> None:
        number, size = len(self.history), self.settings.population
        starts = ("seeded", "random") if self.settings.start == "seeded" else ("random",)
        children = {start: self._children(start, number) for start in starts}
        flat = list(dict.fromkeys(child for each in children.values() for child in each))
        sampled = (
            dict(zip(flat, score(flat, number).round(6).tolist(), strict=True)) if flat else {}
        )
        self.screened += len(flat)
        for start, each in children.items():
            # Of formulas that rank alike, the shortest stands for all.
            distinct = {sampled[child]: child for child in sorted(each, key=len, reverse=True)}
            promoted = sorted(distinct, reverse=True)[: max(4, round(PROMOTED_SHARE * size))]
            children[start] = [distinct[value] for value in promoted]
        given = [] if number else self.singles + self.seeds
        pending = [*given, *(child for each in children.values() for child in each)]
        if unscored := list(dict.fromkeys(f for f in pending if f not in self.fitness)):
            # Rounded, so that the order in which clients' sums were added decides nothing.
            self.fitness |= zip(unscored, score(unscored, None).round(6).tolist(), strict=True)
        for start, each in children.items():
            everyone = [
                *self.populations.get(start, []),
                *each,
                *(given if start == "seeded" else []),
            ]
            self.populations[start] = self._survivors(everyone)
        living = self.populations[starts[0]]
        used = Counter(name for formula in living for name in terminals_of(formula))
        self.history.append(
            {
                "ndcg": self.fitness[self.best()],
                "mean_ndcg": float(np.mean([self.fitness[formula] for formula in living])),
                "formulas": [text(self.best()), *map(text, living[3::8])],
                "terminals": {name: used[name] / len(living) for name in self.terminals},
            }
        )

    def plainest(self, score: Fitness) -> Formula:
        """The best formula, simplified for as long as that costs nothing on validation rows."""
        best = self.best()
        floor = (1 - FREE_LOSS) * self.fitness[best]
        for _ in range(min(PRUNINGS, self.generations)):
            forms = [algebraic(best), *map(algebraic, pruned(best)), rounded(best)]
            if new := list(dict.fromkeys(f for f in forms if f not in self.fitness)):
                self.fitness |= zip(new, score(new, None).round(6).tolist(), strict=True)
            kept = [form for form in (best, *forms) if self.fitness[form] >= floor]
            plainer = min(kept, key=lambda f: (len(f), len(text(f)), -self.fitness[f]))
            if plainer == best:
                break
            best = plainer
        return best

    def _survivors(self, formulas: list[Formula]) -> list[Formula]:
        """Best first.

        At most three differ only in their constants, or one shape would take over.
        """
        kept, shapes, seen = [], Counter[Formula](), set()
        for formula in sorted(formulas, key=self.merit, reverse=True):
            shape = tuple(node for node in formula if isinstance(node, str))
            if self.fitness[formula] not in seen and shapes[shape] < 3:
                kept.append(formula)
                seen.add(self.fitness[formula])
                shapes[shape] += 1
        return kept[:SURVIVORS]

    def _children(self, start: str, number: int) -> list[Formula]:
        random, size = Random(f"{self.settings.seed}/{start}/{number}"), self.settings.population
        variation = Variation(self.terminals, self.cap, random)
        if not number:
            return list(map(for_ranking, variation.ramped_half_and_half(size)))
        parents, children = self.populations[start], dict[Formula, None]()

        def parent() -> Formula:
            return parents[
                min(random.choices(range(len(parents)), k=self.settings.tournament or TOURNAMENT))
            ]

        for _ in range(20 * size):
            draw = 0 if number > CONSTANTS_FROM * self.generations else random.random()
            if draw < 0.25:
                child = variation.constant_mutation(parent())
            elif draw < 0.6:
                child = variation.grow_mutation(parent())
            elif draw < 0.8:
                child = random.choice((variation.point_mutation, variation.shrink_mutation))(
                    parent()
                )
            else:
                child = variation.crossover(parent(), parent())
            if (child := for_ranking(child)) not in self.fitness:
                children[child] = None
            if len(children) == size:
                break
        return list(children)

    def as_json(self) -> dict[str, Any]:
        return {
            "populations": {
                start: list(map(text, each)) for start, each in self.populations.items()
            },
            "fitness": {text(formula): value for formula, value in self.fitness.items()},
            "history": self.history,
            "screened": self.screened,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.populations = {
            start: [parse(source, self.terminals) for source in each]
            for start, each in saved["populations"].items()
        }
        self.fitness = {parse(s, self.terminals): value for s, value in saved["fitness"].items()}
        self.history, self.screened = saved["history"], saved["screened"]
