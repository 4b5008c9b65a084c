"""Time and memory at size. The large sets are generated, and say nothing of accuracy."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from experiments.benchmarks.generated import generate_events
from experiments.benchmarks.harness import (
    Given,
    Process,
    command,
    experiment,
    fastest,
    frame,
    process,
)
from fedrec.cli.tables import Table
from fedrec.compute.arrays import Rows, blocks
from fedrec.data.catalogue import Scale
from fedrec.data.generate import generate
from fedrec.models.svdpp.distances import distances
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.weights import Weights

USERS, ITEMS = 69_878, 10_677
LARGEST = (100_000_000, 480_000, 18_000)  # ratings, users and items
PART_ROWS = 10_000_000
GOWALLA = (810_128, 29_858, 40_981)  # training pairs, users and items


def write_generated(path: str, share: float) -> None:
    ratings = generate(round(10_000_054 * share), round(USERS * share))
    times = ratings.required_times("The file").astype(np.int64)
    table = pa.table([ratings.users + 1, ratings.items + 1, ratings.values, times], list("uirt"))
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False))
    Path(path).write_bytes(Path(path).read_bytes().replace(b",", b"::"))


def write_parts(folder: str, sizes: tuple[int, ...]) -> None:
    """CSV files in a folder, since one would be over the limit on a file's size."""
    ratings = generate(*sizes)
    times = ratings.required_times("The file").astype(np.int64)
    columns = [ratings.users + 1, ratings.items + 1, ratings.values, times]
    table = pa.table(columns, ["user", "item", "rating", "time"])
    Path(folder).mkdir()
    for first in range(0, len(table), PART_ROWS):
        pyarrow.csv.write_csv(table.slice(first, PART_ROWS), f"{folder}/part-{first:09}.csv")


def write_events(path: str, times: int) -> None:
    frame(generate_events(*(times * size for size in GOWALLA))).to_csv(path, index=False)


def _in_a_child(call: str) -> tuple[str, float]:
    child = process("-c", f"import {__name__} as scale; scale.{call}")
    return child.output, child.gigabytes


def _generated(scratch: Path, share: float = 1.0) -> Path:
    path = scratch / f"generated-{share}.dat"
    _in_a_child(f"write_generated({str(path)!r}, {share})")
    return path


def _table(title: str, runs: dict[str, tuple[Process, dict[str, Any]]]) -> Table:
    rows = [
        [
            name,
            *(f"{metrics['seconds'][part]:.0f}" for part in ("train", "lists")),
            f"{whole.seconds:.0f}",
            f"{whole.gigabytes:.1f}",
        ]
        for name, (whole, metrics) in runs.items()
    ]
    return Table(
        title,
        ["Run", "Rounds (s)", "Lists (s)", "Whole command (s)", "Peak GB, all processes"],
        rows,
    )


def ten_million(given: Given, scratch: Path) -> Table:
    big = {"dataset": _generated(scratch)}
    runs = {
        name: experiment(scratch / name, big | {"strategy": name}) for name in ("fedavg", "bayes")
    }
    return _table("Ten million generated ratings", runs)


def hundred_million(given: Given, scratch: Path) -> Table:
    runs = {}
    for sizes in ((10_000_000, USERS, ITEMS), LARGEST):
        folder = scratch / str(sizes[0])
        _in_a_child(f"write_parts({str(folder)!r}, {sizes})")
        runs[f"{sizes[0]:,}"] = experiment(folder.with_suffix(".run"), {"dataset": folder})
    small, large = (whole.seconds for whole, _ in runs.values())
    return _table(
        f"Generated ratings. The larger set takes {large / small:.1f} times as long", runs
    )


def ten_times(given: Given, scratch: Path) -> Table:
    """Generated events at Gowalla's size, and at ten times its users, items and pairs."""
    runs = {}
    for times in (1, 10):
        _in_a_child(f"write_events({str(scratch / 'events.csv')!r}, {times})")
        runs[f"{times} x"] = experiment(
            scratch / str(times), {"dataset": scratch / "events.csv", "test_size": 0}
        )
    return _table("Generated events, none held out", runs)


def bayes_memory(given: Given, scratch: Path) -> Table:
    frame(generate_events(500_000, 10_000, 105_000)).assign(
        rating=lambda t: t.index % 5 + 1
    ).to_csv(scratch / "wide.csv", index=False)
    settings = {"dataset": scratch / "wide.csv", "strategy": "bayes", "rounds": 3, "test_size": 0}
    runs = {
        f"--lists {kind}": experiment(scratch / kind, settings | {"lists": kind})
        for kind in ("off", "graph")
    }
    return _table("bayes on about 100,000 generated items", runs)


def many_clients(given: Given, scratch: Path) -> Table:
    """Without the Keras export, whose import of TensorFlow would hide any difference."""
    rows = []
    for clients in (10, 1000):
        settings, out = (
            given | {"clients": clients, "rounds": 3, "lists": "off"},
            str(scratch / str(clients)),
        )
        code = (
            f"from experiments.simulation.driver import *; train_quietly(Path({out!r}), {settings})"
        )
        rows.append([str(clients), f"{process('-c', code).gigabytes:.2f}"])
    return Table("Memory by number of clients", ["Clients", "Peak GB"], rows)


def reading(given: Given, scratch: Path) -> Table:
    runs = {share: command("fedrec", "inspect", _generated(scratch, share)) for share in (0.1, 1.0)}
    rows = [
        [f"{10 * share:g}", f"{run.seconds:.1f}", f"{run.gigabytes:.2f}"]
        for share, run in runs.items()
    ]
    return Table("Reading generated `::` files", ["Million rows", "Seconds", "Peak GB"], rows)


def time_neighbours() -> None:
    random = np.random.default_rng(0)
    model = Weights.biases(Scale(1, 5), 3.5, np.ones(ITEMS), random.normal(0, 0.4, ITEMS))
    model = model.with_factors("svd", random.normal(0, 0.2, (ITEMS, 32)))
    nobody = Rows(np.zeros(USERS + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))
    everyone = UserVectors(model, nobody, random.normal(0, 0.3, (USERS, 33)).astype(np.float32))

    def product(size: int) -> None:
        block = np.empty((size, ITEMS), np.float32)
        for span in blocks(USERS, size):
            np.matmul(everyone.vectors[span], model.features.T, out=block[: span.stop - span.start])

    bare = min(fastest(lambda size=size: product(size)) for size in (128, 512, 2048))  # type: ignore[misc]
    print(bare, fastest(lambda: distances(everyone.take(np.array([0])), everyone), 5))


def neighbours(given: Given, scratch: Path) -> Table:
    output, gigabytes = _in_a_child("time_neighbours()")
    bare, ours = map(float, output.split())
    row = [f"{value:.2f}" for value in (bare, ours, ours / bare, gigabytes)]
    columns = ["Bare product (s)", "Distances (s)", "Ratio", "Peak GB"]
    return Table("One user's distances, generated factors at ML-10M's size", columns, [row])
