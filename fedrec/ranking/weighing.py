"""Weighing the signals: once for the whole federation, from sums, and then by each member at home.

What a member uploads is measured at the server's trial weights. Its own weights stay with it.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fedrec.all_signals import published_signals
from fedrec.compute.arrays import Array, Arrays, prefixed, unprefixed
from fedrec.errors import FedrecError
from fedrec.federation import checks
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.graph.build import MANY_ITEMS
from fedrec.ranking import likelihood
from fedrec.ranking.blend import Term, blend_terms, weight_arrays
from fedrec.ranking.cases import FEWEST_USERS, MOST_USERS, cases_in, own_signals, validation_cases
from fedrec.ranking.likelihood import Cases, Measures, Prior
from fedrec.signals.private import PrivateItems

GRAPH = Term("shared", "graph", "whole")
COMMON_STEPS, OWN_STEPS = 8, 10
BORROWED_CASES = 50  # the federation's weights count as this many of a member's own cases
FEWEST_CASES = 10  # with fewer, a member cannot tell any two blends apart
# A smaller share of NDCG is not worth further signals, each of which adds to every list's time.
LEAST_GAIN = 0.01
PILOT_USERS = 1000  # of all members together
STAND_IN_MULTIPLES = (1.0, 0.7, 1.4, 0.5, 0.3)
# A member that is alone borrows no cases. Under a vague prior, a few would set all its weights.
ALONE_FIRMNESS = 100.0
# Under noise:
FIRMNESS = 10.0  # of the even mix, as a multiple of a vague prior's precision
DOUBTFUL_GAIN, SURE_GAIN = 0.1, 0.25  # shares of NDCG on the validation rows
OWN_SHARE = 0.1  # of each own signal beside the graph, where no case shows their sizes


def _terms(client: Client, request: Packet) -> list[Term]:
    terms = list(map(Term.parse, request["terms"]))
    if terms != blend_terms(client.settings):
        raise FedrecError("Its signals are not the server's. Load the same plug-ins on both.")
    return terms


def _summed(terms: list[Term]) -> int:
    return sum(not term.is_power for term in terms)


def weighing_cases(client: Client, request: Packet) -> Arrays:
    def make() -> Arrays:
        terms = _terms(client, request)
        sides = {"own": client.cached("own signals", lambda: own_signals(client, terms))}
        if request["sources"]:
            sides["shared"] = published_signals(client, request["sources"])
        users = MOST_USERS
        if request.config.get("pilot"):
            users = max(PILOT_USERS // client.settings.clients, FEWEST_USERS)
        return validation_cases(client, sides, terms, client.own.assortment, users)

    return client.stored(f"lists.blend-{request.digest('terms', 'sources', 'pilot')}", make)


def _squares(cases: Cases) -> Array:
    return (
        np.einsum("uct,uct->ut", cases.terms, cases.terms).sum(0, np.float64) / cases.terms.shape[1]
    )


def _sizes(client: Client, request: Packet) -> Arrays:
    cases = cases_in(weighing_cases(client, request), "joined")[0]
    return {"squares": _squares(cases), "cases": np.array([float(len(cases.hits))])}


def _measures(client: Client, request: Packet) -> Arrays:
    cases, at = cases_in(weighing_cases(client, request), "joined")[0], client.settings.at
    trials, summed = request.arrays["trials"], _summed(_terms(client, request))
    found = likelihood.measures(cases, trials, summed, at)._asdict()
    everyone = (*trials, _graph_alone(_terms(client, request)))
    return found | {
        "ndcg": np.array([likelihood.ndcg(cases, t, summed, at).sum() for t in everyone])
    }


def _one_weight_each(request: Packet, known: checks.Known) -> None:
    checks.floats("trials", None, len(request["terms"]) + 1)(request, known)


def _measure_shapes(request: Packet) -> Shapes:
    count, size = request.arrays["trials"].shape
    shapes: Shapes = {"likelihood": (count,), "gradient": (count, size), "ndcg": (count + 1,)}
    return shapes | {"curvature": (count, size, size)}


SIZES = SumTask(
    "blend.sizes",
    lambda request: {"squares": (len(request["terms"]),), "cases": (1,)},
    _sizes,
    reveals="its number of validation cases, and the size of each signal on them",
    receives=(checks.texts("terms"),),
)
MEASURES = SumTask(
    "blend.measures",
    _measure_shapes,
    _measures,
    reveals="how well the server's trial weights fit its validation rows, and the slope of that",
    receives=(checks.texts("terms"), _one_weight_each),
)
TASKS = (SIZES, MEASURES)


def _graph_alone(terms: list[Term]) -> Array:
    return np.array([*(term == GRAPH for term in terms), 0], float)


def _own_alike(terms: list[Term]) -> Array:
    return np.array([*(not t.needs_joining and t.view == "whole" for t in terms), 0], float)


def common_weights(validating: Federation, sources: dict[str, str], items: int) -> Packet:
    """The prior of each member's own fit, and the `usual` weights, which serve a member that cannot
    show better ones. Empty where there is too little to fit.

    In a large catalogue each case takes long, so a pilot on a few users comes first. If a blend
    cannot beat the graph even on those, to whom it was fitted, the full fit is skipped.
    """
    if items > MANY_ITEMS:
        pilot = _fitted_together(validating, sources, pilot=True)
        graph = _graph_alone(blend_terms(validating.settings))
        if pilot and np.array_equal(pilot["usual"], graph):
            return Packet({"pilot": True}, pilot)
    return Packet({}, _fitted_together(validating, sources))


def _fitted_together(validating: Federation, sources: dict[str, str], **config: Any) -> Arrays:
    terms = blend_terms(validating.settings)
    config |= {"terms": list(map(str, terms)), "sources": sources}
    summed = _summed(terms)
    total, tried = validating.sum(SIZES, None, **config), dict[bytes, float]()
    if (cases := float(total["cases"][0])) < FEWEST_CASES:
        return {}

    def measure(trials: Array) -> Measures:
        total = validating.sum(MEASURES, {"trials": trials}, **config)
        names = (each.tobytes() for each in (*trials, _graph_alone(terms)))
        tried.update(zip(names, total["ndcg"].tolist(), strict=True))
        return Measures(*(total[name] for name in Measures._fields))

    vague = Prior.vague(np.sqrt(np.maximum(total["squares"], 0) / cases), summed)
    mean, curvature = likelihood.fit(measure, vague, summed, cases, COMMON_STEPS)
    simple, fitted = (round(tried[each.tobytes()], 3) for each in (_graph_alone(terms), mean))
    usual = mean if fitted > (1 + LEAST_GAIN) * simple else _graph_alone(terms)
    precision = BORROWED_CASES / cases * curvature + 0.1 * vague.precision
    return {"mean": mean, "precision": precision, "usual": usual}


def _with_private_items(weights: Array, terms: list[Term], cases: Cases, at: int) -> Array:
    """Weights that leave private items out would never list one. So their stand-in gets the weight
    that makes its scores as large as the others', or a multiple if the cases speak for that."""
    stand_in, summed = Term("own", PrivateItems.name, "whole"), _summed(terms)
    if stand_in not in terms or weights[place := terms.index(stand_in)]:
        return weights
    own, others = cases.terms[..., place], cases.terms[..., :summed] @ weights[:summed]
    trials = np.tile(weights, (len(STAND_IN_MULTIPLES), 1))
    trials[:, place] = STAND_IN_MULTIPLES
    if own.any() and others.any():
        trials[:, place] *= np.abs(others[others != 0]).mean() / np.abs(own[own != 0]).mean()
    gains = [likelihood.ndcg(cases, trial, summed, at).sum() for trial in trials]
    return np.asarray(trials[np.argmax(gains) if len(cases.hits) >= FEWEST_CASES else 0])


def _typical_sizes(cases: Cases) -> Array:
    return np.asarray(np.sqrt(_squares(cases) / max(len(cases.hits), 1)))


def _firm(terms: list[Term], cases: Cases, firmness: float) -> Prior:
    """That each signal counts alike, with this multiple of a vague prior's precision."""
    mean, precision = Prior.vague(_typical_sizes(cases), _summed(terms))
    precision[: _summed(terms)] *= firmness
    return Prior(mean, precision)


def _even_mix(terms: list[Term], cases: Cases) -> Prior:
    """Where no common weights exist: half of a score is shared, and half the member's own."""
    summed, sizes = _summed(terms), _typical_sizes(cases)
    mean, precision = _firm(terms, cases, FIRMNESS)
    shared = np.array([term.side == "shared" for term in terms[:summed]])
    for side in map(np.flatnonzero, (shared, ~shared)):
        mean[side] /= max(2 * mean[side] @ sizes[side], 1e-9)
    return Prior(mean, precision)


def _toward_alone(joined: Array, alone: Array, cases: Cases, summed: int, gain: float) -> Array:
    """A noised graph holds the validation rows, so they overrate it. A member whose `gain` may be
    no more than that goes halfway back to the weights that it has alone."""
    share = np.interp(gain, (DOUBTFUL_GAIN, SURE_GAIN), (0.5, 0))
    sizes = [np.linalg.norm(cases.terms[..., :summed] @ each[:summed]) for each in (joined, alone)]
    alone = np.append(alone[:summed] * sizes[0] / max(sizes[1], 1e-9), alone[summed:])
    return np.asarray((1 - share) * joined + share * alone)


class Option(NamedTuple):
    """Weights, with each sampled user's NDCG under weights that were fitted without that user."""

    weights: Array
    ndcg: Array

    def clearly_beats(self, other: "Option") -> bool:
        gains = self.ndcg - other.ndcg
        if len(gains) < FEWEST_CASES:
            return False
        # Two standard errors, since the prior of its weights has seen these users.
        margin = 2 * gains.std() / len(gains) ** 0.5
        return bool(gains.mean() > max(margin, LEAST_GAIN * other.ndcg.mean()))


def listing_private_items(client: Client, request: Packet, weights: Array) -> Array:
    if not client.own.counts[client.own.items.private].any():
        return weights
    cases = cases_in(weighing_cases(client, request), "joined")[0]
    return _with_private_items(weights, _terms(client, request), cases, client.settings.at)


def own_weights(client: Client, request: Packet, earlier: Array | None = None) -> Arrays:
    """The weights of "alone" and of "blend". The second are the first unless joining helps.

    `earlier` weights stand in for the federation's usual ones.
    """
    weights = _chosen_weights(client, request, earlier)
    if not request.config.get("pilot"):
        return weights
    whole = request.config | {"pilot": False}
    if weights["blend/terms"].tolist() != [str(GRAPH)]:  # this member may need a blend after all
        return _chosen_weights(client, Packet(whole, request.arrays), earlier)
    # Gains are measured against "alone", so that gets the whole sample.
    by_itself = _chosen_weights(client, Packet(whole | {"sources": {}}), None)
    return weights | prefixed("alone", unprefixed("alone", by_itself))


def _chosen_weights(client: Client, request: Packet, earlier: Array | None) -> Arrays:
    terms, stored, at = _terms(client, request), weighing_cases(client, request), client.settings.at
    summed, common, size = _summed(terms), request.arrays, len(terms) + 1
    if common:
        declared = [
            checks.floats("mean", size),
            checks.floats("usual", size),
            checks.floats("precision", size, size),
        ]
        checks.check_request(
            request, checks.Known(len(client.catalogue), client.settings, checks.tables), declared
        )

    def option(name: str, given: Array | None = None, prior: Prior | None = None) -> Option:
        (cases, places), found = cases_in(stored, name), np.zeros(int(stored["users"]))
        # A term that is zero on every case would cost time in each list, and change none.
        used = np.append(_squares(cases) > 0, True) if len(places) else True
        if given is not None:
            found[places] = likelihood.ndcg(cases, given, summed, at)
            return Option(given * used, found)
        belief = prior or _firm(terms, cases, 1)

        def fitted(part: Cases) -> Array:
            measure = partial(likelihood.measures_at_home, part, belief, summed, at)
            return likelihood.fit(measure, belief, summed, len(part.hits), OWN_STEPS)[0] * used

        for half in (places % 2 == 0, places % 2 == 1):
            found[places[half]] = likelihood.ndcg(
                cases.take(half), fitted(cases.take(~half)), summed, at
            )
        return Option(fitted(cases), found)

    alone = best = option("alone", prior=_firm(terms, cases_in(stored, "alone")[0], ALONE_FIRMNESS))
    if not alone.weights[:summed].any():  # it has no case, so each of its signals counts alike
        alone = best = Option(_own_alike(terms), alone.ndcg)
    if request["sources"] and client.settings.epsilon is not None:
        cases = cases_in(stored, "joined")[0]
        if len(cases.hits) >= FEWEST_CASES:
            joined = option("joined", prior=_even_mix(terms, cases))
            gain = joined.ndcg.sum() / max(alone.ndcg.sum(), 1e-9) - 1
            weights = _toward_alone(joined.weights, alone.weights, cases, summed, gain)
            if not alone.clearly_beats(joined):
                best = joined._replace(weights=listing_private_items(client, request, weights))
        else:
            weights = _graph_alone(terms) + OWN_SHARE * _own_alike(terms)
            best = Option(listing_private_items(client, request, weights), alone.ndcg)
    elif request["sources"]:
        weights = common.get("usual", _graph_alone(terms)) if earlier is None else earlier
        usual = option("joined", listing_private_items(client, request, weights))
        own = option("joined", prior=Prior(common["mean"], common["precision"]) if common else None)
        joined = own if own.clearly_beats(usual) else usual
        if len(alone.ndcg) < FEWEST_CASES or joined.ndcg.sum() > alone.ndcg.sum():
            best = joined
    chosen = {"alone": alone, "blend": best}
    return {
        key: array
        for name, each in chosen.items()
        for key, array in prefixed(name, weight_arrays(terms, each.weights)).items()
    }
