"""Commands that link members' own item ids: `match` and `catalogue`."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedrec.cli.common import READS, given, printable, progress
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

if TYPE_CHECKING:
    from fedrec.data.catalogue import Catalogue
    from fedrec.data.matching import Link

ALMOST_NOTHING = 0.05  # of the shorter of two lists
match_option = click.option(
    "--match", "by", type=click.Choice(["auto", "ids", "titles"]), default="auto",
    help="ids: equal ids only. titles: barcodes and titles only. auto: all that agree.",
)  # fmt: skip


def _read(path: str, flags: dict[str, Any]) -> Catalogue:
    from fedrec.data.readers.files import only_file
    from fedrec.data.readers.items import read_items

    return read_items(only_file(path), FileOptions.of(given(flags)), flagged=True)


@click.command(**READS)
@click.argument("own")
@click.argument("shared", metavar="CATALOGUE")
@match_option
def match(own: str, shared: str, by: str, **flags: Any) -> None:
    """Link the items of the product list OWN to a shared CATALOGUE, as CSV.

    "shared" is empty for an item without a link. The flags describe OWN.
    """
    from fedrec.cli.display import write_csv
    from fedrec.data import matching
    from fedrec.data.matching.table import COLUMNS, link_rows

    listed = _read(own, flags)
    public = _read(shared, {})
    links = matching.match(listed, public, by)

    write_csv(COLUMNS, link_rows(listed, public, links))
    progress(printable(matching.summary(own, listed, public, links)))


@click.command(**READS)
@click.argument("paths", nargs=-1, required=True, metavar="LIST LIST...")
@click.option("--out", required=True, type=click.Path(dir_okay=False), help="The CSV to write.")
@match_option
def catalogue(paths: tuple[str, ...], out: str, by: str, **flags: Any) -> None:
    """Make one shared catalogue from the members' product lists.

    What only one member sells is left out.
    """
    from fedrec.data import matching
    from fedrec.data.readers.files import only_file
    from fedrec.store.files import write_text

    files = [only_file(path).path for path in paths]
    if len(files) < 2 or len({file.resolve() for file in files}) < len(files):
        raise FedrecError("Give the product lists of two members or more, each once.")
    target = Path(out)
    if target.exists() and any(file.exists() and target.samefile(file) for file in files):
        raise FedrecError(f"{out} is one of the product lists. Give another --out.")
    if target.suffix.lower() != ".csv":
        raise FedrecError(f"The catalogue is written as CSV. Give --out {target.stem}.csv.")
    lists = {path: _read(path, flags) for path in paths}
    shared, links = matching.shared_catalogue(lists, by)
    lines = [matching.summary(path, lists[path], shared, links[path]) for path in paths]
    for line in lines + _strangers(lists, links):
        progress(printable(line))
    if not len(shared):
        raise FedrecError(f"No two of the lists share an item, so {out} was not written.")
    write_text(target, _as_csv(shared))
    progress(printable(f"Wrote {len(shared):,} items, each sold by two members or more, to {out}."))
    if columns := ", ".join(sorted(shared.detail_columns)):
        progress(
            printable(
                f"For matching, it keeps these columns, which all members will see: {columns}."
            )
        )


def _strangers(lists: Mapping[str, Catalogue], links: Mapping[str, dict[str, Link]]) -> list[str]:
    sold = {name: {link.shared for link in each.values()} for name, each in links.items()}
    return [
        f"{one} and {other} share almost nothing ({both:,} in common), so they will gain little "
        "from each other. If they do sell the same, check their title and barcode columns, and "
        "that they have one encoding."
        for one, other in combinations(lists, 2)
        if (both := len(sold[one] & sold[other]))
        < ALMOST_NOTHING * min(len(lists[one]), len(lists[other]))
    ]


def _as_csv(shared: Catalogue) -> str:
    columns = sorted(shared.detail_columns)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["item", "title", "genres", "year", "barcode", *columns])
    # Without a "|" in the column, the reader would part "Home, Garden" at its comma.
    end = "|" if any(set(name) & set(",;") for row in shared.genres for name in row) else ""
    for item, title, genres, year in zip(
        shared.ids, shared.titles, shared.genres, shared.years, strict=True
    ):
        more = shared.barcodes.get(item), *map(shared.details.get(item, {}).get, columns)
        writer.writerow([item, title, "|".join(genres) + end, year, *more])
    return text.getvalue()


COMMANDS = [match, catalogue]
