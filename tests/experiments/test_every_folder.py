"""Every route, and every command that reads a run, on every kind of folder."""

import shutil
from pathlib import Path

import click
import pytest
from fastapi.testclient import TestClient

from experiments.cli.main import fedrec
from fedrec import FedrecError, Recommender
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.clients.deployed import noised, write_node_json
from tests.release.test_format_4 import unpack_format_4
from tests.support import PROJECT, cli

STORED = PROJECT / "tests" / "stored"
# The rest read no run, or are `serve`, whose routes are asked.
OTHERS = {"inspect", "match", "catalogue", "compare", "sweep", "federation", "serve"}


def folder_of(kind, fixture):
    if kind.startswith("format-4"):
        unpack_format_4()
        return Path(kind.partition("/")[2])
    if kind.startswith("format"):
        return Path(shutil.copytree(STORED / kind, "run"))
    if kind in ("node", "server"):
        fixture("node_files")
        server = noised("first")
        return Path(write_node_json(0), "current") if kind == "node" else server
    shutil.copytree(fixture("members_run"), "run")
    if kind == "backup":
        assert not cli("fedrec", "backup", "run", "copy").failed
    return Path({"simulation": "run", "client": "run/clients/1", "backup": "copy"}[kind])


def commands(run, users, item):
    user = ["--user", users[0]]
    return {
        "recommend": [[run, *user], [run, "--all"], [run, "--ratings", "rows.csv"]],
        "explain": [[run, *user, "--item", item]],
        "neighbors": [[run, *user, "--user", users[1]]],
        "similar": [[run, "--item", item]],
        "basket": [[run, "--item", item, *user]],
        "predict": [[run, "rows.csv"]],
        "add": [[run, "rows.csv"]],
        "item": [[run, "--item", item, "--attribute", "price=3"]],
        "items": [[run, "stock.csv"]],
        "export": [[run, *user]],
        "evaluate": [[run]],
        "gains": [[run]],
        "results": [[run]],
        "report": [[run]],
        "guard": [[run, "--generations", 1, "--population", 4]],
        "backup": [[run, "saved"]],
        "promote": [[run, "link"]],
        "retrain": [["link"]],
        "forget": [[run, "--user", users[1]]],
    }


def ask_every_route(run, users, item, value):
    event = {"item": item} | value
    bodies = {
        "/v1/recommendations": {"events": [event]},
        "/v1/baskets": {"items": [item]},
        "/v1/items": [{"item": item, "available": True}],
        "/v1/explanations": {"item": item, "events": [event]},
        "/v1/events": [event | {"user": users[0]}],
    }
    app = create_app(Service(run))
    routes = [(m, path) for path, methods in app.openapi()["paths"].items() for m in methods]
    routes += [("get", path) for path in ("/", "/metrics", "/health/live", "/health/ready")]
    assert len(routes) > 20
    with TestClient(app, "http://127.0.0.1") as web:
        for method, path in routes:
            address = path.format(user=users[2 if method == "delete" else 0], item=item)
            body = bodies.get(path, {}) if method in ("post", "put") else None
            reply = web.request(method, address, json=body)
            assert reply.status_code == 200, (method, path, reply.text)


@pytest.mark.slow(7)
@pytest.mark.parametrize(
    "kind",
    ["simulation", "client", "node", "server", "backup"]
    + ["format-1/fedavg", "format-1/bayes", "format-2/events", "format-2/ratings", "format-3/run"]
    + ["format-4/current", "format-4/node-0/current", "format-4/node-0/runs/noised"],
)
def test_nothing_gives_a_500_or_a_traceback(kind, request):
    run = folder_of(kind, request.getfixturevalue)
    served, users, item = Recommender(run), ["a", "b"], "1"
    value = {"rating": 4} if served.trained.scale else {}
    if kind == "server":
        with pytest.raises(FedrecError, match="holds no users"):
            Service(run)
    else:
        users = served.members.all[0].catch_up().users.shard.users[:3]
        item = served.recommend(users[0])["items"][0]["item"]
        ask_every_route(run, users, item, value)
    Path("rows.csv").write_text(
        ",".join(["user", "item", *value]) + f"\n{users[0]},{item}{',4' if value else ''}\n"
    )
    Path("stock.csv").write_text(f"item,available\n{item},yes\n")
    asked = commands(run, users, item)
    assert asked.keys() | OTHERS == set(fedrec.list_commands(click.Context(fedrec)))
    failed = {}
    for name, words in ((name, words) for name, each in asked.items() for words in each):
        if (done := cli("fedrec", name, *words)).failed:  # it lets any other exception out
            failed[name] = done.err
            assert "Error: " in done.err and "Errno" not in done.err, (name, done)
    may_refuse = {"predict", "gains", "guard", "retrain", "results", "report"}
    assert kind == "server" or failed.keys() <= may_refuse, failed
