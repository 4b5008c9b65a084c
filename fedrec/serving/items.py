"""A member's catalogue as it is now, and scores for the items that have no history."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.compute.sparse import dense_product
from fedrec.data.attributes import ATTRIBUTE, Values
from fedrec.data.catalogue import Catalogue
from fedrec.data.content import Content
from fedrec.data.ids import near_miss
from fedrec.errors import NotFound
from fedrec.ranking.conditions import Attributes
from fedrec.serving.results import DescribedItem, Item
from fedrec.store.live import ItemChanges

MOST_TERMS = 1024
MOST_CHOICES = 200
PENALTY = 3.0
Rank = tuple[int, float]  # of an item that was found: the lower, the better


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


def _folded(text: str) -> str:
    """Without case or accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))


def _words(text: str) -> str:
    """With a space after each, and no other marks."""
    return "".join(f"{word} " for word in re.findall(r"\w+", text))


@lru_cache(2**16)
def _names(title: str) -> tuple[str, ...]:
    """What a title is called: "matrix, the (1999)" is also "the matrix" and "matrix"."""
    name = re.sub(r"(?<=.)\(.*\)\s*$", "", title).strip()
    turned = re.sub(r"^(.*), (the|an?)$", r"\2 \1", name)
    return tuple(map(_words, (title, name, turned, re.sub("^(the|an?) ", "", turned))))


def _closeness(phrase: str, title: str, is_its_id: bool) -> int:
    """The number of the first test that it passes. A title beats an id: "1984" can be both."""
    if not phrase:
        return int(not is_its_id)
    names = _names(title)
    tests = (
        phrase in names,
        is_its_id,
        any(each.startswith(phrase) for each in names),
        any(each.startswith(phrase.rstrip()) for each in names),
        f" {phrase}" in names[0],
    )
    return (*tests, True).index(True)


@dataclass(frozen=True)
class Items:
    """The trained catalogue's rows come first, and then the items that were added since."""

    catalogue: Catalogue
    trained: int
    counts: Array
    available: Array
    touched: Array  # an item that the member has changed is one that it sells
    attributes: Attributes
    regression: Callable[[], ContentRegression]  # it is costly, and seldom needed

    @classmethod
    def first(
        cls,
        catalogue: Catalogue,
        counts: Array,
        unavailable: list[int],
        attributes: Values,
        regression: Callable[[], ContentRegression],
    ) -> "Items":
        marks = np.ones(len(counts), bool), np.zeros(len(counts), bool)
        marks[0][unavailable] = False
        return cls(
            catalogue, len(counts), counts, *marks, Attributes(catalogue, attributes), regression
        )

    def changed(self, changes: ItemChanges) -> "Items":
        if not changes:
            return self
        catalogue, attributes, values = self.catalogue, self.attributes, dict[str, dict[str, Any]]()
        edits = {
            i: c
            for i, c in changes.items()
            if "title" in c or "genres" in c or i not in catalogue.rows
        }
        catalogue = catalogue.edited(edits, add=True) if edits else catalogue
        more, rows = (0, len(catalogue) - len(self.counts)), catalogue.rows
        available, touched = (
            np.pad(self.available, more, constant_values=True),
            np.pad(self.touched, more),
        )
        touched[[rows[item] for item in changes]] = True
        for item, change in changes.items():
            for name, value in change.items():
                if name == "available":
                    available[rows[item]] = value
                elif name.startswith(ATTRIBUTE):
                    values.setdefault(name.removeprefix(ATTRIBUTE), {})[item] = value
        attributes = attributes.changed(catalogue, values) if edits or values else attributes
        marks: dict[str, Any] = {
            "counts": np.pad(self.counts, more),
            "available": available,
            "touched": touched,
        }
        return replace(self, catalogue=catalogue, attributes=attributes, **marks)

    @cached_property
    def added(self) -> Array:
        return np.flatnonzero(self.touched & (self.counts == 0))

    def sold(self, assortment: Array | None) -> Array:
        if assortment is None:
            return np.ones(len(self.counts), bool)
        sold = self.touched.copy()
        sold[: self.trained] |= assortment
        return sold

    def rows_of(self, ids: Iterable[str]) -> Array:
        """Unknown ids are passed over."""
        rows = self.catalogue.rows
        return np.array([rows[item] for item in ids if item in rows], np.int32)

    def row(self, item: object) -> int:
        if (row := self.catalogue.rows.get(str(item))) is None:
            hint = near_miss([str(item)], self.catalogue.ids) or " Give an id, not a title."
            raise NotFound(f"Item {str(item)[:300]!r} is not in the catalogue.{hint}")
        return row

    def entry(self, row: int) -> Item:
        return {"item": self.catalogue.ids[row], "title": self.catalogue.titles[row]}

    def described(self, row: int) -> DescribedItem:
        return {
            **self.entry(row),
            "genres": self.catalogue.genres[row],
            "available": bool(self.available[row]),
            "attributes": self.attributes.of(self.catalogue.ids[row]),
        }

    @cached_property
    def predict_added(self) -> Any:
        return self.regression().predictor(self.catalogue, self.added)

    def likeness(self, sources: Array, targets: Array) -> Array:
        """[sources, targets]: the cosine of their titles and genres."""
        content = self.regression().content
        left = content.vectors(self.catalogue, sources.tolist())
        right = content.vectors(self.catalogue, targets.tolist()).by_item(len(content))
        return dense_product(left, right, len(targets))

    @cached_property
    def _folded_titles(self) -> list[str]:
        return list(map(_folded, self.catalogue.titles))

    def search(self, query: str, among: Array) -> list[tuple[Rank, int]]:
        """The rank and row of each item that has this id, or every word in its title, in order."""
        words, titles = _folded(query).split(), self._folded_titles
        phrase, by_id = _words(" ".join(words)), self.catalogue.rows.get(query)
        found = [
            ((_closeness(phrase, titles[row], row == by_id), -self.counts[row]), row)
            for row in np.flatnonzero(among).tolist()
            if row == by_id or all(word in titles[row] for word in words)
        ]
        return sorted(found)

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """For each attribute, its commonest values as they are written."""
        attributes = self.attributes
        counts = {name: Counter(chain(*attributes.texts(name))) for name in attributes.names}
        return {
            name: sorted(value for value, _ in own.most_common(MOST_CHOICES))
            for name, own in counts.items()
        }

    @property
    def numeric(self) -> list[str]:
        return [n for n in self.attributes.names if self.attributes.column(n).kind == "number"]

    def changes_in(self, changes: ItemChanges) -> Counter[str]:
        """How many of the known items get another value, by field."""
        found = Counter[str]()
        for item, change in changes.items():
            if (row := self.catalogue.rows.get(item)) is not None:
                now: dict[str, Any] = dict(self.described(row))
                now |= {ATTRIBUTE + name: value for name, value in now["attributes"].items()}
                found.update(
                    k.removeprefix(ATTRIBUTE) for k, v in change.items() if now.get(k, "") != v
                )
        return found
