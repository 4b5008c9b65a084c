"""The `fedrec federation` commands of a node's owner."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from fedrec.cli.common import json_option, printable, progress
from fedrec.cli.deployment import (
    keep_running,
    node_argument,
    stock_option,
)
from fedrec.errors import FedrecError


@click.command()
@node_argument
@click.option("--replace", is_flag=True, help="Replace the key that the folder has.")
def keygen(folder: Path, replace: bool) -> None:
    """On a node: make its key. Only node.pub goes to the server's owner."""
    from fedrec.deployment.credentials import write_node_key

    if (folder / "node.key").exists() and not replace:
        raise FedrecError(f"{folder} has a key already. Give --replace to make a new one.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    write_node_key(folder)
    print(f"Send {folder / 'node.pub'} to the server's owner, who runs `fedrec federation add`.")


@click.command()
@node_argument
@stock_option
def node(folder: Path, stock: bool) -> None:
    """Run one node from its own folder. It runs only the fedrec that is installed here."""
    from clients.config import read_node
    from clients.deployment.launch import start_node
    from clients.deployment.node import Unreachable, check_server
    from fedrec.deployment.credentials import fingerprint
    from fedrec.store.files import read_json

    if pinned := read_node(folder).partners.pinned():
        progress(f"It masks only with its {len(pinned) - 1} partner(s): {fingerprint(*pinned)}")
    else:
        progress(
            "It knows no partners yet, and will keep those of its first run. Then compare what "
            f"`fedrec federation trust {folder} --show` shows with them."
        )
    try:
        check_server(read_json(folder / "node.json")["superlink"], folder / "ca.crt")
    except Unreachable as error:
        progress(f"{error} The node keeps trying.")
    keep_running(lambda processes: start_node(processes, folder, stock))


@click.command()
@node_argument
@click.option("--fingerprint", "expected", help="Accept the new set only if this is its own.")
@click.option("--show", is_flag=True, help="Only show them, and accept nothing.")
def trust(folder: Path, expected: str | None, show: bool) -> None:
    """On a node: show its partners' fingerprints, and accept a changed set of them."""
    from clients.config import read_node
    from fedrec.deployment.credentials import fingerprint

    partners = read_node(folder).partners
    pinned, offered = partners.pinned(), set(partners.offered())
    members = offered or pinned
    if not members:
        raise FedrecError(f"{folder} knows no partners yet. It keeps those of its first run.")
    for identity in sorted(pinned | offered):
        role = "partner" if identity in pinned else "NEW"
        role = role if identity in members else "LEAVES"
        role = "this node" if identity == partners.own_identity else role
        print(f"{fingerprint(identity)}  {role}")
    print(f"All {len(members)} members together: {fingerprint(*members)}")
    print("Each partner must see the same. Ask them, but not through the server.")
    if expected and expected != fingerprint(*members):
        raise FedrecError(f"That is not {expected}, so nothing was changed.")
    if offered and not show:
        if not (expected or sys.stdin.isatty()):
            raise FedrecError(
                "Nothing was changed: the server made this offer. Without a terminal, give the "
                "--fingerprint that your partners have confirmed."
            )
        if not expected and not click.confirm("Accept this set?"):
            raise FedrecError("Nothing was changed.")
        partners.pin(list(offered))
        print("Accepted. The server can start the run again.")


@click.command()
@node_argument
@json_option
def uploads(folder: Path, as_json: bool) -> None:
    """On a node: all that it has uploaded. --json lists every upload on its own."""
    from clients.config import read_node
    from fedrec.cli.display import show
    from fedrec.cli.tables import Table

    entries = read_node(folder).home.uploads()
    if as_json:
        print(json.dumps({"uploads": entries}, indent=2))
        return
    sizes: dict[tuple[str, ...], list[int]] = {}
    for each in entries:
        sizes.setdefault(
            (each["run"], each["task"], each["protection"], each["reveals"]), []
        ).append(each["bytes"])
    rows = [[*kind[:2], str(len(own)), f"{sum(own):,}", *kind[2:]] for kind, own in sizes.items()]
    show(
        Table(
            f"{len(entries)} upload(s)",
            ["Run", "Task", "Uploads", "Bytes", "Protection", "Unprotected, it reveals"],
            rows,
        )
    )


@click.command()
@node_argument
@json_option
def ledger(folder: Path, as_json: bool) -> None:
    """On a node: the privacy budget that it has spent, on any one row and over all its runs."""
    from clients.budget import ROW_EPSILON
    from clients.config import read_node
    from clients.ledger import row_epsilon, total_epsilon
    from clients.policy import Policy

    own = read_node(folder)
    policy, entries = Policy.of_node(own), own.ledger.entries().values()
    delta, names = policy.max_delta, dict.fromkeys(each["run"] for each in entries)
    found: dict[str, Any] = {
        "epsilon": total_epsilon(entries, delta),
        "row_epsilon": row_epsilon(entries, delta),
        "delta": delta,
        "max_epsilon": policy.max_epsilon,
        "max_row_epsilon": None if policy.max_epsilon else ROW_EPSILON,
        "runs": {n: total_epsilon([e for e in entries if e["run"] == n], delta) for n in names},
        "uploads_without_noise": sum("noised" not in e["protection"] for e in own.home.uploads()),
    }
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name, epsilon in found["runs"].items():
        print(f"Run {name}: epsilon {epsilon:.3g}")
    for what, key in (("On any one row", "row_epsilon"), ("On a user of every run", "epsilon")):
        limit = f", of at most {found[f'max_{key}']:g}" if found[f"max_{key}"] else ""
        print(f"{what}: epsilon {found[key]:.3g} at delta {delta:g}{limit}.")
    if found["uploads_without_noise"]:
        print(
            f"{found['uploads_without_noise']} upload(s) had no noise, and no epsilon covers those."
        )


@click.command()
@node_argument
def accept(folder: Path) -> None:
    """On a node: serve the next shared run or formula, whatever its checks say."""
    from clients.config import read_node

    link = read_node(folder).link
    link.note(accepted=True)
    if (check := link.record().get("check")) and not check["passed"]:
        progress(printable(f"Its last check said: {check['verdict']}"))
    print("The server's next run or formula will serve unchecked. After that the checks hold.")


COMMANDS = [keygen, node, accept, trust, uploads, ledger]
