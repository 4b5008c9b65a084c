import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from experiments.simulation.offline import offline_variables
from tests.support import PROJECT, generated_events, generated_frame, generated_items, train

_home = tempfile.TemporaryDirectory()
os.environ["FEDREC_CACHE"] = f"{_home.name}/cache"
os.environ.update(offline_variables(Path(_home.name)))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


COMPILE = (
    """
for n, case in enumerate([{}, {"factors": 4}, {"strategy": "bayes"}]):
    train(f"{home}/{n}", generated_frame(), rounds=1, lists="off", **case)
""",
    """
run = train(f"{home}/events", generated_events(), items=generated_items())
experiments.guard(run, generations=1, population=8)
""",
)


def pytest_sessionstart(session):
    """Fill Numba's cache first, or each worker and each node would compile the same kernels."""
    if getattr(session.config.option, "numprocesses", None):
        head = f"import experiments; from tests.support import *; home = {_home.name!r}"
        commands = ([sys.executable, "-c", head + script] for script in COMPILE)
        for process in [subprocess.Popen(command, cwd=PROJECT) for command in commands]:
            process.wait()


def pytest_collection_modifyitems(items):
    """Each worker takes an equal slice. Flower's engines are slow, so each leads a slice."""
    slow = [item for item in items if item.get_closest_marker("flower_engine")]
    workers, total = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(items)
    items[:] = [item for item in items if item not in slow]
    for worker, item in enumerate(slow):
        items.insert(worker % workers * (total // workers), item)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def ratings_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "generated.csv"
    generated_frame().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def small_run(ratings_file, tmp_path_factory):
    """Shared: do not change it."""
    return train(tmp_path_factory.mktemp("small"), ratings_file, rounds=8)


@pytest.fixture(scope="session")
def titled_run(ratings_file, tmp_path_factory):
    """Ratings with titles and genres, and a formula. Shared: do not change it."""
    from experiments import guard

    run = train(tmp_path_factory.mktemp("titled"), ratings_file, items=generated_items(), rounds=8)
    guard(run, generations=2, population=12, relevant=4)
    return run


@pytest.fixture(scope="session")
def events_run(tmp_path_factory):
    """Events with times, and a formula. Shared: do not change it."""
    from experiments import guard

    path = tmp_path_factory.mktemp("events")
    run = train(path, generated_events(), items=generated_items(), split="last")
    guard(run, generations=4, population=20)
    return run


@pytest.fixture(autouse=True)
def no_plug_ins(monkeypatch):
    """What one test registers must not reach the next."""
    from fedrec import plugins, strategies
    from fedrec.guard import terminals

    for module in (strategies, terminals):
        monkeypatch.setattr(module, "_added", {})
    monkeypatch.setattr(plugins, "_loaded", set())


@pytest.fixture
def own_run(small_run, tmp_path):
    return Path(shutil.copytree(small_run, tmp_path / "own"))


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    """The main job, by the real command and with no flag. Shared: do not change it."""
    from tests.support import shell

    path = tmp_path_factory.mktemp("sample") / "run"
    done = shell("experiment", "--out", path)
    assert done.returncode == 0, done.stderr
    (path.parent / "stdout.txt").write_text(done.stdout)
    (path.parent / "stderr.txt").write_text(done.stderr)
    return path
