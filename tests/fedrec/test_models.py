"""The contract that every model keeps, a plug-in's included."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec import Model, Recommender, register_model
from fedrec.compute.arrays import Rows
from fedrec.models.svdpp.variants import BUILT_IN
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.shares import User
from fedrec.settings import Settings
from fedrec.models.svdpp import native
from fedrec.models.svdpp.objective import Objective
from tests.support import generated_frame, metrics, random_problem, train, weights

register_model(Model("signed", ("signed",), lambda rows, deviation: deviation * rows["signed"]))
every_model = pytest.mark.parametrize("name", [*BUILT_IN, "signed"])


def test_svdpp_is_its_formula():
    model, stars = random_problem(0)
    items, ratings = stars.of(0)
    implicit = model["implicit"][items].sum(0) / np.sqrt(len(items))
    known = model.mean + model["item_bias"][:, 0] + model["item_factors"] @ implicit
    design = np.column_stack([model["item_factors"], np.ones(12)])
    ridge = np.diag([8 + 0.02 * len(items)] * 4 + [5])
    own = np.linalg.solve(
        design[items].T @ design[items] + ridge, design[items].T @ (ratings - known[items])
    )
    np.testing.assert_allclose(
        User(model, items, ratings).scores(np.arange(12)), known + design @ own, atol=1e-5
    )


@every_model
@given(seed=st.integers(0, 10**6))
def test_shares_add_up_and_the_compiled_solve_agrees(name, seed):
    model, stars = random_problem(seed, name)
    everyone = UserVectors(model, stars, solve_users(model, stars))
    for row, scores in enumerate(everyone.score_all(slice(None))):
        shares = [everyone.user(row).shares(item).sum() for item in range(12)]
        np.testing.assert_allclose(model.offsets + shares, scores, atol=1e-4)


@every_model
def test_it_trains_and_keras_gives_the_served_scores(name, ratings_file):
    from fedrec.models.svdpp import keras_graph

    run = train("run", ratings_file, model=name, rounds=3, factors=4)
    assert metrics(run)["rmse"] < 0.95 * metrics(run)["baselines"]["global_mean"]["rmse"]
    keras_graph.save(weights(run), run / "model.keras")
    served, items = Recommender(run), ["1", "2", "3"]
    loaded = keras_graph.keras.saving.load_model(run / "model.keras")
    expected = [served.explain("person-1", item)["score"] for item in items]
    np.testing.assert_allclose(
        loaded(served.keras_inputs("person-1", items))[0], expected, atol=1e-4
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_kernels_step_is_keras_gradient(name):
    from fedrec.models.svdpp.keras_engine import Trainer, make_batch, tf

    model, stars = random_problem(3, name)
    rate, users = 2e-4, np.flatnonzero(stars.lengths)
    problem = Objective(model, stars, Settings(proximal=0.7), rate)
    private = np.random.default_rng(0).normal(0, 0.4, (7, model.factors + 1)).astype(np.float32)
    private[:, :-1] *= model.variant.personal
    start = {table: values + np.float32(0.1) for table, values in objective.weights().items()}
    trainer, (inputs, batch) = Trainer(model), make_batch(problem, private, users)
    trainer.load(model, start)
    inputs = {key: tf.constant(value) for key, value in inputs.items()}
    with tf.GradientTape() as tape:
        tape.watch(inputs["user"])
        loss = sum(trainer.losses(inputs, batch))
    gradients = tape.gradient(loss, trainer.tables | {"user": inputs["user"]})
    stepped, moved = {table: values.copy() for table, values in start.items()}, private.copy()
    native.run_epoch(problem, stepped, moved, users, seed=1)
    steps = {table: start[table] - stepped[table] for table in start} | {
        "user": (private - moved)[users]
    }
    for table, gradient in gradients.items():
        expected = tf.convert_to_tensor(gradient).numpy()
        np.testing.assert_allclose(steps[table] / rate, expected, atol=0.01 * abs(expected).max())


def test_the_implicit_term_lowers_the_error(sample_run):
    plain = train("svd", "sample", model="svd", clients=5)
    assert metrics(sample_run)["rmse"] < metrics(plain)["rmse"] - 0.003


def test_twice_the_ratings_are_twice_the_row_reads(monkeypatch):
    """Counts the kernel's reads of table rows, with its Python source run uncompiled."""
    from fedrec.models.svdpp import sgd_kernel

    reads = []

    def load(table, row, width):
        reads.append(row)
        return table[row, : len(width)].copy()

    python = {n: f.py_func for n, f in vars(sgd_kernel).items() if hasattr(f, "py_func")}
    stand_ins = {
        "load": load,
        "store": lambda *_: None,
        "total": np.sum,
        "zeros": lambda w: np.zeros(len(w)),
    }
    for name, function in (python | stand_ins).items():
        monkeypatch.setattr(sgd_kernel, name, function)
    model, work = random_problem(0, items=4000)[0], []
    for count in (2000, 4000):
        problem = Objective(
            model, Rows.single(np.arange(count), np.full(count, 4)), Settings(), 1e-3
        )
        reads.clear()
        with np.errstate(over="ignore"):
            native.run_epoch(
                problem, objective.weights(), np.zeros((1, 5), np.float32), np.arange(1), 0
            )
        work.append(len(reads))
    assert work[1] == pytest.approx(2 * work[0], rel=0.01) and work[0] >= 2000


def test_lanes_do_not_depend_on_workers_and_cost_little(monkeypatch):
    """Eight lanes, on histories that overlap much: adding the lanes up would overshoot."""
    dense = generated_frame(40_000, 800, 120)
    whole = metrics(train("whole", dense, clients=1))["rmse"]
    monkeypatch.setattr(native, "LANE_RATINGS", 3900)
    found = []
    for workers in "12":
        monkeypatch.setenv("FEDREC_WORKERS", workers)
        found.append(metrics(train(workers, dense, clients=1))["rmse"])
    assert found[0] == found[1] != whole and found[0] == pytest.approx(whole, abs=0.003)
