"""A user's nearest users: how near they are, what they share, and what they make of an item."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.catalogue import plain
from fedrec.data.histories import LIKED_STARS, Histories
from fedrec.data.split import user_draws
from fedrec.limits import FEWEST_PEOPLE
from fedrec.serving.distances import between_all, distances
from fedrec.serving.members import Users
from fedrec.serving.results import Bar, Explanation, Neighbour, NeighbourTables, Opinion
from fedrec.serving.trained import Trained
from fedrec.serving.users import User, together

NEAREST = 30
GRADES = ("very strong", "strong", "medium", "weak")
GRADED_USERS, GRADED_NEIGHBOURS = 16, 10
NAMED_ITEMS = 2


@dataclass
class NeighbourSearch:
    """Among the users of some members, who count as one row of users."""

    trained: Trained
    among: list[Users]
    distance: str

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(len(users.shard.users) for users in self.among)])

    def place_of(self, user: User) -> int | None:
        return int(self._starts[self.among.index(user.peers)]) + user.row if user.row >= 0 else None

    def at(self, place: int) -> tuple[Users, int]:
        member = int(np.searchsorted(self._starts, place, side="right")) - 1
        return self.among[member], place - int(self._starts[member])

    def distances(self, asked: Histories) -> Array:
        return np.hstack([distances(self.trained, asked, u, self.distance) for u in self.among])

    def grade(self, distance: float) -> str:
        """By the quartiles of the distance at which some of these users find their ten nearest."""
        known, key = self.among[0].grades, (self.distance, *self._starts.tolist())
        if key not in known:
            near = [np.zeros(0)]
            for users in self.among:
                histories = users.shard.histories
                active = np.flatnonzero(histories.rows.lengths)
                # By their ids, so that another user's leaving does not change who is asked.
                draws = user_draws((users.shard.users[row] for row in active), 0, "grades")
                asked = np.sort(active[np.argsort(draws)[: -(-GRADED_USERS // len(self.among))]])
                nearest = np.sort(self.distances(histories.take(asked)))
                near.append(nearest[:, 1 : GRADED_NEIGHBOURS + 1].ravel())  # the first is oneself
            typical = np.concatenate(near)
            typical = typical[np.isfinite(typical)]
            known[key] = np.quantile(typical, [0.25, 0.5, 0.75]) if len(typical) else np.zeros(3)
        return GRADES[int(np.searchsorted(known[key], distance))]


def _liked(items: Array, values: Array, trained: Trained) -> Array:
    return items[trained.scale.to_stars(values) >= LIKED_STARS] if trained.scale else items


def _named(items: Array, trained: Trained, titles: Sequence[str]) -> str:
    """The least common ones, which say most of a taste."""
    rarest = items[np.argsort(trained.counts[items], kind="stable")[:NAMED_ITEMS]]
    return " and ".join(titles[item] for item in rarest.tolist())


def in_common(
    one: Rows, other: tuple[Array, Array], trained: Trained, titles: Sequence[str]
) -> str:
    """`other` holds a second user's items and values."""
    both = np.intersect1d(one.items, other[0], assume_unique=True)
    own, theirs = _liked(one.items, one.values, trained), _liked(*other, trained)
    liked = np.intersect1d(own, theirs, assume_unique=True)
    verb = "rated" if trained.scale else "had"
    if not len(both):
        return f"They have {verb} no item in common, but the model expects similar choices of them."
    count = "one item" if len(both) == 1 else f"{len(both):,} items"
    if not len(liked):
        more = ", and more" * (len(both) > NAMED_ITEMS)
        return f"They have {verb} {count} in common: {_named(both, trained, titles)}{more}."
    if trained.scale:
        return f"Both liked {_named(liked, trained, titles)}; they have rated {count} in common."
    return f"Both have had {_named(liked, trained, titles)}; they have {count} in common."


def _shared_by_many(
    search: NeighbourSearch, user: User, nearest: list[int], titles: Sequence[str]
) -> str:
    """For an end user: only items that at least five of the nearest share with them."""
    trained, own = search.trained, user.history.rows
    rows = (users.shard.histories.rows.of(row) for users, row in map(search.at, nearest))
    theirs = np.concatenate([np.zeros(0, int), *(_liked(*each, trained) for each in rows)])
    liked = _liked(own.items, own.values, trained)
    shared = liked[np.bincount(theirs, minlength=len(trained.counts))[liked] >= FEWEST_PEOPLE]
    verb = "liked" if trained.scale else "have had"
    if not len(shared):
        return ""
    return (
        f"Like you, several of the people most like you {verb} {_named(shared, trained, titles)}."
    )


def _opinion_of(
    search: NeighbourSearch, nearest: list[int], item: int, for_end_user: bool
) -> Opinion:
    trained, real, predicted = search.trained, [], []
    for users, row in map(search.at, nearest):
        items, values = users.shard.histories.rows.of(row)
        if item in items:
            real.append(plain(values[items == item][0]))
        elif trained.scale and users.vectors is not None and item < len(trained.counts):
            stars = users.vectors.take(np.array([row])).score(Rows.of_table(np.array([[item]])))
            predicted.append(trained.scale.clipped(stars)[0])
    told = opinion(np.array(real), np.array(predicted), len(nearest), for_end_user)
    return told if trained.scale else {"asked": told["asked"], "had": told["rated"]}


def neighbourhood(
    search: NeighbourSearch, user: User, item: int | None, count: int, titles: Sequence[str]
) -> Explanation:
    """The `count` nearest users, and what the nearest make of an item. A count of 0 asks for the
    form that an end user may see. Nobody is like someone without a history."""
    found, own = search.distances(user.history)[0], search.place_of(user)
    order = by_distance(found)
    order = order[order != own]  # their history may have grown since, so they need not come first
    order = order[np.isfinite(found[order]) & bool(len(user.history.rows.items))]
    neighbors: list[Neighbour] = []
    for place in order[:count].tolist():
        users, row = search.at(place)
        theirs = users.shard.histories.rows.of(row)
        neighbors.append(
            {
                "user": users.shard.users[row],
                "distance": float(found[place]),
                "influence": search.grade(found[place]),
                "in_common": in_common(user.history.rows, theirs, search.trained, titles),
            }
        )
    result: Explanation = {"distance": search.distance, "neighbors": neighbors}
    nearest = order[:NEAREST].tolist()
    if not count and (shared := _shared_by_many(search, user, nearest, titles)):
        result["in_common"] = shared
    if item is not None:
        result["opinion"] = _opinion_of(search, nearest, item, for_end_user=not count)
    return result


def pair_tables(
    search: NeighbourSearch, users: dict[str, User], titles: Sequence[str]
) -> NeighbourTables:
    """The thesis's two tables: the distance of each pair, and each user's others, nearest first.

    As in the thesis, they are graded by their rank among these users.
    """
    names, histories = list(users), together(list(users.values()))
    table = between_all(search.trained, histories, search.distance)
    influence: dict[str, list[Neighbour]] = {}
    for own, name in enumerate(names):
        influence[name] = [
            {
                "user": names[other],
                "distance": float(table[own, other]),
                "influence": GRADES[rank * len(GRADES) // (len(names) - 1)],
                "in_common": in_common(
                    users[name].history.rows, histories.rows.of(other), search.trained, titles
                ),
            }
            for rank, other in enumerate(by_distance(table[own], own)[1:].tolist())
        ]
    return {
        "distance": search.distance,
        "users": names,
        "distances": table.tolist(),
        "influence": influence,
    }


def by_distance(row: Array, own: int | None = None) -> Array:
    """Everyone, nearest first. A user comes first in their own order, even beside a twin."""
    return np.lexsort((np.arange(len(row)) != own, row))


def opinion(real: Array, predicted: Array, asked: int, for_end_user: bool) -> Opinion:
    """What the nearest users gave an item, and apart from that, what the rest are predicted to.

    For an end user, each figure rests on at least five people or is left out, and the
    histogram's bars are merged until each holds that many.
    """
    fewest = FEWEST_PEOPLE if for_end_user else 1
    values, counts = np.unique(real, return_counts=True)
    bars: list[Bar] = []
    low, waiting = None, 0
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        low, waiting = value if low is None else low, waiting + count
        if waiting >= fewest:
            bars.append({"from": low, "to": value, "people": waiting})
            low, waiting = None, 0
    if bars and waiting:
        bars[-1] |= {"to": values[-1].item(), "people": bars[-1]["people"] + waiting}
    shown = len(real) >= fewest or (not for_end_user)
    return {
        "asked": asked if asked >= fewest or not for_end_user else None,
        "rated": len(real) if shown else None,
        "mean_rating": float(real.mean()) if len(real) >= fewest else None,
        "histogram": bars,
        "mean_predicted": float(predicted.mean()) if len(predicted) >= fewest else None,
    }
