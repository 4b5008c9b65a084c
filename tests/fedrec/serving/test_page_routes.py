"""What the page needs of the service: search, the experiment's period, and explanations."""

import shutil
from unittest import mock

import pytest
from fastapi.testclient import TestClient

from fedrec.serving.arms import Arms
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.support import listed


@pytest.fixture
def service(titled_run):
    return Service(shutil.copytree(titled_run, "run"), Arms("blend=50,popularity=50"))


@pytest.fixture
def client(service):
    return TestClient(create_app(service), base_url="http://localhost")


@pytest.mark.parametrize("word", ["1984", "Her", "It", "2012"])
def test_search_puts_exact_and_then_leading_matches_before_popular_ones(service, client, word):
    titles = {
        "exact": f"{word} (1990)",
        word.lower(): "Found by its id",
        "leading": f"{word} Again (1991)",
        "begun": f"{word}s (1992)",
        "word": f"Meet {word} (1993)",
        "1": f"Ot{word}x (1994)",  # the only one that anybody has had
    }
    service.current.put_items([{"item": k, "title": v} for k, v in reversed(titles.items())])
    query = {"q": word.lower(), "only": list(titles)}
    whole, cut = (client.get("/v1/items", params=query | {"n": n}).json() for n in (6, 5))
    assert listed(whole) == list(titles) and listed(cut) == list(titles)[:5]
    assert cut["more"] and not whole["more"]


def test_the_period_spans_the_lists_and_an_earlier_store_has_no_beginning(service, client):
    def after_a_list():
        client.get("/v1/users/person-1/recommendations")
        return client.get("/v1/results").json()

    one, two = after_a_list(), after_a_list()
    assert one["first"] == one["last"] == two["first"] < two["last"]
    with service.current.members.stores[0].transaction() as connection:
        connection.execute("DROP TABLE beginnings")
        connection.execute("PRAGMA user_version=4")
    assert client.get("/v1/results").json() == two | {"first": None}
    later = after_a_list()
    assert later["first"] is None and later["arms"][0]["lists"] == 3


def test_explanations_take_a_distance_and_follow_the_users_arm(service, client):
    user = next(u for u in service.current.users() if service.arm_of(u) == "popularity")
    path = f"/v1/users/{user}/explanations/1"
    assert client.get(path).json()["ranker"] == "popularity"
    assert client.get(path, params={"distance": "far"}).status_code == 422
    with mock.patch.object(service.current, "explain", return_value={}) as explain:
        client.get(path, params={"distance": "ratings"})
        client.post("/v1/explanations", json={"item": "1", "distance": "ratings"})
    assert [call.kwargs["distance"] for call in explain.call_args_list] == ["ratings"] * 2
