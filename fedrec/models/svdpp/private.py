"""User-level differential privacy: each round is one noised release.

A release is a sum over users of a contribution whose length is at most 1. A contribution depends
on that user's history and on earlier releases, and on nothing else. All that the server does with
a release is post-processing, and costs no privacy.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from fedrec import settings as run_settings
from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.compute.sparse import weighted_sums
from fedrec.data.histories import Histories
from fedrec.errors import FedrecError
from fedrec.federation import checks
from fedrec.federation.noise import epsilon_of, noise_for, with_noise_share
from fedrec.federation.protocol import Packet, Shapes
from fedrec.federation.tasks import Client, SumTask, Total
from fedrec.graph import noised
from fedrec.models.svdpp import denoising
from fedrec.models.svdpp.denoising import CLIP
from fedrec.models.svdpp.solve import fold_in
from fedrec.models.svdpp.strategy import Strategy
from fedrec.models.svdpp.weights import Weights
from fedrec.settings import Settings
from fedrec.training.learner import Figures
from fedrec.training.state import State

# For each kind of release, in order: its share of the budget, and how many there are.
PLAN = {
    "mean": (0.01, 1),
    "counts": (0.06, 1),
    "pairs": (0.36, 1),
    "basis": (0.36, 3),
    "bias": (0.52, 2),
    "factors": (0.05, 1),
}
# Users with fewer ratings than this do not use all of their allowance: they would only add noise
# to the biases. Events have none.
FULL_HISTORY = 40
# A user's weight on each item is about this; it turns weighted counts into rough counts.
TYPICAL_WEIGHT = 0.08


@dataclass(frozen=True)
class Release:
    kind: str
    noise: float  # the standard deviation that is left once any one client subtracts its own


@cache
def _plan(
    epsilon: float, delta: float, steps: tuple[tuple[str, float, int], ...]
) -> tuple[Release, ...]:
    whole, shares = noise_for(epsilon, delta), sum(share for _, share, _ in steps)
    return tuple(
        Release(kind, whole * (count * shares / share) ** 0.5)
        for kind, share, count in steps
        for _ in range(count)
    )


def plan(settings: Settings) -> tuple[Release, ...]:
    """All that a run may release. Server and clients each work it out from the settings."""
    if settings.epsilon is None:
        return ()
    unused = {"graph": ["basis"], "low-rank": ["pairs"]}.get(
        settings.lists or "graph", ["pairs", "basis"]
    )
    unused += ["bias", "factors"] if settings.feedback == "events" else []
    steps = ((kind, *step) for kind, step in PLAN.items() if kind not in unused)
    return _plan(settings.epsilon, settings.delta, tuple(steps))


def _noise_sharers(settings: Settings) -> int:
    """A client knows its own noise, so that of the others must be enough."""
    return max(settings.clients - 1, 1)


def noise_in_total(settings: Settings, release: Release) -> float:
    """The standard deviation in the sum of all clients, which the server has to see through."""
    return float(release.noise * (settings.clients / _noise_sharers(settings)) ** 0.5)


def spent(settings: Settings, releases: int) -> dict[str, float]:
    epsilon = epsilon_of((each.noise for each in plan(settings)[:releases]), settings.delta)
    return {"epsilon": epsilon, "delta": settings.delta, "epsilon_against_server": epsilon}


def _unit_rows(vectors: Array) -> Array:
    vectors = vectors.astype(np.float64)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def _graph_sum(kind: str, arrays: Arrays, strengths: Rows) -> Array:
    core = np.unique(arrays["core"])
    rows = pair_tables.within_core(strengths, core, len(arrays["counts"]))
    if kind == "pairs":
        return noised.pair_sum(rows, arrays["counts"][core])
    # A little under 1, so that rounding in single precision cannot pass it.
    lengths = np.sqrt(rows.user_sums(np.square(rows.values))).clip(1e-6) * (1 + 1e-5)
    rows = rows.with_values(rows.values / lengths[rows.owners])
    return np.asarray(rows.matrix(len(core)).T @ _unit_rows(weighted_sums(rows, arrays["basis"])))


def clipped_sum(kind: str, arrays: Arrays, histories: Histories, factors: int) -> Array:
    """Adding or removing one user moves this by a length of at most 1, whatever `arrays` hold."""
    if kind in ("pairs", "basis"):
        return _graph_sum(kind, arrays, histories.strengths)
    model, stars = Weights(arrays), histories.stars
    counts, owners = stars.lengths, stars.owners
    if kind == "mean":
        means = stars.user_sums(stars.values.clip(1, 5))[counts > 0] / counts[counts > 0]
        return np.array([np.sum((means - 3) / 2), len(means)]) / np.sqrt(2)
    weights = np.maximum(counts, FULL_HISTORY if histories.scale else 1)[owners] ** -0.5
    if kind == "counts":
        return stars.item_sums(weights, model.item_count)
    users = fold_in(model, stars)
    # A user whose solve overflows counts as nothing: a failed upload would give them away.
    errors = weights * np.nan_to_num(stars.values - users.score(stars), posinf=0, neginf=0)
    errors /= np.maximum(np.sqrt(stars.user_sums(np.square(errors))), CLIP[kind])[owners]
    if kind == "bias":
        return stars.item_sums(errors, model.item_count)
    tastes = _unit_rows(np.nan_to_num(users.vectors[:, :factors], posinf=0, neginf=0))
    columns = [stars.item_sums(errors * taste[owners], model.item_count) for taste in tastes.T]
    return np.stack(columns, axis=1)


def _noised_sum(client: Client, request: Packet) -> Arrays:
    settings = client.settings
    release = plan(settings)[request["round"] - 1]
    total = clipped_sum(release.kind, request.arrays, client.shard.histories, settings.factors)
    return {"release": with_noise_share(total, release.noise, _noise_sharers(settings))}


def _shapes(request: Packet) -> Shapes:
    return {"release": tuple(request["shape"])}


def _as_planned(request: Packet, known: checks.Known) -> None:
    settings, arrays = known.settings, request.arrays
    checks.number("round", 1, len(plan(settings)), int)(request, known)
    checks.require("packing" not in request.config, "packing")
    shapes: Shapes = {"mean": (2,), "factors": (known.items, settings.factors)}
    if (kind := plan(settings)[request["round"] - 1].kind) in ("pairs", "basis"):
        checks.core(request, known)
        checks.floats("counts", checks.ITEMS)(request, known)
        checks.floats("basis", size := len(arrays["core"]), None)(request, known)
        shapes = {"pairs": (pair_tables.triangle_size(size - 1),), "basis": arrays["basis"].shape}
    else:
        checks.model(request, known)
        checks.require(
            kind != "factors" or Weights(arrays).factors >= settings.factors, "item_factors"
        )
    checks.require(request.config.get("shape") == list(shapes.get(kind, (known.items,))), "shape")


RELEASE = SumTask(
    "release",
    _shapes,
    _noised_sum,
    reveals="what the run's epsilon allows",
    receives=(_as_planned,),
)
PAIR_RELEASE = SumTask(
    "release.pairs",
    _shapes,
    _noised_sum,
    RELEASE.reveals,
    item_pairs=True,
    receives=(_as_planned,),
)
RELEASES = (RELEASE, PAIR_RELEASE)


def task_of(release: Release) -> SumTask:
    return PAIR_RELEASE if release.kind == "pairs" else RELEASE


class Private(Strategy):
    name = "private"
    follows_rounds = False
    defaults = {"factors": 4, "model": "svd"}

    @classmethod
    def checked(cls, settings: run_settings.Settings) -> run_settings.Settings:
        for holds, message in (
            (settings.epsilon is None, "--strategy private needs --epsilon"),
            (settings.model != "svd", "--epsilon trains the svd model: leave --model out"),
            (settings.init_from, "--epsilon cannot cover an earlier model: leave --init-from out"),
        ):
            if holds:
                raise FedrecError(f"{message}.")
        return settings

    def start(self) -> State:
        nothing = np.zeros(self.item_count)
        return State(Weights.biases(self.scale, 3.0, nothing, nothing))

    def finished(self, rounds_done: int, state: State) -> bool:
        return rounds_done >= len(plan(self.settings))

    def final(self, rounds: int, state: State) -> tuple[dict[str, Arrays], Figures]:
        files = super().final(rounds, state)[0] if self.learner.scale else {}
        if self.settings.lists != "off":
            files["graph"] = noised.graph(state.model["counts"], state.memory)
        return files, {}

    def _request(self, kind: str, state: State) -> tuple[Arrays, tuple[int, ...]]:
        model, memory = state.model, state.memory
        if kind in ("pairs", "basis"):
            if "core" not in memory:
                memory |= noised.first_state(memory, self.catalogue, self.settings)
            arrays = {name: memory[name] for name in ("core", "basis")}
            arrays["counts"] = noised.padded_weights(memory)
            pairs = pair_tables.triangle_size(len(memory["core"]) - 1)
            return arrays, (pairs,) if kind == "pairs" else memory["basis"].shape
        if kind == "factors" and not model.factors:
            model = self.with_random_factors(model)
            audible = memory["weights"] > 3 * memory["weight_noise"]
            state.model = model.updated(item_factors=model["item_factors"] * audible[:, None])
            state.model = denoising.with_public_columns(state.model, self.catalogue, memory)
        shapes = {"mean": (2,), "factors": (self.item_count, self.settings.factors)}
        return state.model.arrays, shapes.get(kind, (self.item_count,))

    def round(self, number: int, state: State) -> Total:
        release = plan(self.settings)[number - 1]
        arrays, shape = self._request(release.kind, state)
        # The noise is shared out among the clients, so a sum without one of them has too little.
        total = self.federation.sum(
            task_of(release), arrays, everyone=True, round=number, shape=shape
        )
        released, model, memory = total["release"], state.model, state.memory
        noise = noise_in_total(self.settings, release)
        if release.kind == "mean":
            mean = np.clip(3 + 2 * released[0] / max(released[1], 1.0), 1, 5)
            state.model = model.updated(mean=np.array(mean, np.float32))
            memory["users"] = np.array(np.sqrt(2) * released[1])
        elif release.kind == "counts":
            weights = np.maximum(released, 0)
            memory |= {"weights": weights, "weight_noise": np.array(noise)}
            memory["total_weight"] = np.array(released.sum())  # in which the noise cancels
            # Only what stands clear of the noise counts toward being well rated.
            counts = np.maximum(weights - 2 * noise, 1e-3) / TYPICAL_WEIGHT
            state.model = model.updated(counts=counts.astype(np.float32))
        elif release.kind == "pairs":
            memory |= noised.from_pairs(released, noise, memory)
        elif release.kind == "basis":
            memory |= noised.from_product(released, noise, memory)
        elif release.kind == "bias":
            bias = denoising.biases(model, memory, released, noise, self.catalogue)
            state.model = Weights.biases(self.scale, model.mean, model["counts"], bias)
        else:
            state.model = denoising.factor_step(model, memory["weights"], released, noise)
        return total
