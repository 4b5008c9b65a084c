"""Time and memory at size. The ten million ratings are generated, and say nothing of accuracy."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from experiments.benchmarks.harness import command, experiment, fastest, median_experiment, process
from experiments.report.tables import Table
from fedrec.compute.arrays import Rows, blocks
from fedrec.data.catalogue import Scale
from fedrec.serving.neighbours import distances
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.weights import Weights

USERS, ITEMS = 69_878, 10_677


def write_generated(path: str, share: float) -> None:
    from fedrec.data.generate import generate

    ratings = generate(round(10_000_054 * share), round(USERS * share))
    times = ratings.required_times("The file").astype(np.int64)
    table = pa.table([ratings.users + 1, ratings.items + 1, ratings.values, times], list("uirt"))
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False))
    Path(path).write_bytes(Path(path).read_bytes().replace(b",", b"::"))


def _in_a_child(call: str) -> tuple[str, float]:
    """A child's peak memory starts from its parent's, so the parent must stay small."""
    child = process("-c", f"import {__name__} as scale; scale.{call}")
    return child.output, child.gigabytes


def _generated(scratch: Path, share: float = 1.0) -> Path:
    path = scratch / f"generated-{share}.dat"
    _in_a_child(f"write_generated({str(path)!r}, {share})")
    return path


def ten_million(dataset: str, scratch: Path) -> Table:
    big = _generated(scratch)
    runs = {
        "the dataset, fedavg": median_experiment(scratch, 3, "--dataset", dataset),
        "generated, fedavg": experiment(scratch / "fedavg", "--dataset", big),
        "generated, bayes": experiment(scratch / "bayes", "--dataset", big, "--strategy", "bayes"),
    }
    rows = [
        [
            name,
            f"{metrics['seconds']['train']:.1f}",
            f"{whole.seconds:.1f}",
            f"{whole.gigabytes:.2f}",
        ]
        for name, (whole, metrics) in runs.items()
    ]
    for name, flags in (("explain", ("--user", 1, "--all-clients")), ("guard", ())):
        whole = command("fedrec", name, scratch / "fedavg", *flags)
        rows.append([f"generated, {name}", "-", f"{whole.seconds:.1f}", f"{whole.gigabytes:.2f}"])
    return Table(
        "Ten million generated ratings", ["Run", "Training (s)", "Whole (s)", "Peak GB"], rows
    )


def many_clients(dataset: str, scratch: Path) -> Table:
    """Without the Keras export, whose import of TensorFlow would hide any difference."""
    rows = []
    for clients in (10, 1000):
        given = {"dataset": dataset, "clients": clients, "rounds": 3}
        out = str(scratch / str(clients))
        code = f"from experiments.simulation.driver import *; train_quietly(Path({out!r}), {given})"
        rows.append([str(clients), f"{process('-c', code).gigabytes:.2f}"])
    return Table("Memory by number of clients", ["Clients", "Peak GB"], rows)


def reading(dataset: str, scratch: Path) -> Table:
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


def neighbours(dataset: str, scratch: Path) -> Table:
    output, gigabytes = _in_a_child("time_neighbours()")
    bare, ours = map(float, output.split())
    row = [f"{value:.2f}" for value in (bare, ours, ours / bare, gigabytes)]
    columns = ["Bare product (s)", "Distances (s)", "Ratio", "Peak GB"]
    return Table("One user's distances, generated factors at ML-10M's size", columns, [row])
