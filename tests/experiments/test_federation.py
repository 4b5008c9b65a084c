"""Real federations with TLS: on loopback, and across a network namespace that the test sets up."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from clients.deployment import node
from clients.deployment.launch import start_node
from experiments.launcher import start_all
from fedrec import FedrecError, Recommender
from fedrec.deployment import credentials
from fedrec.deployment.processes import Processes, free_port
from server.deployment import control, folders
from server.deployment.launch import start_server
from server.deployment.superlink import Fence
from tests.support import assert_same_model, cli, generated_frame, generated_items, metrics, shell

PUBLIC = {"scale": "0.5,5", "timeout": 120, "factors": 4}


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def federation(nodes, host="127.0.0.1", keys=True):
    folder, table = Path("federation").resolve(), generated_frame()
    folders.initialise(folder, nodes, host, free_port(), [], keys)
    for number, part in table.groupby(table.user.str[7:].astype(int) % nodes):
        part.to_csv(folder / f"node-{number}" / "ratings.csv", index=False)
        record = json.loads((file := folder / f"node-{number}/node.json").read_text())
        record["config"]["allow-unmasked" if nodes == 1 else "allow-exact"] = True
        file.write_text(json.dumps(record))
    generated_items().to_csv(folder / "items.csv", index=False)
    return folder


def submit(folder, name, **config):
    out = folder / "server" / "runs" / name
    control.submit(
        folder / "server", PUBLIC | {"out": str(out), "items": str(folder / "items.csv")} | config
    )
    return out


@pytest.mark.slow(170)
def test_a_run_survives_a_killed_node_and_a_killed_server_and_refuses_a_stranger():
    folder, same = federation(3), {"rounds": 5, "lists": "off", "exact": True}
    server, homes = folder / "server", [folder / f"node-{n}" for n in range(3)]
    stranger, out = Path(shutil.copytree(homes[0], "stranger")), server / "runs" / "broken"
    credentials.write_node_key(stranger)
    with ThreadPoolExecutor(1) as pool, Processes() as processes:
        start_all(processes, folder)
        start_node(processes, stranger)
        running = pool.submit(submit, folder, "broken", **same)
        wait_until(lambda: running.done() or (homes[2] / "runs/broken/factors/1.npz").exists())
        processes.stop(homes[2], signal.SIGKILL)
        start_node(processes, homes[2])
        wait_until(lambda: running.done() or (homes[2] / "runs/broken/factors/3.npz").exists())
        processes.stop(server, signal.SIGKILL)
        assert "of 5 rounds done" in cli("fedrec", "federation", "status", folder).out
        with pytest.raises(FedrecError, match="--resume"):
            running.result(timeout=200)
        start_server(processes, server)
        submit(folder, "broken", resume=True)
        assert_same_model(out, submit(folder, "straight", **same))
        status = json.loads(cli("fedrec", "federation", "status", folder, "--json").out)
        assert (
            set(status["nodes"].values()) == {"online"} and status["runs"]["broken"] == "finished"
        )
        assert "refused this node's key" in (stranger / "log.txt").read_text()
    assert (
        not (stranger / "runs").exists()
        and not (out / "clients").exists()
        and not metrics(out)["incomplete"]
    )
    for private in (
        homes[2],
        homes[2] / "node.key",
        homes[2] / "runs/broken",
        server / "server.key",
        server / "ca.key",
    ):
        assert private.stat().st_mode & 0o077 == 0
    alone = Path(shutil.move(homes[2] / "runs", "alone"), "broken")  # with its live data
    shutil.rmtree(folder)
    listed = json.loads(shell("fedrec", "recommend", alone, "--user", "person-2", "--json").stdout)
    assert len(listed["items"]) == 10 and Recommender(alone).explain("person-2")["neighbors"]


@pytest.mark.slow(140)
def test_a_stock_supernode_still_trains():
    folder = federation(1)
    with Processes() as processes:
        start_all(processes, folder, stock=True)
        assert metrics(submit(folder, "first", epsilon=9, rounds=1, lists="off"))["privacy"]
    assert Recommender(folder / "node-0/runs/first").recommend("person-1")["items"]


def other_routes():
    from flwr.superlink.main import create_app

    app = create_app()
    routes = [
        (method, path) for path, methods in app.openapi()["paths"].items() for method in methods
    ]
    routes = [route for route in routes if not route[1].startswith("/v1/fleet/")]
    assert ("post", "/v1/runtime/acquire-task") in routes and len(routes) > 20
    return app, [*routes, ("get", "/docs"), ("get", "/openapi.json")]


def test_the_fence_refuses_a_faked_peer_on_every_other_route():
    app, routes = other_routes()
    outside, inside = (
        TestClient(Fence(app, "s"), client=(peer, 1), headers={"Authorization": "Bearer s"})
        for peer in ("192.0.2.1", "127.0.0.1")
    )
    assert {outside.request(*route).status_code for route in routes} == {403}
    assert (
        inside.get("/openapi.json").status_code == 200
        and outside.get("/v1/fleet/none").status_code == 404
    )


@contextmanager
def namespace():
    """A second host at 198.18.0.2, joined to this one at 198.18.0.1 and to nothing else."""
    name = f"fedrec{os.getpid()}"
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode
    ):
        pytest.skip("needs network namespaces; the test with a faked peer stands in")
    try:
        for line in (
            f"link add {name} type veth peer name inner netns {name}",
            f"addr add 198.18.0.1/30 dev {name}",
            f"link set {name} up",
            f"-n {name} addr add 198.18.0.2/30 dev inner",
            f"-n {name} link set inner up",
        ):
            subprocess.run(["ip", *line.split()], check=True)
        yield ["ip", "netns", "exec", name, sys.executable]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


PROBE = """
import json, ssl, sys
from http.client import HTTPSConnection
for method, path in json.loads(sys.argv[2]):
    trust = ssl.create_default_context(cafile=sys.argv[3])
    connection = HTTPSConnection(sys.argv[1], context=trust)
    connection.request(method.upper(), path, headers={"X-Forwarded-For": "127.0.0.1"})
    print(connection.getresponse().status)
"""


@pytest.mark.slow(70)
def test_from_another_host_a_node_with_its_own_key_trains_and_every_other_route_is_refused():
    with namespace() as python, Processes() as processes:
        folder, routes = federation(1, "198.18.0.1", keys=False), other_routes()[1]
        home = folder / "node-0"
        start_server(processes, folder / "server", "0.0.0.0")
        assert not cli("fedrec", "federation", "keygen", home).failed
        assert not cli(
            "fedrec", "federation", "add", folder, "--key", home / "node.pub", "--node", 0
        ).failed
        processes.start(home, [*python, "-m", "clients.deployment.node"])
        assert metrics(submit(folder, "first", rounds=2, exact=True))["lists"]["ndcg"] > 0
        address = json.loads((home / "node.json").read_text())["superlink"]
        probed = subprocess.run(
            [*python, "-c", PROBE, address, json.dumps(routes), home / "ca.crt"],
            capture_output=True,
            text=True,
        )
        assert probed.stdout.split() == ["403"] * len(routes), probed.stderr
        assert not cli("fedrec", "federation", "revoke", folder, "--node", 0).failed
        wait_until(lambda: "refused this node's key" in (home / "log.txt").read_text())
    assert not list((folder / "server").rglob("node.key"))


def test_a_wrong_address_certificate_or_clock_is_named_and_renewing_keeps_the_nodes_certificate(
    monkeypatch,
):
    folder = federation(1, keys=False)
    address = json.loads((folder / "node-0/node.json").read_text())["superlink"]
    certificate, before = folder / "node-0/ca.crt", (folder / "server/server.crt").read_text()
    with pytest.raises(FedrecError, match="No SuperLink answers at the address"):
        node.check_server(address, certificate)
    assert "stays valid" in cli("fedrec", "federation", "renew", folder).out
    assert (folder / "server/server.crt").read_text() != before
    credentials.write_certificates(Path("other"), "127.0.0.1")
    with Processes() as processes:
        start_server(processes, folder / "server")
        node.check_server(address, certificate)
        with pytest.raises(FedrecError, match="was not signed by"):
            node.check_server(address, Path("other/ca.crt"))
        with pytest.raises(FedrecError, match="is for another address"):
            node.check_server(address.replace("127.0.0.1", "localhost"), certificate)
        with (
            monkeypatch.context() as patch,
            pytest.raises(FedrecError, match=r"clock is 6\d s ahead"),
        ):
            patch.setattr(time, "time", lambda now=time.time: now() + 60)
            node.check_server(address, certificate)
    monkeypatch.setattr(credentials, "VALID", timedelta(minutes=-1))
    folders.renew(folder, None)
    with pytest.raises(FedrecError, match="has expired"):
        start_server(Processes(), folder / "server")
