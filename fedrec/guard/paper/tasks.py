"""A client's part in the paper's protocol: it scores formulas on its own sampled cases."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, SumTask
from fedrec.guard.formulas.formula import terminals_of
from fedrec.guard.paper import tables
from fedrec.guard.paper.cases import Negatives, draw_negatives, targets_of
from fedrec.guard.paper.context import PeerBlock, Peers, Statistics
from fedrec.guard.paper.evaluator import Cases
from fedrec.guard.paper.terminals import paper_terminals
from fedrec.guard.pool import pool_of
from fedrec.guard.requests import FORMULAS, KEPT_BY, formulas_of, joined, sampled_users
from fedrec.guard.terminals import (
    Block,
    FunctionTerminal,
    Terminal,
    formula_blocks,
    terminal,
    terminal_values,
)
from fedrec.models.svdpp.weights import Weights


def _sampled_cases(
    client: Client, request: Packet, terminals: Mapping[str, Terminal], names: list[str]
) -> Iterator[Cases]:
    shard, catalogue = client.shard, client.catalogue
    model = client.published(request["sources"]["model"], Weights)
    peers = Peers(
        shard.stars, Statistics(model, client.published(request["tables"], dict), catalogue)
    )
    targets, in_use = targets_of(shard, request["relevant"]), peers.statistics.counts > 0
    users = sampled_users(client, request, targets)
    for part in formula_blocks(len(users), len(catalogue)):
        negatives = draw_negatives(shard, targets, users[part], in_use, client.settings.data_seed)
        block = PeerBlock(shard.histories.take(users[part]), catalogue, terminals, peers)
        yield Cases(negatives, names, terminal_values(block, names, negatives.rows))


def _served_terminals(client: Client, request: Packet) -> dict[str, Terminal]:
    """The paper's cases are of the shared items, and these terminals are of the member's own."""
    pool, (items, shard, _) = pool_of(client, request), client.own
    if items.are_shared:
        return pool.terminals

    def values(name: str, block: Block) -> Array:
        users = np.asarray(block.histories.client_rows)
        own = block.once("own", lambda: pool.block(shard.histories.take(users)))
        return np.pad(terminal(own, name), ((0, 0), (0, 1)))[:, items.own_rows]

    return {name: FunctionTerminal(partial(values, name)) for name in pool.terminals}


def _sampled_hits(client: Client, request: Packet) -> Arrays:
    """With "terminals" in the request, their values are kept for the later generations."""
    terminals = _served_terminals(client, request) | paper_terminals()
    formulas, names = formulas_of(request, terminals), request.config.get("terminals")
    measures = client.published(request["tables"], tables.list_measures)

    def make() -> Arrays:
        parts = list(_sampled_cases(client, request, terminals, request["terminals"]))
        return {
            "starts": np.cumsum(
                [0, *(n for part in parts for n in np.diff(part.negatives.starts))]
            ),
            "items": joined([part.negatives.items for part in parts], np.int32),
            "counts": joined([part.negatives.counts for part in parts], np.int64),
            "values": joined([part.values for part in parts], np.float32),
        }

    if names:
        kept = client.stored(f"guard.sampled-{request.digest(*KEPT_BY)}", make)
        parts = iter(
            [Cases(Negatives(kept["starts"], kept["items"], kept["counts"]), names, kept["values"])]
        )
    else:
        parts = _sampled_cases(client, request, terminals, terminals_of(*formulas))
    sums, count = np.zeros((len(formulas), 3)), 0
    for cases in parts:
        sums, count = sums + cases.score(formulas, measures), count + cases.count
    return {"sums": sums, "cases": np.array([count], np.float64)}


SAMPLED_HITS = SumTask(
    "guard.hits",
    lambda request: {"sums": (len(request["formulas"]), 3), "cases": (1,)},
    _sampled_hits,
    reveals="each formula's hits, novelty and diversity on its users",
    receives=FORMULAS,
)
TASKS = (SAMPLED_HITS, *tables.TASKS)
