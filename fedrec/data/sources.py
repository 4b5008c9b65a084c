"""From a dataset's name or path to its files."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrec.data import download
from fedrec.data.catalogue import Catalogue
from fedrec.data.member_files import name_and_path
from fedrec.data.readers.database import Database
from fedrec.data.readers.files import File, contents, only_file, parts_among
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.settings.addresses import is_database, without_password

GENERATED = "generated-10m"
NAMES = ("sample", *download.CHECKSUMS, GENERATED)
PATH_SETTINGS = (
    "dataset",
    "test",
    "items",
    "item_features",
    "user_features",
    "init_from",
    "live_from",
    "client_files",
    "client_items",
    "client_links",
)


@dataclass(frozen=True)
class Source:
    interactions: list[File]
    items: File | None = None
    tags: File | None = None


def _sample_folder() -> Path:
    # Flower runs a copy of the code without its data files; the installed package has them.
    for root in (Path(__file__).parents[2], *map(Path, sys.path)):
        folder = root / "fedrec" / "data" / "sample"
        if (folder / "ratings.csv.gz").exists():
            return folder
    raise FedrecError("The sample data is missing. Install fedrec where Flower runs the apps.")


def table_files(path: Path | str) -> list[File]:
    """A file, the parts in a folder or zip, or a database."""
    if is_database(path):
        return [Database.at(str(path))]
    return parts_among(contents(Path(path)), Path(path))


def locate(dataset: str) -> Source:
    if is_database(dataset):
        return Source(table_files(dataset))
    if dataset == "sample":
        path = _sample_folder()
    elif dataset in download.CHECKSUMS:
        path = download.fetch(dataset)
    elif not (path := Path(dataset)).exists():
        shown = re.sub(".*@", "***@", dataset)  # it may be a mistyped URL with a password
        raise FedrecError(f"{shown} does not exist. Give a path, or one of {', '.join(NAMES)}.")
    files = contents(path)

    def named(old_name: str, *stems: str) -> list[File]:
        return [f for f in files if f.name == old_name or f.name.split(".")[0] in stems]

    if len(files) == 1:
        return Source(files)
    items, tags = named("u.item", "movies", "items"), named("", "tags")
    if main := named("u.data", "ratings", "events"):
        main = [file for file in main if Path(file.name).suffix == Path(main[0].name).suffix]
    parts = parts_among(main or [file for file in files if file not in items + tags], path)
    return Source(parts, next(iter(items), None), next(iter(tags), None))


def source_of(settings: Settings) -> Source | None:
    if settings.client_files or settings.dataset == GENERATED:
        return None
    return locate(settings.dataset)


def items_file(settings: Settings) -> File | None:
    if settings.items:
        return only_file(settings.items)
    source = source_of(settings)
    return source.items if source else None


def listed_items(settings: Settings) -> Catalogue:
    """The items that a file lists. No file of ratings or events is opened."""
    from fedrec.data.readers.items import read_items

    file = items_file(settings)
    return read_items(file, settings) if file else Catalogue.empty()


def _absolute(place: str) -> str:
    if relative := re.fullmatch("(sqlite:///)([^/].*)", place):
        return without_password(f"{relative[1]}{Path(relative[2]).absolute()}")
    return without_password(place) if is_database(place) else str(Path(place).absolute())


def with_absolute_paths(given: Mapping[str, Any]) -> dict[str, Any]:
    """So that the stored settings still find their files from another folder."""
    values = dict(given)
    for name in PATH_SETTINGS:
        if not values.get(name) or (name == "dataset" and values[name] in NAMES):
            continue
        text = str(values[name])
        if name.startswith("client_"):
            # A password may hold a comma, so it goes before the list is split.
            entries = map(name_and_path, without_password(text).split(","))
            values[name] = ",".join(f"{n}=" * bool(n) + _absolute(path) for n, path in entries)
        else:
            values[name] = _absolute(text)
    return values
