"""How like the user's latest items an item's title and genres are. Nothing is uploaded."""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.parallel import kernel
from fedrec.compute.sparse import add_sparse_product, dense_product
from fedrec.data.catalogue import Catalogue
from fedrec.data.content import Content
from fedrec.data.histories import Histories
from fedrec.signals.base import KnowsOwnItems, LinearSignal
from fedrec.signals.views import by_steps


@kernel
def _cosines(vectors: Rows, sources: Array, targets: Array, terms: int) -> Array:
    (starts, used, values), line = vectors, np.zeros(terms, np.float32)
    found = np.zeros((len(sources), len(targets)), np.float32)
    for column, target in enumerate(targets):
        own = slice(starts[target], starts[target + 1])
        line[used[own]] = values[own]
        for row, source in enumerate(sources):
            for place in range(starts[source], starts[source + 1]):
                found[row, column] += values[place] * line[used[place]]
        line[used[own]] = 0
    return found


class ContentMatrix:
    """The cosine of items' titles and genres, with the two methods of an `ItemMatrix`."""

    def __init__(self, catalogue: Catalogue) -> None:
        content = Content(catalogue)
        self.vectors = content.vectors(catalogue, range(len(catalogue)))
        self.by_term = self.vectors.by_item(len(content))

    def apply(self, rows: Rows, onto: Array | None = None) -> Array:
        terms = dense_product(rows, self.vectors, self.by_term.user_count)
        shape = rows.user_count, self.vectors.user_count
        scores = np.zeros(shape, np.float32) if onto is None else onto
        every_term = np.arange(terms.shape[1], dtype=np.int32)[None].repeat(len(terms), 0)
        add_sparse_product(Rows.of_table(every_term, terms), self.by_term, scores)
        return scores

    def cells(self, sources: Array, targets: Array) -> Array:
        return _cosines(self.vectors, sources, targets, self.by_term.user_count)


class SimilarContent(LinearSignal, KnowsOwnItems):
    name, needs, reason = "content", ("titles",), "Similar to {}"
    sums_of, views = ("own",), ("latest", "recent", "by date")

    @cached_property
    def matrix(self) -> ContentMatrix:
        return ContentMatrix(self.signals.catalogue)

    def weights(self, histories: Histories) -> Array:
        return by_steps(histories, 0.8)
