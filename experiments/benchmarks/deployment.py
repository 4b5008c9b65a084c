"""A deployment's times with fedrec's own nodes and with Flower's stock SuperNodes."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from experiments.benchmarks.harness import Given, command
from experiments.launcher import start_all
from fedrec.cli.tables import Table
from fedrec.deployment.processes import Processes, free_port
from fedrec.store.files import read_json, write_json
from fedrec.store.run import RunFolder
from server.deployment import control, folders

ROUNDS = {False: 8, True: 3}  # by whether the nodes are stock
EXAMPLE = ("train --exact --rounds 5", "guard --generations 3")


@contextmanager
def _federation(scratch: Path, stock: bool) -> Iterator[Path]:
    """Three nodes with TLS, on the sample."""
    folder = scratch / f"stock-{stock}"
    folders.initialise(folder, 3, "127.0.0.1", free_port(), [])
    folders.split_sample(folder, 3)
    for file in folder.glob("node-*/node.json"):  # so that a plain round can be timed too
        record = read_json(file)
        write_json(file, record | {"config": record["config"] | {"allow-unmasked": True}})
    with Processes() as processes:
        start_all(processes, folder, stock)
        yield folder


def _table(title: str, seconds: dict[str, dict[bool, float]]) -> Table:
    rows = [
        [name, *(f"{value:.1f}" for value in (took[True], took[False], took[True] / took[False]))]
        for name, took in seconds.items()
    ]
    return Table(
        title, [title, "Stock SuperNodes (s)", "fedrec's nodes (s)", "Times as fast"], rows
    )


def _round_seconds(home: Path, name: str, secure: bool, rounds: int) -> float:
    """From the first round's checkpoint to the last one's, which leaves out start-up."""
    run, stamps = RunFolder((home / "runs" / name).resolve()), set()
    config = {
        "out": str(run.path),
        "rounds": rounds,
        "secure": secure,
        "exact": True,
        "lists": "off",
        "scale": "0.5,5",
    }
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            control.submit, home, config | {"items": str((home / "items.csv").resolve())}
        )
        while not running.done():
            if run.server.has("checkpoint"):
                stamps.add(run.server.file("checkpoint").stat().st_mtime)
            time.sleep(0.02)
        running.result()
    return (max(stamps) - min(stamps)) / (rounds - 1)


def rounds(given: Given, scratch: Path) -> Table:
    seconds: dict[str, dict[bool, float]] = {"plain": {}, "secure": {}}
    for stock in (False, True):
        with _federation(scratch, stock) as folder:
            for name, took in seconds.items():
                took[stock] = _round_seconds(
                    folder / "server", name, name == "secure", ROUNDS[stock]
                )
    return _table("Round", seconds)


def example(given: Given, scratch: Path) -> Table:
    """The two commands of docs/deployment.md that use exact totals, each from start to end."""
    seconds: dict[str, dict[bool, float]] = {line: {} for line in EXAMPLE}
    for stock in (False, True):
        with _federation(scratch, stock) as folder:
            for line, took in seconds.items():
                took[stock] = command("fedrec", "federation", *line.split(), folder).seconds
    both = {stock: sum(took[stock] for took in seconds.values()) for stock in (False, True)}
    return _table("Command", seconds | {"both": both})
