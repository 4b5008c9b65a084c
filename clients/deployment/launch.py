"""Starting a node from its folder."""

import logging
import sys
from contextlib import chdir
from pathlib import Path

from clients import fitting
from clients.config import read_node
from clients.data import load_node
from clients.deployment.catalogue import fetch_catalogue
from clients.linking import link_node, node_assortment
from clients.node import Node
from fedrec.data.catalogue import Catalogue
from fedrec.data.matching import read_links
from fedrec.deployment.credentials import read_node_key
from fedrec.deployment.processes import PROGRAMS, Processes, free_port, toml_pairs
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.store.files import read_json
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")


def _shared_catalogue(node: Node) -> Catalogue | None:
    """The server's, if it is up and has one; else that of the node's last run."""
    address = read_json(node.root / "node.json")["superlink"]
    if found := fetch_catalogue(address, node.root / "ca.crt", node.partners.own_key):
        return found
    runs = [run for run in node.home.runs() if run.public().catalogue_file.exists()]
    return runs[-1].public().catalogue() if runs else None


def _check_data(node: Node, catalogue: Catalogue | None) -> None:
    settings = Settings(epsilon=1.0, test_size=0)  # as any noised run would read and link it
    loaded = load_node(node, settings, RunFolder(node.home.path / ".none"))
    if links := node.config.get("links-path"):
        table = node_assortment(node, settings)
        known = [*loaded.products.ids, *(table.ids if table else ())]
        read_links(links, known, catalogue.rows if catalogue else None)
    linking = link_node(node, settings, loaded, catalogue or Catalogue.empty())
    if catalogue:
        fitting.tell_owner(*fitting.fitted(loaded, linking), catalogue)
    else:
        log.info("It has no catalogue yet, so its links are checked when a run begins.")


def check_node(home: Path) -> None:
    """All that its owner can get wrong, before any request: config, keys, data and links."""
    node = read_node(home.resolve())
    read_node_key(node.key_file)
    if not node.partners.pinned() and "partner-keys" in node.config:
        raise FedrecError(f"{node.partners.folder} holds no partner's .pub file. Put them there.")
    node.ledger.migrate()
    node.link.run()
    log.info("Checking %s", home)
    try:
        with chdir(home):
            _check_data(node, _shared_catalogue(node))
    except FedrecError as error:
        hint = ' On a node, each such flag is a key in "config" of node.json.'
        raise FedrecError(
            f"{home} cannot read its data. {error}{hint if '--' in str(error) else ''}"
        ) from None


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
