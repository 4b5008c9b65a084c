"""Moving a link to a new run, if that is no worse on rows that neither run was trained on."""

import os
from pathlib import Path
from typing import TypedDict

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.histories import LIKED_STARS
from fedrec.errors import FedrecError
from fedrec.evaluation.lists import seen, user_measures
from fedrec.serving.members import Member
from fedrec.serving.recommender import Recommender
from fedrec.serving.users import columns_of, find_user, together
from fedrec.store import forgetting, lineage
from fedrec.store.live import Event, forgotten_in
from fedrec.store.run import RunFolder

AT, FEWEST_USERS, MOST_USERS = 10, 20, 10_000
BEYOND_CHANCE = 1.645  # standard errors; a run that is as good is refused once in twenty times


class Promotion(TypedDict):
    promoted: bool
    users: int
    new: float | None  # NDCG@10
    current: float | None
    interval: list[float] | None  # 90%, of the first less the second
    verdict: str


def _trained_on(served: Recommender, user: str) -> set[str]:
    member = served.members.home_of(user)
    row = member.users.rows.get(user) if member else None
    return (
        set()
        if member is None or row is None
        else {member.trained.catalogue.ids[i] for i in member.users.shard.train.of(row)[0]}
    )


def _recent(new: Recommender, current: Recommender) -> dict[str, set[str]]:
    """By user: wanted items of the new run's held-out rows, or of live events since its training.
    A user and item that either run was trained on is left out."""
    found = dict[str, set[str]]()
    for member in new.members.require_any():
        ids = member.trained.catalogue.ids
        held = member.users.shard.all_held_out.stars
        held = held.where((held.values >= LIKED_STARS) & (held.items >= 0))
        for row, item in zip(held.owners.tolist(), held.items.tolist(), strict=True):
            found.setdefault(member.users.shard.users[row], set()).add(ids[item])
    for event in (event for store in new.members.stores for event in store.events()):
        scale = (new.members.home_of(event.user) or new.members.largest).trained.scale
        if scale.to_stars(event.value) >= LIKED_STARS if scale else event.value > 0:
            found.setdefault(event.user, set()).add(event.item)
    for user in forgotten_in(current.members.data.stores()).among(found):
        del found[user]
    fresh = (
        (user, items - _trained_on(new, user) - _trained_on(current, user))
        for user, items in found.items()
    )
    return dict(sorted((user, items) for user, items in fresh if items)[:MOST_USERS])


def _training_events(member: Member, user: str) -> list[Event]:
    events, ids = (
        find_user(member, member.items(), user, ()).history.events,
        member.trained.catalogue.ids,
    )
    columns = (each.tolist() for each in columns_of(events, 0))
    return [Event("", user, ids[row], *rest) for row, *rest in zip(*columns, strict=True)]


def _ndcg(served: Recommender, recent: dict[str, set[str]], histories: Recommender) -> Array:
    """Both runs are given the same history of each user: the training rows of `histories`."""
    by_member, found = dict[Member, list[str]](), dict[str, float]()
    for user in recent:
        by_member.setdefault(served.members.home_of(user) or served.members.largest, []).append(
            user
        )
    for member, users in by_member.items():
        rankers, known = member.rankers, member.trained.catalogue.rows
        for block in rankers[rankers.default].blocks(len(users)):
            names = [users[n] for n in block]
            homes = (histories.members.home_of(user) or histories.members.largest for user in names)
            given = together(
                [
                    find_user(member, member.items(), None, _training_events(home, user))
                    for home, user in zip(homes, names, strict=True)
                ]
            )
            wanted = [np.array([known.get(item, -1) for item in recent[user]]) for user in names]
            relevant = Rows.stacked([Rows.single(each, each) for each in wanted])
            allowed = rankers.assortment(rankers.default)
            lists = rankers[rankers.default].best(given, AT, seen(given, False), allowed, relevant)
            found.update(
                zip(names, user_measures(lists.items, relevant, AT)[:, 1].tolist(), strict=True)
            )
    return np.array([found[user] for user in recent])


def _compared(new: Recommender, current: Recommender) -> Promotion:
    for served in (new, current):
        served.members.catch_up()
    if len(recent := _recent(new, current)) < FEWEST_USERS:
        verdict = (
            f"Only {len(recent)} user(s) have recent rows that neither run was trained on, and a "
            f"comparison needs {FEWEST_USERS}. Train the new run with the newest rows held out, as "
            "with --test-size 0.02, or promote it after live events have arrived."
        )
        return Promotion(
            promoted=False,
            users=len(recent),
            new=None,
            current=None,
            interval=None,
            verdict=verdict,
        )
    ours, theirs = (_ndcg(served, recent, current) for served in (new, current))
    gap, half = (
        float(np.mean(ours - theirs)),
        BEYOND_CHANCE * float(np.std(ours - theirs, ddof=1)) / len(ours) ** 0.5,
    )
    verdict = (
        f"NDCG@{AT} on {len(ours):,} users' recent rows: the new run {ours.mean():.4f}, "
        "the current one "
        f"{theirs.mean():.4f}. The new one is {'not ' * (gap + half >= 0)}worse beyond chance."
    )
    return Promotion(
        promoted=gap + half >= 0,
        users=len(ours),
        new=float(ours.mean()),
        current=float(theirs.mean()),
        interval=[gap - half, gap + half],
        verdict=verdict,
    )


def promote(new: Path, link: Path, force: bool = False) -> Promotion:
    if link.exists() and not link.is_symlink():
        raise FedrecError(
            f"{link} is not a symbolic link. Name the link that is served, or a new one."
        )
    if link.is_symlink() and not link.exists():
        raise FedrecError(
            f"{link} leads to {os.readlink(link)}, which is gone, so its live data cannot pass "
            "on. Point it at a run that has that data, or delete it to begin without."
        )
    RunFolder(new).read("metrics")  # it has finished
    candidate = Recommender(new)
    result = Promotion(
        promoted=True,
        users=0,
        new=None,
        current=None,
        interval=None,
        verdict="No run is behind the link.",
    )
    if link.exists():
        current = Recommender(link)
        if current.trained.settings.feedback != candidate.trained.settings.feedback:
            raise FedrecError(f"One of {new} and {link} holds ratings, and the other events.")
        result = _compared(candidate, current)
    result["promoted"] |= force
    if result["promoted"]:
        if link.exists():
            lineage.follow(RunFolder(link.resolve()), RunFolder(new.resolve()))
            for each in (link, new):
                forgetting.clear_forgotten(RunFolder(each.resolve()))
        (moving := link.with_name(f".{link.name}.moving")).unlink(missing_ok=True)
        moving.symlink_to(os.path.relpath(new.resolve(), link.parent.resolve()))
        moving.replace(link)
    result["verdict"] += (
        f" {link} now leads to {new}."
        if result["promoted"]
        else f" {link} stays; --force moves it."
    )
    return result
