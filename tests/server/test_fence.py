"""What other machines and other users can do to the server's port, and how a node finds it."""

import json
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from clients.deployment.node import Unreachable, check_server
from fedrec.deployment.credentials import write_certificates, write_node_key
from fedrec.deployment.processes import PROGRAMS, Processes, environment, free_port
from fedrec.errors import FedrecError
from server.deployment import control, folders, superlink
from server.deployment.launch import start_server
from tests.support import cli

PROTOBUF = {"Content-Type": "application/protobuf"}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.mark.parametrize(
    ("peer", "headers", "statuses"),
    [
        ("127.0.0.1", bearer("right"), [404, 404, 404]),
        ("::ffff:127.0.0.1", bearer("right"), [404, 404, 404]),
        ("127.0.0.1", {}, [404, 404, 403]),
        ("127.0.0.1", bearer("righ"), [404, 404, 403]),
        ("127.0.0.1", {"Authorization": b"Bearer \xe9"}, [404, 404, 403]),
        ("192.0.2.1", bearer("right"), [404, 403, 403]),
    ],
)
def test_the_control_api_needs_loopback_and_the_secret(peer, headers, statuses):
    """The app is empty, so 404 is a request that was let through."""
    client = TestClient(superlink.Fence(FastAPI(), "right"), client=(peer, 1), headers=headers)
    paths = ("/v1/fleet/x", "/v1/runtime/x", "/v1/control/x")
    assert [client.post(path).status_code for path in paths] == statuses


@pytest.mark.slow(11)
def test_a_real_superlink_obeys_its_owner_and_nobody_else():
    folders.initialise(Path("f"), 1, "127.0.0.1", port := free_port(), [], keys=False)
    home = Path("f/server")
    control.renew_access(home)
    earlier = (home / control.SECRET_FILE).read_text()
    context = ssl.create_default_context(cafile=home / "ca.crt")
    client = httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=context, headers=PROTOBUF)
    with Processes() as processes, client:
        start_server(processes, home)
        secret = (home / control.SECRET_FILE).read_text()
        answers = [
            client.post("/v1/control/list-nodes", headers=headers).status_code
            for headers in ({}, bearer(earlier), bearer(secret))
        ]
        assert answers == [403, 403, 200]

        paths = client.get("/openapi.json", headers=bearer(secret)).json()["paths"]
        for_runs = [path for path in paths if path.startswith(superlink.RUNS_API)]
        assert "/v1/runtime/acquire-task" in for_runs
        assert {client.post(path).status_code for path in for_runs} == {401}

        Path("node.pub").write_text(write_node_key(Path("f/node-0")))
        folders.add_node(Path("f"), Path("node.pub"), 0)
        assert control.node_states(home) == {0: "registered"}

        for file in (home / control.SECRET_FILE, home / "flwr" / "credentials.yaml"):
            assert file.stat().st_mode & 0o777 == 0o600
        (home / "flwr" / "credentials.yaml").unlink()
        with pytest.raises(FedrecError, match="needs the server's secret"):
            control.node_states(home)
    assert secret not in (home / "log.txt").read_text()


SHOWS_ITS_COMMAND = """
import json, pathlib, sys
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    pathlib.Path("command.json").write_text(json.dumps(sys.argv))
"""
ITS_PROJECT = """
[project]
name = "shows"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedrec"
[tool.flwr.app.components]
serverapp = "shows:app"
clientapp = "shows:app"
"""


@pytest.mark.slow(9)
def test_the_owner_can_use_plain_flwr_and_a_runs_token_is_on_no_command_line():
    folders.initialise(Path("f"), 1, "127.0.0.1", free_port(), [], keys=False)
    home = Path("f/server")
    Path("shows").mkdir()
    Path("shows/shows.py").write_text(SHOWS_ITS_COMMAND)
    Path("shows/pyproject.toml").write_text(ITS_PROJECT)
    with Processes() as processes:
        start_server(processes, home)
        run = [PROGRAMS / "flwr", "run", "shows", "--stream"]
        subprocess.run(run, env=environment(home), check=True, timeout=120)
    command = json.loads((home / "command.json").read_text())
    assert "--token" not in command
    token = Path(command[command.index("--token-file") + 1])
    assert token.stat().st_mode & 0o777 == 0o600
    assert token.read_text() not in " ".join(command) + (home / "log.txt").read_text()


@pytest.mark.parametrize(
    ("peer", "path"), [("192.0.2.1", "/v1/fleet/x"), ("127.0.0.1", "/v1/runtime/x")]
)
def test_a_large_or_unsized_body_is_refused_unread(peer, path):
    client = TestClient(superlink.Fence(FastAPI(), "secret"), client=(peer, 1))
    assert client.post(path, content=b"x").status_code == 404
    assert client.post(path, content=bytes(superlink.BODY_BYTES + 1)).status_code == 413
    assert client.post(path, content=iter([b"x"])).status_code == 413


def test_no_forwarded_address_is_believed_and_no_unsigned_request_answered(monkeypatch):
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "*")
    folders.initialise(Path("f"), 1, "127.0.0.1", port := free_port(), [], keys=False)
    with Processes() as processes:
        start_server(processes, Path("f/server"))
        context = ssl.create_default_context(cafile="f/server/ca.crt")
        reply = httpx.get(
            f"https://127.0.0.1:{port}/v1/runtime/nothing",
            headers={"X-Forwarded-For": "192.0.2.1"},
            verify=context,
        )
        unsigned = httpx.post(
            f"https://127.0.0.1:{port}/v1/fleet/pull-messages",
            headers=PROTOBUF,
            verify=context,
        )
    assert reply.status_code == 404  # had it believed the header, the fence would say 403
    assert (unsigned.status_code, "authentication" in unsigned.text) == (401, True)


def test_a_node_looks_for_the_server_through_its_proxy(monkeypatch):
    write_certificates(Path(), "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        heard = []
        listener = threading.Thread(
            target=lambda: heard.append(proxy.accept()[0].recv(99)), daemon=True
        )
        listener.start()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        with pytest.raises(Unreachable):
            check_server(f"127.0.0.1:{(port := free_port())}", Path("ca.crt"))
        listener.join(5)
    assert heard[0].startswith(f"CONNECT 127.0.0.1:{port}".encode())


def test_init_from_an_unknown_name_is_a_message():
    folders.initialise(Path("f"), 1, "127.0.0.1", free_port(), [])
    assert (
        "holds no run of that name"
        in cli("fedrec", "federation", "train", "f", "--init-from", "monday").err
    )
