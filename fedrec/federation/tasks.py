"""The one thing that a server asks of its clients: a sum of fixed shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.own_items import OwnData
from fedrec.data.shard import Shard
from fedrec.federation.checks import Check, tables
from fedrec.federation.protocol import Packet, Shapes
from fedrec.settings import Settings

Value = TypeVar("Value")


class Client(Protocol):
    """What a task sees of the client that runs it."""

    @property
    def index(self) -> int: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def catalogue(self) -> Catalogue: ...

    @property
    def shard(self) -> Shard:
        """Its data in the catalogue's rows, less what this request holds out. No private item
        is in it."""

    @property
    def own(self) -> OwnData:
        """The same as it is at home. Nothing of a single item may be uploaded from this."""

    @property
    def assortment(self) -> Array | None:
        """Marks the items that it may list. None: all."""

    def shared(self, key: str, make: Callable[[], Value]) -> Value:
        """Like `cached`, for what holds nothing of its own: simulated clients share one."""

    def cached(self, key: str, make: Callable[[], Value]) -> Value:
        """Kept while the process lives, until the server publishes something."""

    def stored(self, key: str, make: Callable[[], Arrays]) -> Arrays:
        """Like `cached`, and kept on disk for a node that starts a process for each message."""

    def published(self, name: str, load: Callable[[Arrays], Value]) -> Value:
        """What the server has published under this name."""

    def kept(self, name: str) -> Arrays:
        """A private file of its folder, such as what it measured. Empty if there is none."""

    def state_before(self, round_number: int, keep: int = 0) -> Arrays:
        """The private arrays that were saved in the latest earlier round; empty if none were.

        Those of much earlier rounds are deleted, but for the ones that round `keep` ended with.
        """

    def save_state(self, round_number: int, arrays: Arrays) -> None:
        """An array named "factors" or "users/..." has a row for each user."""

    def keep_state(self, round_number: int) -> None:
        """Make the arrays that this round ended with the client's file "private"."""


@dataclass(frozen=True)
class SumTask:
    """One definition for both sides.

    `shapes` sees only the request, so an upload's size says nothing about a client's data.
    `reveals` is shown to the node's owner. A task with `item_pairs` says which items go together.
    `receives` are the checks that a request must pass before `compute` sees it.
    """

    name: str
    shapes: Callable[[Packet], Shapes]
    compute: Callable[[Client, Packet], Arrays]
    reveals: str
    item_pairs: bool = False
    receives: tuple[Check, ...] = (tables,)


@dataclass
class Total:
    """The sum of a task's uploads, and who is in it."""

    sums: Arrays = field(default_factory=dict)
    members: list[int] = field(default_factory=list)
    dropped: dict[int, str] = field(default_factory=dict)
    # What each member said beside its upload. Empty under secure aggregation.
    reports: dict[int, dict[str, Any]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        return self.sums[name]


class Federation(Protocol):
    """What the server's side of an algorithm sees of the clients."""

    @property
    def settings(self) -> Settings: ...

    def sum(
        self, task: SumTask, arrays: Arrays | None = None, *, everyone: bool = False,
        sample: Callable[[int], list[int]] | None = None, **config: Any,
    ) -> Total:  # fmt: skip
        """Send `arrays` and `config`, and add up the uploads of a quorum, or of `everyone`.

        `sample` picks the clients of each attempt.
        """

    def publish(self, name: str, arrays: Arrays) -> None:
        """Give every client arrays that several later tasks need."""

    def clear_work(self, job: str) -> None:
        """Delete what was published as "JOB.NAME"."""

    def holding_out(self, rows: str) -> "Federation":
        """The same clients, with their "validation" or "sampled" training rows held out."""
