"""A client's part in GUARD: it scores the server's formulas on its own users and returns sums.

A request's "sources" name the published model, graph and tables that the terminals come from.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.split import user_draws
from fedrec.errors import FedrecError
from fedrec.evaluation.lists import relevant_items, user_measures
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, SumTask
from fedrec.guard import tables, time_tables
from fedrec.guard.candidates import Candidates
from fedrec.guard.cases import Negatives, draw_negatives, sampled_users, targets_of
from fedrec.guard.context import Block, Peers, Statistics
from fedrec.guard.evaluator import Cases
from fedrec.guard.formula import Formula, parse, terminals_of
from fedrec.guard.ranker import user_blocks
from fedrec.guard.terminals import all_terminals, terminal_values
from fedrec.models.graph.scorer import ItemGraph
from fedrec.models.svdpp.weights import Weights

CHECK_SHARE = 0.2  # of the validation users: the search never sees them, and they judge its winner


def _blocks(client: Client, request: Packet, users: Array) -> Iterator[tuple[Array, Block]]:
    sources = request["sources"]
    model = client.published(sources["model"], Weights) if "model" in sources else None
    graph = client.published(sources["graph"], ItemGraph) if "graph" in sources else None
    statistics = client.published(sources["tables"], dict)
    peers = Peers(client.shard.stars, Statistics(model, graph, statistics, client.catalogue))
    for block in user_blocks(len(users), len(client.catalogue)):
        yield users[block], Block(peers, client.shard.histories.take(users[block]))


def _formulas(request: Packet) -> list[Formula]:
    if unknown := set(request.config.get("terminals", ())) - set(all_terminals()):
        raise FedrecError(f"It has no plug-in for the terminal {min(unknown)}.")
    return _parsed(tuple(request["formulas"]), frozenset(all_terminals()))


@lru_cache(maxsize=2)
def _parsed(sources: tuple[str, ...], terminals: frozenset[str]) -> list[Formula]:
    """Simulated clients share a process, and all get the same formulas."""
    return [parse(source, terminals) for source in sources]


def _joined(parts: list[Array], kind: type) -> Array:
    return np.concatenate([np.zeros(0, kind), *parts]).astype(kind, copy=False)


def _census(client: Client, request: Packet) -> Arrays:
    targets = targets_of(client.shard, request["relevant"])
    return {"census": np.array([len(targets.items), np.count_nonzero(targets.lengths)], np.float64)}


def _sampled_cases(client: Client, request: Packet, names: list[str]) -> Iterator[Cases]:
    shard, seed = client.shard, client.settings.data_seed
    targets = targets_of(shard, request["relevant"])
    for users, block in _blocks(
        client, request, sampled_users(shard, targets, request["share"], seed)
    ):
        negatives = draw_negatives(shard, targets, users, block.statistics.counts > 0, seed)
        yield Cases(negatives, names, terminal_values(block, names, negatives.rows))


def _sampled_hits(client: Client, request: Packet) -> Arrays:
    """With "terminals" in the request, their values are kept for the later generations."""
    formulas, names = _formulas(request), request.config.get("terminals")
    measures = client.published(request["measures"], tables.list_measures)

    def make() -> Arrays:
        parts = list(_sampled_cases(client, request, request["terminals"]))
        return {
            "starts": np.cumsum(
                [0, *(n for part in parts for n in np.diff(part.negatives.starts))]
            ),
            "items": _joined([part.negatives.items for part in parts], np.int32),
            "counts": _joined([part.negatives.counts for part in parts], np.int64),
            "values": _joined([part.values for part in parts], np.float32),
        }

    if names:
        kept = client.stored("guard.sampled", make)
        parts = iter(
            [Cases(Negatives(kept["starts"], kept["items"], kept["counts"]), names, kept["values"])]
        )
    else:
        parts = _sampled_cases(client, request, terminals_of(*formulas))
    sums, count = np.zeros((len(formulas), 3)), 0
    for cases in parts:
        sums, count = sums + cases.score(formulas, measures), count + cases.count
    return {"sums": sums, "cases": np.array([count], np.float64)}


def _listed_users(client: Client, request: Packet) -> tuple[Rows, Array]:
    shard = client.shard
    relevant = relevant_items(shard, request["relevant"])
    return relevant, sampled_users(shard, relevant, request["share"], client.settings.data_seed)


def _ndcg(client: Client, request: Packet) -> Arrays:
    """Each formula's summed NDCG, and its summed squared difference from the first formula's."""
    formulas, names = _formulas(request), request["terminals"]

    def make() -> Arrays:
        relevant, users = _listed_users(client, request)
        parts = [
            Candidates.of(block, names).marking(relevant.take(rows))
            for rows, block in _blocks(client, request, users)
        ]
        return {
            "starts": np.cumsum([0, *(n for part in parts for n in part.rows.lengths)]),
            "items": _joined([part.rows.items for part in parts], np.int32),
            "marks": _joined([part.rows.values for part in parts], np.float32),
            "values": _joined([part.values for part in parts], np.float32),
            "relevant": relevant.lengths[users],
            "draws": user_draws(
                [client.shard.users[u] for u in users], client.settings.data_seed, "check"
            ),
        }

    kept = client.stored("guard.candidates", make)
    chosen = (kept["draws"] < CHECK_SHARE) == (request["users"] == "check")
    if request["draw"] is not None:  # other digits of the same draws give a fresh sample
        chosen &= kept["draws"] * (1000 + 7919 * request["draw"]) % 1 < request["sample_share"]
    candidates = Candidates(
        Rows(kept["starts"], kept["items"], kept["marks"]), names, kept["values"]
    )
    found = candidates.ndcg(formulas, np.flatnonzero(chosen), kept["relevant"], client.settings.at)
    squares = np.square(found - found[:, :1]).sum(0)
    return {"ndcg": found.sum(0), "squares": squares, "users": np.array([float(len(found))])}


def _list_measures(client: Client, request: Packet) -> Arrays:
    formulas, at, (relevant, users) = (
        _formulas(request),
        client.settings.at,
        _listed_users(client, request),
    )
    sums, sizes = np.zeros((len(formulas), 4)), np.zeros(3)
    for rows, block in _blocks(client, request, users):
        wanted = relevant.take(rows)
        candidates = Candidates.of(block, terminals_of(*formulas)).marking(wanted)
        found = np.array([user_measures(candidates.ranked(f, at)[0], wanted, at) for f in formulas])
        sums += np.column_stack([found.sum(1), np.square(found[..., 1] - found[0, :, 1]).sum(1)])
        sizes += len(rows), len(wanted.items), candidates.rows.values.sum()
    return {"sums": sums, "sizes": sizes}


CENSUS = SumTask(
    "guard.census", lambda request: {"census": (2,)}, _census,
    reveals="how many relevant held-out rows it has, and of how many users",
)  # fmt: skip
SAMPLED_HITS = SumTask(
    "guard.hits", lambda request: {"sums": (len(request["formulas"]), 3), "cases": (1,)},
    _sampled_hits,
    reveals="each formula's hits, novelty and diversity on its users",
)  # fmt: skip
NDCG = SumTask(
    "guard.ndcg",
    lambda request: (
        dict.fromkeys(("ndcg", "squares"), (len(request["formulas"]),)) | {"users": (1,)}
    ),
    _ndcg,
    reveals="each formula's list quality on its validation rows",
)
LIST_MEASURES = SumTask(
    "guard.lists", lambda request: {"sums": (len(request["formulas"]), 4), "sizes": (3,)},
    _list_measures,
    reveals="a few formulas' list quality on its test rows",
)  # fmt: skip
TASKS = (CENSUS, SAMPLED_HITS, NDCG, LIST_MEASURES, *tables.TASKS, *time_tables.TASKS)
