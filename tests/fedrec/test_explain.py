import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec import FedrecError, Recommender
from fedrec.data.catalogue import Catalogue
from fedrec.serving.neighbours import by_distance, distances, influence, opinion
from fedrec.serving.shares import reason
from fedrec.models.svdpp.score import UserVectors
from fedrec.models.svdpp.solve import solve_users
from fedrec.models.svdpp.shares import User
from tests.support import generated_frame, random_problem, train


def test_the_known_orders():
    table = np.array([[0, 6, 1, 6], [6, 0, 5, 2], [1, 5, 0, 5], [6, 2, 5, 0]])
    orders = [by_distance(row, own).tolist() for own, row in enumerate(table)]
    assert orders == [[0, 2, 1, 3], [1, 3, 2, 0], [2, 0, 1, 3], [3, 1, 2, 0]]
    assert [influence(d, 10) for d in (4, 6, 8, 9)] == ["very strong", "strong", "medium", "weak"]


@given(
    st.integers(0, 10**6),
    st.sampled_from(["svdpp", "integrated"]),
    st.sampled_from([(5, 9), (200, 520)]),
)
def test_distances_equal_dense_numpy(seed, name, size):
    model, stars = random_problem(seed, name, *size)
    everyone = UserVectors(model, stars, solve_users(model, stars))
    dense = np.array(
        [everyone.user(row).scores(np.arange(size[1])) for row in range(size[0])]
    ).clip(1, 5)
    expected = np.abs(dense[:3, None] - dense).sum(2)
    np.testing.assert_allclose(
        distances(everyone.take(np.arange(3)), everyone), expected, rtol=1e-4, atol=5e-3
    )


def test_a_distance_is_that_of_the_predictions_and_stays_on_the_client(small_run):
    served = Recommender(small_run)
    found = served.explain("person-1", neighbors=999)["neighbors"]
    items = Catalogue.load(small_run / "server" / "catalogue.json").ids
    own, other = (
        served.predict(pd.DataFrame({"user": u, "item": items}))
        for u in ("person-1", found[0]["user"])
    )
    assert found[0]["distance"] == pytest.approx(
        (own.prediction - other.prediction).abs().sum(), rel=1e-4
    )
    assert len(found) == 49 and "person-1" not in [each["user"] for each in found]
    everyone = served.explain("person-1", neighbors=999, all_clients=True)
    assert (len(everyone["neighbors"]), everyone["neighbors_from"]) == (149, "all clients")


@given(st.lists(st.integers(1, 5), max_size=30), st.integers(0, 8))
def test_no_end_user_figure_rests_on_fewer_than_five(real, silent):
    told = opinion(
        np.array(real, float), np.full(silent, 3.0), len(real) + silent, for_end_user=True
    )
    assert all(bar["people"] >= 5 for bar in told["histogram"])
    assert sum(bar["people"] for bar in told["histogram"]) == (told["rated"] or 0)
    assert (told["mean_rating"] is None, told["rated"] is None) == (len(real) < 5,) * 2
    assert (told["mean_predicted"] is None) == (silent < 5)


def test_the_end_user_form_names_nobody(small_run):
    assert "person-" not in str(Recommender(small_run).explain("person-1", "5", end_user=True))


def test_reasons_cite_own_ratings_and_never_call_one_star_liked(small_run):
    own = generated_frame().query("user == 'person-2'")
    for entry in Recommender(small_run).recommend("person-2")["items"]:
        if entry["reason"].startswith("Because"):
            verb, item = entry["reason"].split()[2:4]
            assert (own.rating[own.item == item].item() >= 3.875) == (verb == "liked")
    hater = User(random_problem(0)[0], np.array([0]), np.array([1.0]))
    assert "you disliked" in reason(
        hater, hater.stars, np.array([0.3]), Catalogue.empty().including("a")
    )


def test_odd_users_get_an_answer_or_a_message():
    table = pd.DataFrame({"user": list("aab"), "item": list("xyx"), "rating": [1, 5, 4]})
    served = Recommender(train("run", table, clients=2, test_size=0, rounds=2))
    lone = served.explain("b", "y")
    assert lone["neighbors"] == [] and len(lone["contributions"]) == 1
    assert lone["baseline"] + lone["contributions"][0]["share"] == pytest.approx(
        lone["score"], abs=1e-4
    )
    for user, item in (("nobody", "x"), ("a", "nothing")):
        with pytest.raises(FedrecError, match="is not in"):
            served.explain(user, item)
