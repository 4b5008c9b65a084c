"""Every signal by its name, and how the tables of a set of them are made and read."""

from collections.abc import Collection, Mapping

from fedrec.compute.arrays import Arrays, prefixed
from fedrec.data.catalogue import Catalogue
from fedrec.data.own_items import OwnData
from fedrec.federation.tasks import Client, Federation
from fedrec.models.keras.signal import KerasSignal
from fedrec.models.named import signal_of
from fedrec.models.svdpp.signal import PredictedRating
from fedrec.plugins import load_plugins
from fedrec.signals import activity, faded, follows, neighbours, reorders, trending
from fedrec.signals.base import Signal, Signals, name_of
from fedrec.signals.basket import Basket
from fedrec.signals.content import SimilarContent
from fedrec.signals.deeper import Deeper
from fedrec.signals.ease import Ease
from fedrec.signals.graph import Graph
from fedrec.signals.linked import LinkedSignals
from fedrec.signals.popularity import Popularity
from fedrec.signals.private import PrivateItems

# A signal stands after those that it needs.
BUILT_IN: dict[str, type[Signal]] = {
    each.name: each
    for each in (
        Graph,
        PredictedRating,
        KerasSignal,
        Popularity,
        *trending.SIGNALS,
        *activity.SIGNALS,
        *faded.SIGNALS,
        Deeper,
        Ease,
        *neighbours.SIGNALS,
        *follows.SIGNALS,
        *reorders.SIGNALS,
        SimilarContent,
        PrivateItems,
        Basket,
    )
}
added: dict[str, type[Signal]] = {}
FILES = ("model", "graph", "signals")
# All other tables share the file "signals".
OWN_FILES = {Graph.name: "graph", PredictedRating.name: "model", KerasSignal.name: "model"}


def all_signals() -> dict[str, type[Signal]]:
    load_plugins()
    return BUILT_IN | added


def signals_from(catalogue: Catalogue, files: Mapping[str, Arrays]) -> Signals:
    """From the content of a run's files, by their names."""
    tables = {Graph.name: files["graph"]} if "graph" in files else {}
    if "model" in files:
        tables[signal_of(str(files["model"]["model"])).name] = files["model"]
    return Signals(all_signals(), catalogue, tables | by_signal(files.get("signals", {})))


def by_signal(arrays: Arrays) -> dict[str, Arrays]:
    tables: dict[str, Arrays] = {}
    for key, array in arrays.items():
        name, slash, rest = key.partition("/")
        if slash:
            tables.setdefault(name, {})[rest] = array
    return tables


def in_one_file(tables: Mapping[str, Arrays]) -> Arrays:
    return {key: a for name, each in tables.items() for key, a in prefixed(name, each).items()}


def build_signals(
    federation: Federation, signals: Signals, wanted: Collection[str], tuning: bool = False
) -> dict[str, Arrays]:
    """Add to `signals` the wanted ones that it lacks, with what they need, as far as the data and
    the run's settings allow. Returns the new tables."""
    wanted, built = set(wanted), {}
    for name, kind in reversed(list(signals.kinds.items())):
        if name in wanted:
            wanted |= set(map(name_of, kind.needs))
    pairs = federation.settings.lists == "graph"
    for name, kind in signals.kinds.items():
        if name not in wanted or name in signals.tables:
            continue
        # Without a table of item pairs, the graph is low-rank.
        allowed = pairs or kind is Graph or not any(task.item_pairs for task in kind.tasks)
        needs_met = all(map(signals.has, kind.needs))
        if not (allowed and needs_met and kind.is_wanted(federation.settings)):
            continue
        if tables := (Graph.tune if tuning and kind is Graph else kind.build)(federation, signals):
            signals.tables[name] = built[name] = tables
    return built


def over_own_items(shared: Signals, own: OwnData) -> Signals:
    if own.items.catalogue is own.items.shared and own.items.are_shared:
        return shared
    return LinkedSignals(shared, own)


def published_signals(client: Client, sources: Mapping[str, str]) -> Signals:
    """Over the client's own items. `sources` give the name of each file as it was published."""

    def load() -> Signals:
        files = {file: client.published(name, dict) for file, name in sources.items()}
        return signals_from(client.catalogue, files)

    def for_client() -> Signals:
        shared = client.shared(key, load).for_member(client.kept)
        return over_own_items(shared, client.own)

    key = f"signals of {sorted(sources.items())}"
    return client.cached(key, for_client)
