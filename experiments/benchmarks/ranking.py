"""GUARD's evaluator beside a vectorised NumPy one, and its lists beside popularity."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np

from experiments.api import guard
from experiments.benchmarks.harness import fastest, trained
from experiments.report.tables import Table
from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import Catalogue
from fedrec.guard import tables
from fedrec.guard.cases import NEGATIVES, draw_candidates, relevant_items
from fedrec.guard.context import Block, Site
from fedrec.guard.evaluator import LIST_LENGTH, Cases, ListMeasures, list_weights
from fedrec.guard.formula import Formula, apply, operands, parse
from fedrec.guard.ranker import FormulaRanker
from fedrec.guard.terminals import all_terminals, terminal_names, terminal_values
from fedrec.guard.variation import Variation
from fedrec.members import Member
from fedrec.models.svdpp.weights import Weights
from fedrec.compute.top_n import top_items
from fedrec.store.run import RunFolder
from fedrec.settings import GuardSettings
from fedrec.store.files import read_arrays


def _opened(folder: Path) -> tuple[list[Member], Catalogue]:
    run = RunFolder(folder)
    model = Weights(read_arrays(run.server / "model.npz"))
    return [Member(member, model) for member in run.members()], Catalogue.load(
        run.server / "catalogue.json"
    )


def numpy_scores(formula: Formula, values: dict[str, Array]) -> Array:
    root, parts = formula[0], [numpy_scores(part, values) for part in operands(formula)]
    if parts:
        return apply(root, parts[0], parts[-1])
    return values[root] if isinstance(root, str) else np.array(root, np.float32)


def numpy_sums(
    formulas: Sequence[Formula], values: dict[str, Array], items: Array, facts: ListMeasures
) -> Array:
    """One case a row, its target in the last column. Ties go to the earlier column."""
    positions, pairs = (weights[LIST_LENGTH] for weights in list_weights())
    sums = []
    for formula in formulas:
        scores = np.broadcast_to(numpy_scores(formula, values), items.shape)
        bar = np.partition(scores, -LIST_LENGTH, axis=1)[:, -LIST_LENGTH, None]
        above, level = scores > bar, scores == bar
        room = LIST_LENGTH - above.sum(1, keepdims=True)
        top = np.nonzero(above | (level & (level.cumsum(1, np.int16) <= room)))[1].reshape(
            -1, LIST_LENGTH
        )
        top = np.take_along_axis(
            top, np.argsort(-np.take_along_axis(scores, top, 1), kind="stable"), 1
        )
        listed = np.take_along_axis(items, top, 1)
        places = facts.places[listed]
        diversity = (facts.distances[places[:, :, None], places[:, None]] * pairs).sum() / 2
        sums.append(
            [
                (top == items.shape[1] - 1).sum(),
                (facts.novelty[listed] @ positions).sum(),
                diversity,
            ]
        )
    return np.array(sums)


def evaluator(dataset: str, scratch: Path) -> Table:
    """One case a user, so that neither side gains from cases that share their negatives."""
    trained(scratch, dataset=dataset, clients=1)
    (member,), catalogue = _opened(scratch)
    shard, stars, count = member.shard, member.shard.stars, len(catalogue)

    def products(kind: str, core: Array) -> Array:
        return pair_tables.products(
            stars.with_values(tables.PRODUCT_VALUES[kind](stars)), core, count
        )

    built = tables.build_tables(tables.item_sums(stars, count), products, GuardSettings())
    targets, in_use = relevant_items(shard, 5), built["counts"] > 0
    targets = targets.where(np.diff(targets.owners, prepend=-1) > 0)
    roomy = in_use.sum() - stars.lengths - shard.test.lengths >= NEGATIVES
    users, names = np.flatnonzero((targets.lengths > 0) & roomy)[:1500], terminal_names("extended")
    candidates = draw_candidates(shard, targets, users, in_use, 0)
    block = Block(Site(member.population, built, catalogue), member.population.take(users), users)
    cases, facts = (
        Cases(candidates, names, terminal_values(block, names, candidates.rows)),
        tables.list_measures(built),
    )
    cube, items = (
        cases.values.reshape(len(users), len(names), -1),
        candidates.items.reshape(len(users), -1),
    )
    values = {name: np.ascontiguousarray(cube[:, row]) for row, name in enumerate(names)}
    formulas = Variation(names, 31, Random(0)).ramped_half_and_half(100)
    gaps = np.abs(cases.score(formulas, facts) - numpy_sums(formulas, values, items, facts)).max(
        1
    ) / len(users)
    ours, theirs = (
        fastest(lambda: cases.score(formulas, facts)),
        fastest(lambda: numpy_sums(formulas, values, items, facts)),
    )
    row = [
        f"{theirs:.2f}",
        f"{ours:.2f}",
        f"{theirs / ours:.1f}",
        str(np.sum(gaps < 1e-3)),
        f"{gaps.max():.4f}",
    ]
    columns = ["NumPy (s)", "Compiled (s)", "Times as fast", "Formulas within 0.001", "Largest gap"]
    return Table(f"100 random formulas on {len(users)} cases", columns, [row])


def lists(dataset: str, scratch: Path) -> Table:
    """Top-rated held-out items in whole-catalogue top-10 lists; on the fold u1 if it is there."""
    fold = Path(dataset) / "u1.base"
    data = {"dataset": fold, "test": fold.with_suffix(".test"), "items": fold.with_name("u.item")}
    trained(scratch, **(data if fold.exists() else {"dataset": dataset}))
    seconds = guard(scratch)["seconds"]
    (members, catalogue), saved = _opened(scratch), read_arrays(scratch / "server" / "ranker.npz")
    found = {}
    for name, source in (
        ("popularity", "item_count"),
        ("rating", "svdpp"),
        ("guard", str(saved["formula"])),
    ):
        found[name] = 0
        for member in members:
            users, wanted = member.population, relevant_items(member.shard, 5)
            ranker = FormulaRanker(parse(source, all_terminals()), Site(users, saved, catalogue))
            scores = ranker.scores(ranker.values(users, np.arange(len(users))))
            seen: Rows = users.stars
            top = top_items(scores, seen, seen, member.model.well_rated, 10)
            found[name] += int((top[wanted.owners] == wanted.items[:, None]).sum())
    rows = [[name, str(hits), f"{hits / found['popularity']:.2f}"] for name, hits in found.items()]
    return Table(
        f"Top-10 lists (GUARD took {seconds:.0f} s)", ["Ranker", "Found", "Times popularity"], rows
    )
