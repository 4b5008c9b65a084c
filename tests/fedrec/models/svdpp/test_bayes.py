import numpy as np
import pytest

from experiments.simulation.pooled import pooled_data
from fedrec.compute.arrays import Rows
from fedrec.compute.sparse import weighted_sums
from fedrec.models.svdpp import bayes
from fedrec.models.svdpp.gaussians import invert, padded, unpacking
from fedrec.models.svdpp.shares import scores_without_each
from fedrec.models.svdpp.solve import solve_users, spreads
from tests.support import (
    generated_frame,
    generated_items,
    metrics,
    random_problem,
    tapped,
    train,
    train_with,
    weights,
)


def one_round(model, stars):
    sums, _ = bayes.client_sums(model, stars, stars.by_item(model.item_count))
    return bayes.server_step(model, sums, {}, learn_priors=True)[0]


@pytest.fixture
def problem():
    """A model one round old, so that its items have a covariance."""
    model, stars = random_problem(1)
    return one_round(bayes.with_first_priors(model), stars), stars


def dense_users(model, stars):
    """Each user's posterior and precisions, written out from the model's definition."""
    k, tau, prior = (
        model.factors,
        float(model["noise_precision"]),
        np.diag(model["prior_precision"]),
    )
    second = model["item_moments"][:, unpacking(k + 2)].astype(float)  # of [q, 1, b]
    for user in range(stars.user_count):
        items, ratings = stars.of(user)
        ratings = ratings - model.mean
        start = np.append(model["implicit"][items].sum(0) / np.sqrt(len(items)), 0)
        covariance = np.linalg.inv(prior + tau * second[items, :-1, :-1].sum(0))
        gradient = ratings @ second[items, k, :-1] - second[items, -1, :-1].sum(0)
        mean = covariance @ (prior @ start + tau * gradient)
        both = np.outer(np.append(mean, 1), np.append(mean, 1)) + np.pad(covariance, (0, 1))
        squared_error = sum(
            r * r - 2 * r * second[i, k] @ both[-1] + np.sum(second[i] * both)
            for i, r in zip(items, ratings, strict=True)
        )
        yield (
            items,
            ratings,
            start,
            mean,
            covariance,
            squared_error,
            (15 + len(items)) / (15 + tau * squared_error),
        )


def test_a_round_matches_dense_numpy(problem):
    model, stars = problem
    k, users = model.factors, list(dense_users(model, stars))
    tau = len(stars.items) / sum(user[5] * user[6] for user in users)
    precision, gradient = (
        np.tile(np.diag(model["item_precision"]), (12, 1, 1)),
        np.zeros((12, k + 1)),
    )
    pull, spread = np.zeros((12, k)), 0
    for items, ratings, start, mean, covariance, _, precisions in users:
        x = np.append(mean[:k], 1)
        pull[items] += (mean - start)[:k] / np.sqrt(len(items))
        spread += (mean - start) ** 2 + covariance.diagonal()
        precision[items] += tau * precisions * (np.outer(x, x) + np.pad(covariance[:k, :k], (0, 1)))
        gradient[items] += (
            tau * precisions * (np.outer(ratings - mean[k], x) - np.append(covariance[:k, k], 0))
        )
    stepped = one_round(model, stars)
    close = {"atol": 1e-4, "rtol": 1e-4}
    np.testing.assert_allclose(
        stepped.item_means, np.linalg.solve(precision, gradient[..., None])[..., 0], **close
    )
    np.testing.assert_allclose(stepped["noise_precision"], tau, **close)
    np.testing.assert_allclose(stepped["prior_precision"], len(users) / spread, **close)
    step = (pull - model["implicit"] / 3) / (model["counts"][:, None] + 1 / 3)
    np.testing.assert_allclose(stepped["implicit"], model["implicit"] + step, **close)


@pytest.mark.parametrize("columns", [6, 128, 595, 1100])
def test_strips_cover_every_column(columns):
    stars, table = (
        random_problem(0, users=40)[1],
        np.random.default_rng(0).normal(size=(12, columns)),
    )
    np.testing.assert_allclose(weighted_sums(stars, table), stars.matrix(12) @ table, atol=1e-4)


@pytest.mark.parametrize("ratings", [1e-3, 1, 1e7])
def test_the_inverse_holds_at_any_scale(ratings):
    factors = np.random.default_rng(0).normal(size=(20, 33))
    precision = ratings * factors.T @ factors + 5 * np.eye(33)
    matrix = np.pad(precision, ((0, 0), (0, 7)))
    invert(matrix, padded(33))
    np.testing.assert_allclose(matrix[:, :33], np.linalg.inv(precision), atol=1e-6)


def test_serving_uses_the_same_posterior_and_a_share_is_what_removing_a_rating_does(problem):
    model, stars = problem
    for row, (items, _, _, mean, *_) in enumerate(dense_users(model, stars)):
        np.testing.assert_allclose(solve_users(model, stars)[row], mean, atol=1e-4)
        own = stars.take(np.array([row]))
        for place, scores in enumerate(scores_without_each(model, own, np.arange(12))):
            without = next(
                dense_users(
                    model, Rows.single(np.delete(items, place), np.delete(own.values, place))
                )
            )
            np.testing.assert_allclose(
                scores, model.offsets + model.features @ without[3], atol=1e-4
            )


def test_the_spread_matches_sampling(problem):
    model, stars = problem
    items, _, _, mean, covariance, _, precisions = next(dense_users(model, stars))
    random, free = np.random.default_rng(0), [0, 1, 2, 3, 5]
    item_mean = model.item_means[items[0]]
    second = model["item_moments"][items[0]][unpacking(6)][np.ix_(free, free)]
    item = random.multivariate_normal(item_mean, second - np.outer(item_mean, item_mean), 200_000)
    user = random.multivariate_normal(mean, covariance, 200_000)
    scores = (item[:, :4] * user[:, :4]).sum(1) + item[:, 4] + user[:, 4]
    expected = np.sqrt(scores.var() + 1 / (model["noise_precision"] * precisions))
    assert spreads(model, stars, stars)[0] == pytest.approx(expected, rel=0.005)


@pytest.mark.slow(8)
def test_the_partition_does_not_matter_and_intervals_cover():
    data, same = generated_frame(), {"strategy": "bayes", "lists": "off", "rounds": 6, "factors": 4}
    deals = [
        {"clients": 1},
        {"clients": 5, "partition": "taste"},
        {"clients": 150},
        {"secure": True},
    ]
    runs = [metrics(train(str(n), data, **same, **deal)) for n, deal in enumerate(deals)]
    assert np.ptp([run["rmse"] for run in runs]) < 1e-5
    assert 0.85 < runs[0]["interval_coverage"] < 0.96


def test_it_stops_when_it_has_converged(ratings_file):
    run = metrics(train("run", ratings_file, strategy="bayes", rounds=500, factors=4))
    moves = np.abs(np.diff([each["train_rmse"] for each in run["rounds"]]))
    assert len(moves) < 300 and (moves[-6:-1] < 1.2e-4).all() and moves[-7] > 1e-4


def test_it_learns_more_than_biases():
    run = metrics(train("run", "sample", strategy="bayes", factors=8, rounds=15, lists="off"))
    assert run["rmse"] < run["baselines"]["biases"]["rmse"] - 0.015


def test_a_client_that_misses_the_last_round_is_not_forgotten(ratings_file):
    asked = []

    def spoil_the_tenth(client, request, reply):
        if (client, request["task"]) == (0, "bayes"):
            asked.append(1)
            return {} if len(asked) == 10 else None
        return None

    same = {"strategy": "bayes", "factors": 4, "lists": "off"}
    run = train_with(tapped(spoil_the_tenth), "missed", ratings_file, rounds=10, **same)
    assert metrics(run)["incomplete"] == [{"step": "round 10", "clients": [0]}]
    nine = weights(train("nine", ratings_file, rounds=9, **same))
    np.testing.assert_array_equal(weights(run).item_means, nine.item_means)


def test_a_direct_sum_has_a_row_for_an_item_that_nobody_rated(ratings_file):
    generated_items(170).to_csv("items.csv", index=False)
    pooled = pooled_data(dataset=str(ratings_file), items="items.csv")
    model = bayes.with_first_priors(random_problem(0, items=len(pooled.catalogue))[0])
    stars, total = pooled.shard.stars, pooled.sum(bayes.MOMENTS, model.arrays)
    by_item = stars.by_item(model.item_count)
    assert not by_item.lengths.all()
    for name, expected in bayes.client_sums(model, stars, by_item)[0].items():
        np.testing.assert_array_equal(total[name], expected)
