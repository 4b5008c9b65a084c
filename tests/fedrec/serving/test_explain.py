import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec import FedrecError, Recommender
from fedrec.models.svdpp.distances import distances
from fedrec.models.svdpp.solve import fold_in
from fedrec.serving.neighbours import by_distance, opinion
from fedrec.store.run import RunFolder
from tests.support import cli, generated_frame, generated_orders, listed, random_problem, train


def test_the_known_orders():
    table = np.array([[0, 6, 1, 6], [6, 0, 5, 2], [1, 5, 0, 5], [6, 2, 5, 0]])
    orders = [by_distance(row, own).tolist() for own, row in enumerate(table)]
    assert orders == [[0, 2, 1, 3], [1, 3, 2, 0], [2, 0, 1, 3], [3, 1, 2, 0]]


@given(
    st.integers(0, 10**6),
    st.sampled_from(["svdpp", "integrated"]),
    st.sampled_from([(5, 9), (200, 520)]),
)
def test_distances_equal_dense_numpy(seed, name, size):
    model, stars = random_problem(seed, name, *size)
    everyone = fold_in(model, stars)
    dense = everyone.score_all().clip(1, 5)
    expected = np.abs(dense[:3, None] - dense).sum(2)
    np.testing.assert_allclose(
        distances(everyone.take(np.arange(3)), everyone), expected, rtol=1e-4, atol=5e-3
    )


def test_a_distance_is_that_of_the_predictions_and_stays_on_the_client(small_run):
    served = Recommender(small_run)
    found = served.explain("person-1", neighbors=999, distance="ratings")["neighbors"]
    items = RunFolder(small_run).server.catalogue().ids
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


@pytest.mark.parametrize("ranker", ["blend", "alone", "graph", "rating", "guard"])
def test_a_reason_cites_no_dislike_and_is_what_explain_shows_first(titled_run, ranker):
    served, table, cited = Recommender(titled_run), generated_frame(), 0
    for user in ("person-2", "person-3", "person-4"):
        own = table[table.user == user].set_index("item").rating
        for entry in served.recommend(user, n=4, ranker=ranker)["items"]:
            ranking = served.explain(user, entry["item"], ranker=ranker, end_user=True)["ranking"]
            first = ranking["contributions"][0]
            assert ranking["reason"] == entry["reason"] and "disliked" not in entry["reason"]
            assert ranking["score"] == pytest.approx(entry["score"], rel=1e-3, abs=1e-4)
            if "(19" in entry["reason"] or "(20" in entry["reason"]:
                cited += 1
                assert (
                    first["title"] in entry["reason"] and own[first["item"]] == first["rating"] >= 4
                )
                assert (
                    "liked" not in entry["reason"]
                    or f"you gave it {first['rating']:g}" in entry["reason"]
                )
    assert cited > 3 or ranker == "guard"


def test_shares_of_a_prediction_are_real_and_the_old_keys_add_up(titled_run):
    served = Recommender(titled_run)
    history = [{"item": str(item), "rating": 0.5 + item % 10 / 2} for item in range(2, 30, 3)]
    whole = served.explain(item="1", ratings=history)
    assert whole["baseline"] + sum(
        each["share"] for each in whole["contributions"]
    ) == pytest.approx(whole["score"], abs=1e-5)
    assert whole["item_baseline"] == pytest.approx(
        served.explain(item="1", ratings=[])["score"], abs=1e-5
    )
    assert whole["baseline"] == pytest.approx(whole["item_baseline"] + whole["together"], abs=1e-5)
    for each in whole["contributions"]:
        without = served.explain(
            item="1", ratings=[e for e in history if e["item"] != each["item"]]
        )
        assert each["share"] == pytest.approx(whole["score"] - without["score"], abs=1e-4)


def test_real_lists_vary_their_reasons_and_grades_tell_neighbours_apart(sample_run):
    served = Recommender(sample_run)
    lists = [served.recommend(user)["items"] for user in range(1, 60)]
    assert np.median([max(Counter(e["reason"] for e in each).values()) for each in lists]) <= 5
    assert min(entry["prediction"] for each in lists for entry in each) >= 2.18
    grades = Counter(
        n["influence"] for user in range(1, 25) for n in served.explain(user)["neighbors"]
    )
    assert len(grades) == 4 and max(grades.values()) < 0.6 * grades.total()
    assert {entry["reason"] for entry in served.recommend("nobody")["items"]} == {
        "Popular with other users"
    }


def test_a_dislike_does_not_bring_its_relatives(sample_run):
    served = Recommender(sample_run)
    relatives = set(listed(served.similar("260", 3)))
    fan, critic = (
        set(listed(served.recommend(ratings=[{"item": "260", "rating": r}]))) for r in (5, 1)
    )
    assert (
        relatives <= fan
        and not relatives & critic
        and relatives & set(listed(served.recommend("nobody")))
    )


@pytest.mark.slow(9)
def test_events_have_neighbours_and_speak_of_no_rating(events_run):
    served = Recommender(events_run)
    entries = served.recommend("person-1")["items"]
    why = served.explain("person-1", entries[0]["item"])
    assert len(why["neighbors"]) == 10
    assert any(served.explain("person-1", each["item"])["opinion"]["had"] for each in entries)
    assert not any(
        word in str([entries, why]) for word in ("rating", "prediction", "liked", "rated")
    )
    shown = str(served.explain("person-1", entries[0]["item"], ranker="guard", end_user=True))
    assert "formula" not in shown and "terminals" not in shown
    with pytest.raises(FedrecError, match="needs ratings"):
        served.predict(pd.DataFrame({"user": ["person-1"], "item": ["1"]}))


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


def test_the_distance_of_taste_is_that_of_the_two_halves_of_the_rows(small_run):
    served = Recommender(small_run)
    member, found = served.members.home_of("person-1"), served.explain("person-1", neighbors=3)
    signals, histories = member.trained.signals, member.users.shard.histories
    used = signals.counts > 0
    taken = np.maximum(signals["graph"].matrix.apply(histories.strengths), 0)[:, used]
    liking = (signals["rating"].score(histories) - signals["rating"].model.offsets)[:, used]
    halves = (taken, liking - liking.mean(1, keepdims=True))
    rows = np.hstack([each / np.abs(each).sum(1, keepdims=True) for each in halves]) / 2
    apart = np.abs(rows - rows[member.users.rows["person-1"]]).sum(1)
    assert [each["distance"] for each in found["neighbors"]] == pytest.approx(
        np.sort(apart)[1:4], rel=1e-3
    )


def test_a_more_generous_twin_is_near_by_taste_and_far_by_ratings(small_run):
    served, table = Recommender(small_run), generated_frame()
    user = table.groupby("user").rating.mean().idxmin()
    own = served.export(user)["history"]
    twin = [{"item": each["item"], "rating": min(each["rating"] + 1, 5)} for each in own]
    nearest = {
        kind: served.explain(ratings=twin, distance=kind, all_clients=True)["neighbors"][0]["user"]
        for kind in ("taste", "ratings")
    }
    assert nearest["taste"] == user != nearest["ratings"]


@pytest.mark.parametrize("distance", ["taste", "ratings"])
def test_the_two_tables_agree_with_explain(titled_run, distance):
    served = Recommender(titled_run)
    near = served.explain("person-1", neighbors=3, distance=distance)["neighbors"]
    users = [word for user in ("person-1", *(n["user"] for n in near)) for word in ("--user", user)]
    command = ("fedrec", "neighbors", titled_run, *users, "--distance", distance)
    found = json.loads(cli(*command, "--json").out)
    assert found["distances"][0] == pytest.approx([0, *(n["distance"] for n in near)], rel=1e-3)
    assert np.array_equal(found["distances"], np.transpose(found["distances"]))
    for key in ("user", "in_common"):  # the grades are ranks among other people
        assert [n[key] for n in found["influence"]["person-1"]] == [n[key] for n in near]
    both = set.intersection(
        *({e["title"] for e in served.export(u)["history"]} for u in ("person-1", near[0]["user"]))
    )
    assert f"{len(both)} items in common" in near[0]["in_common"]
    assert any(title in near[0]["in_common"] for title in both)
    assert found["influence"]["person-1"][0]["influence"] in cli(*command).out
    assert "2 to 100" in cli("fedrec", "neighbors", titled_run, "--user", "person-1").err


def test_grades_fit_a_search_of_all_members(sample_run):
    served = Recommender(sample_run)
    lists = (served.explain(user, all_clients=True)["neighbors"] for user in range(1, 25))
    grades = Counter(each["influence"] for found in lists for each in found)
    assert len(grades) == 4 and max(grades.values()) < 0.5 * grades.total()


@pytest.mark.parametrize(("people", "named"), [(4, False), (5, True)])
def test_an_end_user_hears_only_of_an_item_that_five_neighbours_share(people, named):
    rows = [(f"u{n}", f"own{n}") for n in range(9)] + [(f"u{n}", "rare") for n in range(people + 1)]
    table = pd.DataFrame(rows, columns=["user", "item"])
    served = Recommender(train("run", table, clients=1, test_size=0))
    assert ("rare" in served.explain("u0", end_user=True).get("in_common", "")) == named
    assert served.explain(ratings=[], item="rare")["opinion"]["asked"] == 0


def test_a_reorder_says_when_and_how_often_and_no_item_is_its_own_reason():
    orders = generated_orders(60)
    served = Recommender(train("run", orders, repeats="yes", test_size=0))
    for user in ("person-1", "person-2"):
        for entry in served.recommend(user, n=20)["items"]:
            times = orders.time[(orders.user == user) & (orders.item == entry["item"])]
            assert entry["reason"] != f"Goes with {entry['title']}"
            if len(times):
                day = pd.Timestamp(times.max(), unit="s")
                often = {1: "once, ", 2: "twice, last "}.get(
                    len(times), f"{len(times)} times, last "
                )
                assert entry["reason"] == f"You have had it {often}on {day.day} {day:%B %Y}"


def test_a_middling_rating_is_no_reason(sample_run):
    history = [{"item": item, "rating": 3} for item in ("260", "1196", "1210")]
    reasons = {e["reason"] for e in Recommender(sample_run).recommend(ratings=history)["items"]}
    assert "Suits your history as a whole" in reasons and not any("Star" in r for r in reasons)


def test_a_model_of_biases_claims_no_taste(ratings_file):
    served = Recommender(train("run", ratings_file, model="biases", lists="off", rounds=1))
    assert not any("liked" in each["reason"] for each in served.recommend("person-1")["items"])
    rows = [
        {each["item"]: each["rating"] for each in served.export(user)["history"]}
        for user in ("person-1", "person-2")
    ]
    liked = pd.DataFrame(rows).fillna(0)
    liked = liked.where(served.trained.scale.to_stars(liked.to_numpy()) >= 2.5, 0)
    stars = pd.DataFrame(served.trained.scale.to_stars(liked.to_numpy())) * (liked.to_numpy() > 0)
    expected = stars.div(stars.sum(axis=1), axis=0).diff().abs().sum().sum()
    found = served.neighbors(["person-1", "person-2"])["distances"][0][1]
    assert found == pytest.approx(expected, abs=1e-4)
