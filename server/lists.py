"""The server's side of the lists: the shared signals, and the weights that members start from."""

from collections.abc import Callable

from fedrec.all_signals import (
    BUILT_IN,
    OWN_FILES,
    all_signals,
    build_signals,
    by_signal,
    in_one_file,
    signals_from,
)
from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.federation.calls import Call
from fedrec.federation.protocol import Packet
from fedrec.ranking.blend import blend_terms
from fedrec.ranking.weighing import common_weights
from fedrec.signals.base import Signals
from fedrec.signals.basket import Basket
from fedrec.signals.graph import Graph
from server.federation import Aggregator


def publish_signals(federation: Aggregator, signals: Signals, job: str = "") -> dict[str, str]:
    """Returns the name under which each file went out. The model is out already."""
    tables = {name: each for name, each in signals.tables.items() if name not in OWN_FILES}
    files = {"graph": signals.tables["graph"]} | (
        {"signals": in_one_file(tables)} if tables else {}
    )
    for name, arrays in files.items():
        federation.publish(job + name, arrays)
    return {name: job + name for name in files}


def have_members_weigh(federation: Aggregator, sources: dict[str, str], common: Packet) -> None:
    terms = list(map(str, blend_terms(federation.settings)))
    config = common.config | {"held_out": "validation", "terms": terms, "sources": sources}
    federation.offer(Call.WEIGH, Packet(config, common.arrays))


def _tune(federation: Aggregator, signals: Signals, blended: set[str]) -> Arrays:
    """Build the blend's signals without the validation rows, and have each member weigh them.
    Returns what the second build takes over."""
    validating = federation.holding_out("validation")
    sources = {"model": "model"} if signals.model else {}
    graph = build_signals(validating, signals, blended, tuning=True)[Graph.name]
    carried = {Graph.name: {key: graph.pop(key) for key in Graph.carried}}
    if not blend_terms(federation.settings):
        return in_one_file(carried)
    sources |= publish_signals(federation, signals, "lists.")
    common = common_weights(validating, sources, len(signals.catalogue))
    have_members_weigh(federation, sources, common)
    return in_one_file(carried)


def build_lists(
    federation: Aggregator,
    catalogue: Catalogue,
    model: dict[str, Arrays],
    on_step: Callable[[str], None],
) -> Signals:
    """It is resumed by stage: tuning, and then the final tables."""
    server = federation.run.server
    blended = {term.signal for term in blend_terms(federation.settings) if term.side == "shared"}
    blended |= {"graph", "popularity"}
    if not (
        server.has("lists.tuned")
        and (tuned := server.read("lists.tuned")).get("graph/mix") is not None
    ):
        on_step("Weighing the signals on validation rows")
        tuned = _tune(federation, signals_from(catalogue, model), blended)
        if not federation.incomplete:
            server.write("lists.tuned", tuned)
    federation.retire()
    on_step("Building the lists' tables")
    signals = signals_from(catalogue, model)
    signals.earlier = by_signal(tuned)
    del tuned
    build_signals(federation, signals, {*blended, *(all_signals().keys() - BUILT_IN), Basket.name})
    publish_signals(federation, signals)
    return signals
