"""A what-if that changes nothing gives the stored list."""

import shutil

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.support import generated_orders, listed, train


@pytest.fixture
def invoices_run():
    """Quantities, returns, two baskets at one moment, and held-out rows."""
    orders = generated_orders(60)
    orders = orders.assign(
        quantity=[(1, 6, 2, 12, -1, 1, 3)[n % 7] for n in range(len(orders))],
        basket=orders.time * 2 + orders["item"].astype(int) // 31,
    )
    return train("trained", orders, repeats="yes", split="last")


@pytest.mark.parametrize("name", ["titled_run", "shop_run", "invoices_run"])
def test_an_unchanged_history_gives_the_stored_list(name, request):
    service = Service(shutil.copytree(request.getfixturevalue(name), "run"))
    served, client = service.current, TestClient(create_app(service), base_url="http://localhost")
    run, kind = served.describe(), "rating" if served.describe()["scale"] else "weight"
    served.put_item("added", title="Comet Meadow")
    assert served.export("person-1")["held_out"]
    live_event = st.fixed_dictionaries(
        {
            "item": st.sampled_from(["1", "2", "17", "added", "unknown"]),
            kind: st.sampled_from([1, 3.3, 5] if run["scale"] else [1, 0.3, 6, -1]),
            "time": st.sampled_from([None, 1_600_000_000, 1_610_000_000.25]),
        }
    )

    @given(
        st.sampled_from(served.users(n=40)),
        st.lists(live_event, max_size=3),
        st.sampled_from(run["rankers"]),
        st.sampled_from([None, "yes", "no", "only"]),
    )
    def check(user, live, ranker, repeats):
        served.add([each | {"user": user} for each in live])
        rows = client.get(f"/v1/users/{user}").json()["rows"]
        events = [{"item": r["item"], kind: r[kind], "time": r["time"] or 0} for r in rows]
        options = {"ranker": ranker, "repeats": repeats, "n": 30}
        stored = served.recommend(user, **options)
        body = {"events": events, "as_user": user, **options}
        again = client.post("/v1/recommendations", json=body).raise_for_status().json()
        assert listed(again) == listed(stored)
        for one, other in zip(again["items"], stored["items"], strict=True):
            assert one["score"] == pytest.approx(other["score"], rel=1e-5, abs=1e-6)
            assert one["reason"] == other["reason"]

    check()
