"""One member's rankers, by the names that `--ranker` takes."""

import shlex
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.guard.stored import StoredFormula
from fedrec.ranking.home import Home
from fedrec.registry import FROM_HOME, ranker_titles
from fedrec.signals.base import Signals
from fedrec.signals.scorer import Scorer


class Rankers:
    """`kept` reads one of the member's private files."""

    def __init__(
        self,
        signals: Signals,
        kept: Callable[[str], Arrays],
        shard: Shard,
        formula: StoredFormula | None = None,
    ) -> None:
        self.signals = signals = signals.for_member(kept)
        self.formula = formula
        self.sold: Array | None = kept("assortment").get("sold")
        self.home = home = Home(arrays, signals, self.sold) if (arrays := kept("blend")) else None
        makers: dict[str, Callable[[], Any]] = {
            n: partial(signals.__getitem__, n) for n in signals.names
        }
        if home:
            makers |= {name: partial(make, home) for name, make in FROM_HOME.items()}
        if formula:
            makers["guard"] = lambda: formula.ranker(
                signals, shard, home, self.sold, self[self.usual]
            )
        self.names = [name for name in ranker_titles() if name in makers]
        self._makers = {name: cache(makers[name]) for name in self.names}
        self.usual = next(n for n in self.names if n != "guard")  # before GUARD has a say
        self.default = "guard" if formula and formula.serves else self.usual

    def __getitem__(self, name: str) -> Scorer:
        scorer: Scorer = self._makers[name]()
        return scorer

    def chosen(self, asked: str | None, run: Path) -> str:
        if asked == "model" and self.signals.model:  # whichever was trained
            return str(self.signals.model.name)
        if asked is None or asked in self.names:
            return asked or self.default
        known = ranker_titles()
        cause = f"has no ranker {asked[:100]!r}" if asked not in known else f"lacks {known[asked]}"
        remedy = {
            "guard": f"has no formula yet. Evolve one with `fedrec guard {shlex.quote(str(run))}`",
            "rating": "has no SVD++, which needs ratings",
            "model": "has no model. Train one with --model",
        }.get(asked, f"{cause}. Its rankers are {', '.join(self.names)}")
        raise FedrecError(f"This run {remedy}.")

    def formula_behind(self, name: str) -> str | None:
        """After GUARD the default list always has a formula: if none won, its own terminal."""
        if self.formula and name == "guard":
            return self.formula.text
        return name if self.formula and name == self.default else None

    def signal(self, name: str) -> Any:
        """The federation's, or else the member's own. None if there is neither."""
        sides = (self.signals, *([self.home.own] if self.home else []))
        return next((side[name] for side in sides if side.has(name)), None)
