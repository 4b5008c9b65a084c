"""Three nights of a real federation of four, each member serving its own link throughout."""

import json
import ssl
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient

from clients.deployment.launch import start_node
from experiments.launcher import start_all
from fedrec.deployment.processes import Processes
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.experiments.test_federation import federation, wait_until
from tests.support import cli


@contextmanager
def proxy(server, address, refuse):
    """It ends TLS, and gives one 429 to each route whose path has a word of the set `refuse`."""
    trust = ssl.create_default_context(cafile=server / "ca.crt")
    upstream = httpx.Client(
        base_url=f"https://{address}", verify=trust, trust_env=False, timeout=99
    )

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if words := {word for word in refuse if word in self.path}:
                refuse.difference_update(words)
                reply = httpx.Response(429)
            else:
                reply = upstream.post(self.path, content=body, headers=dict(self.headers))
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers.get("Content-Type", "text/plain"))
            self.send_header("Content-Length", str(len(reply.content)))
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server / "server.crt", server / "server.key")
    with upstream, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        listening.socket = tls.wrap_socket(listening.socket, server_side=True)
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{listening.server_port}"
        finally:
            listening.shutdown()


@contextmanager
def shoppers(links):
    """Yields the services, and the status of every request that they got meanwhile."""
    services, statuses, stop = [Service(link) for link in links], [], threading.Event()
    with ExitStack() as stack:
        apps = (TestClient(create_app(s), "http://127.0.0.1", False) for s in services)
        webs = [stack.enter_context(app) for app in apps]

        def ask():
            while not stop.wait(0.2):
                for n, web in enumerate(webs):
                    statuses.append(
                        web.get(f"/v1/users/person-{4 + n}/recommendations").status_code
                    )

        (thread := threading.Thread(target=ask)).start()
        try:
            yield services, statuses
        finally:
            stop.set()
            thread.join()


@pytest.mark.slow(170)
def test_three_nights_with_a_node_away_a_429_and_a_broken_export():
    folder, refuse = federation(4), {"heartbeat"}
    server, homes = folder / "server", [folder / f"node-{n}" for n in range(4)]
    records = [json.loads((home / "node.json").read_text()) for home in homes]

    def train(*flags):
        return cli("fedrec", "federation", "train", folder, *flags)

    def served():
        return [Path(home / "current").resolve().name for home in homes]

    with proxy(server, records[1]["superlink"], refuse) as address, Processes() as processes:
        records[1]["superlink"] = address
        for home, record in zip(homes, records, strict=True):
            record["config"] |= {"serve-link": "current", "min-clients": 3, "keep-runs": 2}
            (home / "node.json").write_text(json.dumps(record))
        start_all(processes, folder)
        done = train("--items", folder / "items.csv", "--rounds", 2, "--factors", 4)
        assert not done.failed and served() == ["first"] * 4, done
        with shoppers([home / "current" for home in homes]) as (services, statuses):
            processes.stop(homes[3])
            refuse.add("pull")
            assert not train("--again").failed
            second = served()[0]
            assert served() == [second] * 3 + ["first"] and second != "first" and not refuse

            start_node(processes, homes[3])
            export = (homes[2] / "ratings.csv").read_text()
            (homes[2] / "ratings.csv").write_text(export[: export.index("\n", len(export) // 2)])
            assert not train("--again").failed
            third = served()[0]
            assert served() == [third, third, second, third] and third != second
            wait_until(lambda: [s.current.trained.run.path.name for s in services] == served())
        assert set(statuses) == {200}
        assert "last time" in (homes[2] / "log.txt").read_text()
        assert not (homes[0] / "runs/first").exists() and (homes[3] / "runs/first").exists()

        (homes[0] / "ratings.csv").write_text("")
        assert train("--again", "--name", "doomed").failed and served()[0] == third
        status = json.loads(cli("fedrec", "federation", "status", folder, "--json").out)
    runs = status["runs"]
    assert set(status["nodes"].values()) == {"online"} and runs["first"] == "finished"
    assert runs[second].startswith("finished, but only 3 of 4 nodes answered (0, 1, 2)")
    assert runs[third].startswith("finished, but node 2 was not ready")
    assert runs["doomed"].startswith("failed: ") and "node 0 was not ready" in runs["doomed"]
