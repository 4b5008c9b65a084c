"""How like the user's latest items an item's title and genres are. Nothing is uploaded."""

from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.sparse import dense_product
from fedrec.data.catalogue import Catalogue
from fedrec.data.content import Content
from fedrec.data.histories import Histories
from fedrec.signals.base import LinearSignal
from fedrec.signals.views import by_steps


class ContentMatrix:
    """The cosine of items' titles and genres, with the two methods of an `ItemMatrix`."""

    def __init__(self, catalogue: Catalogue) -> None:
        content = Content(catalogue)
        self.vectors = content.vectors(catalogue, range(len(catalogue)))
        self.by_term = self.vectors.by_item(len(content))

    def apply(self, rows: Rows, onto: Array | None = None) -> Array:
        terms = dense_product(rows, self.vectors, self.by_term.user_count)
        users, used = np.nonzero(terms)
        profile = Rows.group(users, used, terms[users, used], rows.user_count)
        scores = dense_product(profile, self.by_term, self.vectors.user_count)
        return scores if onto is None else np.add(onto, scores, out=onto)

    def cells(self, sources: Array, targets: Array) -> Array:
        by_term = self.vectors.take(targets).by_item(self.by_term.user_count)
        return dense_product(self.vectors.take(sources), by_term, len(targets))


class SimilarContent(LinearSignal):
    name, needs, ranks, reason = "content", ("titles",), False, "Similar to {}"
    sums_of, views = ("own",), ("latest", "recent", "by date")

    @cached_property
    def matrix(self) -> ContentMatrix:
        return ContentMatrix(self.signals.catalogue)

    def weights(self, histories: Histories) -> Array:
        return by_steps(histories, 0.8)
