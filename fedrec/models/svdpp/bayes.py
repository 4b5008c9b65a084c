"""Variational Bayesian SVD++: a client's sums, and the server's answer to them.

    rating - mean ~ Normal(q_i . z_u + b_u + b_i, 1 / (noise precision * trust_u))
    [z_u, b_u]    ~ Normal([implicit sum, 0], diagonal)
    [q_i, b_i]    ~ Normal(a linear function of who rated i, diagonal)

Users and items have full Gaussian posteriors. The y_j are a point estimate whose prior is tied
to z_u's: a prior learned apart shrinks them too far on validation data.
"""

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows, blocks
from fedrec.compute.pair_tables import triangle_size
from fedrec.compute.sparse import weighted_sums
from fedrec.errors import FedrecError
from fedrec.federation import checks
from fedrec.federation.protocol import ROWS, Packet, Serialised, Shapes
from fedrec.federation.tasks import Client, SumTask, Total
from fedrec.models.svdpp.checks import check_trained_model
from fedrec.models.svdpp.gaussians import Evidence, described, posterior, summed
from fedrec.models.svdpp.score import UserVectors, progress_sums
from fedrec.models.svdpp.solve import user_posteriors, user_precisions
from fedrec.models.svdpp.strategy import Strategy
from fedrec.models.svdpp.weights import Weights, blank_weights
from fedrec.settings import Settings
from fedrec.training.state import State

# Converged: the training error has moved by less than this, in stars, for a few rounds running.
TOLERANCE = 1e-4
CALM_ROUNDS = 5
FIRST_VARIANCE = 0.1
FIXED_PRIOR_ROUNDS = 3  # priors learned from random factors would switch them all off
IMPLICIT_PRECISION = 1 / 3  # as a multiple of z's
IMPLICIT_MOMENTUM = 0.8
PREDICTOR_DAMPING = 30.0


def _shapes(request: Packet) -> Shapes:
    items, size = request.arrays["item_factors"].shape
    return {
        "moments": (items, triangle_size(size + 2)),
        "gradients": (items, size + 2),
        "implicit": (items, size),
        "spread": (size + 1,),
        "totals": (3,),
        "progress": (4,),
    }


def point_moments(means: Array) -> Array:
    expected = described(means)
    rows, columns = np.tril_indices(expected.shape[1])
    moments = np.empty((len(means), len(rows)), np.float32)
    for span in blocks(len(means), 4096):
        moments[span] = expected[span, rows] * expected[span, columns]
    return moments


def with_first_priors(model: Weights) -> Weights:
    precision = np.full(model.factors + 1, 1 / FIRST_VARIANCE)
    return model.updated(
        item_moments=point_moments(model.item_means),
        prior_precision=precision,
        item_precision=precision,
        prior_per_rating=np.zeros_like(precision),
        noise_precision=np.array(1.2),
    )


def client_sums(model: Weights, stars: Rows, by_item: Rows) -> tuple[Arrays, Array]:
    """The upload, and the users' vectors, which stay behind. `by_item` is `stars` transposed,
    and the upload has a row for each of its rows."""
    counts = stars.lengths
    users, prior_means, squared_errors = user_posteriors(model, stars)
    # An erratic user's ratings tell less about an item.
    precisions = user_precisions(model, counts, squared_errors).astype(np.float32)
    item_residuals = by_item.with_values(by_item.values - model["mean"])
    moments, gradients = summed(item_residuals, precisions, users.means, users.moments)
    departure = users.means - prior_means
    active = counts > 0
    by_implicit = departure[:, :-1] / np.sqrt(np.maximum(counts, 1), dtype=np.float32)[:, None]
    raters = by_item.with_values(np.ones(len(by_item.items), np.float32))
    upload = {
        "moments": moments,
        "gradients": gradients,
        "implicit": weighted_sums(raters, by_implicit),
        "spread": (np.square(departure) + users.variances)[active].sum(0, dtype=np.float64),
        "totals": np.array(
            [active.sum(), counts.sum(), np.sum(precisions * squared_errors)], np.float64
        ),
    }
    return upload, users.means


def _item_predictors(model: Weights, moments: Array) -> Array:
    """What predicts an item before its ratings are read: how many rated it, and what kind."""
    size, rated = model.factors, model["counts"] > 0
    first = triangle_size(size)
    weight = moments[:, first + size, None].astype(np.float64)
    raters = np.hstack([moments[:, first : first + size], moments[:, -2:-1]]).astype(np.float64)
    unusual = (raters - weight * raters.sum(0) / weight.sum()) / (weight + PREDICTOR_DAMPING)
    popularity = np.log1p(model["counts"].astype(np.float64))
    popularity -= popularity[rated].mean()
    return np.column_stack([np.ones(len(rated)), popularity, 10 * unusual])


def server_step(
    model: Weights, sums: Arrays, memory: Arrays, learn_priors: bool
) -> tuple[Weights, Arrays]:
    """The next model, and what the server must remember: item prior means and y's velocity."""
    users, ratings, squared_error = sums["totals"]
    noise = (
        ratings / max(squared_error, 1e-3 * ratings) if learn_priors else model["noise_precision"]
    )
    prior_means = memory.get("prior_means", np.zeros((model.item_count, model.factors + 1)))
    precisions = np.full(model.item_count, noise)
    items = posterior(
        Evidence(sums["moments"], sums["gradients"], precisions, prior_means),
        model["item_precision"],
    )
    # The count of raters bounds the curvature, so this step cannot overshoot.
    gradient = sums["implicit"] - IMPLICIT_PRECISION * model["implicit"]
    step = gradient / (model["counts"][:, None] + IMPLICIT_PRECISION)
    velocity = (IMPLICIT_MOMENTUM * memory.get("velocity", 0.0) + step).astype(np.float32)
    model = model.updated(
        item_factors=np.ascontiguousarray(items.means[:, :-1]),
        item_bias=np.ascontiguousarray(items.means[:, -1:]),
        item_moments=items.moments,
        implicit=model["implicit"] + velocity,
        noise_precision=np.array(noise),
    )
    if learn_priors:
        rated, predictors = model["counts"] > 0, _item_predictors(model, sums["moments"])
        known = predictors[rated]
        gram = known.T @ known + 10 * np.eye(known.shape[1])
        prior_means = predictors @ np.linalg.solve(gram, known.T @ items.means[rated])
        spread = (np.square(items.means - prior_means) + items.variances)[rated].mean(0)
        model = model.updated(item_precision=1 / spread, prior_precision=users / sums["spread"])
    return model, {"prior_means": prior_means.astype(np.float32), "velocity": velocity}


def _upload(client: Client, request: Packet) -> Arrays:
    shard, model = client.shard, Weights(request.arrays)

    def transposed() -> tuple[Array, Rows]:
        by_item = shard.stars.by_item(model.item_count)
        rated = np.flatnonzero(by_item.lengths).astype(np.int32)
        return rated, by_item.take(rated)

    rated, by_item = client.cached("by item", transposed)
    upload, vectors = client_sums(model, shard.stars, by_item)
    upload |= {name + ROWS: rated for name in ("moments", "gradients", "implicit")}
    return upload | {"progress": progress_sums(UserVectors(model, shard.stars, vectors), shard)}


MOMENTS = SumTask(
    "bayes",
    _shapes,
    _upload,
    reveals="for each item, the sum of its raters' vectors and ratings; the error so far",
    receives=(check_trained_model, checks.floats("item_moments", checks.ITEMS, None)),
)


class Bayes(Strategy):
    """Clients send sums over users, so who holds which user does not matter."""

    name = "bayes"
    tasks = (MOMENTS,)

    @classmethod
    def checked(cls, settings: Settings) -> Settings:
        if settings.model != "svdpp":
            raise FedrecError("--strategy bayes trains svdpp: leave --model out.")
        return settings

    @classmethod
    def upload_cells(cls, factors: int) -> int:
        return triangle_size(factors + 2) + 2 * factors

    @classmethod
    def warm_up(cls, client: Client) -> None:
        model = with_first_priors(blank_weights("svdpp", 1, client.settings.factors))
        stars = Rows.single(np.arange(1), np.array([4.0]))
        client_sums(model, stars, stars)

    def start(self) -> State:
        return State(with_first_priors(super().start().model), {"errors": np.zeros(0)})

    def warm_start(self, state: State, earlier: Weights, rows: Array) -> None:
        super().warm_start(state, earlier, rows)
        state.model = with_first_priors(state.model)
        if earlier.is_bayesian:
            priors = ("prior_precision", "item_precision", "noise_precision")
            moments = earlier["item_moments"][rows]
            moments[rows < 0] = state.model["item_moments"][rows < 0]
            learned = {name: earlier[name] for name in priors}
            state.model = state.model.updated(item_moments=moments, **learned)

    def round(self, number: int, state: State) -> Total:
        state.model = Weights(Serialised(state.model.arrays))
        total = self.federation.sum(MOMENTS, state.model.arrays)
        # A posterior is made anew from each sum, so it would forget an absent client's ratings.
        # Early on, later rounds make up for that. From half way, such a round changes nothing.
        absent = set(state.memory.get("members", np.arange(self.settings.clients)).tolist()) - set(
            total.members
        )
        if absent and number > self.settings.rounds / 2:
            return total
        state.memory["members"] = np.array(total.members)
        learn_priors = number > FIXED_PRIOR_ROUNDS or "warm" in state.memory
        state.model, memory = server_step(state.model, total.sums, state.memory, learn_priors)
        del total.sums["moments"]
        state.model = Weights(Serialised(state.model.arrays))  # the checkpoint shares it too
        count, squares = total["progress"][:2]
        errors = np.append(state.memory["errors"], np.sqrt(squares / max(count, 1)))
        state.memory |= memory | {"errors": errors}
        return total

    def finished(self, rounds_done: int, state: State) -> bool:
        moves = np.abs(np.diff(state.memory["errors"]))[-CALM_ROUNDS:]
        converged = len(moves) == CALM_ROUNDS and bool((moves < TOLERANCE).all())
        return converged or super().finished(rounds_done, state)
