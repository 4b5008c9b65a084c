"""User-level differential privacy: what is released, how it is clipped, and what that costs.

Every release is a sum over users of a contribution whose length is at most 1, plus Gaussian
noise. A contribution depends on that user's ratings and on earlier releases, and on nothing else.
"""

import os
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.model.scoring import Population
from fedrec.model.shared import SharedModel
from fedrec.model.solve import solve_users
from fedrec.settings import Settings

MOST_FACTOR_STEPS = 6
BIAS_STEPS = 2
BUDGET = {"mean": 0.02, "counts": 0.10, "bias": 0.38, "factors": 0.50}
CLIP = {"bias": 0.7, "factors": 0.6}
# Users with fewer ratings than this do not use all of their allowance: they would only add noise.
FULL_VOICE = 40


@dataclass(frozen=True)
class Release:
    kind: str
    noise: float  # standard deviation in the sum of all clients


def _epsilon(multipliers: list[float], delta: float) -> float:
    from dp_accounting import get_epsilon_gaussian

    if not multipliers:
        return 0.0
    # Gaussian mechanisms compose exactly into one.
    combined = float(sum(multiplier**-2 for multiplier in multipliers) ** -0.5)
    return float(get_epsilon_gaussian(combined, delta))


@cache
def _plan(epsilon: float, delta: float, rounds: int) -> tuple[Release, ...]:
    from dp_accounting import get_sigma_gaussian

    whole = float(get_sigma_gaussian(epsilon, delta)) * (1 + 1e-6)  # rounding must not overspend
    steps = {"mean": 1, "counts": 1, "bias": BIAS_STEPS, "factors": min(rounds, MOST_FACTOR_STEPS)}
    return tuple(
        Release(kind, whole * (count / BUDGET[kind]) ** 0.5)
        for kind, count in steps.items()
        for _ in range(count)
    )


def plan(settings: Settings) -> tuple[Release, ...]:
    """All that a run may release. Server and clients each work it out from the settings."""
    if settings.epsilon is None:
        return ()
    return _plan(settings.epsilon, settings.delta, settings.rounds)


def spent(settings: Settings, releases: int) -> dict[str, float]:
    noises = [release.noise for release in plan(settings)[:releases]]
    # Without secure aggregation the server sees each client's share of the noise on its own.
    seen = 1 if settings.secure else settings.clients**-0.5
    return {
        "epsilon": _epsilon(noises, settings.delta),
        "delta": settings.delta,
        "epsilon_against_server": _epsilon([noise * seen for noise in noises], settings.delta),
    }


def release_shape(kind: str, item_count: int, factors: int) -> tuple[int, ...]:
    return {"mean": (2,), "factors": (item_count, factors)}.get(kind, (item_count,))


def clipped_sum(kind: str, model: SharedModel, stars: Rows) -> Array:
    """Adding or removing one user moves this by a length of at most 1."""
    counts, owners = stars.lengths, stars.owners
    if kind == "mean":
        means = stars.user_sums(stars.values.clip(1, 5))[counts > 0] / counts[counts > 0]
        return np.array([np.sum((means - 3) / 2), len(means)]) / np.sqrt(2)
    voice = np.maximum(counts, FULL_VOICE)[owners] ** -0.5
    if kind == "counts":
        return stars.item_sums(voice, model.item_count)
    vectors = solve_users(model, stars)
    errors = voice * (stars.values - Population(model, stars, vectors).score(stars))
    errors /= np.maximum(np.sqrt(stars.user_sums(np.square(errors))), CLIP[kind])[owners]
    if kind == "bias":
        return stars.item_sums(errors, model.item_count)
    tastes = vectors[:, :-1].astype(np.float64)
    tastes /= np.maximum(np.linalg.norm(tastes, axis=1, keepdims=True), 1e-9)
    columns = [stars.item_sums(errors * taste[owners], model.item_count) for taste in tastes.T]
    return np.stack(columns, axis=1)


def gaussian_noise(shape: tuple[int, ...]) -> Array:
    """Standard normal, from the operating system's entropy."""
    from scipy.special import ndtri

    bits = np.frombuffer(os.urandom(8 * int(np.prod(shape))), np.uint64) >> np.uint64(12)
    return np.asarray(ndtri((bits + 0.5) / 2.0**52)).reshape(shape)


def noised_sum(release: Release, model: SharedModel, stars: Rows, clients: int) -> Array:
    total = clipped_sum(release.kind, model, stars)
    return np.asarray(total + gaussian_noise(total.shape) * release.noise / np.sqrt(clients))
