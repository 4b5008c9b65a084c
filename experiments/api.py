"""Training and GUARD from Python."""

from pathlib import Path
from typing import Any

import pandas as pd

from experiments.inputs import as_files
from experiments.simulation.driver import run_training
from experiments.studies.guard import run_guard
from fedrec.serving.recommender import Recommender
from fedrec.store.run import find_run, run_to_train
from server.job import TrainingJob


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
    return run_guard(find_run(run), settings, resume)
