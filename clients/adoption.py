"""Whether a node serves what the server has sent. Its own checks and its owner decide."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from clients.node import Node
from fedrec.all_signals import build_signals, signals_from
from fedrec.compute.arrays import Arrays
from fedrec.errors import FedrecError
from fedrec.federation.local import Local
from fedrec.guard.stored import AT_HOME, served_arrays, terminal_signals
from fedrec.retraining.promotion import candidate_for, promote_locked
from fedrec.store.client import ClientStore
from fedrec.store.copies import copy_run, shared_run
from fedrec.store.link import Link
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")


def keep_formula(earlier: RunFolder, run: RunFolder) -> None:
    """One that was evolved at home gets fresh tables from the run's rows. The server's stays as it
    is, for as long as the shared tables do."""
    store, files = ClientStore(run), run.public()
    if not earlier.public().has("ranker") or files.has("ranker"):
        return
    old = earlier.public().read("ranker")
    if AT_HOME not in old:
        if shared_run(earlier) == shared_run(run):
            files.copy("ranker", earlier.public())
        return
    catalogue = files.catalogue()
    signals = signals_from(catalogue, files.read_all(["model", "graph", "signals"]))
    shard = store.own_items(catalogue).shared_shard(store.shard)
    home = Local(store.settings.changed(lists="graph"), shard, catalogue)
    tables = build_signals(home, signals, terminal_signals(signals))
    ranker = served_arrays(str(old["formula"]), tables, bool(old["serves"]))
    files.write("ranker", ranker | {AT_HOME: np.array(True)})


@contextmanager
def _deciding(link: Link, what: str) -> Iterator[None]:
    """A night may hold the link for a while."""
    try:
        with link.locked(wait=True):
            yield
    except (FedrecError, OSError) as error:
        log.error("%s does not serve, and %s stays as it is. %s", what, link.path, error)
        link.note_check(False, str(error))


def _require_no_rollback(link: Link, remedy: str) -> None:
    if link.record().get("rolled_back") and not link.record().get("accepted"):
        raise FedrecError(f"Its owner has rolled it back. {remedy}")


def _promoted(node: Node, candidate: RunFolder, what: str, force: bool, remedy: str) -> bool:
    result = promote_locked(candidate, node.link, force, remedy)
    level, does = (logging.INFO, "serves") if result["promoted"] else (logging.ERROR, "is refused")
    log.log(level, "%s %s. %s", what, does, result["verdict"])
    node.link.prune(node.keep)
    return result["promoted"]


def offer_run(node: Node, run: RunFolder) -> None:
    """Only its newest shared run counts, so that the server cannot bring an old one back."""
    link, what = node.link, f"The shared run {run.path.name}"
    if run != [each for each in node.home.runs() if each.takes_requests][-1]:
        return
    remedy = f"`fedrec promote {run.path.absolute()} {link.path.absolute()} --force` serves it."
    with _deciding(link, what):
        served = link.run()
        if served and served.path != run.path.resolve() and shared_run(served) == shared_run(run):
            return
        _require_no_rollback(link, remedy)
        with candidate_for(link, run.path.parent, on_node=True) as candidate:
            copy_run(run, candidate)
            if served:
                keep_formula(served, candidate)
            if _promoted(node, candidate, what, bool(link.record().get("accepted")), remedy):
                link.note(accepted=False, rolled_back=False)


def offer_formula(node: Node, run: RunFolder, ranker: Arrays) -> None:
    """It is tried on a copy of what is served. Until that passes, it serves nowhere."""
    link, store, what = node.link, ClientStore(run), f"The server's formula {ranker['formula']}"
    ranker = {name: array for name, array in ranker.items() if name != AT_HOME}
    store.write("ranker", ranker | {"serves": np.array(False)})
    with _deciding(link, what):
        if not (served := link.run()) or shared_run(served) != shared_run(run):
            raise FedrecError(f"It is for the run {run.path.name}, which is not the served one.")
        if not ranker.get("serves", True):
            log.info("%s did not beat the default ranker, which stays.", what)
            return
        _require_no_rollback(link, "`fedrec federation accept` ends that.")
        with candidate_for(link, served.path.parent, on_node=True) as candidate:
            copy_run(served, candidate)
            ClientStore(candidate).write("ranker", ranker)
            remedy = "After `fedrec federation accept`, the next one serves whatever they say."
            if _promoted(node, candidate, what, bool(link.record().get("accepted")), remedy):
                link.note(accepted=False, rolled_back=False)
                store.write("ranker", ranker)
