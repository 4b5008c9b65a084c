"""Who a run's members are, and receiving its results: requests that upload nothing."""

import logging
from typing import Any

from clients import adoption
from clients.assortment import mismatch
from clients.context import PRIVATE, Context
from clients.node import Refusal
from clients.policy import Policy, hiding_failures
from fedrec import limits
from fedrec.federation.checks import ITEMS, check_request, floats, number, tables
from fedrec.federation.masking import Members
from fedrec.federation.protocol import PROTOCOL, Packet

log = logging.getLogger("fedrec")
Reply = dict[str, Any]
PUBLIC_FILES = ("model", "graph", "signals", "ranker")


def hello(context: Context) -> Reply:
    node = context.node
    return {"client": node.index, "clients": node.clients, "deployed": node.deployed}


def hello_with_terms(context: Context) -> Reply:
    """A real node also says what it speaks, who it is, and how many members it needs."""
    node = context.node
    return hello(context) | {
        "protocol": PROTOCOL,
        "needs": Policy.of_node(node).fewest_members(node),
        "identity": node.partners.own_identity if node.key_file.exists() else None,
    }


def members_of_run(context: Context) -> Members:
    """A node masks among one set of members for a whole run: the first that it accepted."""
    node, store, named = context.node, context.store, context.request.config.get("members", [])
    begun = store.folder.has("members")
    if begun and named != store.folder.read("members")["identities"]:
        raise Refusal("the run's members are not those that it began with")
    Policy.of_node(node).check_members(node, context.request, begun)
    if context.index != named.index(node.partners.own_identity):
        raise Refusal("its client number is not its place among the run's members")
    if len(named) != context.settings.clients:
        raise Refusal("the run's members are not as many as its clients")
    if not begun:
        store.write_document("members", {"identities": named})
    return Members(store.record["run_id"], named, node.partners.own_key)


def match(context: Context) -> None:
    """Hear how many users have each item, with 0 for the rare ones. Keep those at home, and tell
    the member's owner, and nobody else, if its items hardly match the others'."""
    check_request(context.request, context.known, [floats("counts", ITEMS, low=0)])
    own, counts, store = context.own, context.request.arrays["counts"], context.store
    # Only once: a server that could change these could tell one member's upload from the rest.
    if context.settings.hides_rare and not store.has("rare"):
        rare = own.items.from_shared(counts == 0, False) & (own.counts > 0)
        store.write("rare", {"shared": counts == 0, "own": rare})
    if context.settings.assortment != "own" or context.settings.clients == 1:
        return
    if cause := mismatch(own.items.to_shared(own.counts) * (counts > 0), counts, own.counts.sum()):
        folder = context.store.folder
        note = (
            f"Member {folder.member_names()[0]} hardly matches the federation: {cause}. Check its "
            "item column and its product list. A copy of its links.csv can be corrected, and given "
            "as --client-links or links-path. As it is, it may gain nothing by joining."
        )
        log.warning(note)
        notes = list(dict.fromkeys([*folder.record().get("notes", []), note]))
        context.store.write_document("run", folder.record() | {"notes": notes})


def receive(context: Context) -> Reply:
    """A piece of a public file."""
    request, store = context.request, context.store
    if (
        request["name"].lower().endswith(PRIVATE)
        or ("." not in request["name"] and request["name"] not in PUBLIC_FILES)
        or request["name"][0] == "."
    ):
        raise Refusal("it keeps no file of that name")
    if request["name"] == "ranker" and context.settings.epsilon is not None:
        raise Refusal("in a run with noise it takes no formula from the server")
    number("offset", 0, 8 * limits.MESSAGE_BYTES, int)(request, context.known)
    piece = request.arrays["piece"].tobytes()
    arrays = store.receive(request["name"], request["offset"], piece, request["last"])
    if arrays is None:
        return {}
    check_request(Packet(arrays=arrays), context.known, [tables])
    if request["name"] == "ranker" and store.folder.has("metrics"):
        with hiding_failures(context.node, context.settings):
            adoption.offer_formula(context.node, store.folder, arrays)
    else:
        store.write(request["name"], arrays)
    return {}


def copy(context: Context) -> Reply:
    context.store.folder.public().copy(context.request["name"], context.run.server)
    return {}


def clear_work(context: Context) -> Reply:
    context.store.clear_work(context.request["job"])
    return {}
