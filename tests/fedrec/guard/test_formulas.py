import gc
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.benchmarks.guard import numpy_scores
from fedrec import FedrecError
from fedrec.guard.formulas.formula import ARITY, apply, for_ranking, parse, subtree_end, text
from fedrec.guard.formulas.program import scores_of
from fedrec.guard.formulas.selection import Lexicographic, Pareto, crowded_order, front
from fedrec.guard.formulas.variation import Variation
from fedrec.guard.paper.evolution import Evolution
from fedrec.guard.served.search import FormulaSearch
from fedrec.settings import GuardSettings
from fedrec.store.files import read_arrays, write_arrays

NAMES = ["a", "b", "c"]


@given(st.integers(0, 10**6), st.integers(3, 40))
def test_every_operator_keeps_trees_valid_and_under_the_cap(seed, cap):
    variation = Variation(NAMES, cap, Random(seed))
    trees = variation.ramped_half_and_half(16)
    for first, second in zip(trees[:8], trees[8:], strict=True):
        trees += [
            variation.crossover(first, second),
            variation.point_mutation(first),
            variation.shrink_mutation(second),
            variation.grow_mutation(first),
            variation.constant_mutation(second),
        ]
    for tree in trees + [for_ranking(tree) for tree in trees]:
        assert subtree_end(tree, 0) == len(tree) <= cap and parse(text(tree), NAMES) == tree


def test_threads_can_parse_formulas_and_array_headers_at_once():
    write_arrays(Path("one.npz"), {"a": np.zeros((1, 1, 1))})

    def nested(depth):
        if depth:
            return nested(depth - 1)
        return parse(" + ".join(["a * b"] * 12), NAMES), read_arrays(Path("one.npz"))["a"].shape

    # A collection in mid-parse hands the interpreter to another thread.
    gc.callbacks.append(hand_over := lambda *_: time.sleep(1e-4))
    thresholds = gc.get_threshold()
    gc.set_threshold(20, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(nested, list(range(20)) * 50))) == 1
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(hand_over)


@pytest.mark.parametrize("variant", ["nsga2", "p", "p3", "lex3"])
def test_200_generations_keep_the_cap_and_score_each_formula_once(variant):
    scored = []

    def rewards_size(formulas):
        scored.extend(formulas)
        return np.array([[len(f), f.count("a"), f.count("b")] for f in formulas], float)

    evolution = Evolution(
        GuardSettings(variant=variant, generations=200, population=10, max_size=11), NAMES, 0
    )
    while not evolution.finished:
        evolution.step(rewards_size)
        assert max(map(len, evolution.population)) <= 11
    best = [generation["best"][0] for generation in evolution.history]
    assert len(scored) == len(set(scored)) and best == sorted(best) and best[-1] == 11


@pytest.mark.parametrize("operator", ARITY)
def test_each_compiled_operator_is_its_definition_and_finite(operator):
    edges = np.array([0, 1e-20, 1e-8, 0.3, 1, 2.5, 700, 1e15], np.float32)
    values = np.array(np.meshgrid([*edges, *-edges], [*edges, *-edges])).reshape(2, -1)
    found = scores_of((operator, *NAMES[: ARITY[operator]]), NAMES[:2], values)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, apply(operator, *values), rtol=3e-5)


def test_whole_programs_agree_with_numpy():
    values = np.random.default_rng(0).uniform(0.5, 2, (3, 50)).astype(np.float32)
    for tree in Variation(NAMES, 31, Random(0)).ramped_half_and_half(200):
        expected = numpy_scores(tree, dict(zip(NAMES, values, strict=True)))
        assert (
            np.isclose(scores_of(tree, NAMES, values), expected, rtol=1e-2, atol=1e-4).mean() > 0.95
        ), text(tree)


@pytest.mark.parametrize(
    ("source", "simple"),
    [
        ("(b * a + (c - c)) * (1 + 2) - 4", "a * b"),
        ("a * (b / b)", "a"),
        ("a * (1 - 3)", "a * -2"),
        ("2 / a", "2 / a"),
    ],
)
def test_simplification(source, simple):
    assert text(for_ranking(parse(source, NAMES))) == simple


@settings(max_examples=300)
@given(st.text("ab1.e()+-*/, _logpw'[\0é", max_size=14))
def test_a_mangled_formula_parses_or_gets_a_message(source):
    try:
        formula = parse(source, NAMES)
    except FedrecError as error:
        assert "formula" in str(error)
    else:
        assert parse(text(formula), NAMES) == formula


@pytest.mark.parametrize(
    "source", ["a+" * 200 + "a", "(" * 5000, "-" * 9000 + "1", "__import__('os')", "1e999"]
)
def test_oversized_and_foreign_formulas_are_refused(source):
    with pytest.raises(FedrecError):
        parse(source, NAMES)


def test_selection_on_a_known_population():
    fitness = np.array(
        [[0.60, 0.70, 0.80], [0.59, 0.70, 0.95], [0.10, 0.99, 0.96], [0.5, 0.6, 0.7]]
    )
    assert front(fitness).tolist() == [0, 1, 2] and crowded_order(fitness, 0.4) == [0, 1, 3, 2]
    lexical, pareto = Lexicographic(fitness, 2, Random(0)), Pareto(fitness, 4, Random(0))
    assert (lexical.better(0, 1), lexical.better(0, 2), lexical.elite()) == (1, 0, [0, 2])
    assert {pareto.parent() for _ in range(200)} == {0, 1, 2} and len(pareto.elite()) == 2


def test_lex3_takes_its_novel_formula_from_those_that_tie_on_hits():
    fitness = {("a",): [0.60, 0.70, 0.80], ("b",): [0.50, 0.82, 0.88], ("c",): [0.0, 0.99, 0.99]}
    chosen = {
        v: Evolution(GuardSettings(variant=v), NAMES, 0, list(fitness), fitness).choices()
        for v in ("lex3", "p3")
    }
    assert (chosen["lex3"]["most_novel"], chosen["p3"]["most_novel"]) == (("b",), ("c",))


def test_the_search_finds_a_known_formula_from_random_ones_alone():
    values = np.random.default_rng(0).uniform(0.1, 1, (3, 200)).astype(np.float32)
    target, samples = values[0] * values[1] ** 0.4, set()

    def closeness(formulas, sample):
        samples.add(sample)
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                [np.corrcoef(scores_of(f, NAMES, values), target)[0, 1] for f in formulas]
            )

    search = FormulaSearch(
        GuardSettings(start="random", generations=15, population=30, max_size=9), NAMES
    )
    while not search.finished:
        search.step(closeness)
    assert (
        search.fitness[search.best()]
        > 0.995
        > max(search.fitness[f] for f in search.singles) + 0.05
    )
    assert len(search.best()) <= 9 and samples == {None, *range(16)}
