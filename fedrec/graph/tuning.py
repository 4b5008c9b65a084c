"""Tuning the graph's mix on validation rows.

Each client scores its users' likeliest items once under every component. The server then tries
mixes by an evolution strategy, and hears only the summed NDCG of each.
"""

import numpy as np

from fedrec.compute.arrays import Array, Arrays, blocks
from fedrec.compute.parallel import in_parallel, kernel
from fedrec.compute.top_n import BLOCK_CELLS
from fedrec.data.split import user_draws
from fedrec.evaluation.lists import (
    discounted_gain,
    gains,
    hit_places,
    hits_in,
    ideal_gains,
    relevant_items,
)
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.graph.components import Components

PUBLISHED = "lists.components"
USERS = 5000  # about this many are sampled
CANDIDATES = 150
FEWEST_USERS = 50  # with fewer, tuning would fit noise
GENERATIONS, TRIALS = 8, 24
FIRST_STEP, STEP_DECAY, EXPONENT_STEP = 0.25, 0.85, 0.3
SMALLEST_BAND = 0.5  # of the deviation of any later one
MOVE_UNIT = 0.125  # of a step


def _length(client: Client) -> int:
    """Twice the run's length: the extra hits steady the choice."""
    return 2 * client.settings.at


def _cases(client: Client, request: Packet) -> Arrays:
    """For the sampled users who have a relevant item among their candidates."""

    def make() -> Arrays:
        shard, components = client.shard, client.published(PUBLISHED, Components)
        relevant, counts = relevant_items(shard), components.arrays["counts"]
        sampled = user_draws(shard.users, client.settings.data_seed, "tuning") < request["share"]
        users = np.flatnonzero(sampled & (relevant.lengths > 0))
        histories = shard.histories.unweighted if components.unweighted else shard.histories
        width, parts = max(CANDIDATES, 3 * _length(client)), []
        for span in blocks(len(users), min(512, BLOCK_CELLS // len(counts))) or [slice(0)]:
            rows, wanted = histories.take(users[span]).strengths, relevant.take(users[span])
            items, features = components.candidates(rows, width)
            hits = hits_in(items, wanted)
            useful = np.flatnonzero(hits.any(1) & (rows.user_sums(rows.values) > 0))
            items = items[useful]
            parts.append(
                {
                    "features": features[useful],
                    "log_degrees": components.log_degrees[items],
                    "hits": hits[useful],
                    "ideal": ideal_gains(wanted.lengths[useful], _length(client)),
                }
            )
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    return client.stored(f"lists.cases-{request.digest('share')}", make)


def _moments(client: Client, request: Packet) -> Arrays:
    features = _cases(client, request)["features"].astype(np.float64)
    centred = (features - features.mean(1, keepdims=True)).reshape(-1, features.shape[2])
    return {
        "moments": centred.T @ centred / features.shape[1],
        "users": np.array([float(len(features))]),
    }


@kernel
def _summed_ndcg(
    scores: Array, starts: Array, hits: Array, ideal: Array, discounts: Array
) -> Array:
    sums = np.zeros(scores.shape[1])
    for user in range(len(scores)):
        places = hits[starts[user] : starts[user + 1]]
        for trial in range(len(sums)):
            sums[trial] += discounted_gain(scores[user, trial], places, discounts) / ideal[user]
    return sums


def _ndcg(client: Client, request: Packet) -> Arrays:
    cases, mixes, discounts = (
        _cases(client, request),
        request.arrays["mixes"],
        gains(_length(client)),
    )

    def measure(span: slice) -> Array:
        scores = mixes[:, :-1] @ cases["features"][span].transpose(0, 2, 1)
        scores *= np.exp(mixes[:, -1:] * cases["log_degrees"][span, None])
        return _summed_ndcg(
            scores, *hit_places(cases["hits"][span]), cases["ideal"][span], discounts
        )

    parts = in_parallel(measure, blocks(len(cases["hits"]), 128))
    return {"ndcg": np.asarray(sum(parts, np.zeros(len(mixes))))}


MOMENTS = SumTask(
    "lists.moments",
    lambda request: {"moments": (request["size"],) * 2, "users": (1,)},
    _moments,
    reveals="how the graph's components vary together over its users' candidates",
    receives=(checks.number("size", 1, kind=int), checks.number("share", 0)),
)
NDCG = SumTask(
    "lists.ndcg",
    lambda request: {"ndcg": (len(request.arrays["mixes"]),)},
    _ndcg,
    reveals="the list quality of each trial mix on its validation rows",
    receives=(checks.floats("mixes", None, None), checks.number("share", 0)),
)


def _sampled_share(components: Components) -> float:
    return USERS / max(float(components.arrays["users"][0]), 1)


def quality(federation: Federation, components: Components, mix: Array) -> float:
    """The summed NDCG of the components that were tuned last. 0 if too few users tell."""
    share = _sampled_share(components)
    if federation.sum(MOMENTS, size=len(mix) - 1, share=share)["users"][0] < FEWEST_USERS:
        return 0.0
    total = federation.sum(NDCG, {"mixes": mix[None].astype(np.float32)}, share=share)
    return float(total["ndcg"][0])


def _steadied(covariance: Array, bands: int) -> Array:
    """No band of eigenvectors counts as much smaller than a later one.

    Each isolated cluster of items has an eigenvalue of 1, so the order of the first eigenvectors is
    chance. A band that misses the users' items here may hit them in the final graph, where the huge
    weight that it could get would swamp all else.
    """
    steadied, variances = covariance.copy(), covariance.diagonal()
    for band in range(-bands, 0):
        steadied[band, band] = max(variances[band], SMALLEST_BAND**2 * variances[band:].max())
    return steadied


def tuned_mix(federation: Federation, components: Components) -> Array:
    """Scaled so that the scores of a user's candidates have a standard deviation of about 1."""
    federation.publish(PUBLISHED, components.arrays)
    mix = components.first_mix()
    share = _sampled_share(components)
    total = federation.sum(MOMENTS, size=len(mix) - 1, share=share)
    users = float(total["users"][0])
    if users < FEWEST_USERS:
        return mix
    covariance = _steadied(total["moments"] / users, len(components.knots))
    covariance += np.diag(0.02 * covariance.diagonal() + 1e-9)
    # In these directions a step of 1 changes the scores by about their own deviation.
    directions = np.zeros((len(mix), len(mix)))
    directions[:-1, :-1] = np.linalg.inv(np.linalg.cholesky(covariance))
    directions[-1, -1] = EXPONENT_STEP
    random = np.random.default_rng(federation.settings.seed)
    for generation in range(GENERATIONS):
        mix[:-1] /= np.sqrt(mix[:-1] @ covariance @ mix[:-1])
        steps = random.normal(size=(TRIALS // 2, len(mix)))
        steps, scaled = np.concatenate([steps, -steps]), directions * STEP_DECAY**generation
        trials = mix + FIRST_STEP * steps @ scaled
        ndcg = federation.sum(NDCG, {"mixes": trials.astype(np.float32)}, share=share)["ndcg"]
        weights = np.exp(2 * (ndcg - ndcg.max()) / (ndcg.std() + 1e-3))
        # Moves are rounded, or a near-tie that secure sums break differently would grow.
        move = np.round(weights @ steps / weights.sum() / MOVE_UNIT) * MOVE_UNIT
        mix = mix + FIRST_STEP * move @ scaled
    return mix
