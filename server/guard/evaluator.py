"""Scoring GUARD's formulas across the federation. The server sees only sums."""

import logging
from collections.abc import Callable
from pathlib import Path

from fedrec.all_signals import signals_from
from fedrec.compute.arrays import Arrays
from fedrec.errors import FedrecError
from fedrec.guard.requests import CENSUS
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from fedrec.strategies import strategy_for
from server.federation import Aggregator
from server.training import earlier_model, train

log = logging.getLogger("fedrec")
FEWEST_CASES = 20


class FederatedEvaluator:
    """What both protocols share. `validation` is the federation less its validation rows."""

    held_out, default_stars = "sampled", 5.0

    def __init__(
        self, federation: Aggregator, settings: GuardSettings, on_step: Callable[[str], None]
    ) -> None:
        self.federation, self.settings, self.on_step = federation, settings, on_step
        self.validation, files = federation.holding_out(self.held_out), federation.run.public()
        self.catalogue = files.catalogue()
        self.signals = signals_from(self.catalogue, files.read_all(["model"]))
        self.scale = self.signals.model.scale if self.signals.model else None
        if self.scale is None and settings.relevant is not None:
            raise FedrecError("--relevant needs ratings, and this run holds events. Leave it out.")
        self.cases: dict[str, int] = {}
        self.terminals: list[str] = []
        self.sources: dict[str, str] = {}

    def stars(self, otherwise: float) -> float:
        given = self.settings.relevant
        return otherwise if given is None or not self.scale else float(self.scale.to_stars(given))

    def relevant(self, otherwise: float) -> float | None:
        """In the data's units."""
        if self.settings.relevant is not None or not self.scale:
            return self.settings.relevant
        return float(self.scale.from_stars(otherwise))

    def users_with_cases(self, federation: Aggregator, stars: float) -> int:
        return round(federation.sum(CENSUS, everyone=True, relevant=stars)["census"][1])

    def begin(self, resume: bool) -> None:
        total = self.validation.sum(CENSUS, everyone=True, relevant=self.stars(self.default_stars))
        cases, self.users = map(round, total["census"].tolist())
        if cases < FEWEST_CASES:
            raise FedrecError(
                f"Only {cases} validation row(s) are relevant, and GUARD needs {FEWEST_CASES}. "
                + (
                    "Lower --relevant, or train on more ratings."
                    if self.scale
                    else "Train on more."
                )
            )
        if not resume:
            self.tidy()

    def tidy(self) -> None:
        self.federation.clear_work("guard")

    def publish(self, name: str, arrays: Arrays) -> str:
        self.federation.publish(f"guard.{name}", arrays)
        return f"guard.{name}"

    def validation_model(self) -> dict[str, Arrays]:
        """The file "model" as it is without the validation rows. Empty if the run has none."""
        if fixed := self.federation.fixed_files():
            return {name: arrays for name, arrays in fixed.items() if name == "model"}
        strategy = strategy_for(self.validation, self.catalogue, self.scale)
        if strategy is None:
            return {}
        if not strategy.learner.sees_validation_rows:
            return {"model": self.signals.model.tables}
        self.on_step("Training again without the validation rows")
        init_from, earlier = self.federation.settings.init_from, None
        if init_from and RunFolder(Path(init_from)).has("run"):
            earlier = earlier_model(strategy.learner)
        elif init_from:
            log.warning("%s is gone, so GUARD's own model starts from scratch.", init_from)
        trained = train(strategy, self.validation, "guard.checkpoint", lambda rounds: None, earlier)
        return {"model": trained.state.model.arrays}
