"""An evolved formula as a ranker: its scores, its shares and its reasons."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.parallel import kernel
from fedrec.data.histories import Histories
from fedrec.guard.formulas.formula import parse, terminals_of
from fedrec.guard.formulas.program import Programs, run, workspace
from fedrec.guard.terminals import Block, Terminal, formula_blocks, terminal_values
from fedrec.signals.scorer import POPULAR, Contributions, Reason, Scorer


@kernel
def _falls(
    program: Programs, own: Array, rivals: Array, scratch: Array, stack: Array
) -> tuple[Array, Array]:
    (count, items), values = own.shape, np.concatenate((own, rivals), axis=1)
    places, levels = np.empty((count + 1, items)), np.empty((count + 1, items))
    low = np.empty((count, items), np.bool_)
    for row in range(count + 1):  # the last removes nothing
        trial = values.copy()
        if row < count:
            trial[row] = np.median(rivals[row] if rivals.shape[1] else own[row])
            low[row] = own[row] < trial[row, 0]
        scores = run(program, 0, trial, scratch, stack)
        for item in range(items):
            above = np.int32(0)
            for other in scores[items:]:
                above += np.int32(other >= scores[item])
            places[row, item], levels[row, item] = above, scores[item]
    for item in range(items):
        lifts = levels[-1, item] - levels[:-1, item]
        places[:-1, item] += lifts / (3 * np.abs(lifts).max() + 1e-30) - places[-1, item]
    return places[:-1], low


class FormulaRanker(Scorer):
    def __init__(self, formula: str, terminals: Mapping[str, Terminal], default: Scorer) -> None:
        self.formula, self.default, self.counts = formula, default, default.counts
        self.tree = parse(formula, terminals)
        self.names = terminals_of(self.tree)
        self._program = Programs.of([self.tree], self.names)

    @abstractmethod
    def block(self, histories: Histories) -> Block: ...

    @abstractmethod
    def rivals(self, history: Histories) -> Array:
        """[terminals, items], of the items among which one user's list is chosen."""

    def blocks(self, users: int) -> list[Array]:
        return formula_blocks(users, len(self.counts))

    def values(self, histories: Histories, items: Array) -> Array:
        """[users, terminals, items]."""
        wanted = Rows.of_table(items[None].repeat(len(histories), 0))
        found = terminal_values(self.block(histories), self.names, wanted)
        return found.reshape(len(histories), len(self.names), len(items))

    def apply(self, values: Array) -> Array:
        """`values` has a first axis of terminals. The result has its other axes."""
        width = int(np.prod(values.shape[1:]))
        flat = np.ascontiguousarray(values, np.float32).reshape(len(values), width)
        scores = run(self._program, 0, flat, *workspace(self._program, width))
        return scores.reshape(values.shape[1:]).copy()

    def score(self, histories: Histories) -> Array:
        return self.apply(self.values(histories, np.arange(len(self.counts))).swapaxes(0, 1))

    def terminals(self, history: Histories, item: int) -> dict[str, float]:
        values = self.values(history, np.array([item]))[0, :, 0]
        return dict(zip(self.names, values.tolist(), strict=True))

    def contributions(self, history: Histories, items: Array) -> Contributions:
        """A share is the fall of the formula when that entry's part is taken out of every terminal
        that has such parts. The terminals' scales stay as they are."""
        block, values = self.block(history), self.values(history, items)[0]
        without = np.repeat(values[:, None], len(history.rows.items) + 1, axis=1)
        for row, name in enumerate(self.names):
            if (shares := block.terminals[name].shares(block, items)) is not None:
                without[row] -= np.vstack([shares, shares.sum(0)])  # the last lacks every entry
                without[row] = np.maximum(without[row], np.minimum(values[row], 0))
        scores, left = self.apply(values), self.apply(without)
        shares = scores - left[:-1]
        return Contributions(left[-1], shares, scores - left[-1] - shares.sum(0))

    def _causes(self, history: Histories, items: Array) -> tuple[Array, Array]:
        """[terminals, items]: how many places each item loses when that terminal is removed, which
        is to say that every item gets its median. The fall in score settles a tie.

        Then whether the item's value is below that median.
        """
        own, rivals = self.values(history, items)[0], self.rivals(history)
        space = workspace(self._program, len(items) + rivals.shape[1])
        return _falls(self._program, own, rivals, *space)

    def reasons(self, history: Histories, items: Array, titles: Sequence[str]) -> list[Reason]:
        """Each in the words of the terminal that raised the item most."""
        block, found = self.block(history), [Reason(POPULAR)] * len(items)
        if not self.names:
            return found
        (falls, low), pending = self._causes(history, items), set(range(len(items)))
        for causes in np.argsort(-falls, axis=0, kind="stable").tolist():
            for row in {causes[place] for place in pending}:
                terminal = block.terminals[self.names[row]]
                places = [place for place in sorted(pending) if causes[place] == row]
                words = _words(terminal, block, items[places], low[row, places], titles)
                # A terminal that has no true words for an item leaves its reason to the next.
                for place, reason in zip(places, words, strict=True):
                    if reason is not None:
                        found[place] = reason
                        pending.remove(place)
        return found


def _words(
    terminal: Terminal, block: Block, items: Array, low: Array, titles: Sequence[str]
) -> list[Reason | None]:
    low = low & (terminal.low_reason is not None)
    usual = iter(() if low.all() else terminal.reasons(block, items[~low], titles) or ())
    for_low = Reason(terminal.low_reason) if terminal.low_reason else None
    return [for_low if is_low else next(usual, None) for is_low in low.tolist()]


def for_new_items(scorer: Scorer) -> Scorer:
    """The scorer by which a cold-start item gets its place: a formula has no values for it."""
    return scorer.default if isinstance(scorer, FormulaRanker) else scorer
