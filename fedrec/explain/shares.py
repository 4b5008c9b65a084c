"""A score as a baseline and one share for each rating that the user gave."""

from typing import Any

import numpy as np

from fedrec.arrays import Array
from fedrec.data.catalogue import Catalogue, plain
from fedrec.metrics import LIKED_STARS
from fedrec.model.user import User

DISLIKED_STARS = 2.5


def contributions(
    user: User, ratings: Array, shares: Array, catalogue: Catalogue
) -> list[dict[str, Any]]:
    """Largest first. `ratings` and `shares` are reported as given."""
    return [
        {
            "item": catalogue.ids[user.items[place]],
            "title": catalogue.titles[user.items[place]],
            "rating": plain(ratings[place]),
            "share": float(shares[place]),
        }
        for place in np.argsort(-shares, kind="stable")
    ]


def reason(user: User, ratings: Array, shares: Array, catalogue: Catalogue) -> str:
    """One line that cites the user's rating with the largest share."""
    if not len(shares) or shares.max() <= 0:
        return "Well regarded by other users"
    place = int(shares.argmax())
    stars = user.stars[place]
    verb = "liked" if stars >= LIKED_STARS else "disliked" if stars < DISLIKED_STARS else "rated"
    return f"Because you {verb} {catalogue.titles[user.items[place]]} ({plain(ratings[place]):g})"
