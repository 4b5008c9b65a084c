import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from experiments.simulation.offline import offline_variables
from tests.support import generated_frame, train

_home = tempfile.TemporaryDirectory()
os.environ["FEDREC_CACHE"] = f"{_home.name}/cache"
os.environ.update(offline_variables(Path(_home.name)))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Each worker takes an equal slice. Flower's engines are slow, so each leads a slice."""
    slow = [item for item in items if item.get_closest_marker("flower_engine")]
    workers, total = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(items)
    items[:] = [item for item in items if item not in slow]
    for worker, item in enumerate(slow):
        items.insert(worker * (total // workers), item)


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
    return path
