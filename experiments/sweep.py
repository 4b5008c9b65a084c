"""Choosing settings on validation data. The test part is used once, for the winner."""

import itertools
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from experiments.api import train
from experiments.driver import train_quietly
from experiments.report import write_report
from experiments.tables import Table, number
from fedrec.errors import FedrecError
from fedrec.recommender import Recommender
from fedrec.runs import RunFolder, new_run_path
from fedrec.settings import Settings
from fedrec.storage import read_json, write_json
from server.job import TrainingJob

VALIDATION = 0.1
DATA_SETTINGS = {
    "dataset", "client_files", "test", "test_size", "split", "folds", "fold",
    "validation", "split_seed",
}  # fmt: skip


def _grid(trials: Iterable[str]) -> list[dict[str, Any]]:
    axes = {}
    for trial in trials:
        name, _, values = trial.lstrip("-").partition("=")
        name = name.replace("-", "_")
        if not values or name in DATA_SETTINGS:
            raise FedrecError(
                f"--try {trial}: give a training setting and values, as factors=16,32."
            )
        axes[name] = values.split(",")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def run_sweep(
    trials: Iterable[str], given: dict[str, Any], out: str | None, on_step: Callable[[str], None]
) -> tuple[Table, Recommender]:
    grid, run = _grid(trials), RunFolder(Path(out) if out else new_run_path())
    validation = given.pop("validation", VALIDATION)
    given["split_seed"] = Settings.of(given).data_seed
    for candidate in grid:
        if TrainingJob(run, given | candidate).settings().epsilon is not None:
            raise FedrecError("A sweep's trials would spend privacy that --epsilon does not count.")
    errors = []
    for candidate in grid:
        on_step(f"Trying {candidate}")
        with tempfile.TemporaryDirectory() as scratch:
            trial = train_quietly(Path(scratch), given | candidate | {"validation": validation})
            errors.append(read_json(trial.metrics_file)["rmse"])
    if None in errors:
        raise FedrecError("No rating was drawn for validation. Raise --validation.")
    order = sorted(range(len(grid)), key=errors.__getitem__)
    winner = train(out=run.path, **(given | grid[order[0]]))
    trials_made = [{"settings": grid[n], "validation_rmse": errors[n]} for n in order]
    write_json(run.path / "sweep.json", {"trials": trials_made})
    write_report(run)
    rows = [[*grid[n].values(), number(errors[n])] for n in order]
    return Table("On validation data, best first", [*grid[0], "RMSE"], rows), winner
