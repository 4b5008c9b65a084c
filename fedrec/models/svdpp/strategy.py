"""The base of strategies that know SVD++'s weights: `bayes`, `private`, and plug-ins."""

from typing import ClassVar

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Scale
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client
from fedrec.models.svdpp.baseline import fit_baseline
from fedrec.models.svdpp.learner import SvdppLearner, with_random_factors
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.weights import Weights
from fedrec.training import strategy
from fedrec.training.learner import Learner
from fedrec.training.state import State


class Strategy(strategy.BaseStrategy):
    """A method of training SVD++ or one of its relatives.

    A subclass gives its `name`, its `Settings`, the `tasks` that it asks for, and `round`.
    `self.settings` are the run's, and `self.own` the strategy's.
    """

    trains = SvdppLearner
    first_spread: ClassVar[float] = 0.1  # standard deviation of the first item factors

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        self.item_count = len(learner.catalogue)
        self.scale = learner.scale or Scale(1, 5)

    @staticmethod
    def user_vectors(client: Client, request: Packet) -> Array:
        """For a task: each user's [factors, bias], solved under the weights in the request."""
        return solve_users(Weights(request.arrays), client.shard.stars)

    def start(self) -> State:
        biases = fit_baseline(self.federation, self.item_count, self.scale)
        return State(self.with_random_factors(biases))

    def with_random_factors(self, model: Weights) -> Weights:
        return with_random_factors(model, self.settings, self.first_spread)
