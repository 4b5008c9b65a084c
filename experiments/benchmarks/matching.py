"""How many links `fedrec match` finds, how many are right, and how its time grows.

Settings: products=FOLDER (abt-buy), brands=FOLDER (walmart-amazon), films=FOLDER (ml-1m),
latest=FOLDER (ml-latest-small), old=FOLDER (ml-100k), and titles=N, the larger
of the two generated lists (0 for none).
"""

import csv
import hashlib
import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from experiments.benchmarks.harness import Given, command
from fedrec.cli.tables import Table, number
from fedrec.data.catalogue import Catalogue
from fedrec.data.matching import match
from fedrec.data.readers.files import File
from fedrec.data.readers.items import read_items
from fedrec.settings import FileOptions

Truth = set[tuple[str, str]]
Case = tuple[str, Catalogue, Catalogue, Truth]


def _read(folder: str, name: str) -> Catalogue:
    return read_items(File(Path(folder) / name), FileOptions())


def _coin(salt: str, item: str) -> bool:
    return hashlib.sha256(f"{salt} {item}".encode()).digest()[0] < 128


def _part(items: Catalogue, kept: Callable[[str], bool]) -> Catalogue:
    return items.only(filter(kept, items.ids))


def _whole_and_halved(name: str, own: Catalogue, shared: Catalogue, truth: Truth) -> Iterator[Case]:
    yield name, own, shared, truth
    yield (
        f"{name}, half of each side left out",
        _part(own, lambda item: _coin("own", item)),
        _part(shared, lambda item: _coin("shared", item)),
        truth,
    )


def _products(folder: str, own: str, shared: str) -> tuple[Catalogue, Catalogue, Truth]:
    with (Path(folder) / "same.csv").open() as stream:
        truth = {(row[own], row[shared]) for row in csv.DictReader(stream)}
    return _read(folder, f"{own}.csv"), _read(folder, f"{shared}.csv"), truth


def cases(given: Given) -> Iterator[Case]:
    if folder := given.get("products"):
        yield from _whole_and_halved("abt-buy", *_products(folder, "abt", "buy"))
    if folder := given.get("brands"):
        yield "walmart-amazon", *_products(folder, "walmart", "amazon")
    if "films" in given and "latest" in given:
        own, shared = _read(given["films"], "movies.dat"), _read(given["latest"], "movies.csv")
        yield from _whole_and_halved("films", own, shared, {(item, item) for item in own.ids})


def baseline(own: Catalogue, shared: Catalogue) -> dict[str, str]:
    """TF-IDF over character triples of all common text columns; mutual best matches above 0.5,
    with a margin of 0.05."""
    columns = sorted(own.detail_columns & shared.detail_columns)
    texts = [
        " ".join([title, *(side.details.get(item, {}).get(name, "") for name in columns)])
        for side in (own, shared)
        for item, title in zip(side.ids, side.titles, strict=True)
    ]
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(texts)
    cosines = (vectors[: len(own)] @ vectors[len(own) :].T).toarray()
    best, (second, first) = cosines.argmax(1), np.partition(cosines, -2)[:, -2:].T
    kept = (first > 0.5) & (first - second > 0.05) & (cosines.argmax(0)[best] == range(len(own)))
    return {own.ids[row]: shared.ids[best[row]] for row in np.flatnonzero(kept)}


def _quality(links: Mapping[str, str], truth: Truth) -> str:
    right = len(truth.intersection(links.items()))
    return f"{number(right / max(len(links), 1), 3)} at {number(right / max(len(truth), 1), 3)}"


def _generate(count: int, own: Path, shared: Path) -> None:
    """Products in two shops' spellings. No title is equal, so each needs the search."""
    rng = random.Random(count)
    syllables = [a + b for a in "bcdfghklmnprstvz" for b in "aeiou"]
    words = ["".join(rng.choices(syllables, k=rng.randint(2, 4))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    drawn = iter(rng.choices(words, weights, k=5 * count))
    first, second = ["item,title"], ["item,title"]
    for item in range(count):
        brand, *rest = (next(drawn) for _ in range(5))
        series, model = "".join(rng.choices("ABCDEFGHKLMNPRSTX", k=2)), rng.randrange(100, 99999)
        first.append(f"a{item},{brand} {' '.join(rest)} - {series}{model}")
        second.append(f"b{item},{brand} {series}-{model} {' '.join(rest[1:])}")
    own.write_text("\n".join(first))
    shared.write_text("\n".join(second))


def matching(given: Given, scratch: Path) -> Table:
    rows = []
    for name, own, shared, pairs in cases(given):
        truth = {pair for pair in pairs if pair[0] in own.rows and pair[1] in shared.rows}
        links = {item: link.shared for item, link in match(own, shared, "titles").items()}
        rows.append([name, _quality(baseline(own, shared), truth), _quality(links, truth)])
    if "old" in given and "films" in given:  # no truth is published for these
        own, shared = _read(given["old"], "u.item"), _read(given["films"], "movies.dat")
        counts = len(baseline(own, shared)), len(match(own, shared))
        rows.append(["ml-100k in ml-1m", *(f"{n:,} of {len(own):,} linked" for n in counts)])
    most = int(given.get("titles", 100_000))
    for count in (most // 10, most) if most else ():
        _generate(count, scratch / "own.csv", scratch / "shared.csv")
        took = command("fedrec", "match", scratch / "own.csv", scratch / "shared.csv")
        cost = f"{took.seconds:.1f} s, {took.gigabytes:.2f} GB"
        rows.append([f"{count:,} generated titles a side", "", cost])
    columns = ["Lists", "Baseline", "fedrec match"]
    return Table("Matching by title: precision at recall", columns, rows)
