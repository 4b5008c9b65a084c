"""Filters, live events, new items and forgetting, in the library and on the command line."""

import json
import shutil

import pandas as pd
import pytest

from experiments.report.page import write_report
from fedrec import FedrecError, Recommender
from fedrec.store.run import RunFolder
from tests.support import cli, generated_frame, generated_items, holds, listed, train

every_ranker = pytest.mark.parametrize(
    "ranker", ["blend", "alone", "graph", "rating", "guard", "popularity"]
)
HISTORY = [
    {"item": str(item), "rating": rating} for item, rating in ((3, 5), (9, 4.5), (20, 1), (41, 4))
]


@pytest.fixture
def served(titled_run):
    return Recommender(shutil.copytree(titled_run, "run"))


@every_ranker
def test_filters_apply_before_the_cut_and_pages_follow_on(served, ranker):
    def items(**options):
        return listed(served.recommend("person-1", ranker=ranker, **options))

    everything, genres = items(n=500), generated_items().astype(str).set_index("item").genres
    assert items(n=5, offset=3) == everything[3:8] and len(everything) > 50
    assert items(genre="comedy") == [item for item in everything if genres[item] == "Comedy"][:10]
    assert items(exclude=everything[:2]) == everything[2:12]
    assert items(only=[everything[30], everything[7], "unknown"]) == [everything[7], everything[30]]
    assert set(items(n=500, allow_seen=True)) > set(everything) and items(only=[]) == []
    served.put_item(everything[0], available=False)
    assert items() == everything[1:11] and everything[0] not in listed(
        served.similar(everything[1], 200)
    )
    with pytest.raises(FedrecError, match="genres are comedy, crime, drama"):
        items(genre="Jazz")


@every_ranker
def test_an_event_changes_the_next_list_and_a_live_user_is_a_newcomer(served, ranker):
    first = listed(served.recommend("person-1", ranker=ranker))[0]
    served.add(
        [{"user": "person-1", "item": first, "rating": 5}, *(e | {"user": "new"} for e in HISTORY)]
    )
    assert first not in listed(served.recommend("person-1", ranker=ranker))
    pd.DataFrame(HISTORY).to_csv("mine.csv", index=False)
    printed = cli(
        "fedrec", "recommend", "run", "--ratings", "mine.csv", "--ranker", ranker, "--json"
    ).out
    assert served.recommend("new", ranker=ranker) == json.loads(printed)
    everyone = {each["user"]: listed(each) for each in served.recommend_all(ranker=ranker)}
    assert everyone["new"] == listed(json.loads(printed))


def test_a_bad_batch_stores_nothing_and_a_repeat_is_stored_once(served):
    with pytest.raises(FedrecError, match="Event 2: The rating 9 is outside"):
        served.add(
            [{"user": "u", "item": "1", "rating": 3}, {"user": "u", "item": "2", "rating": 9}]
        )
    assert served.recommend("u")["fallback"] == "user"
    pd.DataFrame(HISTORY).assign(user="u").to_csv("today.csv", index=False)
    assert "Stored 4" in cli("fedrec", "add", "run", "today.csv").out
    assert "Stored 0" in cli("fedrec", "add", "run", "today.csv").out
    assert len(json.loads(cli("fedrec", "export", "run", "--user", "u").out)["live_events"]) == 4


@every_ranker
def test_an_item_with_no_history_can_be_listed_explained_and_compared(served, ranker):
    served.put_item("new/1", title="Harbour Meadow (2001)", genres=["Comedy"])
    [entry] = served.recommend("person-1", ranker=ranker, only=["new/1"])["items"]
    assert entry["reason"].startswith("New, and similar to")
    alike = pd.DataFrame({"user": "person-1", "item": ["55", "130"]})  # comedies of that title
    assert entry["prediction"] == pytest.approx(served.predict(alike).prediction.mean(), abs=0.5)
    assert entry["prediction"] == pytest.approx(
        served.explain("person-1", "new/1")["prediction"], abs=1e-4
    )
    assert (
        served.explain("person-1", "new/1", ranker=ranker)["ranking"]["reason"] == entry["reason"]
    )
    assert "new/1" in listed(served.recommend("person-1", ranker=ranker, n=500))
    assert {"Harbour", "Meadow"} <= set(served.similar("new/1")["items"][0]["title"].split())


def test_a_new_item_is_ranked_by_what_its_content_says():
    """Even users take up comedies, and odd ones dramas."""
    items = pd.DataFrame({"item": range(40), "title": "A film", "genres": ["Comedy", "Drama"] * 20})
    rows = [
        (user, item)
        for user in range(60)
        for item in range(user % 2, 40, 2)
        if (user + item // 2) % 3
    ]
    served = Recommender(train("run", pd.DataFrame(rows, columns=["user", "item"]), items=items))
    for genre in ("Comedy", "Drama"):
        served.put_item(genre, genres=[genre])
    assert [listed(served.recommend(user, only=["Comedy", "Drama"]))[0] for user in (0, 1)] == [
        "Comedy",
        "Drama",
    ]


def test_a_forgotten_user_is_in_no_byte_and_stays_gone():
    table = generated_frame()
    table.assign(user=table.user + "-x").to_csv("export.csv", index=False)
    run = train("run", "export.csv", rounds=3)
    user = write_report(RunFolder(run), True).read_text().split("<h3>User ")[1].split("<")[0]
    assert not cli("fedrec", "guard", run, "--pooled", "--generations", 1, "--population", 4).failed
    served, other = Recommender(run), Recommender(run)
    served.add([event | {"user": who} for who in (user, "kept") for event in HISTORY])
    before = other.explain("person-150-x", "1")["score"]
    assert holds(run, user) and "fallback" not in other.recommend(user)
    assert "from scratch" in cli("fedrec", "forget", run, "--user", user).out
    assert not holds(run, user) and (run / "report.html").exists()
    assert (
        "fallback" in other.recommend(user)
        and other.explain("person-150-x", "1")["score"] == before
    )
    train(run, "export.csv", rounds=4)
    second = train("second", "export.csv", init_from=run, rounds=1, test_size=0)
    third = train("third", "export.csv", live_from=second, rounds=1, test_size=0)
    assert not any(holds(each, user) for each in (run, second, third))
    for each in (second, third):
        kept = Recommender(each).export("kept")
        assert len(kept["history"]) == 4 and kept["vector"] and not kept["live_events"]
    assert "Nothing was held" in cli("fedrec", "forget", run, "--user", "nobody").out


def test_training_on_todays_rows_alone_says_so(own_run):
    run = train("run", generated_frame()[:600], init_from=own_run, rounds=1)
    assert "are not in this data" in RunFolder(run).record()["notes"][-1]
