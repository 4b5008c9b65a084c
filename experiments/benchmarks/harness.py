"""Timing whole processes and single calls."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.api import as_files
from experiments.simulation.driver import train_quietly
from fedrec.data.interactions import Ratings
from fedrec.errors import FedrecError
from fedrec.store.files import read_json


@dataclass(frozen=True)
class Process:
    seconds: float
    gigabytes: float  # the peak of the process or of its largest child
    output: str


def process(*arguments: object) -> Process:
    """Run Python with these arguments."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=out, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        out.seek(0)
        errors.seek(0)
        if status:
            raise FedrecError(f"{arguments} failed: {errors.read()[-1500:]}")
        unit = 1e9 if sys.platform == "darwin" else 1e6
        return Process(time.perf_counter() - started, usage.ru_maxrss / unit, out.read())


def command(name: str, *arguments: object) -> Process:
    return process(Path(sys.executable).with_name(name), *arguments)


def experiment(out: Path, *arguments: object) -> tuple[Process, dict[str, Any]]:
    return command("experiment", "--out", out, *arguments), read_json(out / "metrics.json")


def median_experiment(
    scratch: Path, repeats: int, *arguments: object
) -> tuple[Process, dict[str, Any]]:
    """The run with the median training time."""
    runs = [experiment(Path(tempfile.mkdtemp(dir=scratch)), *arguments) for _ in range(repeats)]
    return sorted(runs, key=lambda run: run[1]["seconds"]["train"])[repeats // 2]


def trained(out: Path, **settings: Any) -> dict[str, Any]:
    with as_files(settings) as given:
        return read_json(train_quietly(out, given).metrics_file)


def fastest(call: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def frame(ratings: Ratings) -> pd.DataFrame:
    users, items = (np.array(ids, object) for ids in (ratings.user_ids, ratings.item_ids))
    return pd.DataFrame(
        {"user": users[ratings.users], "item": items[ratings.items], "rating": ratings.values}
    )
