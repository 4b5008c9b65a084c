"""What a client reads from any of GUARD's requests.

A request's "sources" give the names under which the server published each file of signals.
"""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.split import user_draws
from fedrec.errors import FedrecError
from fedrec.evaluation.lists import relevant_items
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, SumTask
from fedrec.guard.formulas.formula import Formula, parse

FORMULAS = (checks.texts("formulas"), checks.number("relevant"), checks.number("share", 0))
# What the values that a client keeps for a whole search are made from.
KEPT_BY = ("terminals", "sources", "tables", "share", "relevant")


def formulas_of(request: Packet, known: Collection[str]) -> list[Formula]:
    if unknown := set(request.config.get("terminals", ())) - set(known):
        raise FedrecError(f"It has no plug-in for the terminal {min(unknown)}.")
    return _parsed(tuple(request["formulas"]), frozenset(known))


@lru_cache(maxsize=2)
def _parsed(texts: tuple[str, ...], terminals: frozenset[str]) -> list[Formula]:
    """Simulated clients share a process, and all get the same formulas."""
    return [parse(each, terminals) for each in texts]


def sampled_users(client: Client, request: Packet, relevant: Rows) -> Array:
    """The requested share of the users who have a relevant item."""
    draws = user_draws(client.shard.users, client.settings.data_seed, "guard/sample")
    return np.flatnonzero((relevant.lengths > 0) & (draws < request["share"]))


def joined(parts: list[Array], kind: type) -> Array:
    return np.concatenate([np.zeros(0, kind), *parts]).astype(kind, copy=False)


def _census(client: Client, request: Packet) -> Arrays:
    relevant = relevant_items(client.shard, request["relevant"])
    known = relevant.where(relevant.items >= 0)
    return {"census": np.array([len(known.items), np.count_nonzero(known.lengths)], np.float64)}


CENSUS = SumTask(
    "guard.census",
    lambda request: {"census": (2,)},
    _census,
    reveals="how many relevant held-out rows it has, and of how many users",
    receives=(checks.number("relevant"),),
)
