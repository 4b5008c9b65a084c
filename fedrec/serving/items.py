"""The catalogue as it is now, filters on it, and scores for items that have no history."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.compute.sparse import dense_product
from fedrec.data.catalogue import Catalogue
from fedrec.data.content import Content
from fedrec.data.ids import near_miss
from fedrec.errors import FedrecError, NotFound

MOST_TERMS = 1024
PENALTY = 3.0


@dataclass(frozen=True)
class Filters:
    """An item must have one of the `genres`, if any are given, and be among `only`, if that is."""

    genres: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    allow_seen: bool = False
    with_held_out: bool = False


class ContentRegression:
    """A ridge regression from titles and genres to the scores of the items that have a history.

    A linear model's score is linear in the item's vector, so this equals regressing the vectors.
    """

    def __init__(self, catalogue: Catalogue, counts: Array) -> None:
        self.content, self.known = Content(catalogue, MOST_TERMS), np.flatnonzero(counts > 0)
        self.design = self._design(catalogue, self.known.tolist())
        gram = (self.design.T @ self.design).toarray() + PENALTY * np.eye(len(self.content) + 1)
        self.inverse = np.linalg.inv(gram).astype(np.float32)
        self.by_term = self.design.T.tocsr()

    def _design(self, catalogue: Catalogue, rows: list[int]) -> Any:
        from scipy.sparse import hstack

        vectors = self.content.vectors(catalogue, rows).matrix(len(self.content))
        return hstack([vectors, np.ones((len(rows), 1), np.float32)], format="csr")

    def predictor(self, catalogue: Catalogue, rows: Array) -> Any:
        """A function from one user's scores of the trained items to their scores of `rows`."""
        design = self._design(catalogue, rows.tolist())

        def predict(scores: Array) -> Array:
            known = np.nan_to_num(scores[self.known], neginf=0)
            centre = known.mean() if len(known) else 0
            return np.asarray(centre + design @ (self.inverse @ (self.by_term @ (known - centre))))

        return predict


class Items:
    """The trained catalogue's rows come first, and then the items that were added since."""

    def __init__(
        self, trained: Catalogue, counts: Array, changes: Mapping[str, Any], regression: Any
    ) -> None:
        self.trained, self.regression = len(trained), regression  # a function: it is costly
        self.catalogue = trained.edited(changes, add=True) if changes else trained
        self.counts = np.pad(counts, (0, len(self.catalogue) - len(trained)))
        self.available = np.ones(len(self.catalogue), bool)
        self.available[
            self.rows_of(i for i, c in changes.items() if not c.get("available", True))
        ] = False
        changed = self.rows_of(changes)
        self.added = changed[self.counts[changed] == 0]

    def rows_of(self, ids: Iterable[str]) -> Array:
        """Unknown ids are passed over."""
        rows = self.catalogue.rows
        return np.array([rows[item] for item in ids if item in rows], np.int32)

    def row(self, item: object) -> int:
        if (row := self.catalogue.rows.get(str(item))) is None:
            hint = near_miss([str(item)], self.catalogue.ids) or " Give an id, not a title."
            raise NotFound(f"Item {str(item)[:300]!r} is not in the catalogue.{hint}")
        return row

    def entry(self, row: int) -> dict[str, Any]:
        return {"item": self.catalogue.ids[row], "title": self.catalogue.titles[row]}

    @cached_property
    def by_genre(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for row, genres in enumerate(self.catalogue.genres):
            for genre in genres:
                found.setdefault(genre.casefold(), []).append(row)
        return found

    def allowed(self, filters: Filters) -> Array:
        allowed = self.available.copy()

        def keep(rows: Any) -> None:
            kept = np.zeros(len(allowed), bool)
            kept[rows] = True
            allowed[~kept] = False

        if unknown := [genre for genre in filters.genres if genre.casefold() not in self.by_genre]:
            known = ", ".join(sorted(self.by_genre)[:40]) or "none: give an items file with genres"
            raise FedrecError(
                f"No item has the genre {unknown[0][:100]!r}. The genres are {known}."
            )
        if filters.genres:
            keep([row for genre in filters.genres for row in self.by_genre[genre.casefold()]])
        if filters.only is not None:
            keep(self.rows_of(filters.only))
        allowed[self.rows_of(filters.exclude)] = False
        return allowed

    @cached_property
    def predict_added(self) -> Any:
        return self.regression().predictor(self.catalogue, self.added)

    def likeness(self, sources: Array, targets: Array) -> Array:
        """[sources, targets]: the cosine of their titles and genres."""
        content: Content = self.regression().content
        left: Rows = content.vectors(self.catalogue, sources.tolist())
        right = content.vectors(self.catalogue, targets.tolist()).by_item(len(content))
        return dense_product(left, right, len(targets))

    @cached_property
    def _folded_titles(self) -> list[str]:
        return [title.casefold() for title in self.catalogue.titles]

    def search(self, query: str, n: int) -> list[int]:
        """The most popular items whose title holds every word, after an exact match of the id."""
        words, titles = query.casefold().split(), self._folded_titles
        found = [row for row, title in enumerate(titles) if all(word in title for word in words)]
        found.sort(key=lambda row: -self.counts[row])
        return list(dict.fromkeys([*self.rows_of([query]).tolist(), *found]))[:n]
