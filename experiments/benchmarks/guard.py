"""What evolution adds, and the speed of the sampled evaluator."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from flwr.serverapp import Grid
from scipy import stats

from experiments.benchmarks.harness import Given, fastest, require_peer, trained
from experiments.report.tables import GUARD_ROWS
from experiments.simulation.driver import simulate
from experiments.simulation.pooled import pooled_data
from experiments.studies.baselines import tuned_ease
from fedrec.cli.tables import Table, number
from fedrec.compute.arrays import Array, Rows
from fedrec.evaluation.lists import relevant_items, user_measures
from fedrec.federation.local import Local
from fedrec.federation.protocol import Packet
from fedrec.guard.formulas.formula import Formula, apply, operands, text
from fedrec.guard.formulas.variation import Variation
from fedrec.guard.paper import tables
from fedrec.guard.paper.cases import NEGATIVES, draw_negatives, targets_of
from fedrec.guard.paper.context import PeerBlock, Peers, Statistics
from fedrec.guard.paper.evaluator import LIST_LENGTH, Cases, ListMeasures, list_weights
from fedrec.guard.paper.terminals import paper_terminals, terminal_names
from fedrec.guard.pool import pool_of
from fedrec.guard.served.candidates import Candidates, gather
from fedrec.guard.served.search import FormulaSearch
from fedrec.guard.terminals import formula_blocks, terminal_values
from fedrec.serving.recommender import Recommender
from fedrec.settings import GuardSettings
from fedrec.store.run import RunFolder
from server.guard.job import reconnect
from server.guard.served import ListEvaluator

SEEDS = range(5)


def _candidates(
    run: RunFolder, sources: dict[str, str], held_out: str, names: list[str]
) -> Iterator[tuple[Candidates, Rows]]:
    """Of every member's users."""
    catalogue, files = (
        run.server.catalogue(),
        {name: run.server.read(name) for name in sources.values()},
    )
    for member in Recommender(run.path).members:
        own = files | {"blend": member.kept("blend")}
        client = Local(run.settings(), member.users.shard, catalogue, 0, member.rankers.sold, own)
        client = client if held_out == "test" else client.holding_out(held_out)
        pool, shard = (
            pool_of(client, Packet({"sources": sources, "held_out": held_out})),
            client.shard,
        )
        relevant = relevant_items(shard)
        users = np.flatnonzero(relevant.lengths)
        for block in formula_blocks(len(users), len(catalogue)):
            wanted = relevant.take(users[block])
            yield gather(pool, shard.histories.take(users[block]), names).marking(wanted), wanted


def _lambdamart(
    validation: Iterator[tuple[Candidates, Rows]], test: Iterator[tuple[Candidates, Rows]], at: int
) -> Array:
    """LightGBM's defaults at a learning rate of 0.05, stopped early on a fifth of the users."""
    import lightgbm

    users = [
        (c.table(u).T, c.rows.of(u)[1]) for c, _ in validation for u in range(c.rows.user_count)
    ]
    users = [user for user in users if user[1].any()]
    fit, check = (
        lightgbm.Dataset(
            np.concatenate([table for table, _ in part]),
            np.concatenate([marks for _, marks in part]),
            group=[len(marks) for _, marks in part],
        )
        for part in ([user for n, user in enumerate(users) if n % 5], users[::5])
    )
    settings = {"objective": "lambdarank", "learning_rate": 0.05, "eval_at": at, "verbose": -1}
    model = lightgbm.train(
        settings, fit, 1000, [check], callbacks=[lightgbm.early_stopping(50, verbose=False)]
    )
    found = []
    for candidates, wanted in test:
        features = np.concatenate([candidates.table(user).T for user in range(wanted.user_count)])
        scored = Candidates(
            candidates.rows, ["score"], np.asarray(model.predict(features), np.float32)
        )
        found.append(user_measures(scored.ranked(("score",), at)[0], wanted, at))
    return np.concatenate(found)


def evolution(given: Given, scratch: Path) -> Table:
    """Five searches on one run's terminals. Intervals are 95%: of the gain over users, with each
    user's NDCG averaged over the seeds."""
    require_peer("lightgbm")
    trained(scratch, **given)
    run, pooled, searches = RunFolder(scratch), pooled_data(**given), list[FormulaSearch]()
    sources: dict[str, Any] = {}

    def job(grid: Grid) -> None:
        evaluator = ListEvaluator(reconnect(grid, run), GuardSettings(), lambda text: None)
        evaluator.begin(resume=False)
        evaluator.prepare()
        for seed in SEEDS:
            searches.append(search := FormulaSearch(GuardSettings(seed=seed), evaluator.terminals))
            while not search.finished:
                search.step(evaluator.fitness)
        evaluator.publish_final_tables()
        sources.update(validation=evaluator.sources, test=evaluator.final_sources)

    simulate(job, run.settings().clients)
    first, at = searches[0], pooled.settings.at
    formulas: dict[str, list[Formula]] = {
        "default": [("blend",)],
        "best_terminal": [max(first.singles, key=first.fitness.__getitem__)],
        "best_start": [max(first.singles + first.seeds, key=first.fitness.__getitem__)],
        "random_start": [search.best("random") for search in searches],
        "guard": [search.best() for search in searches],
    }
    test = list(_candidates(run, sources["test"], "test", first.terminals))
    found: dict[str, Array] = {
        GUARD_ROWS[name]: np.array(
            [
                np.concatenate([user_measures(c.ranked(f, at)[0], w, at) for c, w in test])
                for f in each
            ]
        )
        for name, each in formulas.items()
    }
    validation = _candidates(run, sources["validation"], "validation", first.terminals)
    found["LambdaMART, pooled"] = _lambdamart(validation, iter(test), at)[None]
    against = {GUARD_ROWS["random_start"]: "best_terminal", GUARD_ROWS["guard"]: "best_start"}
    rows = []
    for name, each in found.items():
        ndcg, gain = each[..., 1], "-"
        if name in against:
            base = found[GUARD_ROWS[against[name]]][0, :, 1]
            change = (ndcg.mean(0) - base) / base.mean()
            gain = (
                f"{change.mean():+.1%} ± {1.96 * stats.sem(change):.1%} on the "
                f"{GUARD_ROWS[against[name]].lower()}"
            )
        spread = f" ± {ndcg.mean(1).std():.4f}" * (len(each) > 1)
        rows.append([name, number(ndcg.mean()) + spread, number(each[..., 2].mean()), gain])
    name, (_, ndcg, hit_rate) = tuned_ease(pooled)
    rows.append([name, number(ndcg), number(hit_rate), "-"])
    shown = "; ".join(f"{name}: {text(each[0])}" for name, each in formulas.items())
    return Table(shown, ["Ranker", f"NDCG@{at}", "Hit rate", "Gain"], rows)


def numpy_scores(formula: Formula, values: dict[str, Array]) -> Array:
    root, parts = formula[0], [numpy_scores(part, values) for part in operands(formula)]
    if parts:
        return apply(root, parts[0], parts[-1])
    return values[root] if isinstance(root, str) else np.array(root, np.float32)


def numpy_sums(
    formulas: Sequence[Formula], values: dict[str, Array], items: Array, measures: ListMeasures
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
        places = measures.places[listed]
        diversity = (measures.distances[places[:, :, None], places[:, None]] * pairs).sum() / 2
        sums.append(
            [
                (top == items.shape[1] - 1).sum(),
                (measures.novelty[listed] @ positions).sum(),
                diversity,
            ]
        )
    return np.array(sums)


def evaluator(given: Given, scratch: Path) -> Table:
    """One case a user, so that neither side gains from cases that share their negatives."""
    pooled = pooled_data(**given)
    shard, built = pooled.shard, tables.build_tables(pooled, len(pooled.catalogue), GuardSettings())
    targets, in_use = targets_of(shard, 5), built["counts"] > 0
    targets = targets.where(np.diff(targets.owners, prepend=-1) > 0)
    roomy = in_use.sum() - shard.stars.lengths - shard.test.lengths >= NEGATIVES
    users, names = np.flatnonzero((targets.lengths > 0) & roomy)[:1500], terminal_names("paper")
    negatives = draw_negatives(shard, targets, users, in_use, 0)
    peers = Peers(shard.stars, Statistics(None, built, pooled.catalogue))
    block = PeerBlock(shard.histories.take(users), pooled.catalogue, paper_terminals(), peers)
    cases, measures = (
        Cases(negatives, names, terminal_values(block, names, negatives.rows)),
        tables.list_measures(built),
    )
    cube, items = (
        cases.values.reshape(len(users), len(names), -1),
        negatives.items.reshape(len(users), -1),
    )
    values = {name: np.ascontiguousarray(cube[:, row]) for row, name in enumerate(names)}
    formulas = Variation(names, 31, Random(0)).ramped_half_and_half(100)
    gaps = np.abs(
        cases.score(formulas, measures) - numpy_sums(formulas, values, items, measures)
    ).max(1) / len(users)
    ours, theirs = (
        fastest(lambda: cases.score(formulas, measures)),
        fastest(lambda: numpy_sums(formulas, values, items, measures)),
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
