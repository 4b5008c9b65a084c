"""The members that are on this machine, as each recorded itself."""

from typing import Any

from clients.config import node_of
from clients.ledger import row_epsilon
from fedrec.cli.tables import Table, counted
from fedrec.data.own_items import OwnData
from fedrec.errors import FedrecError
from fedrec.evaluation.facts import Facts, facts_of
from fedrec.serving.recommender import Recommender
from fedrec.store.run import RunFolder


def member_facts(run: RunFolder) -> dict[str, Facts]:
    """By name. A run of format 4 or earlier recorded none, so its rows are counted."""
    found: list[Any] = [client.read("metrics").get("facts") for client in run.clients()]
    if not all(found):
        members = Recommender(run.path).members.all
        found = [facts_of(OwnData(each.trained.items, each.users.shard)) for each in members]
    return dict(zip(run.member_names(), found, strict=True))


def scale_text(scale: Any) -> str:
    return "{:g} to {:g}".format(*scale) if scale else "-"


def scales_differ(facts: dict[str, Facts]) -> bool:
    return len({scale_text(each["scale"]) for each in facts.values()}) > 1


def table(facts: dict[str, Facts]) -> Table:
    """Empty unless the members have private items or differ in their scales."""
    rows = [
        [
            name,
            *(
                f"{n:,}"
                for n in (
                    each["users"],
                    each["items"],
                    each["items"] - each["private"],
                    each["private"],
                )
            ),
            *[scale_text(each["scale"])] * bool(each["scale"]),
        ]
        for name, each in facts.items()
    ]
    is_telling = scales_differ(facts) or any(each["private"] for each in facts.values())
    columns = ["Member", "Users", "Items", "Linked", "Private", "Scale"]
    title = "Each member's training rows. A private item is not shared with the others"
    return Table(title, columns[: len(rows[0])] if rows else columns, rows * is_telling)


def sent_and_spent(run: RunFolder) -> str:
    """What a member uploaded, and on a node what that has cost its privacy budget."""
    if run.settings().user_clients:  # the lists' sums come from groups of users, not from each
        return ""
    if not run.is_a_nodes:
        whole = run.whole()
        metrics, clients = whole.read("metrics"), whole.settings().clients
        sent = sum(each["bytes_up"] / max(each["clients"], 1) for each in metrics["rounds"])
        sent += metrics.get("graph", {}).get("bytes_up", 0) / clients
        return f"On average a member uploaded {sent / 1e6:,.1f} MB." * bool(sent)
    try:
        node = node_of(run.path)
    except FedrecError:  # a copy, away from its node
        return ""
    name = run.record().get("shared", {}).get("name", run.path.resolve().name)
    sizes = [each["bytes"] for each in node.home.uploads() if each["run"] == name]
    text = f"For the shared run {name}, this node sent {counted(len(sizes), 'upload')}"
    text += f" of {sum(sizes) / 1e6:,.1f} MB in all."
    if entries := node.ledger.entries().values():
        spent = row_epsilon(entries, run.settings().delta)
        text += f" Over all its runs, the most that it has spent on any row is epsilon {spent:.3g}."
    return text
