"""Live data against a plain dictionary, while members, runs and services come and go."""

import contextlib
import os
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd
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

from fedrec import FedrecError, Recommender
from fedrec.errors import NotFound
from fedrec.retraining.promotion import promote
from fedrec.serving.http.service import Service
from fedrec.store.backup import back_up
from tests.support import holds, train

SHOPS, ITEMS = ("north", "south", "west"), ("a", "b", "c")
ROWS = pd.DataFrame(
    [(f"{s}-user-{n}!", item, s) for s in SHOPS for n in range(6) for item in ("z", ITEMS[n % 3])],
    columns=["user", "item", "shop"],
)
WHO = st.sampled_from(["user-0!", "user-1!", "new!"])
PLACE = st.integers(0, 5)


class Shops(RuleBasedStateMachine):
    kind = seen = None

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(dir=".")).absolute()
        self.link, self.runs, self.copies, self.count = self.home / "current", {}, [], 0
        self.history = {u: Counter(rows.item) for u, rows in ROWS.groupby("user")}
        self.stock, self.forgotten, self.known = {}, set(), {"north", "south"}
        self.sent, self.prices, self.file, self.file_prices = [], {}, (0, 0), {}
        self._write_items_file(1)
        self.link.symlink_to(self._train(["north", "south"], 2))
        self.service = Service(self.link)

    def _write_items_file(self, price):
        file = self.home / "items.csv"
        pd.DataFrame({"item": [*ITEMS, "z"], "price": price}).to_csv(file, index=False)
        os.utime(file, ns=(now := time.time_ns(), now))
        self.file = now, price

    def _train(self, shops, clients, names=None, **more):
        self.count += 1
        out, names = self.home / str(self.count), names or shops
        shops = shops if self.kind != "numbered" else SHOPS
        data, given = ROWS[ROWS.shop.isin(shops)], {"clients": clients}
        if self.kind == "column":
            data = data.assign(shop=data.shop.map(dict(zip(shops, names, strict=True))))
            given = {"client_column": "shop", "clients": ""}
        elif self.kind in ("files", "prefixed"):
            for shop in shops:
                own = data[data.shop == shop].iloc[:, :2]
                own = own.assign(user=[self._as_given(user) for user in own.user])
                own.to_csv(f"{shop}-{self.count}.csv", index=False)
            files = (f"{n}={s}-{self.count}.csv" for n, s in zip(names, shops, strict=True))
            data, given = "sample", {"client_files": ",".join(files), "clients": ""}
            given["prefix_users"] = self.kind == "prefixed"
        else:
            data = data.iloc[:, :2]
        train(out, data, rounds=1, test_size=0, items=self.home / "items.csv", **given, **more)
        self.runs[out], self.file_prices[out] = list(shops), self.file
        return out

    def _as_given(self, user):
        """Under prefixes, all members use the same ids."""
        return user.partition("-")[2] if self.kind == "prefixed" else user

    def _as_known(self, user):
        return user.replace("-", "/", 1) if self.kind == "prefixed" else user

    @property
    def served(self):
        return self.service.current if self.service else Recommender(self.link)

    @property
    def shops(self):
        return self.runs[self.link.resolve()]

    def _shop(self, place):
        shop = self.shops[place % len(self.shops)]
        return shop, None if self.kind == "numbered" else shop

    def _serve(self, run):
        promote(run, self.link, force=True)
        if self.service:
            self.service.refresh()

    @rule(place=PLACE, who=WHO, item=st.sampled_from(ITEMS))
    def event(self, place, who, item):
        shop, client = self._shop(place)
        event = {"user": self._as_given(f"{shop}-{who}"), "item": item, "id": f"e{len(self.sent)}"}
        assert self.served.add([event], client=client)["stored"] == 1
        self.sent.append((shop, client, event))
        self.history.setdefault(f"{shop}-{who}", Counter())[item] += 1
        self.forgotten.discard(f"{shop}-{who}")

    @precondition(lambda self: self.sent)
    @rule(place=PLACE)
    def send_an_event_again(self, place):
        shop, client, event = self.sent[place % len(self.sent)]
        if shop in self.shops:
            assert self.served.add([event], client=client)["stored"] == 0
            self.seen["resent"] += 1

    @rule(price=st.integers(2, 9))
    def change_the_items_file(self, price):
        self._write_items_file(price)

    @rule(place=PLACE, price=st.integers(10, 19))
    def change_a_price(self, place, price):
        client = self._shop(place)[1]
        self.served.put_item("a", attributes={"price": price}, client=client)
        self.prices[client] = time.time_ns(), price

    @precondition(lambda self: self.count < 5)
    @rule()
    def kill_a_night(self):
        def die(*_):
            raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr("clients.joining.write_assortment", die)
            self._train(self.shops, 2, live_from=self.link)
        self.seen["killed"] += 1

    @rule(place=PLACE, item=st.sampled_from(ITEMS), available=st.booleans())
    def change_item(self, place, item, available):
        shop, client = self._shop(place)
        self.served.put_item(item, available=available, client=client)
        self.served.put_item(f"{shop}-brand", title=f"{shop}-title", client=client)
        self.stock[client, item] = available

    @rule(place=PLACE, who=WHO)
    def forget(self, place, who):
        user = f"{self._shop(place)[0]}-{who}"
        assert self.served.forget(self._as_known(user)) == bool(self.history.get(user))
        self.history[user] = Counter()
        self.forgotten.add(user)

    @precondition(lambda self: "west" not in self.known and self.kind != "numbered")
    @rule()
    def forget_a_user_of_an_export_that_was_never_read(self):
        if self.kind != "prefixed":  # there a user of no member cannot be named
            self.served.forget("west-user-2!")
            self.history["west-user-2!"] = Counter()
            self.forgotten.add("west-user-2!")

    @precondition(lambda self: self.count < 5)
    @rule(order=st.permutations(SHOPS), size=st.integers(1, 3), rename=st.booleans())
    def next_night(self, order, size, rename):
        shops, before = list(order[:size]), set(self.shops)
        rename = rename and shops[0] in before and size == 1
        names = ["renamed", *shops[1:]] if rename else shops
        ambiguous = before - set(names) and set(names) - self.known
        if ambiguous and self.kind != "numbered":
            with pytest.raises(FedrecError, match="does not guess"):
                self._train(shops, size, names, live_from=self.link)
            assert not (self.home / str(self.count)).exists()
            self.seen["refused"] += 1
            return
        self._serve(self._train(shops, size + 1, live_from=self.link))
        self.known |= set(shops)
        self.seen["nights"] += 1

    @precondition(lambda self: len(self.runs) > 1)
    @rule(place=PLACE)
    def move_the_link_by_hand(self, place):
        self.link.unlink()
        self.link.symlink_to(list(self.runs)[place % len(self.runs)])
        if self.service:
            self.service.refresh()

    @precondition(lambda self: len(self.runs) > 1)
    @rule()
    def delete_an_old_run(self):
        old = next(run for run in self.runs if run != self.link.resolve())
        shutil.rmtree(old)
        del self.runs[old]

    @precondition(lambda self: not self.copies)
    @rule()
    def back_up(self):
        copy = Path(tempfile.mkdtemp(dir=".")).absolute() / "copy"
        back_up(self.link, copy)
        self.copies.append((copy, self.shops, self.file_prices[self.link.resolve()]))

    @precondition(lambda self: self.copies)
    @rule()
    def restore_the_copy(self):
        copy, shops, prices = self.copies.pop()
        self._serve(copy)
        self.runs[self.link.resolve()], self.file_prices[self.link.resolve()] = shops, prices
        self.seen["restored"] += 1

    @rule()
    def stop_or_start(self):
        self.service = None if self.service else Service(self.link)

    @invariant()
    def agrees(self):
        served = self.served
        for user, items in self.history.items():
            try:
                history = served.export(self._as_known(user))["history"]
            except NotFound:
                history = []
            expected = items if user.split("-")[0] in self.shops else {}
            assert {each["item"]: each["weight"] for each in history} == expected, user
        for client in [None] if self.kind == "numbered" else self.shops:
            values = self.file_prices[self.link.resolve()], self.prices.get(client, (0, 0))
            assert served.item("a", client=client)["attributes"]["price"] == max(values)[1]
            for item in ITEMS:
                offered = served.recommend("visitor", client=client, only=[item])["items"]
                assert bool(offered) == self.stock.get((client, item), True)

    @invariant()
    def no_file_holds_what_it_should_not(self):
        assert not holds(self.home, *map(self._as_known, self.forgotten))
        for run in self.runs if self.kind != "numbered" else ():
            for member in Recommender(run).members:
                others = (s for s in SHOPS if s != member.name)
                marks = [
                    f"{s}{w}"
                    for s in others
                    for w in ("-user", "/user", "-new", "-brand", "-title")
                ]
                assert not holds(member.store.path, *marks)


@pytest.mark.slow(30)
@pytest.mark.parametrize("kind", ["files", "prefixed", "column", "numbered"])
def test_live_data_agrees_with_a_plain_dictionary(kind, monkeypatch):
    monkeypatch.setattr(Shops, "kind", kind)
    monkeypatch.setattr(Shops, "seen", seen := Counter())
    few = settings(max_examples=6, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Shops, settings=few)
    assert all(seen[each] for each in ("nights", "restored", "resent", "killed")), seen
