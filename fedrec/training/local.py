"""One client's part of a FedAvg round."""

import numpy as np

from fedrec.arrays import Array, Arrays, Rows
from fedrec.model.family import BUILT_IN
from fedrec.model.shared import SharedModel
from fedrec.model.solve import history_vectors, solve_users
from fedrec.model.user import baseline_biases
from fedrec.training import native
from fedrec.training.problem import LocalProblem


def first_vectors(model: SharedModel, stars: Rows, trained: bool) -> Array:
    """Private [p_u, b_u] for a client that has none yet."""
    if trained:
        return np.asarray(solve_users(model, stars) - history_vectors(model, stars))
    vectors = np.zeros((stars.user_count, model.factors + 1), np.float32)
    vectors[:, -1] = baseline_biases(model, stars)
    return vectors


def local_update(problem: LocalProblem, private: Array, random: np.random.Generator) -> Arrays:
    """The change in each shared table, times the number of ratings. Trains `private` in place."""
    model, run_epoch = problem.model, native.run_epoch
    if problem.settings.engine == "keras" or model.family.name not in BUILT_IN:
        from fedrec.training import keras_engine

        run_epoch = keras_engine.run_epoch
    weights = problem.weights()
    for _ in range(problem.settings.local_epochs):
        order = random.permutation(np.flatnonzero(problem.stars.lengths))
        if len(order):
            run_epoch(problem, weights, private, order, int(random.integers(2**62)))
    with np.errstate(all="ignore"):  # a diverged update is refused by the upload check
        for name, table in weights.items():
            table -= model[name]
            table *= np.float32(len(problem.stars.items))
    return weights
