"""Training and GUARD from Python."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from experiments.simulation.driver import run_training
from fedrec.data.readers.table import frame_as_text
from fedrec.errors import FedrecError
from fedrec.serving.recommender import Recommender
from fedrec.store.run import find_run, run_to_train
from server.job import TrainingJob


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


def train(
    dataset: pd.DataFrame | str | Path | None = None, *,
    out: str | Path | None = None, resume: bool = False, **settings: Any,
) -> Recommender:  # fmt: skip
    """`experiment`, with its flags as keywords. `dataset`, `test` and `items` may be DataFrames."""
    run = run_to_train(out, resume)
    with as_files(settings if dataset is None else settings | {"dataset": dataset}) as given:
        run_training(TrainingJob(run, given, resume))
    run.remember()
    return Recommender(run.path)


def guard(
    run: str | Path | None = None, *, resume: bool = False, **settings: Any
) -> dict[str, Any]:
    """`fedrec guard`, with its flags as keywords. Returns what guard/results.json holds."""
    from experiments.studies.guard import run_guard

    return run_guard(find_run(run), settings, resume)
