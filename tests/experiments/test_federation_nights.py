"""A real federation on its defaults, and then nights at home with the server down."""

import json
import ssl
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pandas as pd
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi.testclient import TestClient

from clients.deployment.catalogue import fetch_catalogue
from clients.deployment.launch import start_node
from fedrec.deployment.processes import Processes
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from server.deployment.launch import start_server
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


@pytest.mark.slow(120)
def test_a_default_run_through_a_429_and_five_nights_with_the_server_down(said):
    folder, refuse = federation(4), {"heartbeat", "pull"}
    server, homes = folder / "server", [folder / f"node-{n}" for n in range(4)]
    (folder / "items.csv").rename(server / "items.csv")
    unlinked = pd.read_csv(homes[3] / "ratings.csv")
    unlinked.assign(item=unlinked.item + 1000).to_csv(homes[3] / "ratings.csv", index=False)
    record = json.loads((homes[1] / "node.json").read_text())
    with proxy(server, record["superlink"], refuse) as address, Processes() as processes:
        (homes[1] / "node.json").write_text(json.dumps(record | {"superlink": address}))
        start_server(processes, server)
        for home in homes[:3]:
            start_node(processes, home)
        assert "WARNING: none" not in said.text
        start_node(processes, homes[3])
        assert "WARNING: none of this node's rows are of items that link" in said.text
        stranger = ec.generate_private_key(ec.SECP384R1())
        assert fetch_catalogue(record["superlink"], server / "ca.crt", stranger) is None
        done = cli("fedrec", "federation", "train", folder)
        assert not done.failed and "private for each user, at epsilon 10" in done.out, done
        assert not refuse and "NDCG" not in done.out
        assert "fedrec guard NODE_FOLDER" in cli("fedrec", "federation", "guard", folder).err
        assert not cli("fedrec", "federation", "train", folder, "--again").failed
    home, ledger = homes[0], (homes[0] / "ledger.json").read_bytes()
    rows = pd.read_csv(home / "ratings.csv")
    with shoppers([home / "current"]) as ([service], statuses):
        for night in range(5):
            new = rows[rows.user == "person-4"].assign(user=f"night-{night}")
            rows = pd.concat([rows, new])
            (rows[: len(rows) // 2] if night == 2 else rows).to_csv(
                home / "ratings.csv", index=False
            )
            assert cli("fedrec", "retrain", home / "current").failed == (night == 2)
        wait_until(lambda: "night-4" in service.current.users("night"))
    assert set(statuses) == {200} and (home / "ledger.json").read_bytes() == ledger
