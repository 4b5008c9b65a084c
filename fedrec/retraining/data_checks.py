"""Comparing tonight's rows with last time's. Most bad models come from bad data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fedrec.data.ids import near_miss
from fedrec.retraining.rows import Keys

LEAST_KEPT = 0.9  # of the earlier users, items and pairs
FEWEST_ROWS, MOST_ROWS = 0.8, 1.25  # on the earlier pairs and days, as a multiple of before
EDGE = 0.01  # a period leaves this share of the rows out at each end, such as stray dates
NEWEST = 0.01  # of the earlier rows; an export that lacks half of these ends early
MOST_RESPELT = 0.01
MANY_NEW, FEWEST_NEW = 0.25, 500  # new rows are looked into if they are this share of the old
BUSIER, DAY = 5, 86_400  # than the busiest earlier day


def _period(rows: pd.DataFrame) -> tuple[float, float]:
    start, end = rows.time.quantile([EDGE, 1 - EDGE]).tolist()
    return start, end


def _within_window(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A window that slides drops its oldest rows. One that has shrunk has lost them."""
    if old.time.isna().any() or new.time.isna().any():
        return old, new
    (old_start, old_end), (start, end) = _period(old), _period(new)
    has_slid = end - start >= LEAST_KEPT * (old_end - old_start)
    is_window = (old.time >= start).any() and (has_slid or (old.time >= start).mean() >= LEAST_KEPT)
    return (old[old.time >= start], new[new.time >= start]) if is_window else (old, new)


def _lost(what: str, old: pd.Series, new: pd.Series) -> str | None:
    before = old.drop_duplicates()
    kept = int(before.isin(new).sum())
    if kept >= LEAST_KEPT * len(before):
        return None
    return f"Only {kept:,} of the {len(before):,} {what} of last time are still there."


def _respelt(column: str, old: pd.DataFrame, new: pd.DataFrame, keys: Keys) -> str:
    gone = ~old[column].isin(new[column])
    if gone.mean() <= MOST_RESPELT:
        return ""
    fresh = new[column][~new[column].isin(old[column])]
    return near_miss(keys.texts(old[column][gone].unique()), keys.texts(fresh.unique()))


def _day(time: float) -> str:
    return f"{pd.Timestamp(time, unit='s'):%Y-%m-%d}"


def _flood(old: pd.DataFrame, added: pd.DataFrame) -> str | None:
    if len(added) < max(MANY_NEW * len(old), FEWEST_NEW):
        return None
    if (unknown := 1 - added.item.isin(old.item).mean()) > 0.5:
        return f"Of {len(added):,} new rows, {unknown:.0%} are of items that were not there before."
    before, now = ((rows.time // DAY).value_counts() for rows in (old, added))
    if len(before) and len(now) and now.mean() > BUSIER * before.max():
        return f"The new days have {now.mean():,.0f} rows each, and none had over {before.max():,}."
    return None


def _faults(old: pd.DataFrame, new: pd.DataFrame, keys: Keys) -> Iterator[str]:
    """The likeliest cause first."""
    timed = old.time.notna().all() and new.time.notna().all()
    newest = old[old.time >= old.time.quantile(1 - NEWEST, interpolation="lower")]
    ends_early = timed and newest.pair.isin(new.pair[new.time >= newest.time.min()]).mean() < 0.5
    if ends_early and new.time.max() < newest.time.median():
        yield (
            f"The data ends on {_day(new.time.max())}, and last time's on {_day(old.time.max())}: "
            f"it has {len(new):,} rows, against {len(old):,}. The export may be cut off."
        )
    before, after = _within_window(old, new)
    for column, what in (("user", "users"), ("item", "items")):
        lost = _lost(what, before[column], new[column])
        respelt = _respelt(column, before, new, keys)
        if lost or respelt:
            yield (lost or f"Some {what} have another id now.") + respelt
    if lost := _lost("pairs of a user and an item", before.pair, new.pair):
        yield f"{lost} Rows may be missing, or items out of step with their users."
    again = after[after.pair.isin(before.pair) & ~(after.time > before.time.max())]
    if timed and not FEWEST_ROWS * len(before) <= len(again) <= MOST_ROWS * len(before):
        cause = "Rows may be there twice" if len(again) > len(before) else "Repeats may be left out"
        yield f"Last time's {len(before):,} rows are now {len(again):,} for the same days. {cause}."
    if not timed and len(again) > 1.75 * len(before):
        yield f"Last time's {len(before):,} rows are now {len(again):,}. They may be there twice."
    if flood := _flood(old, new[new.time > old.time.max() if timed else ~new.pair.isin(old.pair)]):
        yield flood
    if ends_early:
        yield f"Most of last time's {len(newest):,} newest rows are gone. The file may be cut off."


def fault_in(old: pd.DataFrame, new: pd.DataFrame, keys: Keys) -> str | None:
    if not len(old):
        return None
    if not len(new):
        return f"The data has no rows, and last time's had {len(old):,}."
    return next(_faults(old, new, keys), None)


def described(old: pd.DataFrame, new: pd.DataFrame) -> str:
    sizes = (
        f"{len(rows):,} rows of {rows.user.nunique():,} users and {rows.item.nunique():,} items"
        for rows in (new, old)
    )
    return "The data has {}, against {}.".format(*sizes)


def are_same(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    def content(rows: pd.DataFrame) -> np.ndarray:
        hashes = pd.util.hash_pandas_object(rows[["pair", "value", "time"]], index=False)
        return np.sort(hashes.to_numpy())

    return bool(old.trained.all()) and np.array_equal(content(old), content(new))
