"""Gaussian noise for user-level differential privacy, and what it costs.

A release is a sum over users of contributions of length at most 1, plus noise.
"""

import os
from collections.abc import Iterable

import numpy as np

from fedrec.compute.arrays import Array


def epsilon_of(noises: Iterable[float], delta: float) -> float:
    """Of releases with these standard deviations. Gaussian mechanisms compose exactly into one."""
    from dp_accounting import get_epsilon_gaussian

    precision = sum(noise**-2 for noise in noises)
    return float(get_epsilon_gaussian(precision**-0.5, delta)) if precision else 0.0


def noise_for(epsilon: float, delta: float) -> float:
    """The standard deviation of one release that spends this whole budget."""
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta)) * (1 + 1e-6)  # rounding must not overspend


def with_noise_share(total: Array, noise: float, sharers: int) -> Array:
    """So many clients together add the whole variance, from the operating system's entropy."""
    from scipy.special import ndtri

    bits = np.frombuffer(os.urandom(8 * total.size), np.uint64) >> np.uint64(12)
    normal = ndtri((bits + 0.5) / 2.0**52).reshape(total.shape)
    return np.asarray(total + normal * noise / np.sqrt(sharers))
