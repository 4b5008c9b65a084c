"""A whole federation on one machine, for a trial."""

from pathlib import Path

from clients.deployment.launch import start_node
from fedrec.deployment.processes import Processes
from server.deployment.launch import start_server


def start_all(processes: Processes, folder: Path, stock: bool = False) -> None:
    start_server(processes, folder / "server")
    for key in sorted((folder / "server" / "nodes").glob("*.pub")):
        start_node(processes, folder / f"node-{key.stem}", stock)
