"""Fitting a blend's weights by maximum likelihood, with Gauss-Newton steps.

A user takes up a candidate with a chance that goes as exp(gain * asinh(score)). For large scores
that is a power of the score, so a user's scale does not matter; for small ones it is a softmax.
The parameters are the weights of the summed terms, then the powers, and last the gain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedrec.compute.arrays import Array, blocks
from fedrec.compute.parallel import in_parallel, kernel, subroutine
from fedrec.compute.series import exp, log
from fedrec.evaluation.lists import discounted_gain, gains, hit_places, ideal_gains

STEP_SIZES = (0.05, 0.3, 1.0, 2.0)
SETTLED = 1e-3  # the gain in log likelihood, for each case, under which fitting stops
FIRST_GAIN, GAINS, LARGEST_POWER = 2.0, (0.5, 20.0), 2.0
TINY = 1e-12
UNLIKELY = 1e-3  # a candidate with a smaller chance is left out of the curvature


class Cases(NamedTuple):
    """Users with a held-out item among their candidates."""

    terms: Array  # [users, candidates, terms]; of a power, the logarithm
    factors: Array  # [users, candidates]: a fixed factor on the score; 0 pads
    hits: Array  # [users, candidates]
    relevant: Array  # each user's number of held-out items

    def take(self, users: Array) -> "Cases":
        return Cases(*(each[users] for each in self))


class Measures(NamedTuple):
    """Summed over cases, for each of some trial parameters."""

    likelihood: Array
    gradient: Array
    curvature: Array


@subroutine
def _scores(terms: Array, factors: Array, trial: Array, summed: int, out: Array) -> None:
    """out[0] gets the scores, and out[1] what the weighted sum was multiplied by."""
    for place in range(len(terms)):
        total = power = np.float32(0)
        for term in range(summed):
            total += terms[place, term] * trial[term]
        for term in range(summed, terms.shape[1]):
            power += terms[place, term] * trial[term]
        out[0, place], out[1, place] = total, min(max(power, np.float32(-60)), np.float32(20))
    sums, scales = out[0], out[1]
    for place in range(len(sums)):
        scales[place] = factors[place] * exp(scales[place])
        sums[place] *= scales[place]


@subroutine
def _chances(scores: Array, factors: Array, gain: np.float32, out: Array) -> np.float32:
    """`out` gets sqrt(1 + score^2), asinh(score) and the chance. Returns the log of the divisor."""
    roots, links, chances = out[0], out[1], out[2]
    for place in range(len(scores)):
        roots[place] = np.sqrt(np.float32(1) + scores[place] * scores[place])
        size = log(abs(scores[place]) + roots[place])
        links[place] = size if scores[place] > 0 else -size
    top, total = np.float32(-np.inf), np.float32(1e-30)
    for link in links:
        top = max(top, link)
    for place in range(len(scores)):
        logit = gain * (links[place] - top)
        chance = exp(logit if logit > -40 else np.float32(-40))
        chances[place] = chance if factors[place] > 0 else np.float32(0)
        total += chances[place]
    for place in range(len(scores)):
        chances[place] /= total
    return np.float32(gain * top + np.log(total))


@kernel
def _add_measures(
    cases: Cases, trial: Array, summed: int, at: int, gradient: Array, curvature: Array
) -> float:
    width, size, gain, likelihood = cases.hits.shape[1], len(trial), trial[-1], 0.0
    scores, slopes = np.empty((2, width), np.float32), np.empty((width, size), np.float32)
    columns, room = np.empty((size, width), np.float32), np.empty((3, width), np.float32)
    roots, links, chances = room[0], room[1], room[2]
    places, weights = np.empty(width, np.int64), np.empty(width, np.float32)
    for user in range(len(cases.hits)):
        terms, hits = cases.terms[user], cases.hits[user]
        _scores(terms, cases.factors[user], trial, summed, scores)
        divisor = _chances(scores[0], cases.factors[user], gain, room)
        worth = 1 / min(cases.relevant[user], at)
        for hit in range(width):
            if hits[hit]:
                likelihood += worth * (gain * links[hit] - divisor)
        if not len(gradient):
            continue
        count, chance, hit_count = 0, np.float32(1e-30), 0
        for place in range(width):
            if hits[place] or chances[place] > UNLIKELY:
                places[count] = place
                count, chance = count + 1, chance + chances[place]
                hit_count += hits[place]
        kept = places[:count]
        for row, place in enumerate(kept):
            weights[row] = chances[place] / chance
            slope = gain / roots[place]
            for term in range(summed):
                slopes[row, term] = terms[place, term] * (slope * scores[1, place])
            for term in range(summed, size - 1):
                slopes[row, term] = terms[place, term] * (slope * scores[0, place])
            slopes[row, -1] = links[place]
        mean, spread = np.zeros(size, np.float32), np.float32(worth * hit_count)
        for row in range(len(kept)):
            for term in range(size):
                mean[term] += weights[row] * slopes[row, term]
        for row, place in enumerate(kept):
            root = np.sqrt(weights[row] * spread)
            for term in range(size * hits[place]):
                gradient[term] += worth * (slopes[row, term] - mean[term])
            for term in range(size):
                scaled = (
                    slopes[row, term] - mean[term]
                ) * root  # products of tiny numbers are slow
                columns[term, row] = scaled if abs(scaled) > TINY else 0
        for first in range(size):  # not by BLAS, whose threads would fight those of other clients
            for second in range(first + 1):
                cell = np.float32(0)
                for row in range(len(kept)):
                    cell += columns[first, row] * columns[second, row]
                curvature[first, second] += cell
                curvature[second, first] = curvature[first, second]
    return likelihood


def measures(cases: Cases, trials: Array, summed: int, at: int, slopes: bool = True) -> Measures:
    count, size = len(trials), trials.shape[1] * slopes

    def measure(span: slice) -> Measures:
        part = Cases(*(each[span] for each in cases))
        found = Measures(np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size)))
        for n, trial in enumerate(trials.astype(np.float32)):
            found[0][n] = _add_measures(part, trial, summed, at, found[1][n], found[2][n])
        return found

    parts = in_parallel(measure, blocks(len(cases.hits), 512) or [slice(0)])
    return Measures(*(np.nan_to_num(np.sum(each, axis=0)) for each in zip(*parts, strict=True)))


@kernel
def _gains(
    cases: Cases, starts: Array, hits: Array, trial: Array, summed: int, discounts: Array
) -> Array:
    found, scores = np.zeros(len(cases.hits)), np.empty((2, cases.hits.shape[1]), np.float32)
    for user in range(len(found)):
        _scores(cases.terms[user], cases.factors[user], trial, summed, scores)
        found[user] = discounted_gain(scores[0], hits[starts[user] : starts[user + 1]], discounts)
    return found


def ndcg(cases: Cases, parameters: Array, summed: int, at: int) -> Array:
    found = _gains(cases, *hit_places(cases.hits), parameters.astype(np.float32), summed, gains(at))
    return np.asarray(found / ideal_gains(cases.relevant, at))


class Prior(NamedTuple):
    """A Gaussian belief about the parameters, and where fitting starts."""

    mean: Array
    precision: Array

    @classmethod
    def vague(cls, sizes: Array, summed: int) -> "Prior":
        """Equal weights for terms of these typical sizes. One that is always 0 gets none."""
        present = sizes[:summed] > 1e-9
        scales, powers = np.where(present, sizes[:summed], 1), np.zeros(len(sizes) - summed)
        mean = np.concatenate([present / scales / max(present.sum(), 1), powers, [FIRST_GAIN]])
        return cls(mean, np.diag(np.concatenate([0.3 * scales**2, powers + 10, [0.3]])))

    def cost(self, trials: Array) -> Array:
        gaps = trials - self.mean
        return np.asarray(0.5 * np.sum(gaps @ self.precision * gaps, axis=1))


def measures_at_home(cases: Cases, prior: Prior, summed: int, at: int, trials: Array) -> Measures:
    """Where a step costs no message, the slopes are worked out for the best trial alone."""
    if len(trials) == 1:
        return measures(cases, trials, summed, at)
    found = measures(cases, trials, summed, at, slopes=False).likelihood
    best = measures(cases, trials[[(found - prior.cost(trials)).argmax()]], summed, at)
    return Measures(found, *(np.repeat(each, len(trials), 0) for each in best[1:]))


def fit(
    measure: Callable[[Array], Measures], prior: Prior, summed: int, cases: float, most_steps: int
) -> tuple[Array, Array]:
    """The likeliest parameters, and the data's curvature there. `measure` is asked once a step."""
    trials, merit = prior.mean[None], -np.inf
    for _ in range(most_steps):
        found = measure(trials)
        merits = found.likelihood - prior.cost(trials)
        if merits[n := int(merits.argmax())] <= merit:
            break
        best, curvature, gain, merit = trials[n], found.curvature[n], merits[n] - merit, merits[n]
        if gain < SETTLED * cases:
            break
        slope, matrix = (
            found.gradient[n] - prior.precision @ (best - prior.mean),
            curvature + prior.precision,
        )
        units = np.abs(matrix.diagonal()) ** -0.5
        step = units * np.linalg.lstsq(matrix * units * units[:, None], slope * units)[0]
        trials = best + np.outer(STEP_SIZES, step)
        trials[:, summed:-1] = trials[:, summed:-1].clip(-LARGEST_POWER, LARGEST_POWER)
        trials[:, -1] = trials[:, -1].clip(*GAINS)
    return best, curvature
