"""A member's rating scale: settled once, so that one mistyped rating cannot stretch it."""

from dataclasses import replace

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Scale, plain
from fedrec.data.interactions import Interactions
from fedrec.errors import FedrecError

STRAY_SHARE = 0.001  # of the ratings, at most, may be strays
MOST_OUTSIDE = 0.01  # with more, the scale has changed


def without_strays(ratings: Array) -> Array:
    """Less the very few that lie further from all others than half of those ones' range."""
    if not (few := int(STRAY_SHARE * len(ratings))):
        return ratings
    low, high = np.partition(ratings, [few, -1 - few])[[few, -1 - few]]
    reach = (high - low) / 2
    if not reach or (low - reach <= ratings.min() and ratings.max() <= high + reach):
        return ratings
    return np.asarray(ratings[(ratings >= low - reach) & (ratings <= high + reach)])


def named_row(rows: Interactions, marks: Array) -> str:
    first = int(marks.argmax())
    user, item = rows.user_ids[rows.users[first]], rows.item_ids[rows.items[first]]
    return f"{plain(rows.values[first]):g} by user {user!r} for item {item!r}"


def _outside(rows: Interactions, scale: Scale) -> Array:
    return np.asarray(
        (rows.values < np.float32(scale.low)) | (rows.values > np.float32(scale.high))
    )


def require_within(rows: Interactions, scale: Scale) -> None:
    if (outside := _outside(rows, scale)).any():
        raise FedrecError(
            f"The rating {named_row(rows, outside)} is outside the scale {scale.low:g} to "
            f"{scale.high:g}. Correct it, or train with a wider --scale."
        )


def clipped(
    rows: Interactions, scale: Scale, remedy: str, among: Array | bool = True
) -> Interactions:
    """With a note that names a row, if any of those `among` lies outside the scale."""
    values = np.where(
        among, rows.values.clip(np.float32(scale.low), np.float32(scale.high)), rows.values
    )
    if not (outside := values != rows.values).any():
        return rows
    note = (
        f"{outside.sum():,} rating(s), such as {named_row(rows, outside)}, are outside the scale "
        f"{scale.low:g} to {scale.high:g}, and were clipped. If the scale is wrong, {remedy}."
    )
    return replace(rows, values=values, notes=[*rows.notes, note])


def within_scale(rows: Interactions, settled: Scale | None, among: Array | bool) -> Interactions:
    """One member's rows within its `settled` scale, or else within that of all but its strays."""
    own = rows.values if among is True else rows.values[among]
    if not len(own):
        return rows
    usual = without_strays(own)
    scale = settled or Scale(plain(usual.min()), plain(usual.max()))
    outside = _outside(rows, scale) & among
    # Half a star beyond is no new scale: the earlier run may have held such ratings out.
    far = _outside(rows, Scale(scale.low - scale.star / 2, scale.high + scale.star / 2)) & among
    if far.sum() > max(MOST_OUTSIDE * len(own), 1):
        raise FedrecError(
            f"{far.sum():,} ratings, such as {named_row(rows, far)}, are outside the "
            f"earlier run's scale, {scale.low:g} to {scale.high:g}. If it has changed, train a run "
            "with --scale and --live-from."
        )
    return clipped(rows, scale, "give --scale", among) if outside.any() else rows
