"""DataFrames in place of files."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from fedrec.data.readers.table import frame_as_text
from fedrec.errors import FedrecError


@contextmanager
def as_files(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Settings in which each DataFrame has become a file, since clients read their own data."""
    with tempfile.TemporaryDirectory() as folder:
        values = {k: str(v) if isinstance(v, Path) else v for k, v in given.items()}
        for name, value in given.items():
            if isinstance(value, pd.DataFrame):
                values[name] = f"{folder}/{name}.parquet"
                pyarrow.parquet.write_table(frame_as_text(value), values[name])
        try:
            yield values
        except FedrecError as error:
            message = str(error).replace(f"{folder}/", "the DataFrame ").replace(".parquet", "")
            raise (error if folder not in str(error) else FedrecError(message)) from None
