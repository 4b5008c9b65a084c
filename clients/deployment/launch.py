"""Starting a node from its folder."""

import sys
from contextlib import chdir
from pathlib import Path

from clients.config import read_node
from clients.linking import node_assortment
from fedrec.data.dataset import products_in, read_dataset
from fedrec.data.matching import read_links
from fedrec.deployment.credentials import read_node_key
from fedrec.deployment.processes import PROGRAMS, Processes, free_port, toml_pairs
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.store.files import read_json


def check_node(home: Path) -> None:
    """All that its owner can get wrong, before any request: the config, the keys and the data."""
    node = read_node(home)
    read_node_key(node.key_file)
    if not node.partners.pinned() and "partner-keys" in node.config:
        raise FedrecError(f"{node.partners.folder} holds no partner's .pub file. Put them there.")
    node.ledger.migrate()
    if node.link:
        node.link.run()
    try:
        with chdir(home):
            own = node.own_settings(Settings())
            rows = read_dataset(own.dataset, own)
            if own.test:
                read_dataset(own.test, own)
            table = node_assortment(node, own)
            if links := node.config.get("links-path"):
                known = [*products_in(own.dataset, rows, own).ids, *(table.ids if table else ())]
                read_links(links, known, None)  # the catalogue is known only in a run
    except FedrecError as error:
        hint = ' On a node, each such flag is a key in "config" of node.json.' * (
            "--" in str(error)
        )
        raise FedrecError(f"{home} cannot read its data. {error}{hint}") from None


def start_node(processes: Processes, home: Path, stock: bool = False) -> None:
    """With `stock`, Flower's own SuperNode, which runs whatever code the server sends."""
    check_node(home)
    node = read_json(home / "node.json")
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
