"""What a run shares among its members, as it was when it was opened."""

from functools import cached_property

from fedrec.data.catalogue import Scale
from fedrec.errors import FedrecError
from fedrec.guard.stored import StoredFormula
from fedrec.models.svdpp.weights import Weights
from fedrec.serving.items import ContentRegression
from fedrec.signals import signals_from
from fedrec.store.files import damaged
from fedrec.store.run import RunFolder


class Trained:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.stamp, files = run, run.stamp(), run.public()
        self.settings, self.catalogue = run.settings(), files.catalogue()
        needed = ["model"] * (self.settings.feedback != "events")
        needed += ["graph"] * (self.settings.lists != "off")
        arrays = {name: files.read(name) for name in needed} | files.read_all(["signals"])
        self.signals = signals_from(self.catalogue, arrays)
        self.model = Weights(arrays["model"]) if "model" in arrays else None
        self.scale: Scale | None = self.model.scale if self.model else None
        self.rating = self.signals["rating"] if self.model else None
        self.counts = self.signals.counts
        if len(self.catalogue) != len(self.counts):
            raise damaged(files.path / "catalogue.json", "it does not fit the model")
        self.formula = (
            StoredFormula(files.read("ranker"), self.signals) if files.has("ranker") else None
        )

    def require_ratings(self, what: str) -> Weights:
        if self.model is None:
            raise FedrecError(f"{what} needs ratings, and {self.run.path} was trained on events.")
        return self.model

    @cached_property
    def regression(self) -> ContentRegression:
        return ContentRegression(self.catalogue, self.counts)
