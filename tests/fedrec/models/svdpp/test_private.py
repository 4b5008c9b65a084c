import dp_accounting
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.report.page import write_report
from fedrec import Recommender
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.dataset import Simulation
from fedrec.federation import noise
from fedrec.models.svdpp import private
from fedrec.store.run import RunFolder
from fedrec.strategies import resolve
from tests.support import cli, metrics, random_problem, train

ITEMS = 60
SPLITS = [
    {}, {"split": "kfold", "fold": 2}, {"split": "time"}, {"split": "last"},
    {"split_at": "1600000500"},
    {"split": "time", "validation": 0.3},
]  # fmt: skip


def rows_of(random, user, count, times):
    items = random.choice(ITEMS, count, replace=False)
    columns = {"user": user, "item": items, "rating": random.choice([1, 5], count)}
    return pd.DataFrame(columns | {"time": 1_600_000_000 + random.integers(*times, count)})


@pytest.mark.parametrize("feedback", ["ratings", "events"])
@pytest.mark.parametrize("split", SPLITS, ids=str)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(8, ITEMS),
    late=st.booleans(),
    size=st.sampled_from([1, 1e3]),
)
def test_one_user_in_the_file_moves_every_release_by_at_most_one(
    feedback, split, seed, count, late, size
):
    random, model = np.random.default_rng(seed), random_problem(seed, "svd", items=ITEMS)[0]
    others = [rows_of(random, f"user-{n}", 12, (0, 1000)) for n in range(25)]
    added = rows_of(random, "added", count, (400, 3000) if late else (-900, 600))
    catalogue, histories = Catalogue.empty().including(map(str, range(ITEMS))), []
    for parts in (others, [*others, added]):
        pd.concat(parts).to_csv("r.csv", index=False)
        dataset = Simulation(
            resolve({"dataset": "r.csv", "epsilon": 1, "feedback": feedback} | split)
        ).dataset
        histories.append(dataset.shard(catalogue, dataset.scale and Scale(1, 5)).histories)
    # The bound must hold whatever the server sends.
    arrays = model.arrays | {
        "core": np.arange(ITEMS).repeat(2),
        "basis": random.normal(0, size, (ITEMS, 5)),
        "counts": random.normal(1, size, ITEMS) ** 3,
    }
    arrays["item_factors"] = arrays["item_factors"] * np.float32(size)
    moves = []
    for kind in private.PLAN:
        without, with_them = (private.clipped_sum(kind, arrays, each, 4) for each in histories)
        moves.append(np.linalg.norm(with_them - without))
    assert max(moves) <= 1 + 1e-6
    assert max(moves) > 0.1 or len(histories[0].rows.items) == len(histories[1].rows.items)


@pytest.mark.parametrize(
    "given",
    [{"epsilon": 1}, {"epsilon": 10, "lists": "low-rank"}, {"epsilon": 3, "feedback": "events"}],
)
def test_a_numerical_accountant_agrees_with_the_plan(given):
    settings, accountant, epsilon = (
        resolve(given),
        dp_accounting.pld.PLDAccountant(),
        given["epsilon"],
    )
    for release in private.plan(settings):
        accountant.compose(dp_accounting.GaussianDpEvent(release.noise))
    spent = private.spent(settings, 99)
    assert accountant.get_epsilon(1e-5) == pytest.approx(epsilon, rel=2e-3)
    assert 0.999 * epsilon < spent["epsilon"] == spent["epsilon_against_server"] <= epsilon


@pytest.mark.parametrize("clients", [2, 3])
def test_the_noise_is_as_planned_without_any_one_clients(clients, ratings_file, monkeypatch):
    """The pairs' release has 5,000 cells or more, and the clients' exact sums are set to zero."""
    exact = private.clipped_sum
    monkeypatch.setattr(private, "clipped_sum", lambda *given: 0 * exact(*given))
    monkeypatch.setattr(noise.os, "urandom", np.random.default_rng(0).bytes)
    run = train("run", ratings_file, epsilon=2, clients=clients)
    planned = private.plan(settings := RunFolder(run).settings())
    number = [each.kind for each in planned].index("pairs") + 1
    parts = [np.load(file)["release"] for file in run.glob(f"clients/*/releases/{number}.npz")]
    release = planned[number - 1]
    assert sum(parts[1:]).std() == pytest.approx(release.noise, rel=0.04)
    assert sum(parts).std() == pytest.approx(private.noise_in_total(settings, release), rel=0.04)


@pytest.mark.slow(8)
@pytest.mark.parametrize("feedback", ["ratings", "events"])
def test_private_lists_beat_popularity(feedback):
    found = metrics(train("run", "sample", epsilon=300, feedback=feedback, split="random"))
    assert found["lists"]["ndcg"] > 1.15 * found["rankers"]["popularity"]["ndcg"]
    assert 299 < found["privacy"]["epsilon"] <= 300


@pytest.mark.parametrize("version", [1, 3, 4, 5])
def test_a_private_run_of_any_format_serves_and_only_todays_resumes(version, ratings_file):
    run = RunFolder(train("run", ratings_file, epsilon=5, lists="off"))
    before, record = Recommender(run.path).recommend("person-1"), run.record()
    settings = record["settings"] | ({"release_plan": 2} if version == 3 else {})
    run.write("run", record | {"format_version": version, "settings": settings})
    assert Recommender(run.path).recommend("person-1") == before
    assert "RMSE" in write_report(run).read_text()
    done = cli("experiment", "--resume", "--out", run.path)
    assert done.failed == (f"format {version}" in done.err) == (version < 5), done.err
