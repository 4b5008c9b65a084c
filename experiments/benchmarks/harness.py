"""Timing whole processes and single calls."""

import itertools
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from experiments.inputs import as_files
from experiments.simulation.driver import train_quietly
from fedrec.data.dataset import read_dataset
from fedrec.data.interactions import Interactions
from fedrec.errors import FedrecError
from fedrec.settings.base import as_flags
from fedrec.store.run import RunFolder
from fedrec.strategies import resolve

Given = dict[str, Any]


@dataclass(frozen=True)
class Process:
    seconds: float
    gigabytes: (
        float  # the peak of the process and its children together, sampled ten times a second
    )
    output: str


def process(*arguments: object, one_core: bool = False) -> Process:
    """Run Python with these arguments."""
    started, peak, core = (
        time.perf_counter(),
        0,
        {min(os.sched_getaffinity(0))} if one_core else None,
    )
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        child = psutil.Popen(
            [sys.executable, *map(str, arguments)], stdout=out, stderr=errors,
            env=os.environ | ({"FEDREC_WORKERS": "1"} if core else {}),
            preexec_fn=(lambda: os.sched_setaffinity(0, core)) if core else None,
        )  # fmt: skip
        family, ticks = [child], itertools.count()
        while child.poll() is None:
            with suppress(psutil.Error, subprocess.SubprocessError):
                if next(ticks) % 10 == 0:  # the search would take a share of the cores
                    family = [child, *child.children(True)]
                peak = max(peak, sum(p.memory_info().rss for p in family if p.is_running()))
            with suppress(psutil.TimeoutExpired):
                child.wait(0.1)
        out.seek(0)
        errors.seek(0)
        if child.returncode:
            raise FedrecError(f"{arguments} failed: {errors.read()[-1500:]}")
        return Process(time.perf_counter() - started, peak / 1e9, out.read())


def command(name: str, *arguments: object, one_core: bool = False) -> Process:
    return process(Path(sys.executable).with_name(name), *arguments, one_core=one_core)


def experiment(out: Path, given: Given, one_core: bool = False) -> tuple[Process, dict[str, Any]]:
    flags = shlex.split(as_flags({k: True if v == "true" else v for k, v in given.items()}))
    return command("experiment", "--out", out, *flags, one_core=one_core), RunFolder(out).read(
        "metrics"
    )


def median_experiment(
    scratch: Path, repeats: int, given: Given, one_core: bool = False
) -> tuple[Process, dict[str, Any]]:
    """The run with the median time. An untimed one before them has compiled the kernels."""
    runs = [
        experiment(Path(tempfile.mkdtemp(dir=scratch)), given, one_core) for _ in range(1 + repeats)
    ]
    return sorted(runs[1:], key=lambda run: run[0].seconds)[repeats // 2]


def trained(out: Path, **settings: Any) -> dict[str, Any]:
    with as_files(settings) as given:
        return train_quietly(out, given).read("metrics")


def whole_dataset(given: Given) -> Interactions:
    return read_dataset(given["dataset"], resolve(given))


def require_peer(name: str) -> None:
    if find_spec(name) is None:
        raise FedrecError(f"{name} is not installed. Run `poetry install --extras peers`.")


def fastest(call: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def frame(data: Interactions) -> pd.DataFrame:
    users, items = (np.array(ids, object) for ids in (data.user_ids, data.item_ids))
    table = pd.DataFrame({"user": users[data.users], "item": items[data.items]})
    return table if data.is_events else table.assign(rating=data.values)
