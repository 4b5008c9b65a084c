"""How many links `fedrec match` finds, how many are right, and how its time grows.

Settings: products=FOLDER (abt-buy), films=FOLDER (ml-1m), latest=FOLDER (ml-latest-small),
old=FOLDER (ml-100k), and titles=N, the larger of the two generated lists (0 for none).
"""

import csv
import hashlib
import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from experiments.benchmarks.harness import Given, command
from fedrec.cli.tables import Table, number
from fedrec.data.catalogue import Catalogue
from fedrec.data.matching import match
from fedrec.data.readers.files import File
from fedrec.data.readers.items import read_items
from fedrec.settings import FileOptions

Truth = Mapping[str, str]
Case = tuple[str, Catalogue, Catalogue, Truth]


def _read(folder: str, name: str) -> Catalogue:
    return read_items(File(Path(folder) / name), FileOptions())


def _coin(salt: str, item: str) -> bool:
    return hashlib.sha256(f"{salt} {item}".encode()).digest()[0] < 128


def _part(items: Catalogue, kept: Callable[[str], bool]) -> Catalogue:
    rows = [row for row, item in enumerate(items.ids) if kept(item)]
    return Catalogue(
        [items.ids[row] for row in rows], [items.titles[row] for row in rows],
        [items.genres[row] for row in rows], [items.years[row] for row in rows],
    )  # fmt: skip


def _whole_and_halved(name: str, own: Catalogue, shared: Catalogue, truth: Truth) -> Iterator[Case]:
    yield name, own, shared, truth
    yield (
        f"{name}, half of each side left out",
        _part(own, lambda item: _coin("own", item)),
        _part(shared, lambda item: _coin("shared", item)),
        truth,
    )


def cases(given: Given) -> Iterator[Case]:
    if folder := given.get("products"):
        with (Path(folder) / "same.csv").open() as stream:
            truth = {row["abt"]: row["buy"] for row in csv.DictReader(stream)}
        own, shared = _read(folder, "abt.csv"), _read(folder, "buy.csv")
        yield from _whole_and_halved("abt-buy", own, shared, truth)
    if "films" in given and "latest" in given:
        own, shared = _read(given["films"], "movies.dat"), _read(given["latest"], "movies.csv")
        yield from _whole_and_halved("films", own, shared, {item: item for item in own.ids})


def _exact(own: Catalogue, shared: Catalogue) -> dict[str, str]:
    ids = dict(zip(shared.titles, shared.ids, strict=True))
    return {item: ids[own.titles[row]] for item, row in own.rows.items() if own.titles[row] in ids}


def _quality(links: Truth, truth: Truth, items: list[str]) -> str:
    made = [item for item in items if item in links]
    right = sum(links[item] == truth.get(item) for item in made)
    possible = sum(item in truth for item in items)
    return f"{number(right / max(len(made), 1), 3)} at {number(right / max(possible, 1), 3)}"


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
        truth = {item: each for item, each in pairs.items() if each in shared.rows}
        links = {item: link.shared for item, link in match(own, shared, "titles").items()}
        tuning = [item for item in own.ids if _coin("tuning", item)]
        other = [item for item in own.ids if not _coin("tuning", item)]
        found = [_quality(links, truth, items) for items in (own.ids, tuning, other)]
        rows.append([name, _quality(_exact(own, shared), truth, own.ids), *found])
    if "old" in given and "films" in given:  # no truth is published for these
        own, shared = _read(given["old"], "u.item"), _read(given["films"], "movies.dat")
        counts = len(_exact(own, shared)), len(match(own, shared))
        rows.append(
            ["ml-100k in ml-1m", *(f"{n:,} of {len(own):,} linked" for n in counts), "", ""]
        )
    most = int(given.get("titles", 100_000))
    for count in (most // 10, most) if most else ():
        _generate(count, scratch / "own.csv", scratch / "shared.csv")
        took = command("fedrec", "match", scratch / "own.csv", scratch / "shared.csv")
        cost = f"{took.seconds:.1f} s, {took.gigabytes:.2f} GB"
        rows.append([f"{count:,} generated titles a side", "", cost, "", ""])
    columns = ["Lists", "Exact titles", "fedrec match", "Tuning half", "Other half"]
    return Table("Matching by title: precision at recall", columns, rows)
