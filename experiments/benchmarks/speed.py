"""Speed, as ratios to a peer measured in the same run."""

import json
import shutil
from pathlib import Path
from statistics import median

from experiments import flower
from experiments.benchmarks.harness import (
    Given,
    command,
    experiment,
    frame,
    median_experiment,
    process,
    require_peer,
    trained,
)
from fedrec.cli.tables import Table
from fedrec.data.dataset import Simulation
from fedrec.store.run import RunFolder
from fedrec.strategies import resolve

ECHO_PROJECT = """
[project]
name = "echo"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedrec"
components = { serverapp = "echo:server", clientapp = "echo:client" }
config = { rounds = 1, out = "" }
"""


def _against(
    peer: str, ours: dict[str, tuple[int, Given, bool]], given: Given, scratch: Path
) -> Table:
    """`ours` gives each row's repeats and settings, and whether it gets only one core, as the
    peer does.
    """
    require_peer(peer)
    dataset, files = (
        Simulation(resolve(given)).dataset,
        [scratch / "train.csv", scratch / "test.csv"],
    )
    for part, path in zip((dataset.train, dataset.test), files, strict=True):
        frame(part).to_csv(path, index=False)
    theirs = process("-m", "experiments.benchmarks.peers", peer, *files)
    found = json.loads(theirs.output.splitlines()[-1])
    rows = [
        [peer, f"{found['rmse']:.4f}", f"{found['train']:.1f}", "1", f"{theirs.seconds:.1f}", "1"]
    ]
    for name, (repeats, settings, one_core) in ours.items():
        whole, metrics = median_experiment(scratch, repeats, given | settings, one_core)
        train = metrics["seconds"]["train"]
        times = (train, found["train"] / train, whole.seconds, theirs.seconds / whole.seconds)
        rows.append([name, f"{metrics['rmse']:.4f}", *(f"{value:.1f}" for value in times)])
    columns = [
        "Tool",
        "RMSE",
        "Training (s)",
        "Times as fast",
        "Whole command (s)",
        "Times as fast",
    ]
    return Table(f"One split, beside {peer}", columns, rows)


def surprise(given: Given, scratch: Path) -> Table:
    keras = {"engine": "keras"}
    ours: dict[str, tuple[int, Given, bool]] = {
        "fedrec, all cores": (5, {}, False),
        "fedrec, one core": (1, {}, True),
        "keras engine, all cores": (1, keras, False),
        "keras engine, one core": (1, keras, True),
    }
    return _against("surprise", ours, given, scratch)


def myfm(given: Given, scratch: Path) -> Table:
    bayes = {"strategy": "bayes"}
    return _against(
        "myfm",
        {"bayes, all cores": (1, bayes, False), "bayes, one core": (1, bayes, True)},
        given,
        scratch,
    )


def secure(given: Given, scratch: Path) -> Table:
    rows = []
    for strategy in ("fedavg", "bayes"):
        same = given | {"strategy": strategy, "lists": "off"}
        plain, masked = (
            trained(scratch / f"{strategy}{on}", secure=on, **same) for on in (False, True)
        )
        ratio = masked["seconds"]["train"] / plain["seconds"]["train"]
        rows.append([strategy, f"{plain['rmse']:.6f}", f"{masked['rmse']:.6f}", f"{ratio:.1f}"])
    return Table(
        "Secure aggregation",
        ["Strategy", "RMSE plain", "RMSE secure", "Times the training time"],
        rows,
    )


def _echo_seconds(scratch: Path, rounds: int) -> float:
    """Of an app that does nothing, by its own clock."""
    (scratch / "pyproject.toml").write_text(ECHO_PROJECT)
    shutil.copy(Path(__file__).with_name("echo.py"), scratch)
    flower.flwr_run(scratch, 5, [f"rounds={rounds} out='{scratch / 'seconds'}'"] * 2)
    return float((scratch / "seconds").read_text())


def flwr_run(given: Given, scratch: Path) -> Table:
    """In a clone. The first run of each is there to compile."""
    (scratch / "echo").mkdir()
    floor = _echo_seconds(scratch / "echo", resolve(given).rounds)
    config = " ".join(f"{name.replace('_', '-')}='{value}'" for name, value in given.items())
    flower.flwr_run(Path.cwd(), 5, [f"{config} out='{scratch / name}'" for name in "ab"])
    ours = [experiment(scratch / name, given)[1]["seconds"] for name in "cd"][1]
    runs = {"experiment": ours, "flwr run": RunFolder(scratch / "b").read("metrics")["seconds"]}
    rows = [
        [name, *(f"{own[part]:.1f}" for part in ours), f"{own['total'] / ours['total']:.1f}"]
        for name, own in runs.items()
    ]
    rows.append(["an echo", *"-" * (len(ours) - 1), f"{floor:.1f}", f"{floor / ours['total']:.1f}"])
    return Table("A second run, in seconds", ["Command", *ours, "Times the first"], rows)


def startup(given: Given, scratch: Path) -> Table:
    experiment(scratch / "run", given)
    calls = {
        "import tensorflow": lambda: process("-c", "import tensorflow"),
        "fedrec --help": lambda: command("fedrec", "--help"),
        "fedrec recommend": lambda: command("fedrec", "recommend", scratch / "run", "--user", 1),
    }
    times = {name: median(call().seconds for _ in range(3)) for name, call in calls.items()}
    rows = [[n, f"{t:.2f}", f"{t / times['import tensorflow']:.2f}"] for n, t in times.items()]
    return Table("Start-up", ["Command", "Seconds", "Share of the first"], rows)
