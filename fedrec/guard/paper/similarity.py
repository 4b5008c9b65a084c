"""Users' nearest neighbours by the paper's three similarities, from sparse ratings."""

import numpy as np

from fedrec.compute.arrays import Array, Rows, blocks
from fedrec.compute.parallel import in_parallel, kernel

COSINE, PEARSON, MIDPOINT = range(3)
MIDDLE_STARS = 3.0


@kernel
def _add_similarities(
    items: Array, stars: Array, by_item: Rows, own_centre: float, centres: Array,
    products: Array, own_squares: Array, squares: Array,
) -> None:  # fmt: skip
    for place in range(len(items)):
        own = stars[place] - own_centre
        for other in range(by_item.starts[items[place]], by_item.starts[items[place] + 1]):
            user = by_item.items[other]
            theirs = by_item.values[other] - centres[user]
            products[user] += own * theirs
            own_squares[user] += own * own
            squares[user] += theirs * theirs


def similarities(kind: int, asked: Rows, others: Rows, by_item: Rows) -> Array:
    """[asked, others]. The cosine is over whole vectors, the other two over co-rated items."""

    def centres_of(rows: Rows) -> Array:
        if kind == PEARSON:
            return np.asarray(rows.user_sums(rows.values) / np.maximum(rows.lengths, 1))
        return np.full(rows.user_count, MIDDLE_STARS if kind == MIDPOINT else 0.0)

    own_centres, centres = centres_of(asked), centres_of(others)
    whole = others.user_sums(np.square(others.values)) if kind == COSINE else None
    result = np.zeros((asked.user_count, others.user_count))

    def fill(span: slice) -> None:
        for user in range(span.start, span.stop):
            items, stars = asked.of(user)
            products, own_squares, squares = np.zeros((3, others.user_count))
            _add_similarities(
                items, stars, by_item, own_centres[user], centres, products, own_squares, squares
            )
            lengths = own_squares * squares if whole is None else np.square(stars).sum() * whole
            np.divide(products, np.sqrt(lengths), out=result[user], where=lengths > 1e-9)

    in_parallel(fill, blocks(asked.user_count, 32))
    return result


def strongest(weights: Array, own: Array, count: int) -> Rows:
    """Each row's largest positive weights, without its `own` column (-1: none). Ties go to the
    earlier column."""
    weights = weights.round(9)
    members = np.flatnonzero(own >= 0)
    weights[members, own[members]] = 0
    count = min(count, weights.shape[1])
    bar = np.partition(weights, -count, axis=1)[:, -count, None]
    level = weights == bar
    room = count - (weights > bar).sum(1, keepdims=True)
    rows, columns = np.nonzero(
        ((weights > bar) | (level & (level.cumsum(1) <= room))) & (weights > 0)
    )
    return Rows.group(rows, columns, weights[rows, columns], len(weights))
