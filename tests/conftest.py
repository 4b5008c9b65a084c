import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from playwright.sync_api import expect, sync_playwright

import experiments
from experiments.simulation.offline import offline_variables
from fedrec.deployment import credentials
from tests.support import (
    PROJECT,
    generated_events,
    generated_frame,
    generated_items,
    generated_orders,
    member_files,
    shell,
    train,
)

_home = tempfile.TemporaryDirectory()
os.environ["FEDREC_CACHE"] = f"{_home.name}/cache"
os.environ.update(offline_variables(Path(_home.name)))
os.environ["TZ"] = "UTC"
time.tzset()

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


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each worker takes an equal slice. Slow tests are dealt out, so the longest start first."""
    if all(item.get_closest_marker("slow") for item in items):
        items.sort(key=lambda item: -item.get_closest_marker("slow").args[0])
        workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
        items[:] = [item for worker in range(workers) for item in items[worker::workers]]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shared(make):
    """A folder that is made once for all workers, and that no test may change. Training from a
    run changes it too: its live data moves out."""

    @pytest.fixture(scope="session", name=make.__name__)
    def fixture(tmp_path_factory, request):
        root = tmp_path_factory.getbasetemp()
        path = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / make.__name__
        with FileLock(f"{path}.lock"), pytest.MonkeyPatch.context() as patch:
            patch.delenv("FEDREC_PLUGINS", raising=False)
            if not (path / "done").exists():
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                (path / "done").write_text(str(make(path, request.getfixturevalue)))
        return Path((path / "done").read_text())

    return fixture


@shared
def ratings_file(path, _):
    generated_frame().to_csv(path / "generated.csv", index=False)
    return path / "generated.csv"


@shared
def small_run(path, fixture):
    return train(path / "run", fixture("ratings_file"), rounds=8)


@shared
def titled_run(path, fixture):
    """Ratings with titles, genres and attributes, and a formula."""
    items = generated_items().assign(
        price=lambda t: t.item % 40 + 0.5, brand=lambda t: "B" + (t.item % 4).astype(str)
    )
    run = train(path / "run", fixture("ratings_file"), items=items, rounds=8)
    experiments.guard(run, generations=2, population=12, relevant=4)
    return run


@shared
def events_run(path, _):
    """Events with times, and a formula."""
    run = train(path / "run", generated_events(), items=generated_items(), split="last")
    experiments.guard(run, generations=4, population=20)
    return run


@shared
def shop_run(path, _):
    """Baskets and re-orders, and a formula."""
    run = train(path / "run", generated_orders(), items=generated_items(60), repeats="yes")
    experiments.guard(run, generations=4, population=20, choose="novel")
    return run


@shared
def members_run(path, _):
    """Three shops with different assortments."""
    return train(path / "run", "sample", client_files=member_files(path), split="last")


@pytest.fixture(autouse=True)
def no_plug_ins(monkeypatch):
    """What one test registers must not reach the next."""
    from fedrec import all_signals, plugins, strategies
    from fedrec.guard import terminals
    from fedrec.models.keras import model
    from fedrec.models.svdpp import variants

    for module in (all_signals, strategies, terminals, variants, model):
        monkeypatch.setattr(module, "added", dict(module.added))
    monkeypatch.setattr(plugins, "_loaded", set())


@pytest.fixture
def own_run(small_run, tmp_path):
    return Path(shutil.copytree(small_run, tmp_path / "own"))


@shared
def sample_run(path, _):
    """The main job, by the real command and with no flag."""
    done = shell("experiment", "--out", path / "run")
    assert done.returncode == 0, done.stderr
    (path / "stdout.txt").write_text(done.stdout)
    (path / "stderr.txt").write_text(done.stderr)
    return path / "run"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def said(caplog, monkeypatch):
    """The log, also after a command has given it a handler of its own."""
    monkeypatch.setattr(logging.getLogger("fedrec"), "propagate", True)
    caplog.set_level(logging.INFO, "fedrec")
    return caplog


@pytest.fixture
def node_files():
    """Three nodes that know each other."""
    table = generated_frame()
    for number, part in table.groupby(table.user.str[7:].astype(int) % 3):
        part.to_csv(f"{number}.csv", index=False)
    generated_items().to_csv("items.csv", index=False)
    identities = [credentials.write_node_key(Path(f"node-{n}")) for n in range(3)]
    for number in range(3):
        credentials.write_public_keys(Path(f"node-{number}/partners"), identities)


@pytest.fixture
def seeded_noise(monkeypatch):
    """Whether a noised run passes a node's checks depends on the draw."""
    seeded = SimpleNamespace(urandom=lambda size: np.random.default_rng(0).bytes(size))
    monkeypatch.setattr("fedrec.federation.noise.os", seeded)
