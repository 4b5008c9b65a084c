"""A federation of one client, called directly. Its sums are those of any number of clients."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.dataset import Simulation
from fedrec.data.shard import Shard
from fedrec.data.sources import listed_items
from fedrec.federation.protocol import Packet, with_empty_rows
from fedrec.federation.tasks import SumTask, Total
from fedrec.settings import Settings
from fedrec.strategies import resolve


@dataclass
class Direct:
    """Both the `Federation` and its `Client`, with no messages and no files."""

    settings: Settings
    shard: Shard
    catalogue: Catalogue
    index: int = 0
    files: dict[str, Arrays] = field(default_factory=dict)
    memory: dict[object, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, **given: Any) -> Self:
        dataset = Simulation(resolve({"lists": "graph"} | given | {"clients": 1})).dataset
        catalogue = listed_items(dataset.settings, False).including(
            dataset.train.item_ids, dataset.train.titles
        )
        settings = dataset.settings.changed(feedback=dataset.train.feedback)
        return cls(settings, dataset.shard(catalogue, dataset.scale), catalogue)

    def sum(
        self, task: SumTask, arrays: Arrays | None = None, *, everyone: bool = False,
        sample: Callable[[int], list[int]] | None = None, **config: Any,
    ) -> Total:  # fmt: skip
        request = Packet(config, arrays or {})
        return Total(with_empty_rows(task.compute(self, request), task.shapes(request)), [0])

    def publish(self, name: str, arrays: Arrays) -> None:
        self.files[name] = arrays
        self.memory.clear()

    def holding_out(self, rows: str) -> "Direct":
        cut = self.shard.for_validation if rows == "validation" else self.shard.for_sampled_cases
        return Direct(self.settings, cut(self.settings.data_seed), self.catalogue, files=self.files)

    def cached(self, key: str, make: Callable[[], Any]) -> Any:
        if key not in self.memory:
            self.memory[key] = make()
        return self.memory[key]

    def stored(self, key: str, make: Callable[[], Arrays]) -> Any:
        return self.cached(key, make)

    def published(self, name: str, load: Callable[[Arrays], Any]) -> Any:
        return self.cached(f"{name} {load}", lambda: load(self.files[name]))

    def evaluation(self) -> Arrays:
        return self.files["evaluation"]

    def factors_before(self, round_number: int) -> Array | None:
        return self.memory.get("factors")

    def save_factors(self, round_number: int, factors: Array) -> None:
        self.memory["factors"] = factors
