"""Who a user is, that forgetting counts, that the later value holds, and what a night keeps."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

import experiments
from clients import finishing
from experiments.retraining import retrain
from fedrec import FedrecError, Recommender
from fedrec.compute.arrays import Rows
from fedrec.data.histories import Events, Histories
from fedrec.retraining import list_checks
from fedrec.retraining.promotion import promote
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.clients.deployed import noised, write_node_json
from tests.clients.test_own_items import SECRET_ID, shops, trained
from tests.support import (
    cli,
    generated_events,
    generated_frame,
    generated_items,
    holds,
    listed,
    snapshot,
    train,
)

LINK = Path("current")
ORDERS = generated_events(1500, 80, 60)
ITEMS = generated_items(61).assign(price=5, available="yes")


def web(path=LINK):
    return TestClient(create_app(Service(Path(path))), "http://127.0.0.1")


def save(table, name):
    """Dated now by the clock that live changes use: a file system's may lag."""
    table.to_csv(name, index=False)
    os.utime(name, ns=(now := time.time_ns(), now))


def shop(rows=ORDERS, **settings):
    save(rows, "orders.csv")
    save(ITEMS, "items.csv")
    train("first", "orders.csv", **{"items": "items.csv", "clients": 2, "test_size": 0} | settings)
    promote(Path("first"), LINK)
    return Recommender(LINK)


def night(orders=None, items=None, *flags):
    for table, name in ((orders, "orders.csv"), (items, "items.csv")):
        if table is not None:
            save(table, name)
    return cli("fedrec", "retrain", LINK, *flags)


def offered(item, **options):
    return listed(Recommender(LINK).recommend("visitor", only=[item], **options)) == [item]


def everything():
    return listed(Recommender(LINK).recommend("visitor", n=999))


def history(user):
    return {row["item"]: row["weight"] for row in Recommender(LINK).export(user)["history"]}


def two_members(**settings):
    for name, seed in (("north", 0), ("south", 1)):
        save(generated_events(600, 40, 60, seed), f"{name}.csv")
    files = {"client_files": "north.csv,south.csv", "prefix_users": True, "test_size": 0}
    return experiments.train(out="run", **files | settings)


def test_one_batch_cannot_give_a_user_to_two_members():
    served = trained("run", shops(rated=False))
    batch = [{"user": "q", "item": "1", "client": name} for name in ("north", "south")]
    with pytest.raises(FedrecError, match="given to both north and south"):
        served.add(batch)
    assert not served.users("q")


def test_under_prefixes_each_members_user_is_their_own():
    served = two_members()
    served.add(
        [{"user": "q", "item": item, "client": n} for n, item in (("north", 1), ("south", 2))]
    )
    assert [row["item"] for row in served.export("south/q")["history"]] == ["2"]
    assert served.recommend("q", client="north") == served.recommend("north/q")
    with web("run") as service:
        assert service.get("/v1/users/q/recommendations").status_code == 409
        assert "fallback" not in service.get("/v1/users/q/recommendations?client=south").json()
    with pytest.raises(FedrecError, match="with --client .* north, south"):
        served.forget("stranger")


def test_under_prefixes_a_members_own_file_adds_nothing_and_no_twin():
    served, rows = two_members(), len(pd.read_csv("south.csv"))
    assert served.add("south.csv") == {"stored": 0, "duplicates": rows, "unknown_items": 0}
    shutil.copy("south.csv", "today.csv")
    assert "each have or had a user" in cli("fedrec", "add", "run", "today.csv").err
    assert served.add("today.csv", client="south")["stored"] == 0
    served.add([{"user": "person-1", "item": "1", "client": "south"}])
    assert served.forget("south/person-1") and not served.users("person")
    assert "fallback" in served.recommend("person-1", client="south")


def test_forgetting_never_reaches_another_members_user_of_that_id():
    served = two_members()
    served.add([{"user": "q", "item": 1, "client": "south"}])
    with web("run") as service:
        assert service.get("/v1/users/q?client=north").status_code == 404
        assert not service.delete("/v1/users/q?client=north").json()["held"]
        assert service.delete("/v1/users/q").status_code == 409
        assert service.get("/v1/users/q/explanations/2?client=south").status_code == 200
    assert "'south/q' is gone" in cli("fedrec", "forget", "run", "--user=q", "--client=south").out


def test_live_data_does_not_pass_to_a_run_that_spells_its_users_otherwise():
    two_members().forget("north/person-1")
    save(pd.read_csv("south.csv").assign(user=lambda rows: "s-" + rows.user), "south.csv")
    with pytest.raises(FedrecError, match="name their users with --prefix-users"):
        experiments.train(out="next", client_files="north.csv,south.csv", live_from="run")


def test_a_later_file_is_read_as_the_runs_own_was():
    number = ORDERS.user.str.removeprefix("person-").astype(int)
    rows = ORDERS.assign(user=number.astype(float), shop=np.where(number % 2, "north", "south"))
    save(rows := rows.assign(kind="view"), "orders.csv")
    reading = {"numeric_ids": True, "event_column": "kind", "event_weights": "view=0.25"}
    served = experiments.train("orders.csv", out="run", client_column="shop", **reading)
    assert served.add("orders.csv")["stored"] == 0
    save(rows[:2].assign(user=[900.0, 901.0], shop=["south", "north"], item=1), "today.csv")
    served.add("today.csv")
    assert [served.export(user)["client"] for user in (900, "901.0")] == ["south", "north"]
    assert served.export(900)["live_events"][0]["weight"] == 0.25 * rows.get("weight", [1])[0]
    save(rows[:2].assign(user=900.0, shop=["north", "abroad"], item=2), "away.csv")
    assert served.add("away.csv")["stored"] == 2 and served.export(900)["client"] == "south"
    assert served.forget("900.0") and not served.users("900")


def test_without_an_items_file_an_id_of_live_events_alone_is_not_listed():
    typos = [{"user": "person-1", "item": item} for item in ("typo", "exported", "added")]
    assert shop(items="").add(typos)["unknown_items"] == 3
    for _ in range(2):
        assert not night(None, None, "--force").failed
        assert set(everything()).isdisjoint(each["item"] for each in typos)
    assert Recommender(LINK).add(typos)["unknown_items"] == 3
    Recommender(LINK).put_item("added")
    assert offered("added")
    assert not night(
        pd.concat([ORDERS, ORDERS[:1].assign(item="exported")]), None, "--force"
    ).failed
    assert offered("added") and offered("exported") and not offered("typo")


def test_an_id_that_was_sent_to_the_wrong_member_is_not_listed_there():
    tables = shops(rated=False)
    trained("run", tables).add([{"user": tables["south"].user.iloc[0], "item": SECRET_ID}])
    promote(Path("run"), LINK)
    assert not night(None, None, "--force").failed
    assert offered(SECRET_ID, client="north") and not offered(SECRET_ID, client="south")


def test_a_mistyped_sku_stays_unknown_until_it_is_added():
    typo = [{"user": "person-1", "item": "typo"}]
    assert shop().add(typo)["unknown_items"] == 1
    assert not night(None, ITEMS[ITEMS.item != 7], "--force").failed
    served = Recommender(LINK)
    assert served.add([*typo, {"user": "person-1", "item": "7"}])["unknown_items"] == 1
    served.put_item("typo", title="No typo after all")
    assert served.add(typo)["unknown_items"] == 0


def test_forgetting_before_the_first_run_says_that_nothing_was_recorded():
    done = cli("fedrec", "forget", "node-0/current", "--user", "person-1")
    assert done.failed and "nothing was recorded" in done.err


def test_a_file_with_a_rating_off_the_scale_is_refused_by_its_row():
    rows = generated_frame()
    served = Recommender(train("run", rows, rounds=1, lists="off"))
    with pytest.raises(FedrecError, match="9 by user 'new' for item '3' is outside"):
        served.add(rows[:2].assign(user="new", item=[2, 3], rating=[4, 9]))


def test_a_blank_cell_brings_back_no_earlier_value():
    shop().put_item("1", attributes={"price": 2})
    items = ITEMS.assign(price=55, available=["no"] + ["yes"] * 60).astype(str)
    assert not night(None, items).failed
    items.loc[items.index[0], ["price", "available"]] = ""
    for _ in range(2):
        assert not night(None, items, "--force").failed
        now = Recommender(LINK).item("1")
        assert not now["available"] and not now["attributes"]


def test_a_file_from_the_future_does_not_block_live_changes():
    shop()
    ITEMS.assign(price=6).to_csv("items.csv", index=False)
    os.utime("items.csv", (time.time() + 3600,) * 2)
    assert not night().failed
    assert not Recommender(LINK).put_item("1", available=False)["available"]


def test_a_rollback_keeps_the_later_prices_and_stock():
    shop().put_item("1", attributes={"price": 99})
    assert not night(None, ITEMS[ITEMS.item != 7].assign(price=55)).failed
    promote(Path("first"), LINK, force=True)
    assert Recommender(LINK).item("1")["attributes"] == {"price": 55} and not offered("7")
    assert not night(None, ITEMS).failed and offered("7", where="price=5")


def test_a_mistyped_sku_is_not_listed_where_members_have_a_file_each():
    save(ITEMS, "items.csv")
    two_members(items="items.csv").add([{"user": "north/person-1", "item": "typo"}])
    promote(Path("run"), LINK)
    assert not night(None, None, "--force").failed
    assert not offered("typo", client="north") and offered("1", client="north")


def test_another_members_private_item_is_unknown():
    tables = shops(rated=False)
    served, event = trained("run", tables), {"item": SECRET_ID}
    north, south = (tables[name].user.iloc[0] for name in ("north", "south"))
    assert served.add([event | {"user": north}])["unknown_items"] == 0
    assert served.add([event | {"user": south}])["unknown_items"] == 1
    assert served.add(pd.DataFrame([event | {"user": south}]))["unknown_items"] == 1


@pytest.mark.parametrize("members", [{}, {"client_column": "shop", "clients": ""}], ids=str)
def test_a_customer_who_is_only_in_todays_export_can_be_forgotten(members):
    rows = ORDERS.assign(shop=np.where(ORDERS.user.str.len() % 2, "north", "south"))
    shop(rows, **members)
    today = pd.concat([rows, rows[rows.user == "person-1"].assign(user="just came")])
    done = cli("fedrec", "forget", LINK, "--user", "just came")
    assert not done.failed and "Nothing was held" in done.out
    assert not night(today).failed and LINK.resolve().name != "first"
    assert not holds(LINK, "just came")


def killed_at(monkeypatch, target, run):
    """As under SIGKILL, nothing is cleared up."""

    def die(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(target, die)
        patch.setattr("fedrec.store.link.Link.discard", lambda *_: False)
        run()


def test_forgetting_reaches_a_night_that_was_killed_as_it_stored_its_rows(monkeypatch):
    shop()
    killed_at(monkeypatch, "clients.joining.write_assortment", lambda: retrain(LINK, force=True))
    [half] = Path().glob("current-*")
    user = np.load(next(half.glob("clients/*/ratings.npz")))["users"][-1]
    assert Recommender(LINK).forget(user)
    assert all(user not in np.load(f)["users"] for f in half.glob("clients/*/ratings.npz"))


def test_forgetting_reaches_a_nodes_run_that_was_killed_as_it_joined(node_files, monkeypatch):
    noised("first", lists="off")
    killed_at(monkeypatch, "clients.joining.write_assortment", lambda: noised("half", lists="off"))
    assert holds("node-0/runs/half/", "person-150")
    assert Recommender("node-0/current").forget("person-150")
    assert not holds("node-0", "person-150")
    noised("half", lists="off", resume=True)
    assert "fallback" in Recommender("node-0/runs/half").recommend("person-150")


def test_only_what_is_dated_after_a_forgetting_counts():
    served, user = shop(), "person-7"
    old = [{"id": "a", "user": user, "item": "1"}, {"user": user, "item": "2", "time": 1.7e9}]
    assert served.add(old)["stored"] == 2
    served.forget(user)
    assert served.add(old) == {"stored": 0, "duplicates": 2, "unknown_items": 0}
    assert served.add("orders.csv")["stored"] == 0 and "fallback" in served.recommend(user)
    served.add([{"user": user, "item": "3"}])
    again = pd.DataFrame({"user": [user], "item": "4", "time": int(time.time()) + 5})
    assert not night(pd.concat([ORDERS, again])).failed
    assert history(user) == {"3": 1, "4": 1}


@pytest.mark.parametrize("marked", [True, False])
def test_a_backup_is_restored_as_a_copy(marked):
    shop()
    assert not cli("fedrec", "backup", LINK, "vault/monday").failed
    if not marked:  # as an earlier release made it
        Path("vault/monday/.backup").unlink()
    assert not night(None, None, "--force").failed
    Recommender(LINK).add([{"user": "later", "item": "1"}])
    before = snapshot("vault")
    assert not cli("fedrec", "promote", "vault/monday", LINK, "--force").failed
    assert not night(None, None, "--force").failed and history("later")
    assert snapshot("vault") == before and os.listdir("vault") == ["monday"]
    Recommender(LINK).forget("person-71")
    assert not any(holds(run, "person-71") for run in Path().glob("[cf]*[!v]"))


def test_of_a_live_change_and_the_items_file_the_later_holds():
    served = shop()
    served.put_item("1", attributes={"price": 2}, title="Bargain")
    served.put_item("2", available=False)
    assert not night(None, None, "--force").failed
    assert offered("1", where="price<3") and not offered("2")
    assert not night(None, ITEMS.assign(price=55, available=["no"] + ["yes"] * 60)).failed
    now = Recommender(LINK).item("1")
    assert (now["attributes"], now["title"]) == ({"price": 55}, ITEMS.title[0])
    assert offered("2") and not offered("1") and not now["available"]
    assert not Recommender(LINK).put_item("1", attributes={"price": 1})["available"]
    assert not offered("1")
    Recommender(LINK).put_item("1", available=True)
    assert offered("1", where="price<3")


@pytest.mark.parametrize("flag", ["items", "client_items"])
def test_a_product_that_leaves_the_items_file_keeps_its_title_and_is_not_listed(flag):
    served = shop(clients=1, **{"items": ""} | {flag: "items.csv"})
    for item in ("7", "61"):  # nobody has bought the second
        served.put_item(item, attributes={"price": 1})
    for _ in range(2):
        assert not night(None, ITEMS[~ITEMS.item.isin([7, 61])], "--force").failed
        assert Recommender(LINK).item("7")["title"] == ITEMS.title[6]
        assert {"7", "61"}.isdisjoint(everything()) and "8" in everything()
    assert not night(None, ITEMS).failed and "7" in everything()


def test_a_mistyped_sku_is_not_listed_until_it_is_added():
    shop().add([{"user": "person-1", "item": "typo"}, {"user": "person-1", "item": "real"}])
    Recommender(LINK).put_item("real", title="A real thing")
    for _ in range(2):
        assert not night(None, None, "--force").failed
        assert "typo" not in everything() and "real" in everything()
    Recommender(LINK).put_item("typo", title="Meant after all")
    assert "typo" in everything()


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (ITEMS[:12], "still in it"),
        (ITEMS.drop(columns="title"), "a title"),
        (ITEMS.drop(columns="price"), "column 'price'"),
        (ITEMS.drop(columns="available"), "column 'available'"),
    ],
)
def test_an_items_file_that_is_cut_off_or_loses_its_titles_refuses_the_night(items, words):
    shop()
    done = night(None, items)
    assert done.failed and words in done.out and LINK.resolve().name == "first"


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.sampled_from([1, 2, -1, -3]))))
def test_a_return_cancels_only_what_came_before_it(rows):
    rows, expected = sorted(rows), {}
    for _, item, weight in sorted(rows, key=lambda row: (row[0], -row[2])):
        expected[item] = max(expected.get(item, 0) + weight, 0)
    times, items, weights = np.array(rows, float).reshape(-1, 3).T
    found = Histories.of(Events(Rows.single(items.astype(np.int32), weights), times), None).rows
    assert dict(zip(found.items, found.values, strict=True)) == {
        item: weight for item, weight in expected.items() if weight
    }


def test_an_event_years_after_the_export_leaves_the_history_its_weight():
    served = shop(repeats="yes")
    served.add([{"user": "person-1", "item": "60", "time": 1.79e9}])
    found = served._known_user("person-1")[0]
    signals = found.member.rankers.signals
    for weights in (
        signals["graph"].view("by date", found.history),
        signals["reordered"].view("lately", found.history),
    ):
        assert weights.max() == pytest.approx(1) and np.sort(weights)[-2] > 1e-3


@pytest.mark.parametrize("files", [False, True])
def test_one_mistyped_rating_leaves_the_scale_and_is_named(files):
    rows = generated_frame(900, 60, 60)
    save(rows, "orders.csv")
    data = {"dataset": "sample", "client_files": "orders.csv", "clients": 1} if files else {}
    train("first", **{"dataset": "orders.csv"} | data, rounds=2, factors=4, test_size=0)
    promote(Path("first"), LINK)
    scale, typo = Recommender(LINK).describe()["scale"], rows.iloc[5]
    done = night(rows.assign(rating=rows.rating.where(rows.index != 5, 9)))
    assert not done.failed and f"9 by user {typo.user!r} for item {typo['item']!r}" in done.err
    assert Recommender(LINK).describe()["scale"] == scale
    done = night(rows.assign(rating=2 * rows.rating))
    assert done.failed and "--scale and --live-from" in done.err


def test_a_first_runs_scale_does_not_follow_a_stray_rating():
    rows = generated_frame()
    run = train(
        "run", rows.assign(rating=rows.rating.where(rows.index > 0, 55)), rounds=1, lists="off"
    )
    assert Recommender(run).describe()["scale"][1] == 5


def test_a_run_whose_scale_empties_lists_or_leaves_nobody_to_measure_is_refused():
    rows = generated_frame()
    for name, scale in (("first", "0.5,5"), ("wide", "0.5,9")):
        train(name, rows, rounds=2, factors=4, test_size=0, scale=scale)
    promote(Path("first"), LINK)
    assert "far shorter lists" in promote(Path("wide"), LINK)["verdict"]
    wanted = pd.DataFrame({"user": range(100)})
    assert "Only 1 user" in list_checks._fewer({}, {}, 1, wanted)
    assert list_checks._fewer({}, {}, 90, wanted) is None


def test_rows_that_the_served_run_was_trained_on_are_not_unseen():
    rows = generated_events()
    train("first", rows, test_size=0, split="random")
    train("second", rows, test_size=0.2, split="random")
    runs = Recommender("second"), Recommender("first")
    assert not list_checks.compared(*runs).unseen
    assert list_checks.compared(runs[0], runs[0]).unseen


def test_nobody_is_their_own_neighbour(events_run):
    served = Recommender(events_run)
    for user in served.users(n=200):
        found = [each["user"] for each in served.explain(user, neighbors=200)["neighbors"]]
        assert user not in found and len(found) == len(set(found)) > 50


def test_a_resumed_run_has_the_lists_of_an_unbroken_one(monkeypatch):
    weighed, weigh = [], finishing.own_weights
    monkeypatch.setattr(finishing, "own_weights", lambda *a: weighed.append(1) or weigh(*a))
    rows = generated_frame()
    for name, rounds in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        save(rows, "ratings.csv")
        train(name, "ratings.csv", rounds=rounds, factors=4)
    assert len(weighed) == 9
    assert list(Recommender("whole").recommend_all()) == list(
        Recommender("resumed").recommend_all()
    )


def test_with_own_ids_and_rare_items_explain_gives_the_lists_score():
    tables = shops()
    served = trained("run", tables, min_users=30)
    for rows in tables.values():
        for entry in served.recommend(user := rows.user.iloc[0], n=200)["items"]:
            score = served.explain(user, entry["item"])["ranking"]["score"]
            assert score == pytest.approx(entry["score"], rel=1e-3, abs=1e-5)


def test_gains_names_why_one_user_on_each_client_has_none(ratings_file):
    run = train("run", ratings_file, clients="users", rounds=1)
    assert "one user on each client" in cli("fedrec", "gains", run).err


def test_a_shops_page_needs_one_call_and_can_send_a_view():
    kinds = {"event_column": "kind", "event_weights": "view=0.25,buy=2"}
    shop(ORDERS.assign(kind=np.resize(["view", "buy"], len(ORDERS))), **kinds)
    with web() as service:
        answers = [
            service.get("/v1/users/person-1/recommendations"),
            service.get("/v1/items/1/similar"),
            service.post("/v1/baskets", json={"items": ["1"]}),
            service.post("/v1/recommendations", json={"events": [{"item": 1, "type": "buy"}]}),
        ]
        assert all(each.json()["items"][0]["attributes"] == {"price": 5} for each in answers)
        changed = service.put("/v1/items/1", json={"attributes": {"price": 7}}).json()
        assert service.get("/v1/items/1").json() == changed
        assert service.get("/v1/items/none").status_code == 404
        event = {"user": "new", "item": "1"}
        assert service.post("/v1/events", json=[event | {"type": "view"}]).status_code == 200
        refused = service.post("/v1/events", json=[event | {"type": "like"}])
        assert refused.status_code == 422 and "view, buy" in refused.text
    assert history("new") == {"1": 0.25}


def test_a_node_weighs_a_view_by_its_own_settings(node_files):
    kinds = {"event_column": "kind", "event_weights": "view=0.25,buy=2"}
    for n in range(3):
        save(generated_events(seed=n).assign(kind="buy"), f"{n}.csv")
    noised("first", kinds, kinds)
    write_node_json(0, **kinds)
    assert not cli("fedrec", "retrain", "node-0/current").failed
    (served := Recommender("node-0/current")).add([{"user": "new", "item": "1", "type": "view"}])
    assert served.export("new")["history"][0]["weight"] == 0.25
