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
        if not expected and sys.stdin.isatty() and not click.confirm("Accept this set?"):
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
    """On a node: the privacy budget that it has spent, over all its runs."""
    from clients.config import read_node
    from clients.policy import Policy
    from fedrec.federation.noise import epsilon_of

    own = read_node(folder)
    policy, runs = Policy.of_node(own), own.home
    entries = own.ledger.entries().values()
    names = dict.fromkeys(each["run"] for each in entries)
    found: dict[str, Any] = {
        "epsilon": epsilon_of((each["noise"] for each in entries), policy.max_delta),
        "delta": policy.max_delta,
        "max_epsilon": policy.max_epsilon,
        "runs": {
            n: epsilon_of((e["noise"] for e in entries if e["run"] == n), policy.max_delta)
            for n in names
        },
        "uploads_without_noise": sum("noised" not in each["protection"] for each in runs.uploads()),
    }
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name, epsilon in found["runs"].items():
        print(f"Run {name}: epsilon {epsilon:.3g}")
    limit = "no limit" if policy.max_epsilon is None else f"a limit of {policy.max_epsilon:g}"
    print(f"Together: epsilon {found['epsilon']:.3g} at delta {policy.max_delta:g}, with {limit}.")
    if found["uploads_without_noise"]:
        print(
            f"{found['uploads_without_noise']} upload(s) had no noise, and no epsilon covers those."
        )


@click.command()
@node_argument
def accept(folder: Path) -> None:
    """On a node: join and serve the next run, though its data has changed more than usual."""
    from clients.config import read_node

    if (link := read_node(folder).link) is None:
        raise FedrecError(f'{folder} has no "serve-link", and so makes no checks.')
    link.note(accepted=True)
    if (check := link.record().get("check")) and not check["passed"]:
        progress(printable(f"Its last check said: {check['verdict']}"))
    print("Its next run will pass whatever the checks say. After that they hold again.")


COMMANDS = [keygen, node, accept, trust, uploads, ledger]
