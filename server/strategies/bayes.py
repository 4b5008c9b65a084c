"""Variational Bayes: clients send sums over users, so who holds which user does not matter."""

import numpy as np

from fedrec.arrays import Array
from fedrec.model.shared import SharedModel
from fedrec.training import bayes
from server.federation import Total
from server.strategies.base import State, Strategy

FIRST_SPREAD = 0.1
# Converged: the training error has moved by less than this, in stars, for a few rounds running.
TOLERANCE = 1e-4
CALM_ROUNDS = 5


class Bayes(Strategy):
    def start(self) -> State:
        model = self.with_random_factors(self.baseline(), FIRST_SPREAD)
        return State(bayes.with_first_priors(model), {"errors": np.zeros(0)})

    def warm(self, state: State, earlier: SharedModel, rows: Array) -> None:
        super().warm(state, earlier, rows)
        state.model = bayes.with_first_priors(state.model)
        if earlier.is_bayesian:
            priors = ("prior_precision", "item_precision", "noise_precision")
            moments = earlier["item_moments"][rows]
            moments[rows < 0] = state.model["item_moments"][rows < 0]
            learned = {name: earlier[name] for name in priors}
            state.model = state.model.updated(item_moments=moments, **learned)

    def round(self, number: int, state: State) -> Total:
        shapes = bayes.upload_shapes(state.model) | {"progress": (4,)}
        total = self.federation.sum("bayes", self.packet(state.model.arrays), shapes)
        learn_priors = number > bayes.FIXED_PRIOR_ROUNDS or "warm" in state.memory
        state.model, memory = bayes.server_step(state.model, total.sums, state.memory, learn_priors)
        count, squares = total["progress"][:2]
        errors = np.append(state.memory["errors"], np.sqrt(squares / max(count, 1)))
        state.memory |= memory | {"errors": errors}
        return total

    def finished(self, rounds_done: int, state: State) -> bool:
        moves = np.abs(np.diff(state.memory["errors"]))[-CALM_ROUNDS:]
        converged = len(moves) == CALM_ROUNDS and bool((moves < TOLERANCE).all())
        return converged or super().finished(rounds_done, state)
