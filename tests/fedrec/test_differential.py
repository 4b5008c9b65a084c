import dp_accounting
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec.compute.arrays import Rows
from fedrec.federation import differential
from fedrec.settings import Settings
from tests.support import random_problem


@pytest.mark.parametrize("kind", differential.BUDGET)
@given(seed=st.integers(0, 10**6), count=st.integers(1, 300), size=st.sampled_from([1, 5, 1e4]))
def test_one_user_moves_a_release_by_at_most_one(kind, seed, count, size):
    model, stars = random_problem(seed, "svd", items=300)
    ratings = np.random.default_rng(seed).choice([-size, 1, 5, size], count)
    joined = Rows(
        np.append(stars.starts, stars.starts[-1] + count),
        np.append(stars.items, np.arange(count, dtype=np.int32)),
        np.append(stars.values, ratings.astype(np.float32)),
    )
    moved = differential.clipped_sum(kind, model, joined) - differential.clipped_sum(
        kind, model, stars
    )
    assert 0 < np.linalg.norm(moved) <= 1 + 1e-9


@pytest.mark.parametrize("epsilon", [1, 10])
def test_a_numerical_accountant_agrees_with_the_plan(epsilon):
    settings, accountant = Settings(epsilon=epsilon), dp_accounting.pld.PLDAccountant()
    for release in differential.plan(settings):
        accountant.compose(dp_accounting.GaussianDpEvent(release.noise))
    spent = differential.spent(settings, 99)
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, rel=2e-3)
    assert 0.999 * epsilon < spent["epsilon"] <= epsilon < spent["epsilon_against_server"]


def test_the_clients_shares_of_noise_add_up_to_the_planned_noise(monkeypatch):
    monkeypatch.setattr(differential.os, "urandom", np.random.default_rng(0).bytes)
    model, stars = random_problem(0, "svd", items=20_000)
    release, exact = (
        differential.Release("counts", 3.0),
        differential.clipped_sum("counts", model, stars),
    )
    noise = sum(differential.noised_sum(release, model, stars, 5) - exact for _ in range(5))
    assert noise.std() == pytest.approx(3.0, rel=0.02) and abs(noise.mean()) < 0.1
