"""What other machines can do to the server's port, and how a node finds it."""

import socket
import ssl
import threading
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from clients.deployment.node import Unreachable, check_server
from fedrec.deployment.credentials import write_certificates
from fedrec.deployment.processes import Processes, free_port
from server.deployment import folders, superlink
from server.deployment.launch import start_server
from tests.support import cli


def test_a_large_or_unsized_body_is_refused_unread():
    client = TestClient(superlink.Fence(FastAPI()), client=("192.0.2.1", 1))
    assert client.post("/v1/fleet/x", content=b"x").status_code == 404
    assert client.post("/v1/fleet/x", content=bytes(superlink.BODY_BYTES + 1)).status_code == 413
    assert client.post("/v1/fleet/x", content=iter([b"x"])).status_code == 413


def test_no_forwarded_address_is_believed_and_no_unsigned_request_answered(monkeypatch):
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "*")
    folders.initialise(Path("f"), 1, "127.0.0.1", port := free_port(), [], keys=False)
    with Processes() as processes:
        start_server(processes, Path("f/server"))
        context = ssl.create_default_context(cafile="f/server/ca.crt")
        reply = httpx.get(
            f"https://127.0.0.1:{port}/nothing",
            headers={"X-Forwarded-For": "192.0.2.1"},
            verify=context,
        )
        unsigned = httpx.post(
            f"https://127.0.0.1:{port}/v1/fleet/pull-messages",
            headers={"Content-Type": "application/protobuf"},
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
