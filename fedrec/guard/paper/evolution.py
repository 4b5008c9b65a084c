"""The paper's variants and NSGA-II. Fitness is a row of hits, novelty and diversity."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.guard.formulas.formula import Formula, for_ranking, parse, terminals_of, text
from fedrec.guard.formulas.selection import (
    HITS,
    Lexicographic,
    Pareto,
    choices_among,
    crowded_order,
    front,
)
from fedrec.guard.formulas.variation import Variation
from fedrec.guard.paper.terminals import terminal_names
from fedrec.settings import GuardSettings

Fitness = Callable[[list[Formula]], Array]
LARGE_DATA = 500_000  # ratings; the paper has one tournament size for ML-100K and one for ML-1M
USEFUL_SHARE = 0.85  # of the best hits: NSGA-II spreads its front above this
# Starting points for NSGA-II, beside random ones. Selection decides whether they last.
SEED_FORMULAS = (
    "ease * pow(svdpp, 2)",
    "ease * svdpp / log(item_count + 4)",
    "ease * svdpp / sqrt(sqrt(item_count + 4))",
    "(ease + puresvd / 25) * svdpp",
    "item_mean * neighbour_support",
)


@dataclass
class Evolution:
    """A generation depends only on the seed, its number and the one before: it can be resumed."""

    settings: GuardSettings
    terminals: list[str]
    ratings: int
    population: list[Formula] = field(default_factory=list)
    fitness: dict[Formula, list[float]] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def generations(self) -> int:
        return self.settings.generations or {"nsga2": 30, "lex3": 50}.get(
            str(self.settings.variant), 100
        )

    @property
    def tournament(self) -> int:
        small, large = {"nsga2": (2, 2), "lex3": (20, 3)}.get(str(self.settings.variant), (2, 20))
        return self.settings.tournament or (large if self.ratings > LARGE_DATA else small)

    @property
    def cap(self) -> int:
        return self.settings.max_size or (15 if self.settings.variant == "nsga2" else 31)

    @property
    def finished(self) -> bool:
        return len(self.history) > self.generations

    def table(self, formulas: list[Formula]) -> Array:
        return np.array([self.fitness[for_ranking(formula)] for formula in formulas])

    def step(self, score: Fitness) -> None:
        size, nsga = self.settings.population, self.settings.variant == "nsga2"
        random = Random(f"{self.settings.seed}/{len(self.history)}")
        variation = Variation(self.terminals, self.cap, random)
        if not self.population:
            seeded = nsga and self.settings.start == "seeded"
            population = variation.ramped_half_and_half(size) + (
                self._seed_formulas() if seeded else []
            )
        else:
            population = (
                self._nsga_offspring(variation) if nsga else self._paper_offspring(variation)
            )
        unscored = list(
            dict.fromkeys(f for f in map(for_ranking, population) if f not in self.fitness)
        )
        if unscored:
            # Rounded, so that the order in which clients' sums were added decides nothing.
            self.fitness |= zip(unscored, score(unscored).round(6).tolist(), strict=True)
        self.population = self._nsga_survivors(population) if nsga else population
        fitness = self.table(self.population)
        used = Counter(name for formula in self.population for name in terminals_of(formula))
        self.history.append(
            {
                "best": fitness.max(0).tolist(),
                "mean": fitness.mean(0).tolist(),
                "terminals": {name: used[name] / len(fitness) for name in self.terminals},
            }
        )

    def _seed_formulas(self) -> list[Formula]:
        seeds = [parse(source, terminal_names("extended")) for source in SEED_FORMULAS]
        fitting = [
            h for h in seeds if len(h) <= self.cap and set(terminals_of(h)) <= set(self.terminals)
        ]
        return [*((name,) for name in self.terminals), *fitting]

    def _nsga_offspring(self, variation: Variation) -> list[Formula]:
        """Parents and as many new children. The population is in crowded order, best first."""
        random, ranks = variation.random, range(len(self.population))
        children: dict[Formula, Formula] = {}
        for _ in range(20 * self.settings.population):
            first, second = (
                self.population[min(random.choices(ranks, k=self.tournament))] for _ in range(2)
            )
            if random.random() < 0.3:  # terminals that died out early get another chance
                second = variation.tree(2, False, self.cap)
            child = variation.child(first, second)
            if for_ranking(child) not in self.fitness:
                children[for_ranking(child)] = child
            if len(children) == self.settings.population:
                break
        return [*self.population, *children.values()]

    def _nsga_survivors(self, formulas: list[Formula]) -> list[Formula]:
        shortest: dict[tuple[float, ...], Formula] = {}
        for formula in sorted(map(for_ranking, formulas), key=len):
            shortest.setdefault(tuple(self.fitness[formula]), formula)
        distinct = list(shortest.values())
        fitness = self.table(distinct)
        useful = min(USEFUL_SHARE, self.settings.kept_share) * fitness[:, HITS].max()
        return [distinct[n] for n in crowded_order(fitness, useful)[: self.settings.population]]

    def _paper_offspring(self, variation: Variation) -> list[Formula]:
        fitness, variant, parents = (
            self.table(self.population),
            self.settings.variant,
            self.population,
        )
        selection = (Lexicographic if variant == "lex3" else Pareto)(
            fitness[:, :1] if variant == "p" else fitness, self.tournament, variation.random
        )
        offspring = list(dict.fromkeys(parents[n] for n in selection.elite()))
        while len(offspring) < self.settings.population:
            offspring.append(
                variation.child(parents[selection.parent()], parents[selection.parent()])
            )
        return offspring

    def front(self) -> list[Formula]:
        """The last generation's non-dominated formulas, most hits first."""
        distinct = sorted(dict.fromkeys(map(for_ranking, self.population)), key=len)
        best = [distinct[n] for n in front(self.table(distinct))]
        return sorted(best, key=lambda formula: -self.fitness[formula][HITS])

    def choices(self) -> dict[str, Formula]:
        choices = choices_among(self.front(), self.fitness, self.settings.kept_share)
        if self.settings.variant == "lex3":
            # Lex3's own rule: within one deviation of the best hits is a tie, and N and D break it.
            hits = self.table(self.population)[:, HITS]
            tied = [f for f in self.front() if self.fitness[f][HITS] >= hits.max() - hits.std()]
            among = choices_among(tied, self.fitness, 0)
            choices |= {name: among[name] for name in ("most_novel", "most_diverse")}
        return choices

    def as_json(self) -> dict[str, Any]:
        return {
            "population": [text(formula) for formula in self.population],
            "fitness": {text(formula): row for formula, row in self.fitness.items()},
            "history": self.history,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.population = [parse(source, self.terminals) for source in saved["population"]]
        self.fitness = {parse(s, self.terminals): row for s, row in saved["fitness"].items()}
        self.history = saved["history"]
