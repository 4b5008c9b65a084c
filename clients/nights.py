"""A node's night: it checks its data before it joins, and the result before it serves that.

Both checks compare with the run behind its own link. The server hears only whether it joins.
"""

import logging
from typing import Any

from clients.context import Context
from clients.data import load_node
from clients.node import Node
from fedrec.errors import FedrecError
from fedrec.limits import KEEP
from fedrec.nights.again import on_everything
from fedrec.nights.promotion import DataCheck, promote_locked
from fedrec.serving.recommender import Recommender
from fedrec.settings import Settings
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")

CONSENT = "If the change is meant, `fedrec federation accept NODE_FOLDER` lets the next run pass."


def _fault_in_data(node: Node, served: RunFolder) -> str | None:
    settings = Settings.of(on_everything(served.settings().model_dump())).changed(
        scale="", init_from=""
    )
    dataset = load_node(node, settings, RunFolder(node.home.path / ".none")).dataset
    check = DataCheck(Recommender(served.path))
    return check.fault_in(check.keys.of_export(dataset.train, dataset.test), {})


def ready(context: Context) -> dict[str, Any]:
    """Nothing that the server sends has a say in it, so it cannot be used to probe the data."""
    if (link := context.node.link) is None:
        return {"ready": True}
    try:
        served = link.run()
        fault = _fault_in_data(context.node, served) if served else None
        fault = None if link.record().get("accepted") else fault and f"{fault} {CONSENT}"
    except FedrecError as error:
        fault = str(error)
    if fault:
        log.error("This node stays out of tonight's run, and serves on. %s", fault)
        link.note_check(False, fault)
    return {"ready": not fault}


def done(context: Context) -> dict[str, Any]:
    """Only its newest run can be promoted, so that the server cannot bring an old one back."""
    node, run = context.node, context.store.folder
    if not (link := node.link) or run.path != node.home.runs()[-1].path or not run.has("metrics"):
        return {}
    try:
        with link.locked():
            result = promote_locked(run, link, force=bool(link.record().get("accepted")))
            link.note(accepted=False)
            link.prune(int(node.config.get("keep-runs", KEEP)))
        verdict = result["verdict"].replace("--force", f"`fedrec promote {run.path} LINK --force`")
        log.log(logging.INFO if result["promoted"] else logging.ERROR, verdict)
    except (FedrecError, OSError) as error:
        log.error("%s stays as it is. %s", link.path, error)
        link.note_check(False, str(error))
    return {}
