"""Starting a node from its folder."""

import sys
from pathlib import Path

from fedrec.deployment.processes import PROGRAMS, Processes, free_port, toml_pairs
from fedrec.errors import FedrecError
from fedrec.store.files import read_json
from fedrec.store.node import NodeFolder


def start_node(processes: Processes, home: Path, stock: bool = False) -> None:
    """With `stock`, Flower's own SuperNode, which runs whatever code the server sends."""
    node = read_json(home / "node.json")
    if not (home / "node.key").exists():
        raise FedrecError(f"{home} has no key. Make one with `fedrec federation keygen {home}`.")
    command = [sys.executable, "-P", "-m", "clients.deployment.node"]
    if stock:
        flags = f"--superlink {node['superlink']} --root-certificates ca.crt --host 127.0.0.1 "
        flags += f"--auth-supernode-private-key node.key --port {free_port()} --node-config"
        command = [
            str(PROGRAMS / "flower-supernode"),
            *flags.split(),
            " ".join(toml_pairs(node["config"])),
        ]
    processes.start(home, command)


def node_runs(home: Path) -> NodeFolder:
    return NodeFolder(home / read_json(home / "node.json")["config"]["runs-path"])
