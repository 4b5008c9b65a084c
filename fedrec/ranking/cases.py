"""A member's own signals, and the validation cases on which it weighs them."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedrec import limits
from fedrec.all_signals import build_signals, signals_from
from fedrec.compute.arrays import Array, Arrays, Rows, prefixed, unprefixed
from fedrec.compute.parallel import kernel
from fedrec.compute.top_n import largest_outside, tiers, top_items
from fedrec.data.histories import DISLIKED_STARS, Histories
from fedrec.data.split import user_draws
from fedrec.evaluation.lists import hits_in, relevant_items, seen
from fedrec.federation.local import Local
from fedrec.federation.tasks import Client
from fedrec.ranking.blend import Term, uses_rating
from fedrec.ranking.likelihood import TINY, Cases
from fedrec.signals.base import Signals
from fedrec.signals.graph import rating_factor
from fedrec.signals.scorer import user_blocks

MOST_USERS, FEWEST_USERS = 2000, 200
MOST_RELEVANT = 4000  # users with many held-out items each say more, so fewer are needed
CANDIDATES = 150
RANDOM_NEGATIVES = 30  # random items beside those, so that no weight lifts what the fit never saw


def own_signals(
    client: Client, terms: Sequence[Term], more: Sequence[str] = (), weighed: Sequence[Term] = ()
) -> Signals:
    """Built by the same code as the federation's. They never leave, so pairs are allowed.

    A signal finds its name in `earlier` if it is among the `weighed`, and must then be built.
    """
    items, shard, _ = client.own
    settings = client.settings.model_copy(update={"lists": "graph"})
    home = Local(settings, shard, items.catalogue, items=items)
    signals = signals_from(items.catalogue, {})
    signals.earlier = {term.signal: {} for term in weighed if term.side == "own"}
    build_signals(
        home, signals, ["popularity", *more, *(t.signal for t in terms if t.side == "own")]
    )
    return signals


def _values(term: Term, sides: Mapping[str, Signals], histories: Histories) -> Array | None:
    """It broadcasts to [users, items]. None if this member lacks the signal."""
    signals = sides.get(term.side)
    if not (
        signals and signals.has(term.signal) and (signals.has("times") or term.view != "by date")
    ):
        return None
    signal = signals[term.signal]
    if term.is_power:
        return np.asarray(np.log(signal.values(histories), dtype=np.float32))
    return np.asarray(signal.view_scores(term.view, histories))


@kernel
def _add_relative(scores: Array, largest: Array, total: Array) -> None:
    for user in range(len(scores)):
        for item in range(scores.shape[1]):
            total[user, item] += scores[user, item] / largest[user, 0]


def validation_cases(
    client: Client, sides: Mapping[str, Signals], terms: Sequence[Term], sold: Array | None,
    most_users: int,
) -> Arrays:  # fmt: skip
    """The `Cases` of "alone" and, with shared signals, of "joined", each with its users' places in
    the sample.

    Those of "alone" owe nothing to the federation, not even their candidates.
    """
    shard, seed, items = client.own.shard, client.settings.data_seed, len(client.own.items.links)
    relevant, strengths = relevant_items(shard), shard.histories.strengths
    users = np.flatnonzero((relevant.lengths > 0) & (strengths.user_sums(strengths.values) > 0))
    draws = user_draws((shard.users[user] for user in users), seed, "blend")
    users, random = users[np.argsort(draws)[:most_users]], np.random.default_rng(seed)
    enough = np.searchsorted(np.cumsum(relevant.lengths[users]), MOST_RELEVANT)
    users = users[: max(int(enough), FEWEST_USERS)]
    own, shared = sides["own"], sides.get("shared")
    pool = np.flatnonzero((own.counts > 0) & (True if sold is None else sold))
    names = ("alone", "joined") if shared else ("alone",)
    parts: dict[str, list[tuple[Array, ...]]] = {name: [] for name in names}
    # A product for only a few users is slow, so blocks are larger where memory allows.
    cells = len(terms) * items // (4 if items <= limits.LARGE_CATALOGUE else 1) + 1
    for block in user_blocks(len(users), cells) or [np.zeros(0, int)]:
        histories, wanted = shard.histories.take(users[block]), relevant.take(users[block])
        values, left_out = (
            [_values(t, sides, histories) for t in terms],
            seen(histories, shard.repeats),
        )
        strangers = random.choice(pool if len(pool) else 1, (len(block), RANDOM_NEGATIVES)).astype(
            np.int32
        )
        guess, rows = (
            np.tile(own.popularity * np.float32(1e-3), (len(block), 1)),
            np.arange(len(block))[:, None],
        )
        for name in names:
            for term, each in zip(terms, values, strict=True):
                if (
                    term.needs_joining == (name == "joined")
                    and each is not None
                    and not term.is_power
                ):
                    _add_relative(each, largest_outside(each, left_out), guess)
            known = (own.counts > 0) | (shared.counts > 0 if shared and name == "joined" else False)
            best = top_items(
                guess, left_out, tiers(known, sold), max(CANDIDATES, 3 * client.settings.at)
            )
            taken = [hits_in(strangers, each) for each in (Rows.of_table(best), left_out, wanted)]
            found = np.hstack([best, np.where(np.any(taken, axis=0), -1, strangers)])
            factors, hits = (found >= 0).astype(np.float32), hits_in(found, wanted)
            if name == "joined" and shared and uses_rating(shared) and len(block):
                stars = shared["rating"].scores(histories)[rows, found]
                factors *= rating_factor(stars) * (stars >= DISLIKED_STARS)
            useful = np.flatnonzero((hits := hits & (factors > 0)).any(1))
            table = np.zeros((len(useful), found.shape[1], len(terms)), np.float32)
            for column, (term, each) in enumerate(zip(terms, values, strict=True)):
                if each is not None and (name == "joined" or not term.needs_joining):
                    table[..., column] = np.broadcast_to(each, guess.shape)[
                        rows[useful], found[useful]
                    ]
            table[np.abs(table) < TINY] = 0
            parts[name].append(
                (table, factors[useful], hits[useful], wanted.lengths[useful], block[useful])
            )
        del values  # before the next block's are made
    arrays = {"users": np.array(len(users))}
    for name, pieces in parts.items():
        columns = map(np.concatenate, zip(*pieces, strict=True))
        arrays |= prefixed(name, dict(zip((*Cases._fields, "places"), columns, strict=True)))
    return arrays


def cases_in(arrays: Arrays, name: str) -> tuple[Cases, Array]:
    found = unprefixed(name, arrays)
    return Cases(*(found[field] for field in Cases._fields)), found["places"]
