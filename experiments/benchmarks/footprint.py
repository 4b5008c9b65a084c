"""Time, disk and memory, as ratios to another checkout that runs in the same environment."""

import json
import os
from pathlib import Path
from unittest.mock import patch

from experiments.benchmarks.harness import Given, command, experiment, process
from fedrec.cli.tables import Table
from fedrec.errors import FedrecError

# It runs in either checkout, so it uses only what the manual shows.
SERVICE = """
import json, sys, time, psutil
from fedrec import Recommender
served = Recommender(sys.argv[1])
users = sys.argv[2:]
for _ in range(2):  # the first pass loads the tables
    started = time.perf_counter()
    for user in users:
        served.recommend(user)
seconds = (time.perf_counter() - started) / len(users)
print(json.dumps([psutil.Process().memory_info().rss / 1e6, 1e3 * seconds]))
"""
USERS = 300


def _megabytes(folder: Path) -> float:
    """A file with several links counts once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({each.st_ino: each.st_size for each in files}.values()) / 1e6


def _measured(checkout: Path, given: Given, scratch: Path) -> list[float]:
    variables = {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": str(scratch / "kernels")}
    with patch.dict(os.environ, variables):
        first = experiment(scratch / "first", given)[0]
        second, metrics = experiment(run := scratch / "second", given)
        lists = command("fedrec", "recommend", run, "--all", "-n", 1, "--json").output
        users = [entry["user"] for entry in json.loads(lists)["items"][:USERS]]
        for _ in range(2):  # the first compiles
            service = json.loads(process("-P", "-c", SERVICE, run, *users).output)
    return [first.seconds, second.seconds, _megabytes(run), *service, metrics["lists"]["ndcg"]]


def footprint(given: Given, scratch: Path) -> Table:
    """`against` is the folder of the other checkout, such as a `git worktree`."""
    if not Path(other := given.pop("against", ""), "fedrec").is_dir() or not other:
        raise FedrecError("Give against=FOLDER, with another checkout of fedrec.")
    theirs = _measured(Path(other).resolve(), given, scratch / "theirs")
    ours = _measured(Path(__file__).parents[2], given, scratch / "ours")
    names = ["First command (s)", "Second command (s)", "Run folder (MB)"]
    names += ["Serving (MB)", "A list (ms)", "NDCG"]
    rows = [
        [name, f"{before:.4g}", f"{now:.4g}", f"{now / before:.3f}"]
        for name, before, now in zip(names, theirs, ours, strict=True)
    ]
    return Table("Beside another checkout", ["", "That", "This", "Ratio"], rows)
