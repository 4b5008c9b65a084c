"""Live data through training, moves of the link, stops and starts."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from fedrec import Recommender
from fedrec.errors import Conflict, NotFound
from fedrec.serving.http.service import Service
from tests.support import generated_members, holds, listed, member_files, train

SHOPS = {name: table[:250] for name, table in list(generated_members().items())[:2]}
ITEMS = sorted(set(SHOPS["north"].item) & set(SHOPS["south"].item))[:3]
USERS = [
    (shop, user) for shop, table in SHOPS.items() for user in (table.user.iloc[0], f"{shop}-new")
]


def trained(out, files, **more):
    return train(out, "sample", client_files=files, clients=2, rounds=1, **more).absolute()


def test_the_service_agrees_with_a_plain_dictionary():
    files = member_files(Path.cwd(), SHOPS)
    first = trained("first", files, test_size=0)

    class Shop(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.home = Path(tempfile.mkdtemp(dir=".")).absolute()
            self.runs, self.link = [shutil.copytree(first, self.home / "0")], self.home / "current"
            self.link.symlink_to(self.runs[0])
            self.service, self.stock, self.clock = Service(self.link), {}, 1_700_000_000
            self.events = {
                user: SHOPS[shop].item[SHOPS[shop].user == user].tolist() for shop, user in USERS
            }

        @property
        def served(self):
            return self.service.current if self.service else Recommender(self.link)

        @rule(who=st.sampled_from(USERS), item=st.sampled_from(ITEMS))
        def event(self, who, item):
            self.clock += 100
            self.served.add([{"user": who[1], "item": item, "client": who[0], "time": self.clock}])
            self.events[who[1]].append(item)

        @rule(
            shop=st.sampled_from(list(SHOPS)), item=st.sampled_from(ITEMS), available=st.booleans()
        )
        def change_item(self, shop, item, available):
            self.served.put_item(item, available=available, client=shop)
            self.stock[shop, item] = available

        @rule(who=st.sampled_from(USERS))
        def forget(self, who):
            if self.events[who[1]]:
                self.served.forget(who[1])
                self.events[who[1]] = []

        @precondition(lambda self: len(self.runs) < 3)
        @rule()
        def train_anew(self):
            self.runs.append(
                trained(self.home / str(len(self.runs)), files, live_from=self.link, test_size=0)
            )

        @precondition(lambda self: len(self.runs) > 1)
        @rule(place=st.integers(-2, 0))
        def move_link(self, place):
            self.link.unlink()
            self.link.symlink_to(self.runs[place])
            if self.service:
                self.service.refresh()

        @rule()
        def stop_or_start(self):
            self.service = None if self.service else Service(self.link)

        @invariant()
        def agrees(self):
            served = self.served
            for user, items in self.events.items():
                try:
                    history = served.export(user)["history"]
                except NotFound:
                    history = []
                assert {each["item"]: each["weight"] for each in history} == {
                    i: items.count(i) for i in items
                }
            for (shop, item), available in self.stock.items():
                assert (
                    bool(served.recommend("visitor", client=shop, only=[item])["items"])
                    == available
                )

    run_state_machine_as_test(
        Shop, settings=settings(max_examples=10, stateful_step_count=25, phases=[Phase.generate])
    )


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
