"""A federation of one client, called directly: the function that sums over one's own rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.own_items import OwnData, OwnItems
from fedrec.data.shard import Shard
from fedrec.federation.protocol import Packet, with_empty_rows
from fedrec.federation.tasks import SumTask, Total
from fedrec.settings import Settings


@dataclass
class Local:
    """Both the `Federation` and its `Client`, with no messages and no files."""

    settings: Settings
    shard: Shard
    catalogue: Catalogue
    index: int = 0
    assortment: Array | None = None
    files: dict[str, Arrays] = field(default_factory=dict)
    memory: dict[object, Any] = field(default_factory=dict)
    items: OwnItems | None = None  # where `catalogue` is a member's own, and not the shared one

    @property
    def own(self) -> OwnData:
        return OwnData(self.items or OwnItems.all_of(self.catalogue), self.shard, self.assortment)

    def sum(
        self, task: SumTask, arrays: Arrays | None = None, *, everyone: bool = False,
        sample: Callable[[int], list[int]] | None = None, **config: Any,
    ) -> Total:  # fmt: skip
        request = Packet(config, arrays or {})
        return Total(with_empty_rows(task.compute(self, request), task.shapes(request)), [0])

    def publish(self, name: str, arrays: Arrays) -> None:
        self.files[name] = arrays
        self.memory.clear()

    def clear_work(self, job: str) -> None:
        self.files = {n: each for n, each in self.files.items() if not n.startswith(f"{job}.")}

    def holding_out(self, rows: str) -> "Local":
        return Local(
            self.settings,
            self.shard.holding_out(rows, self.settings.data_seed),
            self.catalogue,
            self.index,
            self.assortment,
            self.files,
        )

    def cached(self, key: str, make: Callable[[], Any]) -> Any:
        if key not in self.memory:
            self.memory[key] = make()
        return self.memory[key]

    def shared(self, key: str, make: Callable[[], Any]) -> Any:
        return self.cached(key, make)

    def stored(self, key: str, make: Callable[[], Arrays]) -> Any:
        return self.cached(key, make)

    def published(self, name: str, load: Callable[[Arrays], Any]) -> Any:
        return self.cached(f"{name} {load}", lambda: load(self.files[name]))

    def kept(self, name: str) -> Arrays:
        return self.files.get(name, {})

    def state_before(self, round_number: int, keep: int = 0) -> Arrays:
        return self.files.get("state", {})

    def save_state(self, round_number: int, arrays: Arrays) -> None:
        self.files["state"] = arrays

    def keep_state(self, round_number: int) -> None:
        self.files["private"] = self.state_before(round_number + 1)
