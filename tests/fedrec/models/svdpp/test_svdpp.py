"""The contract that every model keeps, a plug-in's included."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec import Model, Recommender, register_model
from fedrec.all_signals import signals_from
from fedrec.compute.arrays import Rows, aligned_copy
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Histories
from fedrec.models.svdpp import native_engine, update
from fedrec.models.svdpp.objective import Objective
from fedrec.models.svdpp.solve import fold_in
from fedrec.models.svdpp.variants import BUILT_IN
from fedrec.store.keras_file import export_keras
from fedrec.store.run import RunFolder
from tests.support import generated_frame, metrics, random_problem, train, weights

register_model(Model("tilted", ("signed",), lambda rows, deviation: deviation * rows["signed"]))
every_model = pytest.mark.parametrize("name", [*BUILT_IN, "tilted"])


def direct_scores(model, items, ratings):
    """One user's scores of every item, written out from the model's definition."""
    size, variant = model.factors, model.variant
    residuals = ratings - model.mean - model["baseline_bias"][items]
    deviations = residuals - residuals.sum() / (len(items) + 5)
    known = model.mean + model["item_bias"][:, 0].astype(float)
    if variant.profile and len(items):
        added = variant.profile(
            {name: model[name][items] for name in variant.tables}, deviations[:, None]
        )
        known += model["item_factors"] @ added.sum(0) / np.sqrt(len(items))
    for item in range(len(known)) if variant.neighbours else ():
        terms = [
            deviations[list(items).index(other)] * weight + offset
            for other, weight, offset in zip(
                *(model[f"neighbour{n}"][item] for n in ("s", "_weights", "_offsets")), strict=True
            )
            if other in items
        ]
        known[item] += sum(terms) / np.sqrt(max(len(terms), 1))
    design = np.column_stack([model["item_factors"], np.ones(len(known))])
    ridge = np.diag([(8 if variant.personal else 1e9) + 0.02 * len(items)] * size + [5])
    rated = design[items]
    return known + design @ np.linalg.solve(
        rated.T @ rated + ridge, rated.T @ (ratings - known[items])
    )


def weights_of(model):
    return {name: aligned_copy(model[name]) for name in model.variant.weight_names}


@every_model
@given(seed=st.integers(0, 10**6))
def test_the_solve_and_both_forms_of_the_score_are_the_formula(name, seed):
    model, stars = random_problem(seed, name)
    users, expected = fold_in(model, stars), [direct_scores(model, *stars.of(u)) for u in range(7)]
    np.testing.assert_allclose(users.score_all(), expected, atol=1e-4)
    pairs = users.score(Rows.of_table(np.tile(np.arange(12), (7, 1))))
    np.testing.assert_allclose(pairs.reshape(7, 12), expected, atol=1e-4)


@every_model
@given(seed=st.integers(0, 10**6))
def test_a_share_is_what_removing_that_rating_does(name, seed):
    model, stars = random_problem(seed, name)
    (items, ratings), scorer = (
        stars.of(0),
        signals_from(Catalogue.empty(), {"model": model.arrays})["rating"],
    )
    user = Histories(Rows.single(items, ratings), None, model.scale)
    whole, parts = direct_scores(model, items, ratings), scorer.contributions(user, np.arange(12))
    for place, shares in enumerate(parts.shares):
        without = direct_scores(model, np.delete(items, place), np.delete(ratings, place))
        np.testing.assert_allclose(shares, whole - without, atol=2e-4)
    np.testing.assert_allclose(
        parts.baseline, direct_scores(model, items[:0], ratings[:0]), atol=1e-5
    )


@every_model
def test_it_trains_and_keras_gives_the_served_scores(name, ratings_file):
    from fedrec.models.svdpp import keras_graph

    run = train("run", ratings_file, model=name, rounds=3, factors=4, lists="off")
    assert metrics(run)["rmse"] < 0.95 * metrics(run)["baselines"]["global_mean"]["rmse"]
    (run / "model.keras").write_bytes(keras_graph.saved(weights(run)))
    served, items = Recommender(run), ["1", "2", "3"]
    loaded = keras_graph.keras.saving.load_model(run / "model.keras")
    expected = [served.explain("person-1", item)["score"] for item in items]
    np.testing.assert_allclose(
        loaded(served.keras_inputs("person-1", items))[0], expected, atol=1e-4
    )
    assert not keras_graph.is_edited(name)


def test_model_keras_holds_an_edited_formula_and_says_so(ratings_file, monkeypatch, caplog):
    # The engine first, or it would keep the edited formula for later tests.
    from fedrec.models.svdpp import keras_engine, keras_graph

    assert keras_engine.score is keras_graph.score
    run = train("run", ratings_file, rounds=1, factors=4, lists="off")
    inputs, score = Recommender(run).keras_inputs("person-1", ["1"]), keras_graph.score
    before = keras_graph.build(weights(run))(inputs)
    monkeypatch.setattr(keras_graph, "score", lambda *given: score(*given) + 0.25)
    (run / "model.keras").write_bytes(keras_graph.saved(weights(run)))
    after = keras_graph.keras.saving.load_model(run / "model.keras")(inputs)
    np.testing.assert_allclose(after - before, 0.25 * weights(run).scale.star, atol=1e-5)
    export_keras(RunFolder(run))
    assert "did not train the edited formula" in caplog.text
    edited = train("edited", ratings_file, rounds=1, factors=4, lists="off", engine="keras")
    assert "do not measure the edit" in RunFolder(edited).record()["notes"][0]


@pytest.mark.parametrize("part", ["user", "implicit", "result"])
def test_a_small_edit_of_the_formula_is_noticed(part, monkeypatch):
    from fedrec.models.svdpp import keras_graph

    score, ops = keras_graph.score, keras_graph.ops

    def edited(variant, rows, user, implicit, neighbours):
        user = ops.relu(user) if part == "user" else user
        result = score(variant, rows, user, implicit * float(part != "implicit"), neighbours)
        return ops.clip(result, -2, 2) if part == "result" else result

    monkeypatch.setattr(keras_graph, "score", edited)
    assert keras_graph.is_edited("svdpp")


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_kernels_step_is_keras_gradient(name):
    from fedrec.models.svdpp import keras_engine

    (model, stars), rate, steps = random_problem(3, name), 2e-4, []
    private = np.random.default_rng(0).normal(0, 0.4, (7, model.factors + 1)).astype(np.float32)
    private[:, :-1] *= model.variant.personal
    start = {table: values + np.float32(0.1) for table, values in weights_of(model).items()} | {
        "user": private
    }
    for engine in (native_engine, keras_engine):
        stepped = {table: aligned_copy(values) for table, values in start.items()}
        own = stepped.pop("user")
        engine.run_epoch(
            Objective(model, stars, 0.05, 0.7, rate, 2 * rate),
            stepped,
            own,
            np.flatnonzero(stars.lengths),
            1,
        )
        steps.append(
            {
                table: (start[table] - values) / rate
                for table, values in (stepped | {"user": own}).items()
            }
        )
    for table, expected in steps[1].items():
        assert expected.size == 0 or abs(expected).max() > 0.1
        np.testing.assert_allclose(
            steps[0][table], expected, atol=0.02 * abs(expected).max(initial=0)
        )


@pytest.mark.slow(8)
def test_a_plug_in_that_is_svdpp_learns_as_the_native_engine_does():
    register_model(Model("twin", ("own",), lambda rows, deviation: rows["own"]))
    native, twin = (
        metrics(train(m, "sample", model=m, rounds=10, lists="off")) for m in ("svdpp", "twin")
    )
    assert (
        twin["rmse"] == pytest.approx(native["rmse"], abs=0.002) and twin["rmse"] != native["rmse"]
    )


def test_the_implicit_term_lowers_the_error(sample_run):
    plain = train("svd", "sample", model="svd", clients=5, lists="off")
    assert metrics(sample_run)["rmse"] < metrics(plain)["rmse"] - 0.003


def test_twice_the_ratings_are_twice_the_row_reads(monkeypatch):
    """Counts the kernel's reads of table rows, with its Python source run uncompiled."""
    from fedrec.models.svdpp import score, sgd_kernel

    reads = []

    def load(table, row, width):
        reads.append(row)
        return table[row, : len(width)].copy()

    stand_ins = {
        "load": load,
        "store": lambda *_: None,
        "total": np.sum,
        "zeros": lambda w: np.zeros(len(w)),
    }
    for module in (score, sgd_kernel):
        python = {n: f.py_func for n, f in vars(module).items() if hasattr(f, "py_func")}
        for name, function in (python | stand_ins).items():
            monkeypatch.setattr(module, name, function, raising=False)
    model, work = random_problem(0, items=4000)[0], []
    for count in (2000, 4000):
        objective = Objective(
            model, Rows.single(np.arange(count), np.full(count, 4)), 0.05, 0, 1e-3, 1e-3
        )
        reads.clear()
        with np.errstate(over="ignore"):
            native_engine.run_epoch(
                objective, weights_of(model), np.zeros((1, 5), np.float32), np.arange(1), 0
            )
        work.append(len(reads))
    assert work[1] == pytest.approx(2 * work[0], rel=0.01) and work[0] >= 2000


def test_a_large_clients_groups_do_not_depend_on_workers_and_cost_little(monkeypatch):
    """Eight groups, on histories that overlap much: adding the groups up would overshoot."""
    dense = generated_frame(40_000, 800, 120)
    whole = metrics(train("whole", dense, clients=1, lists="off"))["rmse"]
    monkeypatch.setattr(update, "PARALLEL_RATINGS", 3900)
    found = []
    for workers in "12":
        monkeypatch.setenv("FEDREC_WORKERS", workers)
        found.append(metrics(train(workers, dense, clients=1, lists="off"))["rmse"])
    assert found[0] == found[1] != whole and found[0] == pytest.approx(whole, abs=0.003)
