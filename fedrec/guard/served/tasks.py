"""A client's part in the default search: it scores the server's formulas on its users' lists."""

from collections.abc import Iterator

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.split import user_draws
from fedrec.evaluation.lists import relevant_items
from fedrec.federation import checks
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, SumTask
from fedrec.guard.formulas.formula import terminals_of
from fedrec.guard.pool import pool_of
from fedrec.guard.requests import FORMULAS, KEPT_BY, formulas_of, joined, sampled_users
from fedrec.guard.served import measures
from fedrec.guard.served.candidates import Candidates, gather
from fedrec.guard.terminals import formula_blocks

CHECK_SHARE = 0.2  # of the validation users: the search never sees them, and they judge its winner


def _candidates(
    client: Client, request: Packet, names: list[str]
) -> Iterator[tuple[Array, Array, Candidates]]:
    """Some users, how many relevant items each has, and their candidates with those marked."""
    shard, pool = client.own.shard, pool_of(client, request)
    relevant = relevant_items(shard, request["relevant"])
    users = sampled_users(client, request, relevant)
    for part in formula_blocks(len(users), len(pool.signals.catalogue)):
        wanted, histories = relevant.take(users[part]), shard.histories.take(users[part])
        yield users[part], wanted.lengths, gather(pool, histories, names).marking(wanted)


def _validation(client: Client, request: Packet) -> tuple[Array, Array, Candidates]:
    """The users that the request asks for. The candidates are kept for the whole search."""

    def make() -> Arrays:
        found = list(_candidates(client, request, request["terminals"]))
        ids = [client.shard.users[user] for users, _, _ in found for user in users]
        parts = [candidates for _, _, candidates in found]
        return {
            "starts": np.cumsum([0, *(n for part in parts for n in part.rows.lengths)]),
            "items": joined([part.rows.items for part in parts], np.int32),
            "marks": joined([part.rows.values for part in parts], np.float32),
            "values": joined([part.values for part in parts], np.float32),
            "relevant": joined([relevant for _, relevant, _ in found], np.int64),
            "draws": user_draws(ids, client.settings.data_seed, "check"),
        }

    kept = client.stored(f"guard.candidates-{request.digest(*KEPT_BY)}", make)
    chosen = (kept["draws"] < CHECK_SHARE) == (request["users"] == "check")
    if request["draw"] is not None:  # other digits of the same draws give a fresh sample
        chosen &= kept["draws"] * (1000 + 7919 * request["draw"]) % 1 < request["sample_share"]
    rows = Rows(kept["starts"], kept["items"], kept["marks"])
    candidates = Candidates(rows, request["terminals"], kept["values"])
    return np.flatnonzero(chosen), kept["relevant"], candidates


def _ndcg(client: Client, request: Packet) -> Arrays:
    """Each formula's summed NDCG, and its summed squared difference from the first formula's."""
    formulas = formulas_of(request, pool_of(client, request).terminals)
    users, relevant, candidates = _validation(client, request)
    found = candidates.ndcg(formulas, users, relevant, client.settings.at)
    squares = np.square(found - found[:, :1]).sum(0)
    return {"ndcg": found.sum(0), "squares": squares, "users": np.array([float(len(found))])}


def _list_measures(client: Client, request: Packet) -> Arrays:
    pool, at = pool_of(client, request), client.settings.at
    formulas = formulas_of(request, pool.terminals)
    items = client.cached(
        f"item traits {request.digest('sources')}",
        lambda: measures.ItemTraits.of(client.own, pool.signals),
    )
    if "terminals" in request.config:
        parts = iter([_validation(client, request)])
    else:
        parts = (
            (np.arange(len(users)), relevant, candidates)
            for users, relevant, candidates in _candidates(client, request, terminals_of(*formulas))
        )
    sums = {name: np.zeros(shape) for name, shape in _measure_shapes(request).items()}
    for users, relevant, candidates in parts:
        measures.add_measures(sums, candidates, formulas, users, relevant, items, at)
    return sums


def _measure_shapes(request: Packet) -> Shapes:
    return measures.shapes(len(request["formulas"]), request["items"])


NDCG = SumTask(
    "guard.ndcg",
    lambda request: (
        dict.fromkeys(("ndcg", "squares"), (len(request["formulas"]),)) | {"users": (1,)}
    ),
    _ndcg,
    reveals="each formula's list quality on its validation rows",
    receives=FORMULAS,
)
LIST_MEASURES = SumTask(
    "guard.lists",
    _measure_shapes,
    _list_measures,
    reveals="each formula's list quality, novelty and diversity, and how often it lists each item",
    receives=(*FORMULAS, checks.item_count),
)
TASKS = (NDCG, LIST_MEASURES)
