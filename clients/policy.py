"""What a node's owner demands of every upload, whatever the server asks for."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from clients.node import Node, Refusal
from fedrec.compute.arrays import Arrays
from fedrec.federation.noise import epsilon_of
from fedrec.federation.tasks import SumTask
from fedrec.settings import Options, Settings, setting
from fedrec.strategies import private

log = logging.getLogger("fedrec")


class Policy(Options):
    require_secure: bool = setting(False, "Upload nothing unmasked.")
    min_clients: int = setting(1, "Upload only into masked sums of at least this many.", ge=1)
    partner_keys: str | None = setting(
        None, "Mask only with the owners of this folder's .pub files."
    )
    no_item_pairs: bool = setting(False, "Upload no table that says which items go together.")
    max_epsilon: float | None = setting(None, "Upload only noised sums, up to this total.", gt=0)
    max_delta: float = setting(1e-5, "The delta at which that total is counted.", gt=0, lt=1)

    @classmethod
    def of_node(cls, node: Node) -> Self:
        return cls.of(
            {k: v for k, v in node.config.items() if k.replace("-", "_") in cls.model_fields}
        )

    def require_masking(self, summed_with: int) -> None:
        """`summed_with` is the fewest clients in a sum that the server could unmask: 1 if plain."""
        if summed_with == 1 and (self.require_secure or self.min_clients > 1 or self.partner_keys):
            raise Refusal("this node takes part only with secure aggregation")
        if summed_with < self.min_clients:
            raise Refusal(
                f"this node takes part only in sums of {self.min_clients} or more clients"
            )

    def check_task(self, task: SumTask, summed_with: int) -> None:
        self.require_masking(summed_with)
        if task.item_pairs and self.no_item_pairs:
            raise Refusal("this node uploads no table of item pairs; --lists low-rank needs none")
        if self.max_epsilon is not None and task not in private.RELEASES:
            raise self._too_little_noise()

    def check_run(self, node: Node, settings: Settings, run_id: str) -> None:
        """Refuse at the start what would be refused later. This is a courtesy, not the guard."""
        if settings.attack != "none" or settings.user_clients:
            raise Refusal("those settings exist in a simulation only")
        summed_with = min(settings.clients, node.clients) if settings.secure else 1
        self.require_masking(summed_with)
        if self.max_epsilon is None:
            return
        if settings.epsilon is None:
            raise self._too_little_noise()
        seen = (summed_with / settings.clients) ** 0.5
        others = [e["noise"] for e in node.home.ledger().values() if e["run_id"] != run_id]
        self._require_budget([*others, *(each.noise * seen for each in private.plan(settings))])

    def has_budget(self, node: Node, settings: Settings) -> bool:
        """If so, no reply but a noised one may depend on the node's data."""
        return node.deployed and (self.max_epsilon is not None or settings.epsilon is not None)

    @contextmanager
    def hiding_failures(self, node: Node, settings: Settings) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_budget(node, settings):
                raise
            log.error("%s (Under a privacy budget, the server is not told.)", error)

    def charge(self, node: Node, release: Arrays, entry: dict[str, Any]) -> None:
        """Write a release into the ledger before it leaves. Sending it again costs nothing more,
        unless less noise hides it this time."""
        digest = hashlib.sha256(release["release"].tobytes()).hexdigest()
        with node.home.changing_ledger() as ledger:
            ledger[digest] = min(entry, ledger.get(digest, entry), key=lambda each: each["noise"])
            self._require_budget([each["noise"] for each in ledger.values()])

    def _require_budget(self, noises: list[float]) -> None:
        if self.max_epsilon is None:
            return
        if (total := epsilon_of(noises, self.max_delta)) > self.max_epsilon * (1 + 1e-6):
            raise Refusal(
                f"it would have spent epsilon {total:.3g} at delta {self.max_delta:g} over all its "
                f"runs, and allows {self.max_epsilon:g}; unmasked, only its own noise counts"
            )

    def _too_little_noise(self) -> Refusal:
        return Refusal(f"this node takes part only with an epsilon of at most {self.max_epsilon:g}")
