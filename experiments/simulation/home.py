"""GUARD's search on one node's run, with no server and no upload."""

import secrets
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from clients.context import AtHome
from fedrec.all_signals import FILES
from fedrec.compute.arrays import Arrays
from fedrec.federation.protocol import Packet, with_empty_rows
from fedrec.federation.tasks import SumTask, Total
from fedrec.guard.stored import AT_HOME
from fedrec.store.run import RunFolder
from server.federation import Aggregator
from server.transport import Channel


class HomeAggregator(Aggregator):
    """A federation of one member, which is called directly and keeps its shared tables."""

    @classmethod
    def of(cls, run: RunFolder) -> "HomeAggregator":
        channel = Channel(cast(Any, None), run, run.record()["run_id"], 0, secrets.token_hex(8))
        return cls(channel, [0], run.settings().changed(lists="graph"), run)

    def fixed_files(self) -> dict[str, Arrays]:
        return self.run.public().read_all(FILES)

    def sum(
        self, task: SumTask, arrays: Arrays | None = None, *, everyone: bool = False,
        sample: Callable[[int], list[int]] | None = None, **config: Any,
    ) -> Total:  # fmt: skip
        request = Packet(self.channel.header | config | {"held_out": self.held_out}, arrays or {})
        upload = task.compute(AtHome(self.run, request), request)
        return Total(with_empty_rows(upload, task.shapes(request)), [0])

    def publish(self, name: str, arrays: Arrays) -> None:
        marks = {AT_HOME: np.array(True)} if name == "ranker" else {}
        self.run.public().write(name, arrays | marks)
        self.retire()

    def clear_work(self, job: str) -> None:
        self.run.public().clear_work(job)
