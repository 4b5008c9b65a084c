"""What a run shares among its members, as it was when it was opened, and one member's view."""

from copy import copy
from functools import cached_property

import numpy as np

from fedrec.all_signals import over_own_items, signals_from
from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Scale
from fedrec.data.odd_rows import fees
from fedrec.data.own_items import OwnData, OwnItems
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.guard.stored import StoredFormula
from fedrec.models.named import learner_of
from fedrec.serving.items import ContentRegression
from fedrec.signals.trained import TrainedSignal
from fedrec.store.files import damaged
from fedrec.store.run import RunFolder


class Trained:
    is_personal = False

    def __init__(self, run: RunFolder) -> None:
        self.run, self.stamp, files = run, run.stamp(), run.public()
        self.settings, self.catalogue = run.settings(), files.catalogue()
        needed = ["model"] if learner_of(self.settings.model).learns_from(self.settings) else []
        needed += ["graph"] if self.settings.lists != "off" else []
        arrays = {name: files.read(name) for name in needed} | files.read_all(["signals"])
        self.signals = signals_from(self.catalogue, arrays)
        self.model: TrainedSignal | None = self.signals.model
        self.scale: Scale | None = self.model.scale if self.model else None
        self.items, self.counts = OwnItems.all_of(self.catalogue), self.signals.counts
        if len(self.catalogue) != len(self.counts):
            raise damaged(files.path / "catalogue.json", "it does not fit the model")
        self.formula = (
            StoredFormula(files.read("ranker"), self.signals) if files.has("ranker") else None
        )

    def for_member(self, items: OwnItems, shard: Shard, personal: Arrays) -> "Trained":
        """Over its own items, on its own scale, and with any weights that a strategy gave it."""
        own = copy(self)
        vars(own).pop("regression", None)
        own.is_personal = bool(personal)
        own.items, own.catalogue, own.scale = items, items.catalogue, shard.scale
        own.signals = over_own_items(
            self.signals.for_member(lambda name: personal if name == "personal" else {}),
            OwnData(items, shard),
        )
        own.model, own.counts = own.signals.model, own.signals.counts
        return own

    def is_like(self, other: "Trained") -> bool:
        if self is not other and (self.is_personal or other.is_personal):
            return False
        return self.scale == other.scale and np.array_equal(self.items.links, other.items.links)

    def require_ratings(self, what: str) -> Scale:
        if self.scale is None:
            raise FedrecError(f"{what} needs ratings, and {self.run.path} was trained on events.")
        return self.scale

    @cached_property
    def fees(self) -> list[int]:
        """The items that are unavailable until their member says otherwise."""
        return [] if self.scale else fees(self.catalogue)

    @cached_property
    def regression(self) -> ContentRegression:
        return ContentRegression(self.catalogue, self.counts)
