"""FedAvg. It knows a model only as named arrays, so every model has the same rounds."""

import numpy as np

from fedrec import settings as run_settings
from fedrec.compute.arrays import Array, Arrays
from fedrec.errors import FedrecError
from fedrec.federation.tasks import Total
from fedrec.limits import FEWEST_MEMBERS
from fedrec.training import quantisation
from fedrec.training.sampling import sampling_of
from fedrec.training.server_optimizer import server_step
from fedrec.training.settings import FedAvgSettings
from fedrec.training.state import State
from fedrec.training.strategy import BaseStrategy


def weighted(changes: Arrays, examples: float) -> Arrays:
    """A client's upload: its changes times its number of examples, in place, and that number."""
    for change in changes.values():
        change *= np.float32(examples)
    return changes | {"examples": np.array([examples], np.float64)}


class FedAvg(BaseStrategy):
    """Federated averaging (McMahan et al. 2017), with the server optimisers of Reddi et al. 2021.

    Unlike Flower's, a client uploads its change already weighted, so that the server needs only
    the sum, which masks can protect. `FedAvgSettings` has the hyperparameters.
    """

    name = "fedavg"
    Settings = FedAvgSettings
    _measured_before = 0  # the round before which `errors` last asked all clients

    def round(self, number: int, state: State) -> Total:
        learner, sampling = self.learner, sampling_of(self.settings)
        names = learner.trained_names(state.model)

        # Send the weights. Each client trains a copy in `learner.update`, and uploads the change
        # as `weighted` gives it. The uploads are added up.
        total = self.federation.sum(
            learner.update,
            state.model.arrays,
            round=number,
            **sampling.request(number),
            **learner.round_config(number, state),
            **quantisation.request(sampling.upload_bits, self.settings, number, state, names),
        )
        if number > 1 and self._measured_before != number:
            learner.observe(number - 1, state, total["progress"])  # the error sums
        quantisation.keep_ranges(total, state)

        # Divide by the number of examples, and step. For many small clients, SVD++ weighs each by 1
        # and divides item by item. `state.memory` is the server optimiser's state.
        examples, stepped = max(float(total["examples"][0]), 1.0), {}
        for name in names:
            change = total[name] / learner.divisor(name, examples, state)
            if learner.has_gradient(name):
                change = server_step(self.own, name, change, state.memory)
            stepped[name] = state.model[name] + change.astype(np.float32, copy=False)
        state.model = state.model.updated(**stepped)
        return total

    @property
    def _leaves_clients_out(self) -> bool:
        return sampling_of(self.settings).leaves_clients_out

    def errors(self, number: int, state: State) -> Array | None:
        if not self._leaves_clients_out or number == 1:
            return None
        config = self.learner.round_config(number, state)
        total = self.federation.sum(self.learner.errors, state.model.arrays, round=number, **config)
        self.learner.observe(number - 1, state, total["progress"])
        self._measured_before = number
        return total["progress"]

    @classmethod
    def checked(cls, settings: run_settings.Settings) -> run_settings.Settings:
        if settings.secure and sampling_of(settings).count < min(FEWEST_MEMBERS, settings.clients):
            raise FedrecError("--secure needs at least three clients in a round: raise --fraction.")
        own = cls.own_settings(settings)
        if 16 < (own.upload_bits or 32) < 32:
            raise FedrecError("--upload-bits is 2 to 16, or 32.")
        return settings
