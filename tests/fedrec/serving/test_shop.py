"""Rules, results and promotion."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from fedrec import FedrecError, Recommender
from fedrec.serving import arms
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.support import cli, generated_orders, listed, train

HOSTILE = ["a=b", "x'); DROP TABLE items;--", "__class__", "<b>{0}</b>", "1:2"]


@pytest.fixture
def served(titled_run):
    served = Recommender(shutil.copytree(titled_run, "run"))
    served.put_items(
        [
            {
                "item": str(n),
                "title": "Comet Meadow",
                "genres": ["Drama"],
                "attributes": {"price": n % 40 + 0.5, "brand": f"B{n % 4}"},
            }
            for n in range(200, 212)
        ]
        + [{"item": str(n), "available": False} for n in range(5, 212, 5) if not 160 < n < 200]
    )
    return served


def test_rules_and_stock_hold_for_every_ranker_and_pages_join(served):
    @given(
        st.sampled_from(served.describe()["rankers"]),
        st.integers(1, 99),
        st.integers(2, 45),
        st.integers(1, 9),
        st.floats(1, 9),
    )
    def check(ranker, user, price, most, factor):
        def items(**rules):
            return [
                int(item)
                for item in listed(
                    served.recommend(
                        f"person-{user}", ranker=ranker, where=f"price<{price}", **rules
                    )
                )
            ]

        rules = {"at_most": f"brand:{most}", "boost": f"brand=B1:{factor}"}
        whole, plain, boosted = (
            items(n=21, **rules),
            items(n=200),
            items(n=200, boost=rules["boost"]),
        )
        assert all(item % 40 + 0.5 < price and item % 5 for item in whole + plain)
        assert max(Counter(item % 4 for item in whole).values(), default=0) <= most
        assert whole == [
            item for offset in (0, 7, 14) for item in items(n=7, offset=offset, **rules)
        ]
        assert all(
            boosted.index(item) <= place for place, item in enumerate(plain) if item % 4 == 1
        )

    check()
    assert {"201", "202"} <= set(listed(served.recommend("person-1", n=200, where="price<3")))


def test_hostile_attributes_stay_text(served):
    for text in HOSTILE:
        assert served.put_item("7", attributes={text: text})["attributes"][text] == text
        assert listed(served.recommend("nobody", where=f"{text}={text}")) == ["7"]
    with pytest.raises(FedrecError, match="attributes are .*price"):
        served.recommend("person-1", where="colour=red")


@pytest.mark.parametrize("path", ["/v1/users/person-1/recommendations", "/v1/items/3/similar"])
def test_each_parameter_has_its_effect_over_get(served, path):
    client = TestClient(create_app(Service(Path("run"))), base_url="http://localhost")

    def items(query):
        return listed(client.get(f"{path}?{query}").raise_for_status().json())

    usual = items("n=10")
    assert items("n=3") == usual[:3] and items(f"n=9&exclude={usual[0]}") == usual[1:]
    assert items(f"only={usual[4]}&only={usual[2]}") == [usual[2], usual[4]]
    assert all(int(item) % 3 == 1 for item in items("genre=Comedy"))
    assert all(
        int(item) % 4 == 2 and int(item) % 40 > 9 for item in items("where=brand=B2&where=price>10")
    )
    assert len(items("at_most=brand:1")) == 4
    boosted = client.get(f"{path}?boost=brand=B3:99").json()["items"][0]
    assert int(boosted["item"]) % 4 == 3 and "boosted" in boosted.get("reason", "boosted")
    assert client.get(f"{path}?exclude=1,2").json()["unknown_items"] == ["1,2"]
    assert client.get(f"{path}?client=none").status_code == 404
    if "users" in path:
        assert items("offset=2&n=3") == usual[2:5] and items("ranker=popularity") != usual
        had = {each["item"] for each in served.export("person-1")["history"]}
        assert set(items("repeats=only")) <= had and had & set(items("allow_seen=true&n=200"))
        assert (
            listed(
                client.post(
                    path, json={"exclude": [usual[0], *map(str, range(1000, 10_999))], "n": 9}
                ).json()
            )
            == usual[1:]
        )


def test_a_bad_batch_of_items_stores_none(served):
    client = TestClient(create_app(Service(Path("run"))), base_url="http://localhost")
    batch = [{"item": "fresh", "title": "Amélie 1984"}, {"item": "other", "attributes": {"": "x"}}]
    assert (
        client.post("/v1/items", json=batch).status_code == 422
        and not served.search("amelie")["items"]
    )
    client.post("/v1/items", json=batch[:1]).raise_for_status()
    assert listed(served.search("amelie")) == ["fresh"] and "fresh" in listed(served.search("1984"))


def test_clicks_are_counted_by_arm_and_forgotten_with_their_user(served):
    with TestClient(
        create_app(Service(Path("run"), arms.Arms("blend=50,alone=50"))),
        base_url="http://localhost",
    ) as client:
        lists = {
            n: [client.get(f"/v1/users/person-{n}/recommendations").json() for _ in range(2)]
            for n in range(1, 21)
        }
        assert all(one["arm"] == one["ranker"] == other["arm"] for one, other in lists.values())
        event = {"user": "person-1", "item": "1", "rating": 5, "list_id": lists[1][0]["list_id"]}
        client.post("/v1/events", json=[event, event | {"item": "2"}]).raise_for_status()
    found = json.loads(cli("fedrec", "results", "run", "--json").out)["arms"]
    assert {each["arm"]: each["clicks"] for each in found} == {
        "alone": 0,
        "blend": 0,
        lists[1][0]["arm"]: 1,
    }
    served.forget("person-1")
    assert [sum(each[key] for each in served.results()["arms"]) for key in ("lists", "clicks")] == [
        38,
        0,
    ]


def claims_a_difference(rates, seed):
    """Users differ in how often they come and in how much they click."""
    random, lists, clicks = np.random.default_rng(seed), Counter(), Counter()
    for arm, rate in zip("ab", rates, strict=True):
        shown = random.integers(1, 12, 300)
        for user, taken in enumerate(random.binomial(shown, rate * random.uniform(0, 2, 300))):
            lists[f"{arm}{user}", arm], clicks[f"{arm}{user}", arm] = shown[user], taken
    return arms.compared(lists, clicks)[1][0]["interval"][0] > 0


def test_results_find_a_real_difference_and_seldom_a_false_one():
    assert np.mean([claims_a_difference((0.2, 0.3), seed) for seed in range(50)]) > 0.95
    assert 0.02 < np.mean([claims_a_difference((0.2, 0.2), seed) for seed in range(400)]) < 0.08


def test_promote_refuses_shuffled_items_and_accepts_a_sound_run(ratings_file):
    table = pd.read_csv(ratings_file)
    table.assign(
        item=table.item.map(dict(enumerate(np.random.default_rng(0).permutation(160) + 1, 1)))
    ).to_csv("shuffled.csv", index=False)
    held = table.index % 5 == 0
    for name, data in (("first", table), ("sound", table), ("bad", pd.read_csv("shuffled.csv"))):
        train(name, data[~held], test=table[held], rounds=3 + (name == "sound"))
    train("whole", table, test_size=0, rounds=1)

    def promote(*words):
        return json.loads(
            cli("fedrec", "promote", words[0], "link", "--json", *words[1:]).out
        ), Path("link").resolve().name

    assert promote("first")[1] == "first"
    result, behind = promote("bad")
    assert behind == "first" and result["new"] < result["current"] / 1.5
    assert promote("sound")[1] == "sound" and promote("whole")[1] == "whole"
    assert promote("bad", "--force")[1] == "bad"


def test_reorders_and_baskets(shop_run):
    served = Recommender(shop_run)
    found = served.evaluate()
    assert found["rankers"]["blend"]["ndcg"] > 0.95 * found["rankers"]["frequency"]["ndcg"] > 0.3
    assert found["new"]["blend"]["users"] and found["repeats"]["blend"]["users"]
    assert found["baskets"]["basket"]["hit_rate"] > found["baskets"]["similar"]["hit_rate"]
    assert [listed(served.basket([str(item)]))[0] for item in (1, 8, 33)] == ["2", "7", "34"]


def test_a_fee_is_named_and_so_are_repeats_that_were_left_out():
    orders = generated_orders(60)
    pd.concat([orders, orders.drop_duplicates(["user", "time"]).assign(item="POSTAGE")]).to_csv(
        "o.csv", index=False
    )
    done = cli("experiment", "--dataset", "o.csv", "--out", "run", "--rounds", 1)
    assert "POSTAGE" in done.out and "--repeats" in done.out
    assert "POSTAGE" not in listed(Recommender("run").basket(["1"], n=99))
    cli("fedrec", "item", "run", "--item", "POSTAGE", "--available")
    later = Recommender(train("next", "o.csv", live_from="run", rounds=1))
    assert "POSTAGE" in listed(later.basket(["1"], n=99))
