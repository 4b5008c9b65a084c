"""The pairs of titles that are worth a closer look, in time that grows with the lists' length.

As in Sparkly (Paulsen et al. 2023), only titles that share something rare are compared.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array

RARE = 60  # a piece that more titles have finds no candidates
PIECES = 16  # a title is looked up by its rarest
CANDIDATES = 12
CHUNK = 2000


def _grams(text: str, length: int) -> list[str]:
    return [text[at : at + length] for at in range(len(text) - length + 1)]


def _pieces(text: str) -> list[str]:
    words = text.split()
    return [*words, *map("".join, pairwise(words)), *_grams("".join(words), 5)]


def _triples(text: str) -> list[str]:
    return _grams(f" {text} ", 3)


def _largest(matrix: Any, count: int) -> tuple[Array, Array]:
    """The row and the place in `data` of each row's largest entries."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.lexsort((-matrix.data, rows))
    kept = np.arange(len(rows)) - matrix.indptr[rows] < count
    return rows[kept], order[kept]


def similar_pairs(
    own: Sequence[str], shared: Sequence[str], asked: Sequence[int]
) -> Iterator[tuple[int, int, float]]:
    """For the `asked` rows of `own`: the row, a row of `shared`, and their TF-IDF cosine."""
    from scipy.sparse import csr_matrix
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer

    triples = TfidfVectorizer(analyzer=_triples, dtype=np.float32)
    vectors = triples.fit_transform([*own, *shared])
    # Hashing spares a vocabulary of millions of pieces. A collision only adds a candidate.
    hashing = HashingVectorizer(
        analyzer=_pieces, n_features=2**23, binary=True, norm=None, alternate_sign=False,
        dtype=np.float32,
    )  # fmt: skip
    index = hashing.transform(shared).T.tocsr()
    holders = np.diff(index.indptr)
    for start in range(0, len(asked), CHUNK):
        chunk = np.array(asked[start : start + CHUNK])
        pieces = hashing.transform([own[row] for row in chunk])
        held = holders[pieces.indices]
        pieces.data = np.where((held > 0) & (held <= RARE), np.log1p(RARE / held.clip(1)), 0)
        rows, places = _largest(pieces, PIECES)
        weights = pieces.data[places].astype(np.float32)
        rarest = csr_matrix((weights, (rows, pieces.indices[places])), pieces.shape)
        rarest.eliminate_zeros()
        found = rarest @ index
        rows, places = _largest(found, CANDIDATES)
        rows, columns = chunk[rows], found.indices[places]
        products = vectors[rows].multiply(vectors[len(own) + columns])
        cosines = np.asarray(products.sum(axis=1)).ravel()
        yield from zip(rows.tolist(), columns.tolist(), cosines.tolist(), strict=True)
