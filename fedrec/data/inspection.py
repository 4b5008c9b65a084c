"""What a dataset holds, and how its file was understood."""

from pathlib import Path
from typing import Any

from fedrec.data.dataset import read_dataset
from fedrec.data.interactions import warnings_about
from fedrec.data.readers.interactions import read_interactions
from fedrec.settings import FileOptions


def inspect(dataset: Any, **file_options: Any) -> dict[str, Any]:
    """`dataset` is a name, a path or a DataFrame."""
    options = FileOptions.of(file_options)
    named = isinstance(dataset, str | Path)
    data = read_dataset(str(dataset), options) if named else read_interactions(dataset, options)
    return data.summary() | data.understanding | {"warnings": data.notes + warnings_about(data)}
