"""Speed, as ratios to a peer measured in the same run."""

import json
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from experiments.benchmarks.harness import (
    command,
    experiment,
    frame,
    median_experiment,
    process,
    trained,
)
from experiments.report.tables import Table
from fedrec.data.dataset import Simulation
from fedrec.errors import FedrecError
from fedrec.settings import Settings


def _against(
    peer: str, ours: dict[str, tuple[int, list[str]]], dataset: str, scratch: Path
) -> Table:
    if find_spec(peer) is None:
        raise FedrecError(f"{peer} is not installed. Run `poetry install --extras peers`.")
    holding = Simulation(Settings(dataset=dataset)).holding
    files = [scratch / "train.csv", scratch / "test.csv"]
    for part, path in zip((holding.train, holding.test), files, strict=True):
        frame(part).to_csv(path, index=False)
    theirs = process("-m", "experiments.benchmarks.peers", peer, *files)
    found = json.loads(theirs.output.splitlines()[-1])
    rows = [
        [peer, f"{found['rmse']:.4f}", f"{found['train']:.1f}", "1", f"{theirs.seconds:.1f}", "1"]
    ]
    for name, (repeats, flags) in ours.items():
        whole, metrics = median_experiment(scratch, repeats, "--dataset", dataset, *flags)
        train = metrics["seconds"]["train"]
        times = (train, found["train"] / train, whole.seconds, theirs.seconds / whole.seconds)
        rows.append([name, f"{metrics['rmse']:.4f}", *(f"{value:.1f}" for value in times)])
    columns = [
        "Tool",
        "RMSE",
        "Training (s)",
        "Times as fast",
        "Whole process (s)",
        "Times as fast",
    ]
    return Table(f"One split, beside {peer}", columns, rows)


def surprise(dataset: str, scratch: Path) -> Table:
    engines = {"fedrec, native": (5, []), "fedrec, keras": (1, ["--engine", "keras"])}
    return _against("surprise", engines, dataset, scratch)


def myfm(dataset: str, scratch: Path) -> Table:
    return _against("myfm", {"fedrec, bayes": (3, ["--strategy", "bayes"])}, dataset, scratch)


def secure(dataset: str, scratch: Path) -> Table:
    rows = []
    for strategy, repeats in (("fedavg", 3), ("bayes", 1)):
        pairs = [
            [
                trained(
                    scratch / f"{strategy}{n}{on}", dataset=dataset, strategy=strategy, secure=on
                )
                for on in (False, True)
            ]
            for n in range(repeats)
        ]
        plain, masked = (median(pair[on]["seconds"]["train"] for pair in pairs) for on in (0, 1))
        rows.append(
            [strategy, *(f"{run['rmse']:.6f}" for run in pairs[0]), f"{masked / plain:.1f}"]
        )
    return Table(
        "Secure aggregation",
        ["Strategy", "RMSE plain", "RMSE secure", "Times the training time"],
        rows,
    )


def startup(dataset: str, scratch: Path) -> Table:
    experiment(scratch / "run", "--dataset", dataset)
    calls = {
        "import tensorflow": lambda: process("-c", "import tensorflow"),
        "fedrec --help": lambda: command("fedrec", "--help"),
        "fedrec recommend": lambda: command("fedrec", "recommend", scratch / "run", "--user", 1),
    }
    times = {name: median(call().seconds for _ in range(3)) for name, call in calls.items()}
    rows = [[n, f"{t:.2f}", f"{t / times['import tensorflow']:.2f}"] for n, t in times.items()]
    return Table("Start-up", ["Command", "Seconds", "Share of the first"], rows)
