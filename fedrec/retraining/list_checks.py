"""Comparing two runs' lists, as they are served, for the same users and histories."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fedrec.compute.arrays import Array
from fedrec.data.histories import LIKED_STARS
from fedrec.evaluation.lists import gains
from fedrec.retraining.rows import Keys
from fedrec.serving.filters import Filters
from fedrec.serving.lists import Lister, Seen
from fedrec.serving.members import Member
from fedrec.serving.recommender import Recommender
from fedrec.serving.users import find_user
from fedrec.store.copies import shared_run
from fedrec.store.events import Event
from fedrec.store.live import forgotten_in

AT = 10
FEWEST_USERS, ENOUGH_USERS, MOST_USERS = 50, 500, 2000
BEYOND_CHANCE = 2.33  # standard errors
MOST_LOST_UNSEEN, MOST_LOST_SEEN = 0.05, 0.25  # of NDCG
MOST_SHORTER = 0.02  # of the users
LEAST_OVERLAP = 0.1  # of two lists; where quality cannot be measured, less is refused


class Lists(NamedTuple):
    fault: str | None
    words: str
    overlap: float
    users: int = 0  # on whom quality was measured
    unseen: bool = False  # whether neither run was trained on their rows
    new: float | None = None  # NDCG@10
    current: float | None = None
    interval: list[float] | None = None  # of the first less the second


def _home(run: Recommender, user: str) -> Member:
    return run.members.home_of(user) or run.members.largest


def _is_wanted(rows: pd.DataFrame, run: Recommender, keys: Keys) -> Array:
    if run.trained.scale is None:
        return np.asarray(rows.value > 0)
    users = rows.user.unique()
    scales = (_home(run, user).trained.require_ratings("A rating") for user in keys.texts(users))
    least = dict(zip(users, (float(s.from_stars(LIKED_STARS)) for s in scales), strict=True))
    return np.asarray(rows.value >= rows.user.map(least) - 1e-4)


def _latest(rows: pd.DataFrame) -> pd.Series:
    """Marks each user's last occasion, at most a fifth of their rows if that is all they have."""
    last = rows.time == rows.groupby("user").time.transform("max")
    is_all = ~last.groupby(rows.user).transform("any") | last.groupby(rows.user).transform("all")
    return (last & ~is_all) | (is_all & (rows.pair % 5 == 0))


def _some_users(rows: pd.DataFrame, most: int) -> pd.Series:
    """Marks the rows of the users who came last. Their keys are hashes, and settle ties."""
    users = rows.groupby("user").time.max().sort_values(ascending=False, kind="stable")
    return rows.user.isin(users.index[:most])


def _lists(
    run: Recommender, histories: dict[str, list[Event]], ranker: str | None = None
) -> dict[str, list[str]]:
    by_member, found = dict[Member, list[str]](), {}
    for user in histories:
        by_member.setdefault(_home(run, user), []).append(user)
    for member, names in by_member.items():
        items, seen = member.items(), Seen.of(member, None, False, False)
        lister = Lister(member, items, ranker or member.rankers.default, Filters(), seen)
        for block in lister.scorer.blocks(len(names)):
            users = [find_user(member, items, None, histories[names[n]]) for n in block]
            for n, entries in zip(block, lister.lists(users, AT, 0, False), strict=True):
                found[names[n]] = [entry["item"] for entry in entries]
    return found


def _by_user(rows: pd.DataFrame, keys: Keys) -> dict[str, list[Event]]:
    found: dict[str, list[Event]] = {}
    columns = keys.texts(rows.user), keys.texts(rows.item), rows.value, rows.time.fillna(0)
    for user, item, value, time in zip(*columns, strict=True):
        found.setdefault(user, []).append(Event("", user, item, value, time))
    return found


def _ndcg(listed: list[str], wanted: set[str]) -> float:
    hits = np.array([item in wanted for item in listed], bool)
    return float(hits @ gains(len(hits)) / gains(min(len(wanted), AT)).sum())


def _chance(gaps: Array) -> float:
    return float(BEYOND_CHANCE * gaps.std(ddof=1) / len(gaps) ** 0.5)


def _is_worse(ours: Array, theirs: Array, most_lost: float) -> bool:
    return bool(
        theirs.mean() - ours.mean() > max(_chance(ours - theirs), most_lost * theirs.mean())
    )


def _recent(
    new: Recommender, current: Recommender, keys: Keys
) -> tuple[pd.DataFrame, pd.Series, bool]:
    """Some users' rows; marks of those to be found; and whether these are new to both runs."""
    stores = {
        store.folder.resolve(): store for run in (new, current) for store in run.members.stores
    }
    live = keys.of_events([event for store in stores.values() for event in store.events()])
    ours, theirs = keys.of_members(new.members), keys.of_members(current.members)
    same = ["pair"] if new.trained.scale or ours.time.isna().all() else ["pair", "time"]
    rows = pd.concat([ours, live], ignore_index=True).drop_duplicates(same)
    gone = forgotten_in(current.members.data.stores()).among(keys.texts(rows.user.unique()))
    rows = rows[~rows.user.isin([key for key, text in keys.ids.items() if text in gone])]
    known = pd.MultiIndex.from_frame(theirs.loc[theirs.trained, same])
    unseen = ~rows.trained & ~pd.MultiIndex.from_frame(rows[same]).isin(known)
    if rows.user[unseen].nunique() >= 2 * FEWEST_USERS:
        rows = rows[rows.user.isin(np.sort(rows.user[unseen].unique())[:MOST_USERS])]
        return rows, unseen[rows.index], True
    rows = rows[_some_users(rows, ENOUGH_USERS)]
    return rows, _latest(rows), False


def _fewer(
    ours: dict[str, list[str]], theirs: dict[str, list[str]], users: int, wanted: pd.DataFrame
) -> str | None:
    """Shorter lists, or far fewer `users` to measure than the served run finds `wanted` rows of."""
    shorter = sum(len(ours[user]) < len(theirs[user]) / 2 for user in theirs)
    if shorter > max(MOST_SHORTER * len(theirs), 1):
        return f"{shorter:,} of {len(theirs):,} users get far shorter lists, or none."
    if (before := wanted.user.nunique()) >= FEWEST_USERS / 5 and users < before / 2:
        return (
            f"Only {users:,} user(s) have a recent rating that counts as liked, against "
            f"{before:,} under the served run. The scale may have changed."
        )
    return None


def _have_same_tables(new: Recommender, current: Recommender) -> bool:
    """As after a night at home. Neither has then learnt more by heart than the other."""
    runs = new.trained.run, current.trained.run
    return all(run.is_a_nodes for run in runs) and shared_run(runs[0]) == shared_run(runs[1])


def compared(new: Recommender, current: Recommender) -> Lists:
    rows, sought, unseen = _recent(new, current, keys := Keys())
    histories = dict.fromkeys(keys.texts(rows.user.unique()), list[Event]())
    histories |= _by_user(rows[~sought], keys)
    ours, theirs = _lists(new, histories), _lists(current, histories)
    shares = [len({*ours[u]} & {*theirs[u]}) / len(theirs[u]) for u in histories if theirs[u]]
    overlap = float(np.mean(shares)) if shares else 1.0
    words = f"The lists keep {overlap:.0%} of their items."
    wanted = {
        user: {event.item for event in events}
        for user, events in _by_user(rows[sought & _is_wanted(rows, new, keys)], keys).items()
    }

    def scored(lists: dict[str, list[str]]) -> Array:
        return np.array([_ndcg(lists[user], items) for user, items in wanted.items()])

    after, before = scored(ours), scored(theirs)
    if fault := _fewer(ours, theirs, len(wanted), rows[sought & _is_wanted(rows, current, keys)]):
        return Lists(fault, words, overlap)
    if len(wanted) < FEWEST_USERS or not before.any():
        words += (
            f" Only {len(wanted)} users have recent rows, too few to measure quality, so the data "
            "and that share decide."
        )
        fault = "Nearly all of the lists' items have changed." if overlap < LEAST_OVERLAP else None
        return Lists(fault, words, overlap)
    first, second, half = float(after.mean()), float(before.mean()), _chance(after - before)
    if unseen:
        is_worse = _is_worse(after, before, MOST_LOST_UNSEEN)
        words += (
            f" NDCG@{AT} on {len(after):,} users' unseen rows is {first:.4f}, against {second:.4f}."
        )
    else:  # a run that has learnt its rows by heart scores high, so only a low score says anything
        popular = scored(_lists(new, histories, "popularity"))
        rivals = [before] if _have_same_tables(new, current) else [before, popular]
        is_worse = all(_is_worse(after, other, MOST_LOST_SEEN) for other in rivals)
        words += (
            f" On {len(after):,} users' latest rows, which training has seen, NDCG@{AT} is "
            f"{first:.4f}, against {popular.mean():.4f} for best sellers."
        )
    fault = "NDCG@10 fell significantly." if is_worse else None
    interval = [first - second - half, first - second + half]
    return Lists(fault, words, overlap, len(after), unseen, first, second, interval)
