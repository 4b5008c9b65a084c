"""The uploads of training. Each is a sum over this client's ratings, by item or in all."""

import numpy as np

from clients.node import Call, Refusal
from fedrec import metrics, pair_tables
from fedrec.arrays import Arrays, Rows
from fedrec.data.catalogue import Scale
from fedrec.data.shard import Shard
from fedrec.guard.cases import hold_out_cases
from fedrec.model.scoring import Population
from fedrec.model.shared import SharedModel
from fedrec.model.solve import history_vectors
from fedrec.model.user import baseline_biases, deviations
from fedrec.privacy import differential
from fedrec.runs import GUARD_WORK
from fedrec.settings import Settings
from fedrec.training import bayes
from fedrec.training.local import first_vectors, local_update
from fedrec.training.problem import LocalProblem

SCOPES = {"train": "factors", "guard": f"{GUARD_WORK}/factors"}


def shard_of(call: Call) -> Shard:
    """The scope "guard" holds GUARD's validation cases out of the training ratings."""
    store = call.store
    if call["scope"] == "train":
        return store.shard
    return store.derived("guard", lambda: hold_out_cases(store.shard, store.settings.data_seed))


def counts(call: Call) -> Arrays:
    stars = shard_of(call).stars
    return {
        "sum": np.array([stars.values.sum(dtype=np.float64)]),
        "counts": stars.item_sums(None, call["items"]),
    }


def biases(call: Call) -> Arrays:
    model, stars = SharedModel(call.request.arrays), shard_of(call).stars
    residuals = stars.values - model.mean - np.repeat(baseline_biases(model, stars), stars.lengths)
    return {"residuals": stars.item_sums(residuals, model.item_count)}


def deviation_products(call: Call) -> Arrays:
    model, stars = SharedModel(call.request.arrays), shard_of(call).stars
    rows = stars.with_values(deviations(model, stars))
    return {"products": pair_tables.products(rows, model["core"], model.item_count)}


def fedavg(call: Call) -> Arrays:
    store, shard, model = call.store, shard_of(call), SharedModel(call.request.arrays)
    number, scope, stars = call["round"], SCOPES[call["scope"]], shard.stars
    private = store.factors_before(scope, number)
    if private is None:
        private = first_vectors(model, stars, call["trained"])
    population = Population(model, stars, private + history_vectors(model, stars))
    progress = metrics.progress_sums(population, shard)
    random = np.random.default_rng([store.settings.seed, number, call.node.index])
    upload = local_update(LocalProblem(model, stars, store.settings, call["rate"]), private, random)
    if np.isfinite(private).all():
        store.save_factors(scope, number, private)
    return upload | {"ratings": np.array([len(stars.items)], np.float64), "progress": progress}


def bayes_sums(call: Call) -> Arrays:
    shard, model = shard_of(call), SharedModel(call.request.arrays)
    by_item = call.store.derived(
        f"by item, {call['scope']}", lambda: shard.stars.by_item(model.item_count)
    )
    upload, vectors = bayes.client_sums(model, shard.stars, by_item)
    progress = metrics.progress_sums(Population(model, shard.stars, vectors), shard)
    return upload | {"progress": progress}


def release(call: Call) -> Arrays:
    """Each planned release is made once. Asked again, the client repeats it, which is free."""
    store, number = call.store, call["round"]
    planned = differential.plan(store.settings)
    if not 1 <= number <= len(planned):
        raise Refusal("its privacy budget is spent")
    name = f"releases/{number}.npz"
    if not (store.path / name).exists():
        model, clients = SharedModel(call.request.arrays), store.settings.clients
        noised = differential.noised_sum(planned[number - 1], model, store.shard.stars, clients)
        store.write(name, {"release": noised})
    return store.read(name)


def evaluate(call: Call) -> Arrays:
    sums = dict(call.store.read("evaluation.npz"))
    del sums["seconds"]
    if sums.pop("round") != call["round"]:
        raise Refusal("it has not received the final model")
    return sums


def warm_up(settings: Settings) -> None:
    """Load or compile the kernels on two made-up ratings, so that round 1 is not charged for it."""
    stars, scale = Rows.single(np.arange(2), np.array([2.0, 4.0])), Scale(1, 5)
    model = SharedModel.biases(scale, 3.0, np.ones(2), np.zeros(2))
    factors = np.ones((2, settings.factors), np.float32)
    model = model.with_factors("svdpp", factors).updated(implicit=factors)
    private = first_vectors(model, stars, trained=False) + history_vectors(model, stars)
    metrics.progress_sums(Population(model, stars, private), Shard([""], stars, stars, scale))
    if settings.strategy == "bayes":
        bayes.client_sums(bayes.with_first_priors(model), stars, stars.by_item(2))
    elif settings.engine == "keras":
        import fedrec.training.keras_engine  # noqa: F401
    elif settings.strategy == "fedavg":
        local_update(
            LocalProblem(model, stars, Settings(), 0.01), private, np.random.default_rng(0)
        )
