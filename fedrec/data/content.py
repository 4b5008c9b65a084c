"""Items as vectors of their title words, genres and years."""

import re
from collections import Counter

import numpy as np

from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import Catalogue

WORD = re.compile(r"[^\W\d_]{3,}")


def _terms(catalogue: Catalogue, row: int) -> set[str]:
    title, year = catalogue.titles[row], catalogue.years[row]
    terms = set() if title == catalogue.ids[row] else set(WORD.findall(title.casefold()))
    terms |= {f"genre {genre.casefold()}" for genre in catalogue.genres[row]}
    return terms | ({f"decade {year // 10}", f"years {year // 3}"} if year else set())


class Content:
    """TF-IDF over the terms that at least two items of a catalogue share."""

    def __init__(self, catalogue: Catalogue, most_terms: int | None = None) -> None:
        counts = Counter(
            term for row in range(len(catalogue)) for term in sorted(_terms(catalogue, row))
        )
        shared = [(term, count) for term, count in counts.most_common(most_terms) if count > 1]
        self.columns = {term: column for column, (term, _) in enumerate(shared)}
        self.weights = np.log1p(len(catalogue) / np.array([count for _, count in shared], float))

    def __len__(self) -> int:
        return len(self.columns)

    def vectors(self, catalogue: Catalogue, rows: range | list[int]) -> Rows:
        """Each of length 1, or empty."""
        found = [
            sorted(self.columns[t] for t in _terms(catalogue, row) if t in self.columns)
            for row in rows
        ]
        columns = np.array([column for each in found for column in each], np.int32)
        vectors = Rows(np.cumsum([0, *map(len, found)]), columns, self.weights[columns])
        lengths = np.sqrt(vectors.user_sums(np.square(vectors.values)))
        return vectors.with_values(vectors.values / lengths[vectors.owners])
