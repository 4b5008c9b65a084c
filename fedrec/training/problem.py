"""What a local epoch minimises, whichever engine runs it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec.arrays import Array, Arrays, Rows, aligned_copy
from fedrec.model.shared import BIAS_DAMPING, SharedModel
from fedrec.model.user import deviations
from fedrec.settings import Settings

# A penalty for each rating barely restrains a user or item with few ratings. This one is paid
# once an epoch, however many there are, and keeps very sparse data from being overfitted.
FLAT_PENALTY = 2.0
TUNED_CLIENTS = 5
MOST_AVERAGED = 20  # the step grows no further, or it would be unstable


@dataclass(frozen=True)
class LocalProblem:
    model: SharedModel
    stars: Rows
    settings: Settings
    rate: float

    @property
    def item_rate(self) -> float:
        """Averaging divides a client's change to an item by the number of clients.

        Unless the step makes up for that, one client overfits and twenty barely learn.
        """
        return self.rate * (min(self.settings.clients, MOST_AVERAGED) / TUNED_CLIENTS)

    def _penalties(self, counts: Array) -> Array:
        """For each rating: the penalty on [factors, bias]."""
        share = 1 / np.maximum(counts, 1)
        both = (self.settings.penalty + FLAT_PENALTY * share, BIAS_DAMPING * share)
        return np.stack(both, axis=1).astype(np.float32)

    @cached_property
    def user_penalties(self) -> Array:
        return self._penalties(self.stars.lengths)

    @cached_property
    def item_penalties(self) -> Array:
        return self._penalties(self.model["counts"])

    @cached_property
    def deviations(self) -> Array:
        family = self.model.family
        if family.neighbours or "explicit" in family.tables:
            return deviations(self.model, self.stars)
        return self.stars.values  # never read

    def weights(self) -> Arrays:
        return {name: aligned_copy(self.model[name]) for name in self.model.family.weight_names}
