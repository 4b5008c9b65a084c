"""A deployment's rounds with fedrec's own nodes and with Flower's stock SuperNodes."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from experiments.benchmarks.harness import Given
from experiments.deployment import control, folders
from experiments.deployment.launch import Launcher
from experiments.deployment.processes import free_port
from experiments.report.tables import Table
from fedrec.store.run import RunFolder

ROUNDS = {False: 8, True: 3}  # by whether the nodes are stock


def _round_seconds(home: Path, name: str, secure: bool, rounds: int) -> float:
    """From the first round's checkpoint to the last one's, which leaves out start-up."""
    run, stamps = RunFolder((home / "runs" / name).resolve()), set()
    config = {
        "out": str(run.path),
        "rounds": rounds,
        "secure": secure,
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
    """Three nodes with TLS, on the sample."""
    seconds = {}
    for stock in (False, True):
        folder = scratch / f"stock-{stock}"
        folders.initialise(folder, 3, "127.0.0.1", free_port(), [])
        folders.split_sample(folder, 3)
        with Launcher() as processes:
            processes.start_all(folder, stock)
            for secure in (False, True):
                seconds[stock, secure] = _round_seconds(
                    folder / "server", f"secure-{secure}", secure, ROUNDS[stock]
                )
    rows = [
        [
            name,
            f"{seconds[True, on]:.1f}",
            f"{seconds[False, on]:.2f}",
            f"{seconds[True, on] / seconds[False, on]:.1f}",
        ]
        for name, on in (("plain", False), ("secure", True))
    ]
    return Table(
        "One round", ["Round", "Stock SuperNodes (s)", "fedrec's nodes (s)", "Times as fast"], rows
    )
