"""A client's part in GUARD: it scores the server's formulas on its own users and returns sums."""

import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from clients.node import Call, Refusal
from clients.training import shard_of
from fedrec import pair_tables
from fedrec.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.guard import tables
from fedrec.guard.cases import Candidates, draw_candidates, relevant_items, sampled_users
from fedrec.guard.context import Block, Site
from fedrec.guard.evaluator import Cases
from fedrec.guard.formula import parse, terminals_of
from fedrec.guard.terminals import all_terminals, terminal_values
from fedrec.model.scoring import Population
from fedrec.model.shared import SharedModel
from fedrec.model.solve import solve_users
from fedrec.runs import GUARD_WORK


def begin(call: Call) -> dict[str, Any]:
    if call.store.settings.epsilon is not None:
        raise Refusal("a private run releases nothing beyond its plan")
    if not call["resume"]:
        shutil.rmtree(call.store.path / GUARD_WORK, ignore_errors=True)
    return {}


def census(call: Call) -> Arrays:
    """How many cases there are, and how many users have one."""
    targets = relevant_items(shard_of(call), call["relevant"])
    return {"census": np.array([len(targets.items), np.count_nonzero(targets.lengths)], np.float64)}


def item_sums(call: Call) -> Arrays:
    return tables.item_sums(shard_of(call).stars, call["items"])


def products(call: Call) -> Arrays:
    stars = shard_of(call).stars
    rows = stars.with_values(tables.PRODUCT_VALUES[call["kind"]](stars))
    return {"products": pair_tables.products(rows, call.request.arrays["core"], call["items"])}


def _part(call: Call, prefix: str) -> Arrays:
    arrays = call.request.arrays
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _cases(call: Call, names: list[str]) -> Iterator[Cases]:
    """This client's cases with their terminals, a block of users at a time."""
    store, shard, model = call.store, shard_of(call), SharedModel(_part(call, "model/"))
    population = Population(model, shard.stars, solve_users(model, shard.stars))
    catalogue = Catalogue.load(store.folder.public() / "catalogue.json")
    site, seed = Site(population, _part(call, "tables/"), catalogue), store.settings.data_seed
    targets = relevant_items(shard, call["relevant"])
    users = sampled_users(shard, targets, call["share"], seed)
    for span in population.take(users).blocks():
        members = users[span]
        candidates = draw_candidates(shard, targets, members, site.tables["counts"] > 0, seed)
        block = Block(site, population.take(members), members)
        yield Cases(candidates, names, terminal_values(block, names, candidates.rows))


def prepare(call: Call) -> dict[str, Any]:
    """Compute the terminals of the validation cases, once for the whole evolution."""
    store, names = call.store, call["terminals"]
    if unknown := set(names) - set(all_terminals()):
        raise Refusal(f"it has no plug-in for the terminal {min(unknown)}")
    parts = list(_cases(call, names))
    none = np.zeros(0, np.int32)
    lengths = np.concatenate([[0], *(np.diff(part.candidates.starts) for part in parts)])
    store.write(
        f"{GUARD_WORK}/cases.npz",
        {
            "starts": np.cumsum(lengths),
            "items": np.concatenate([none, *(part.candidates.items for part in parts)]),
            "negatives": np.concatenate([none, *(part.candidates.negatives for part in parts)]),
            "values": np.concatenate([none.astype(np.float32), *(part.values for part in parts)]),
            "terminals": np.array(names),
        },
    )
    judged_by = ("counts", "users", "core", "distances")
    store.keep_public(
        f"{GUARD_WORK}/lists.npz", {n: call.request.arrays[f"tables/{n}"] for n in judged_by}
    )
    store.forget()
    return {}


def _totals(sums: Array, cases: int) -> Arrays:
    return {"sums": sums, "cases": np.array([cases], np.float64)}


def score(call: Call) -> Arrays:
    store = call.store

    def load_cases() -> Cases:
        saved = store.read(f"{GUARD_WORK}/cases.npz")
        candidates = Candidates(saved["starts"], saved["items"], saved["negatives"])
        return Cases(candidates, saved["terminals"].tolist(), saved["values"])

    cases = store.derived("cases", load_cases)
    facts = store.shared(
        "lists", lambda: tables.list_facts(store.read_public(f"{GUARD_WORK}/lists.npz"))
    )
    formulas = [parse(source, cases.terminals) for source in call["formulas"]]
    return _totals(cases.score(formulas, facts), cases.count)


def test(call: Call) -> Arrays:
    call.store.forget()
    formulas = [parse(source, all_terminals()) for source in call["formulas"]]
    facts, sums, count = tables.list_facts(_part(call, "tables/")), np.zeros((len(formulas), 3)), 0
    for cases in _cases(call, terminals_of(*formulas)):
        sums += cases.score(formulas, facts)
        count += cases.count
    return _totals(sums, count)


def deliver(call: Call) -> dict[str, Any]:
    call.store.keep_public("ranker.npz", call.request.arrays)
    return {}


def tidy(call: Call) -> dict[str, Any]:
    shutil.rmtree(call.store.path / GUARD_WORK, ignore_errors=True)
    return {}
