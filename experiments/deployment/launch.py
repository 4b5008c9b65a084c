"""Starting a federation's SuperLink and nodes from their folders."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from experiments.deployment import control
from experiments.deployment.credentials import expiry
from experiments.deployment.processes import PROGRAMS, Processes, free_port, listening, toml_pairs
from fedrec.errors import FedrecError
from fedrec.store.files import read_json


class Launcher(Processes):
    def start_server(self, home: Path, listen: str = "127.0.0.1") -> None:
        port = read_json(home / "server.json")["port"]
        if listen not in ("127.0.0.1", "0.0.0.0"):
            raise FedrecError(
                f"--listen {listen}: runs are submitted over loopback, so give 0.0.0.0."
            )
        if listening(port):
            raise FedrecError(
                f"Port {port} is in use. Stop what holds it, or change {home}/server.json."
            )
        if expiry(home / "server.crt") < datetime.now(UTC):
            raise FedrecError(
                "The server's certificate has expired. Run `fedrec federation renew`."
            )
        flags = (
            f"--host {listen} --port {port} --ssl-ca-certfile ca.crt --ssl-certfile server.crt "
            "--ssl-keyfile server.key --enable-supernode-auth --database :flwr-in-memory: "
            "--disable-runtime-dependency-installation"
        )
        self.start(
            home, [sys.executable, "-P", "-m", "experiments.deployment.superlink", *flags.split()]
        )
        self.await_port(port)
        control.register(home, list(control.public_keys(home).values()))

    def start_node(self, home: Path, stock: bool = False) -> None:
        """With `stock`, Flower's own SuperNode, which runs whatever code the server sends."""
        node = read_json(home / "node.json")
        if not (home / "node.key").exists():
            raise FedrecError(
                f"{home} has no key. Make one with `fedrec federation keygen {home}`."
            )
        command = [sys.executable, "-P", "-m", "experiments.deployment.node"]
        if stock:
            flags = f"--superlink {node['superlink']} --root-certificates ca.crt --host 127.0.0.1 "
            flags += f"--auth-supernode-private-key node.key --port {free_port()} --node-config"
            command = [
                str(PROGRAMS / "flower-supernode"),
                *flags.split(),
                " ".join(toml_pairs(node["config"])),
            ]
        self.start(home, command)

    def start_all(self, folder: Path, stock: bool = False) -> None:
        self.start_server(folder / "server")
        for key in sorted((folder / "server" / "nodes").glob("*.pub")):
            self.start_node(folder / f"node-{key.stem}", stock)
