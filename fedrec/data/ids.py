"""Ids are text. These helpers turn them into row numbers."""

from collections.abc import Iterable

import numpy as np

from fedrec.arrays import Array


def ordered(ids: Iterable[str]) -> list[str]:
    """Distinct ids in an order that depends on nothing else, with 2 before 10."""
    return sorted(set(ids), key=lambda text: (len(text), text))


def positions(ids: Iterable[str], within: Iterable[str]) -> Array:
    """Where each id stands in `within`; -1 if it is not there."""
    lookup = {text: row for row, text in enumerate(within)}
    return np.array([lookup.get(text, -1) for text in ids], np.int32)
