"""What a dataset holds, and how its file was understood."""

from pathlib import Path
from typing import Any

from fedrec.data.federated import read_dataset
from fedrec.data.ratings import doubts, read_ratings
from fedrec.settings import FileOptions


def inspect(dataset: Any, **file_options: Any) -> dict[str, Any]:
    """`dataset` is a name, a path or a DataFrame."""
    options = FileOptions.of(file_options)
    named = isinstance(dataset, str | Path)
    ratings = read_dataset(str(dataset), options) if named else read_ratings(dataset, options)
    return ratings.summary() | ratings.understanding | {"warnings": ratings.notes + doubts(ratings)}
