"""Making and changing formulas. No result is larger than the cap."""

from dataclasses import dataclass
from random import Random

from fedrec.guard.formulas.formula import ARITY, Formula, Node, arity, subtree_end

CROSSOVER, MUTATION = 0.9, 0.1
FIRST_DEPTHS = (1, 2, 3, 4)
CONSTANT_SHARE = 0.15


@dataclass(frozen=True)
class Variation:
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

    def crossover(self, first: Formula, second: Formula) -> Formula:
        start = self.random.randrange(len(first))
        end = subtree_end(first, start)
        room = self.cap - len(first) + end - start
        donors = [second[at : subtree_end(second, at)] for at in range(len(second))]
        return (
            first[:start] + self.random.choice([g for g in donors if len(g) <= room]) + first[end:]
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

    def constant_mutation(self, formula: Formula) -> Formula:
        """Scale one or two constants, and keep two digits."""
        places = [n for n, node in enumerate(formula) if not isinstance(node, str)]
        if not places:
            return self.grow_mutation(formula)
        nodes = list(formula)
        for at in self.random.choices(places, k=self.random.choice((1, 1, 2))):
            nodes[at] = float(f"{float(nodes[at]) * self.random.lognormvariate(0, 0.4):.2g}")
        return tuple(nodes)

    def grow_mutation(self, formula: Formula) -> Formula:
        """Give a subtree, often the whole, one more term. A small one changes the lists a little,
        where most random changes wreck them."""
        at = 0 if self.random.random() < 0.4 else self.random.randrange(len(formula))
        end, name = subtree_end(formula, at), self.random.choice(self.terminals)
        weight, part = float(f"{10 ** self.random.uniform(-1.3, 0.2):.2g}"), formula[at:end]
        grown: list[Formula] = [
            ("+", *part, "*", name, weight),
            ("*", *part, "pow", name, weight * self.random.choice((1, 1, -0.5))),
            ("*", *part, "+", name, weight),
            (self.random.choice("+*"), *part, name),
            ("+", *part, weight),
            ("pow", *part, round(2 ** self.random.uniform(-1.5, 1), 1)),
        ]
        new = self.random.choices(grown, (4, 4, 2, 2, 1, 1))[0]
        longer = (*formula[:at], *new, *formula[end:])
        return longer if len(longer) <= self.cap else self.shrink_mutation(formula)

    def child(self, first: Formula, second: Formula) -> Formula:
        """Without crossover or mutation this is reproduction: the first unchanged."""
        child = self.crossover(first, second) if self.random.random() < CROSSOVER else first
        if self.random.random() < MUTATION:
            child = self.random.choice((self.point_mutation, self.shrink_mutation))(child)
        return child
