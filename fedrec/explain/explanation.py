"""The parts of an explanation, put together for one person."""

from typing import Any

import numpy as np

from fedrec.arrays import Rows
from fedrec.data.catalogue import Catalogue
from fedrec.explain.neighbours import NEAREST, by_distance, distances, influence, opinion
from fedrec.explain.shares import contributions
from fedrec.members import Member, Person, together
from fedrec.model.scoring import Population


def neighbourhood(
    person: Person, members: list[Member], item: int | None, count: int, for_end_user: bool
) -> dict[str, Any]:
    """The nearest users among the members', and what they make of an item."""
    model = person.user.model
    others, ids = together(model, members)
    row = distances(Population.of(person.user), others)[0] * model.scale.star
    own = (
        ids.index(person.home.shard.users[person.row]) if person.home and person.row >= 0 else None
    )
    order = by_distance(row, own)[own is not None :]
    order = order[others.stars.lengths[order] > 0]
    median = float(np.median(row[order])) if len(order) else 0.0
    result: dict[str, Any] = {
        "neighbors": [
            {"user": ids[n], "distance": float(row[n]), "influence": influence(row[n], median)}
            for n in ([] if for_end_user else order[:count])
        ]
    }
    if item is not None:
        nearest = others.take(order[:NEAREST])
        given = nearest.stars.items == item
        silent = nearest.take(np.setdiff1d(np.arange(len(nearest)), nearest.stars.owners[given]))
        asked = Rows.group(
            np.arange(len(silent)), np.full(len(silent), item), np.zeros(len(silent)), len(silent)
        )
        real = model.scale.from_stars(nearest.stars.values[given])
        real = real.round(3 - int(np.floor(np.log10(model.scale.star))))
        predicted = model.scale.clipped(silent.score(asked))
        result["opinion"] = opinion(real, predicted, len(nearest), for_end_user)
    return result


def score_parts(person: Person, item: int, catalogue: Catalogue) -> dict[str, Any]:
    """The unclipped predicted rating, as a baseline and shares in the data's units."""
    user, scale = person.user, person.user.model.scale
    stars = user.scores(np.array([item]))[0]
    return {
        "item": catalogue.ids[item],
        "title": catalogue.titles[item],
        "score": float(scale.from_stars(stars)),
        "prediction": float(scale.clipped(stars)),
        "baseline": float(scale.from_stars(user.model.offsets[item])),
        "contributions": contributions(
            user, person.ratings, user.shares(item) * scale.star, catalogue
        ),
    }
