"""Which ratings are held out.

A rating's lot is a hash of the seed, its user id and its item id. So a split does not depend on
row order or on who holds the rating, and a held-out rating stays held out when the data grows.
"""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING

import numpy as np

from fedrec.arrays import Array
from fedrec.errors import FedrecError

if TYPE_CHECKING:
    from fedrec.data.ratings import Ratings
    from fedrec.settings import Settings


def id_hashes(ids: Iterable[str], seed: int, purpose: str) -> Array:
    prefix = f"{seed}/{purpose}/"
    digests = (blake2b((prefix + text).encode(), digest_size=8).digest() for text in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def pair_draws(
    user_ids: Iterable[str], item_ids: Iterable[str], users: Array, items: Array,
    seed: int, purpose: str,
) -> Array:  # fmt: skip
    """A number in [0, 1) for each (user, item) pair."""
    bits = id_hashes(user_ids, seed, f"{purpose}/user")[users]
    bits ^= id_hashes(item_ids, seed, f"{purpose}/item")[items]
    # Without further mixing, any three corners of a user-item rectangle would fix the fourth.
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(31)
        bits *= np.uint64(multiplier)
    return (bits >> np.uint64(11)) / 2.0**53


def split(ratings: Ratings, test: Ratings | None, settings: Settings) -> tuple[Ratings, Ratings]:
    """The training and the held-out part. `test` is the user's own test file, if any."""
    if test is None:
        ratings, test = _cut(ratings, settings, "test", settings.held_out_range)
    if settings.validation:
        ratings, test = _cut(ratings, settings, "validation", (0.0, settings.validation))
    if not len(ratings):
        raise FedrecError("No rating is left for training. Lower --test-size, or add ratings.")
    return ratings, test


def _cut(
    ratings: Ratings, settings: Settings, purpose: str, held: tuple[float, float]
) -> tuple[Ratings, Ratings]:
    if settings.split == "time":
        newest_first = np.argsort(-ratings.required_times("--split time"), kind="stable")
        draws = np.empty(len(ratings))
        draws[newest_first] = (np.arange(len(ratings)) + 0.5) / len(ratings)
    else:
        draws = pair_draws(
            ratings.user_ids, ratings.item_ids, ratings.users, ratings.items,
            settings.data_seed, purpose,
        )  # fmt: skip
    held_out = (draws >= held[0]) & (draws < held[1])
    return ratings.where(~held_out), ratings.where(held_out)
