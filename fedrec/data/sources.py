"""From a dataset's name or path to its files."""

import sys
from dataclasses import dataclass
from pathlib import Path

from fedrec.data import download
from fedrec.data.catalogue import Catalogue
from fedrec.data.files import File, contents, only_file
from fedrec.errors import FedrecError
from fedrec.settings import Settings

GENERATED = "generated-10m"
NAMES = ("sample", *download.CHECKSUMS, GENERATED)


@dataclass(frozen=True)
class Source:
    ratings: File
    items: File | None = None
    tags: File | None = None


def _sample_folder() -> Path:
    # Flower runs a copy of the code without its data files; the installed package has them.
    for root in (Path(__file__).parents[2], *map(Path, sys.path)):
        folder = root / "fedrec" / "data" / "sample"
        if (folder / "ratings.csv.gz").exists():
            return folder
    raise FedrecError("The sample data is missing. Install fedrec where Flower runs the apps.")


def locate(dataset: str) -> Source:
    if dataset == "sample":
        path = _sample_folder()
    elif dataset in download.CHECKSUMS:
        path = download.fetch(dataset)
    elif not (path := Path(dataset)).exists():
        raise FedrecError(f"{dataset} does not exist. Give a path, or one of {', '.join(NAMES)}.")
    files = contents(path)

    def find(old_name: str, *stems: str) -> File | None:
        fitting = (f for f in files if f.name == old_name or f.name.split(".")[0] in stems)
        return next(fitting, None)

    if len(files) == 1:
        return Source(files[0])
    if ratings := find("u.data", "ratings"):
        return Source(ratings, find("u.item", "movies", "items"), find("", "tags"))
    raise FedrecError(f"{path} holds no file named ratings.* or u.data. Give the file itself.")


def source_of(settings: Settings) -> Source | None:
    if settings.client_files or settings.dataset == GENERATED:
        return None
    return locate(settings.dataset)


def listed_items(settings: Settings, deployed: bool) -> Catalogue:
    """The items that a file lists. No ratings file is opened."""
    from fedrec.data.items import read_items

    if settings.items:
        return read_items(only_file(settings.items), settings)
    # Nodes bring their own data, so the default dataset says nothing about their items.
    source = None if deployed and settings.dataset == "sample" else source_of(settings)
    return read_items(source.items, settings) if source and source.items else Catalogue.empty()
