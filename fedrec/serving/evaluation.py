"""A run's rankers, measured on the members that are on this machine."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NotRequired, TypedDict

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.data.histories import LIKED_STARS
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.evaluation.gains import Gain, gain_of
from fedrec.evaluation.lists import ListFigures, Measured, list_figures, measured
from fedrec.evaluation.sampled import sampled_by_user
from fedrec.ranking.baskets import BasketScorer, basket_scorer, hidden_items, similar_summed
from fedrec.ranking.repeats import OnlyRepeats
from fedrec.serving.members import Member
from fedrec.serving.rankers import Rankers

Figures = dict[str, ListFigures]  # by ranker


class Evaluation(TypedDict):
    at: int
    relevant: float | None
    users: int
    default: str
    rankers: Figures
    repeats_left_out: (
        int  # held-out items that their user had already, where lists cannot hold those
    )
    sampled: NotRequired[int]  # how many items each held-out one was also ranked among
    new: NotRequired[Figures]  # with repeats: lists of new items alone, and of repeats alone
    repeats: NotRequired[Figures]
    baskets: NotRequired[Figures]  # here `users` counts baskets


def _figures(parts: list[dict[str, Measured]], members: list[Member]) -> Figures:
    signals, figures = members[0].trained.signals, {}
    local = sum(np.count_nonzero(member.users.shard.train.lengths) for member in members)
    for name in (name for name in parts[0] if all(name in part for part in parts)):
        sums = [part[name].sums(m.trained.counts) for part, m in zip(parts, members, strict=True)]
        for each, member in zip(sums, members, strict=True) if len(members) > 1 else ():
            each["listed"] = member.trained.items.to_shared(each["listed"])
        total = {key: np.sum([each[key] for each in sums], axis=0) for key in sums[0]}
        figures[name] = list_figures(
            total, signals.users or float(max(local, signals.counts.max()))
        )
    return figures


def lists_of(
    rankers: Rankers, names: Iterable[str], shard: Shard, at: int, stars: float = LIKED_STARS
) -> dict[str, Measured]:
    return measured({name: (rankers[name], rankers.sold, at) for name in names}, shard, stars)


def _new(member: Member, at: int, stars: float) -> dict[str, Measured]:
    return lists_of(
        member.rankers, member.rankers.names, replace(member.users.shard, repeats=False), at, stars
    )


def _repeats(member: Member, at: int, stars: float) -> dict[str, Measured]:
    rankers, shard = member.rankers, member.users.shard
    only = {name: (OnlyRepeats(rankers[name]), rankers.sold, at) for name in rankers.names}
    return measured(only, replace(shard, test=shard.all_held_out.rows.where(shard.repeated)), stars)


def _baskets(member: Member, at: int) -> dict[str, Measured]:
    rankers = member.rankers
    usual, sold = rankers[rankers.usual], rankers.sold
    allowed = usual.preferred & (True if sold is None else sold)
    scorers: dict[str, BasketScorer] = {
        "basket": basket_scorer(rankers.signal("basket"), usual),
        "similar": partial(similar_summed, usual),
    }
    return {
        name: hidden_items(each, member.users.shard, allowed, at) for name, each in scorers.items()
    }


def _sampled(member: Member, count: int, at: int, stars: float) -> Arrays:
    rankers, trained = member.rankers, member.trained
    # An item that the member does not sell would be a rival that never wins.
    pool = (trained.signals.counts > 0) & (True if rankers.sold is None else rankers.sold)
    named = {name: (rankers[name], rankers.sold) for name in rankers.names}
    shard, seed = member.users.shard, trained.settings.seed
    return sampled_by_user(named, shard, pool, count=count, at=at, stars=stars, seed=seed)


def evaluate(
    members: list[Member], at: int, relevant: float | None, sampled: int | None = None
) -> Evaluation:
    if sampled is not None and sampled < at:
        raise FedrecError(
            f"--sampled {sampled} would put every held-out item in the top {at}. "
            "Sample more items, such as 99, or lower --at."
        )
    trained, stars = members[0].trained, LIKED_STARS
    if relevant is not None:
        if len({member.trained.scale for member in members}) > 1:
            raise FedrecError("The members' scales differ, so give --relevant in one's own folder.")
        stars = float(trained.require_ratings("--relevant").to_stars(relevant))
    parts = [lists_of(m.rankers, m.rankers.names, m.users.shard, at, stars) for m in members]
    rankers, repeats = _figures(parts, members), trained.settings.repeats == "yes"
    if not (users := max(figures["users"] for figures in rankers.values())):
        remedy = "Lower --relevant, or train" if trained.scale else "Train"
        raise FedrecError(
            f"The run holds out nothing relevant. {remedy} with a larger --test-size."
        )
    repeated = sum(int(member.users.shard.repeated.sum()) for member in members)
    result: Evaluation = {
        "at": at,
        "relevant": float(trained.scale.from_stars(stars)) if trained.scale else None,
        "users": users,
        "default": members[0].rankers.default,
        "rankers": rankers,
        "repeats_left_out": 0 if repeats else repeated,
    }
    if sampled:
        result["sampled"] = sampled
        by_member = [_sampled(member, sampled, at, stars) for member in members]
        for name, figures in rankers.items():
            hit_rate, ndcg = np.concatenate([each[name] for each in by_member]).mean(0).tolist()
            figures["sampled"] = {"hit_rate": hit_rate, "ndcg": ndcg}
    if repeats:
        result["new"] = _figures([_new(member, at, stars) for member in members], members)
        result["repeats"] = _figures([_repeats(member, at, stars) for member in members], members)
    if any(member.rankers.signal("basket") for member in members):
        baskets = _figures([_baskets(member, at) for member in members], members)
        result |= {"baskets": baskets} if baskets["basket"]["users"] else {}
    return result


def gain_in(name: str, rankers: Rankers, lists: dict[str, Measured]) -> Gain:
    """From the lists of the rankers of `gain_rankers`, in that order."""
    at = next(iter(lists.values())).at
    joined, alone, popular = (each.by_user()[:, 1] for each in lists.values())
    shares = rankers.default != "blend" or bool(rankers.home and rankers.home.blend.joined)
    return gain_of(name, joined, alone, popular, shares, at)


def gain_rankers(rankers: Rankers) -> list[str]:
    return [rankers.default, "alone", "best_sellers"]


def gains(members: list[Member]) -> list[Gain]:
    if not all(member.rankers.home for member in members):
        settings = members[0].trained.settings
        cause, remedy = "is of format 1 or 2", "Train it again"
        if settings.lists == "off":
            cause, remedy = "has --lists off", "Train it with --lists graph"
        elif settings.user_clients:
            cause, remedy = "has one user on each client", "Train it with a number of --clients"
        raise FedrecError(f"This run {cause}, and so has no blend to compare. {remedy}.")
    return [
        gain_in(
            m.name,
            m.rankers,
            lists_of(m.rankers, gain_rankers(m.rankers), m.users.shard, m.trained.settings.at),
        )
        for m in members
    ]
