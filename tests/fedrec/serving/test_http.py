import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from fastapi.testclient import TestClient

from fedrec import Recommender
from fedrec.deployment.processes import free_port, listening
from fedrec.serving.http import schemas
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.support import cli, listed, serving, shell, train

EVENT = {"user": "u", "item": "1", "rating": 4}


def answer(reply):
    """Less what only the service adds."""
    return {k: v for k, v in reply.raise_for_status().json().items() if k not in ("list_id", "arm")}


def client_of(run, key=None):
    return TestClient(create_app(Service(Path(run)), key), base_url="http://localhost")


@pytest.fixture
def client(titled_run):
    return client_of(shutil.copytree(titled_run, "run"))


def test_http_python_and_the_command_line_agree(client):
    served, query = (
        Recommender("run"),
        "n=3&offset=1&genre=Drama&genre=Comedy&exclude=5&exclude=6&ranker=guard",
    )
    Path("ids.txt").write_text("5\n6\n")
    words = (
        "--user person-1 -n 3 --offset 1 --genre Drama --genre Comedy --exclude ids.txt "
        "--ranker guard --json"
    )
    expected = served.recommend(
        "person-1", n=3, offset=1, genre=["Drama", "Comedy"], exclude=[5, 6], ranker="guard"
    )
    assert answer(client.get(f"/v1/users/person-1/recommendations?{query}")) == expected
    assert json.loads(cli("fedrec", "recommend", "run", *words.split()).out) == expected
    similar = json.loads(cli("fedrec", "similar", "run", "--item", 5, "--json").out)
    assert answer(client.get("/v1/items/5/similar")) == similar and len(similar["items"]) == 10
    why = client.get("/v1/users/person-1/explanations/5").json()
    assert why == served.explain("person-1", "5", end_user=True) and "person-" not in str(why)
    assert client.get("/v1/users/nobody/recommendations").json()["fallback"] == "user"
    assert "Comet" in client.get("/v1/items?q=comet").json()["items"][0]["title"]
    figures = client.get("/metrics").text
    assert (
        'route="/v1/users/{user}/recommendations",status="200"} 2' in figures
        and "person" not in figures
    )


@pytest.mark.parametrize("name", ["a/b", "a/recommendations", "50% é?#", "%2F"])
def test_any_id_works_in_a_path(client, name):
    path = quote(name, safe="")
    assert client.put(f"/v1/items/{path}", json={"title": "Comet"}).json()["item"] == name
    assert (
        client.post("/v1/events", json=[EVENT | {"user": name, "id": "e"}] * 2).json()["stored"]
        == 1
    )
    assert client.get(f"/v1/users/{path}/explanations/{path}").json()["item"] == name
    visitor = answer(
        client.post("/v1/recommendations", json={"events": [{"item": 1, "rating": 4}]})
    )
    assert answer(client.get(f"/v1/users/{path}/recommendations")) == visitor
    statuses = [
        client.request(verb, f"/v1/users/{path}").status_code for verb in ("GET", "DELETE", "GET")
    ]
    assert statuses == [200, 200, 404]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ([EVENT, EVENT | {"rating": 9}], 422, "outside the scale"),
        ([EVENT, {"user": "u", "item": "1"}], 422, "needs a rating"),
        ([EVENT | {"time": "soon"}], 422, "not a time"),
        ([EVENT | {"rating": float("nan")}], 422, "finite"),
        ([EVENT | {"item": "\ud800"}], 422, "item"),
        ([EVENT | {"user": "u" * 257}], 422, "256"),
        ([EVENT] * (schemas.BATCH_EVENTS + 1), 422, "10000"),
        ([EVENT | {"id": " " * schemas.BODY_BYTES}], 413, "over the limit"),
    ],
    ids=range(8),
)
def test_bad_input_is_named_and_stores_nothing(client, body, status, cause):
    reply = client.post(
        "/v1/events", content=json.dumps(body), headers={"content-type": "application/json"}
    )
    assert reply.status_code == status and cause in reply.json()["detail"]
    assert client.get("/v1/users/u").status_code == 404


def test_the_limit_on_n_the_host_the_body_and_the_key(client):
    assert [
        client.get(f"/v1/users/u/recommendations?n={n}").status_code for n in (0, 1000, 1001)
    ] == [422, 200, 422]
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:8000"):
        assert client.get("/v1/items", headers={"host": host}).status_code == 403
    assert (
        client.post(
            "/v1/events", content=json.dumps([EVENT]), headers={"content-type": "text/plain"}
        ).status_code
        == 415
    )
    locked = client_of("run", "secret")
    for path, methods in locked.get("/openapi.json").json()["paths"].items():
        for method in methods:
            status = locked.request(method, path, headers={"x-api-key": "wrong"}).status_code
            assert status == (401 if path.startswith("/v1") else 200)
    assert (
        locked.get("/v1/items", headers={"x-api-key": "secret", "host": "example.org"}).status_code
        == 200
    )
    assert "needs --api-key-file" in cli("fedrec", "serve", "run", "--host", "0.0.0.0").err


def test_a_full_disk_refuses_writes_while_reads_go_on(client, monkeypatch):
    assert client.post("/v1/events", json=[EVENT]).status_code == 200
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count=1")  # SQLite keeps what it has, and grows no more
        return connection

    monkeypatch.setattr(sqlite3, "connect", cramped)
    full = client_of("run")
    reply = full.post("/v1/events", json=[EVENT] * 2000)
    assert reply.status_code == 503 and "full" in reply.json()["detail"]
    assert len(full.get("/v1/users/u").json()["live_events"]) == 1


def test_it_moves_to_a_new_model_with_no_failed_request_and_no_lost_event(own_run, ratings_file):
    Path("current").symlink_to(own_run)
    replies, stop = [], threading.Event()

    def listed_now():
        return answer(client.get("/v1/users/person-1/recommendations"))

    def ask():
        while not stop.wait(0.005):
            replies.append(listed_now())

    def await_model(run):
        expected, deadline = Recommender(run).recommend("person-1"), time.monotonic() + 60
        while listed_now() != expected:
            assert time.monotonic() < deadline
        return expected

    with client_of("current") as client:
        models, asking = [listed_now()], threading.Thread(target=ask)
        asking.start()
        try:
            models.append(await_model(train(own_run, ratings_file, rounds=12)))
            second = train("second", ratings_file, init_from=own_run, rounds=2)
            client.post("/v1/events", json=[EVENT])
            Path("next").symlink_to(second)
            Path("next").replace("current")
            models.append(await_model(second))
        finally:
            stop.set()
            asking.join()
        assert client.get("/v1/users/u").status_code == 200
    assert (
        len(replies) > 5
        and all(reply in models for reply in replies)
        and models[0] != models[1] != models[2]
    )


# One parent pays for the imports, and forks a server for each attempt.
KILLED = """
import gc, os, sys
from pathlib import Path
from fedrec.serving.http import server, service
service.loaded(Path(sys.argv[1]))
gc.collect()  # no connection may cross a fork
for _ in sys.stdin:
    if not (child := os.fork()):
        server.serve(Path(sys.argv[1]), "127.0.0.1", int(sys.argv[2]), None, 1, False)
    print(child, flush=True)
    os.waitpid(child, 0)
    print("tensorflow" in sys.modules or "flwr" in sys.modules, flush=True)
"""


@pytest.mark.slow(10)
def test_ten_kills_under_writes_lose_no_acknowledged_event_and_repeat_none(own_run):
    port, chance, acknowledged, stop = free_port(), random.Random(0), [0, 0, 0], threading.Event()

    def write(n):
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            while not stop.wait(0.005):
                batch = [
                    EVENT | {"user": f"w{n}", "id": f"{n}/{acknowledged[n]}/{part}"}
                    for part in "ab"
                ]
                with suppress(httpx.TransportError):  # the same batch is then sent again
                    acknowledged[n] += client.post("/v1/events", json=batch).status_code == 200

    writers = [threading.Thread(target=write, args=(n,)) for n in range(3)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLED, own_run, str(port)], **pipes) as parent:
        for writer in writers:
            writer.start()
        try:
            for _ in range(10):
                print(file=parent.stdin, flush=True)
                child, before, deadline = (
                    int(parent.stdout.readline()),
                    sum(acknowledged),
                    time.monotonic() + 60,
                )
                while (
                    not (listening(port) and sum(acknowledged) > before)
                    and time.monotonic() < deadline
                ):
                    time.sleep(0.01)
                time.sleep(chance.uniform(0, 0.1))
                os.kill(child, signal.SIGKILL)
                assert parent.stdout.readline() == "False\n" and time.monotonic() < deadline
        finally:
            stop.set()
    for n, writer in enumerate(writers):
        writer.join()
        stored = [event["id"] for event in Recommender(own_run).export(f"w{n}")["live_events"]]
        sent = [f"{n}/{batch}/{part}" for batch in range(acknowledged[n] + 1) for part in "ab"]
        assert stored in (sent, sent[:-2])


@pytest.mark.slow(20)
def test_schemathesis_finds_no_server_error_and_the_log_holds_no_user(titled_run):
    with serving(shutil.copytree(titled_run, "run"), "--workers", "2") as url:
        assert listed(httpx.get(f"{url}/v1/users/person-1/recommendations", timeout=120).json())
        checks = "not_a_server_error,response_schema_conformance"
        flags = (
            "--checks",
            checks,
            "--seed",
            0,
            "--max-examples",
            25,
            "--phases",
            "coverage,fuzzing",
        )
        done = shell(
            "schemathesis",
            "run",
            f"{url}/openapi.json",
            *flags,
            "--request-timeout",
            60,
            "--suppress-health-check",
            "all",
        )
    assert done.returncode == 0, done.stdout[-3000:]
    assert "person" not in Path("log.txt").read_text()
