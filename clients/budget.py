"""Which rows a noised run may use, and the guard that holds each release to that.

Nothing here reads a row, so a refusal says nothing of the data.
"""

import hashlib
import time
from collections.abc import Collection

from clients.ledger import Entry, add_entry, row_epsilon, total_epsilon
from clients.node import Node, Refusal
from clients.policy import Policy
from fedrec.compute.arrays import Arrays
from fedrec.data.split import Window
from fedrec.models.svdpp import private
from fedrec.settings import Settings

ROW_EPSILON = 25.0  # four runs at epsilon 10
RAISE_IT = 'its owner can set a bound over all runs as "max-epsilon" in node.json'


class Budget:
    def __init__(self, node: Node) -> None:
        self.ledger, self.policy = node.ledger, Policy.of_node(node)

    def _overspent(self, entries: Collection[Entry]) -> str | None:
        delta, most = self.policy.max_delta, self.policy.max_epsilon
        spent = total_epsilon(entries, delta) if most else row_epsilon(entries, delta)
        if spent <= (most or ROW_EPSILON) * (1 + 1e-6):
            return None
        start = f"it would have spent epsilon {spent:.3g} at delta {delta:g}"
        if most:
            return f"{start} over all its runs, and allows {most:g}"
        return f"{start} on some rows, and allows {ROW_EPSILON:g}; {RAISE_IT}"

    def window(self, settings: Settings, run_id: str) -> Window:
        """The most rows that all of a new run's releases fit the budget with."""
        spent = [each for each in self.ledger.entries().values() if each["run_id"] != run_id]
        ends = [] if self.policy.max_epsilon else sorted({each["until"] for each in spent})
        for since in (None, *ends):
            window = Window(since=since, until=time.time())
            planned = [
                Entry(**window, run="", run_id=run_id, noise=each.noise)
                for each in private.plan(settings)
            ]
            if not (reason := self._overspent([*spent, *planned])):
                return window
        raise Refusal(reason)

    def require_room(self, entry: Entry, made: Arrays | None) -> None:
        """For a release. One that was `made` before may be in the ledger already."""
        entries = self.ledger.entries()
        add_entry(entries, _digest(made) if made else "", entry)
        if reason := self._overspent(entries.values()):
            raise Refusal(reason)

    def charge(self, release: Arrays, entry: Entry) -> None:
        """Write a release into the ledger before it leaves."""
        with self.ledger.changing() as entries:
            add_entry(entries, _digest(release), entry)
            if reason := self._overspent(entries.values()):
                raise Refusal(reason)


def _digest(release: Arrays) -> str:
    return hashlib.sha256(release["release"].tobytes()).hexdigest()
