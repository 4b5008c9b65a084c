"""Live data through training, moves of the link, stops and starts."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from fedrec import FedrecError, Recommender
from fedrec.errors import Conflict
from fedrec.retraining.promotion import promote
from fedrec.serving.http.service import Service
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from tests.support import cli, generated_members, holds, listed, member_files, snapshot, train

SHOPS = {name: table[:250] for name, table in list(generated_members().items())[:2]}
ITEMS = sorted(set(SHOPS["north"].item) & set(SHOPS["south"].item))[:3]
USERS = [
    (shop, user) for shop, table in SHOPS.items() for user in (table.user.iloc[0], f"{shop}-new")
]


def trained(out, files, **more):
    return train(out, "sample", client_files=files, clients=2, rounds=1, **more).absolute()


def test_a_change_of_run_brings_no_forgotten_user_back_and_keeps_members_apart():
    files = member_files(Path(), SHOPS)
    first, old = Recommender(trained("first", files)), USERS[0][1]
    first.add([{"user": user, "item": ITEMS[0], "client": shop} for shop, user in USERS])
    unrelated, second = (
        trained("unrelated", files),
        trained("second", files, live_from="first", test_size=0),
    )
    Recommender(unrelated).add([{"user": "north-new", "item": ITEMS[1], "client": "north"}])
    for user in (old, "north-new"):
        first.forget(user)
    Path("link").symlink_to("first")
    service = Service(Path("link"))
    for run in (second, unrelated):
        Path("link").unlink()
        Path("link").symlink_to(run)
        service.refresh()
        assert all("fallback" in service.current.recommend(user) for user in (old, "north-new"))
        assert "fallback" not in service.current.recommend("south-new")
        assert not holds(run / "clients" / "0", "south-") and not holds(
            run / "clients" / "1", "north-"
        )


def test_a_cumulative_export_counts_once_and_an_id_keeps_its_content():
    table = SHOPS["north"]
    served = Recommender(train("run", table[:200], test_size=0, rounds=1))
    assert [served.add(table[:end])["stored"] for end in (230, 250, 250)] == [30, 20, 0]
    again = Recommender(train("again", table, live_from="run", test_size=0, rounds=1))
    assert {each["weight"] for each in again.export(table.user.iloc[-1])["history"]} == {1}
    served.add([event := {"id": "a", "user": "u", "item": ITEMS[0]}])
    with pytest.raises(Conflict):
        served.add([event | {"item": ITEMS[1]}])


def test_held_out_live_events_stay_in_the_history():
    served = Recommender(train("run", SHOPS["north"], rounds=1))
    items = listed(served.recommend("new", n=3))
    served.add([{"user": "new", "item": item} for item in items])
    later = Recommender(train("later", SHOPS["north"], live_from="run", rounds=1))
    assert len(later.export("new")["history"]) == 3 and not set(
        listed(later.recommend("new"))
    ) & set(items)


def test_first_writes_and_forgets_from_many_threads_all_succeed(own_run):
    def work(number):
        served = Recommender(own_run)
        for user in (f"{number}-{n}" for n in range(5)):
            served.add([{"user": user, "item": "1", "rating": 4}])
            if number % 2:
                served.forget(user)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert sum(len(Recommender(own_run).users(f"{number}-")) for number in range(6)) == 15


NORTH, SOUTH = (table.user.iloc[0] for table in SHOPS.values())


def dated(day, *shops, named=False):
    for shop in shops:
        SHOPS[shop].to_csv(f"{shop}-{day}.csv", index=False)
    return ",".join(f"{shop}=" * named + f"{shop}-{day}.csv" for shop in shops)


def members(out, files, **more):
    quick = {"clients": "", "rounds": 1, "test_size": 0}
    return train(out, "sample", client_files=files, **quick | more).absolute()


def offers(served, item, **who):
    return bool(served.recommend(who.pop("user", "visitor"), only=[item], **who)["items"])


def test_the_stock_holds_for_all_when_the_number_of_clients_changes():
    table = SHOPS["north"]
    first = Recommender(train("two", table, clients=2, rounds=1))
    first.put_items([{"item": item, "attributes": {"price": 3}} for item in ITEMS])
    first.put_item(ITEMS[0], available=False, client=1)
    later = Recommender(train("five", table, clients=5, rounds=1, live_from="two"))
    for each in later.recommend_all(where="price<5", allow_seen=True):
        assert set(listed(each)) == set(ITEMS[1:])
    alone = Recommender(shutil.copytree("five/clients/4", "alone"))
    assert set(listed(alone.recommend("visitor", where="price<5"))) == set(ITEMS[1:])


def test_dated_files_are_refused_until_they_are_named_and_then_their_order_is_free():
    first = Recommender(members("first", dated("0101", "north", "south")))
    first.add([{"user": "north-new", "item": ITEMS[0]}], client="north-0101")
    first.put_item(ITEMS[1], available=False, client="north-0101")
    before = snapshot("first")
    with pytest.raises(FedrecError, match="north-0101, south-0101.*south-0102, north-0102.*=FILE"):
        members("second", dated("0102", "south", "north"), live_from="first")
    assert not Path("second").exists() and snapshot("first").keys() == before.keys()
    files = "south-0101=south-0102.csv,north-0101=north-0102.csv"
    later = Recommender(members("second", files, live_from="first"))
    assert later.export("north-new")["client"] == "north-0101"
    assert offers(later, ITEMS[1], client="south-0101")
    assert not offers(later, ITEMS[1], client="north-0101")
    assert not holds("second/clients/0", "north-new")
    with pytest.raises(FedrecError, match="Cannot resume: the run's members"):
        members("second", ",".join(reversed(files.split(","))), live_from="first")


def test_a_prefix_is_the_members_name_so_a_forgotten_user_stays_gone():
    same = {"prefix_users": True}
    Recommender(members("first", dated("0101", *SHOPS, named=True), **same)).forget(
        f"north/{NORTH}"
    )
    later = members("second", dated("0102", *SHOPS, named=True), live_from="first", **same)
    users = Recommender(later).users(n=999)
    assert f"south/{SOUTH}" in users and f"north/{NORTH}" not in users


def test_numbered_clients_live_data_is_not_given_to_named_members():
    numbered = Recommender(train("numbered", SHOPS["north"], rounds=1))
    members("free", dated("0101", *SHOPS), live_from="numbered")
    numbered.forget(NORTH)
    with pytest.raises(FedrecError, match="one owner, and cannot pass to the members"):
        members("refused", dated("0101", *SHOPS), live_from="numbered")


def test_an_absent_members_store_waits_and_the_run_says_so():
    whole = pd.concat([table.assign(shop=shop) for shop, table in SHOPS.items()])
    same = {"client_column": "shop", "clients": "", "rounds": 1, "test_size": 0}
    first = Recommender(train("first", whole, **same))
    first.add([{"user": "south-new", "item": ITEMS[0]}], client="south")
    first.forget(SOUTH)
    second = train("second", whole[whole.shop == "north"], live_from="first", **same)
    assert "Absent: south" in RunFolder(second).record()["notes"][-1]
    assert not holds(second / "clients", "south-")
    with pytest.raises(Conflict, match="not served here"):
        Recommender(second).add([{"user": "south-new", "item": ITEMS[1]}])
    shutil.rmtree("first")
    third = Recommender(train("third", whole, live_from="second", **same))
    assert third.export("south-new")["client"] == "south" and SOUTH not in third.users(n=999)


def test_without_its_live_data_a_run_does_not_serve():
    first = train("first", SHOPS["north"], rounds=1)
    served = Recommender(train("second", SHOPS["north"], rounds=1, live_from=first))
    Path("live-data").rename("elsewhere")
    for attempt in (lambda: served.recommend(NORTH), lambda: Recommender("second")):
        with pytest.raises(FedrecError, match="live data is missing.*delete the link second/live"):
            attempt()
    Path("second/live").unlink()
    assert Recommender("second").recommend(NORTH)["items"]


def test_promote_passes_the_live_data_on_and_judges_on_rows_that_neither_run_has(ratings_file):
    table = pd.read_csv(ratings_file)
    held = table.index % 5 == 0
    first = Recommender(train("first", table, test_size=0, rounds=1))
    promote(Path("first"), Path("link"))
    first.put_item("1", available=False)
    first.forget("person-1")
    train("second", table[~held], test=table[held], rounds=1)
    assert not promote(Path("second"), Path("link"), force=True)["unseen"]
    assert not offers(Recommender("link"), "1") and "person-1" not in Recommender("link").users()
    assert "person-1" not in ClientStore(RunFolder(Path("second/clients/0"))).user_ids()


def test_a_member_whose_rows_all_lie_after_the_split_gets_the_others_lists():
    late = SHOPS["south"].assign(time=SHOPS["south"].time + 10**8)
    files = member_files(Path(), {"north": generated_members()["north"], "south": late})
    run = members("run", files, split_at=str(1_650_000_000), test_size=0.2, repeats="yes")
    served = Recommender(run)
    assert served.recommend(SOUTH)["items"] and served.recommend("new", client="south")["items"]
    assert not cli("fedrec", "report", run).failed and not cli("fedrec", "gains", run).failed


def test_live_data_that_runs_share_stays_where_it_is_when_a_staged_copy_gives_way():
    Recommender(train("first", SHOPS["north"], rounds=1)).put_item(ITEMS[0], available=False)
    train("second", SHOPS["north"], rounds=1, live_from="first")
    shutil.copytree("first", "stage/copy")
    for run in ("stage/copy", "second"):
        promote(Path(run), Path("stage/link"), force=True)
    shutil.rmtree("stage")
    assert not offers(Recommender("second"), ITEMS[0])


def test_promote_refuses_a_link_to_nowhere_and_another_members_folder():
    members("first", dated("0101", "north", "south", named=True))
    members("second", dated("0102", "south", "north", named=True), live_from="first")
    promote(Path("first/clients/0"), Path("north"))
    with pytest.raises(FedrecError, match="folder of north, and .* of south"):
        promote(Path("second/clients/0"), Path("north"), force=True)
    shutil.rmtree("first")
    with pytest.raises(FedrecError, match="which is gone"):
        promote(Path("second/clients/1"), Path("north"), force=True)
