"""Making and changing formulas. No result is larger than the cap."""

from dataclasses import dataclass
from random import Random

from fedrec.guard.formula import ARITY, Formula, Node, arity, subtree_end

CROSSOVER, MUTATION = 0.9, 0.1
FIRST_DEPTHS = (1, 2, 3, 4)
CONSTANT_SHARE = 0.15


@dataclass(frozen=True)
class Breeder:
    terminals: list[str]
    cap: int
    random: Random

    def leaf(self) -> Node:
        if self.random.random() < CONSTANT_SHARE:
            return round(self.random.uniform(1, 5), 2)
        return self.random.choice(self.terminals)

    def tree(self, depth: int, full: bool, room: int) -> Formula:
        fitting = [operator for operator, count in ARITY.items() if count < room]
        if not depth or not fitting or (not full and self.random.random() < 0.3):
            return (self.leaf(),)
        tree: Formula = (self.random.choice(fitting),)
        for later in reversed(range(arity(tree[0]))):
            tree += self.tree(depth - 1, full, (room - len(tree)) // (later + 1))
        return tree

    def ramped_half_and_half(self, count: int) -> list[Formula]:
        return [
            self.tree(FIRST_DEPTHS[n // 2 % len(FIRST_DEPTHS)], n % 2 == 0, self.cap)
            for n in range(count)
        ]

    def crossover(self, mother: Formula, father: Formula) -> Formula:
        start = self.random.randrange(len(mother))
        end = subtree_end(mother, start)
        room = self.cap - len(mother) + end - start
        gifts = [father[at : subtree_end(father, at)] for at in range(len(father))]
        return (
            mother[:start] + self.random.choice([g for g in gifts if len(g) <= room]) + mother[end:]
        )

    def point_mutation(self, formula: Formula) -> Formula:
        at = self.random.randrange(len(formula))
        alike = [
            o for o, count in ARITY.items() if count == arity(formula[at]) and o != formula[at]
        ]
        return (
            *formula[:at],
            self.random.choice(alike) if alike else self.leaf(),
            *formula[at + 1 :],
        )

    def shrink_mutation(self, formula: Formula) -> Formula:
        at = self.random.choice([n for n, node in enumerate(formula) if arity(node)] or [0])
        return (*formula[:at], self.leaf(), *formula[subtree_end(formula, at) :])

    def child(self, mother: Formula, father: Formula) -> Formula:
        """Without crossover or mutation this is reproduction: the mother unchanged."""
        child = self.crossover(mother, father) if self.random.random() < CROSSOVER else mother
        if self.random.random() < MUTATION:
            child = self.random.choice((self.point_mutation, self.shrink_mutation))(child)
        return child
