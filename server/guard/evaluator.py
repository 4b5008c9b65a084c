"""Scoring GUARD's formulas across the federation. The server sees only sums."""

import logging
from collections.abc import Callable
from pathlib import Path

from fedrec.compute.arrays import Arrays
from fedrec.errors import FedrecError
from fedrec.federation.protocol import Packet
from fedrec.guard.requests import CENSUS
from fedrec.models.svdpp.weights import Weights
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from fedrec.strategies import strategy_named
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
        self.validation, files = federation.holding_out(self.held_out), federation.run.server
        self.catalogue = files.catalogue()
        self.model = Weights(files.read("model")) if files.has("model") else None
        if self.model is None and settings.relevant is not None:
            raise FedrecError("--relevant needs ratings, and this run holds events. Leave it out.")
        self.cases: dict[str, int] = {}
        self.terminals: list[str] = []
        self.sources: dict[str, str] = {}

    def stars(self, otherwise: float) -> float:
        given = self.settings.relevant
        return (
            otherwise
            if given is None or not self.model
            else float(self.model.scale.to_stars(given))
        )

    def relevant(self, otherwise: float) -> float | None:
        """In the data's units."""
        if self.settings.relevant is not None or not self.model:
            return self.settings.relevant
        return float(self.model.scale.from_stars(otherwise))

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
                    if self.model
                    else "Train on more."
                )
            )
        if not resume:
            self.tidy()

    def tidy(self) -> None:
        self.federation.run.server.clear_work("guard")
        self.federation.tell("clear", Packet({"job": "guard"}))

    def publish(self, name: str, arrays: Arrays) -> str:
        self.federation.publish(f"guard.{name}", arrays)
        return f"guard.{name}"

    def retrained(self) -> Weights:
        """The run's model again, without the validation rows."""
        assert self.model
        self.on_step("Training again without the validation rows")
        settings, earlier = self.federation.settings, None
        if settings.init_from and RunFolder(Path(settings.init_from)).has("run"):
            earlier = earlier_model(settings, self.catalogue)
        elif settings.init_from:
            log.warning("%s is gone, so GUARD's own model starts from scratch.", settings.init_from)
        strategy = strategy_named(settings.strategy)(
            self.validation, self.catalogue, self.model.scale
        )
        return train(
            strategy, self.validation, "guard.checkpoint", lambda rounds: None, earlier
        ).state.model
