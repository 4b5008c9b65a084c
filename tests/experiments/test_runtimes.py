"""Flower's own engines, on loopback."""

import io
import json
import shutil
import signal
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from experiments.deployment import node, setup
from experiments.deployment.processes import Processes, free_port, submit
from experiments.flower import flwr_run
from fedrec import Recommender
from tests.support import PROJECT, assert_same_model, generated_frame, metrics, shell, train


@pytest.mark.flower_engine
def test_smoke_three_runtimes_give_one_model_and_flwr_runs_guard(tmp_path):
    out = tmp_path / "flwr"
    guard = "guard-generations=1 guard-population=8 guard-terminals='paper' guard-table-items=300"
    flwr_run(PROJECT, 2, [f"out='{out}' rounds=8", f"out='{out}' task='guard' {guard}"])
    assert metrics(out)["rmse"] < metrics(out)["baselines"]["biases"]["rmse"]
    assert (
        Recommender(out).recommend(1)["ranker"] == "guard" and (out / "server/model.keras").exists()
    )
    done = shell("experiment", "--runtime", "ray", "--clients", 2, "--rounds", 8, "--out", "ray")
    assert done.returncode == 0, done.stderr
    local = train("local", "sample", clients=2, rounds=8)
    assert_same_model(local, out)
    assert_same_model(local, "ray")


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.flower_engine
def test_a_federation_with_tls_survives_a_killed_node_and_refuses_a_stranger(tmp_path):
    folder, table = tmp_path / "federation", generated_frame()
    setup.initialise(folder, 3, "127.0.0.1", free_port(), [])
    homes = [folder / f"node-{n}" for n in range(3)]
    for n, home in enumerate(homes):
        table[table.user.str[7:].astype(int) % 3 == n].to_csv(home / "ratings.csv", index=False)
    pd.DataFrame({"item": table.item.unique(), "title": "A film"}).to_csv("items.csv", index=False)
    stranger = Path(shutil.copytree(homes[0], tmp_path / "stranger"))
    setup.write_node_key(stranger / "node.key")
    out = folder / "server" / "runs" / "first"
    config = {
        "out": str(out),
        "rounds": 3,
        "timeout": 60,
        "items": str(tmp_path / "items.csv"),
        "scale": "0.5,5",
    }
    with ThreadPoolExecutor(1) as pool, Processes() as processes:
        processes.start_all(folder)
        processes.start_node(stranger)
        running = pool.submit(submit, folder / "server", config)
        wait_until(lambda: running.done() or (out / "server" / "checkpoint.npz").exists())
        processes.stop(homes[2], signal.SIGKILL)
        processes.start_node(homes[2])
        running.result(timeout=400)
        assert "Failed to activate" in (stranger / "log.txt").read_text()
        assert not (stranger / "runs").exists()
    assert len(metrics(out)["rounds"]) == 3 and len(metrics(out)["clients"]) == 3
    assert not (out / "clients").exists()
    for private in (
        homes[2],
        homes[2] / "node.key",
        homes[2] / "runs/first",
        folder / "server/server.key",
    ):
        assert private.stat().st_mode & 0o077 == 0
    alone = shutil.move(homes[2] / "runs" / "first", "alone")
    shutil.rmtree(folder)
    listed = json.loads(shell("fedrec", "recommend", alone, "--user", "person-2", "--json").stdout)
    assert len(listed["items"]) == 10 and Recommender(alone).explain("person-2")["neighbors"]


def test_a_node_notices_code_that_is_not_its_own():
    def foreign(changes):
        files = (
            node.app_files()
            | {"pyproject.toml": (PROJECT / "pyproject.toml").read_bytes()}
            | changes
        )
        with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return node.foreign_parts(bundle.getvalue())

    assert foreign({}) == []
    assert foreign({"clients/app.py": b"# changed", "numpy.py": b""}) == [
        "clients/app.py",
        "numpy.py",
    ]
    assert foreign({"pyproject.toml": b'tool.flwr.app.components.clientapp = "other:app"'})
