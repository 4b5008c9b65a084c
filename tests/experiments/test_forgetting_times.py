"""Which rows of a forgotten user count, however they are dated."""

import time

import pandas as pd
import pytest

from fedrec import Recommender
from fedrec.store.events import Event
from fedrec.store.live import put_events
from tests.experiments.test_daily_loop import LINK, ORDERS, history, night, shop

LOCAL, ZONED = "%F %T", "%FT%T%z"


def test_a_row_that_is_dated_ahead_or_not_at_all_does_not_undo_a_forgetting():
    soon = ORDERS[:2].assign(user="early", time=[int(time.time()) + n for n in (3600, 7200)])
    served = shop(pd.concat([ORDERS, soon[:1]]))
    served.add(soon)
    served.forget("early")
    assert served.add(soon)["stored"] == served.add(soon.drop(columns="time"))["stored"] == 0
    assert not night(pd.concat([ORDERS, soon]), None, "--force").failed
    assert not Recommender(LINK).users("early")


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def in_words(seconds, form):
    return pd.to_datetime(seconds, unit="s", utc=True).dt.tz_convert("Asia/Tokyo").dt.strftime(form)


@pytest.mark.parametrize("form", ["%F %T", "%Y%m%d%H%M%S", "%FT%T%z", "epoch"])
def test_in_the_east_only_what_follows_a_forgetting_counts_however_it_is_dated(in_tokyo, form):
    def dated(rows):
        return rows if form == "epoch" else rows.assign(time=in_words(rows.time, form))

    served, now = shop(dated(ORDERS)), int(time.time())
    served.forget("person-7")
    today = pd.DataFrame({"user": "person-7", "item": ["1", "2"], "time": [now - 3600, now + 60]})
    assert served.add(dated(today[:1]))["stored"] == 0
    assert served.add(dated(today[:1]).to_dict("records"))["stored"] == 0
    assert not night(dated(pd.concat([ORDERS, today])), None, "--force").failed
    assert history("person-7") == {"2": 1}
    assert Recommender(LINK).add(dated(today.assign(item="3")))["stored"] == 1


@pytest.mark.parametrize("hours", [1, 7 * 24])
def test_a_row_that_is_dated_ahead_stays_out_when_its_time_comes(monkeypatch, hours):
    shop().forget("person-7")
    then = time.time() + 3600 * hours
    rows = pd.concat([ORDERS, ORDERS[:1].assign(user="person-7", time=int(then))])
    for now in (time.time(), then + 60):
        monkeypatch.setattr("time.time", lambda now=now: now)
        assert not night(rows, None, "--force").failed
        assert "person-7" not in Recommender(LINK).users("person-7")


def test_a_live_event_that_was_refused_as_dated_ahead_is_refused_again_later(monkeypatch):
    served, then = shop(), int(time.time()) + 3600
    served.forget("person-7")
    event = {"user": "person-7", "item": "1", "time": then}
    assert served.add([event])["stored"] == 0
    monkeypatch.setattr("time.time", lambda: then + 60)
    assert served.add([event])["stored"] == 0
    assert served.add([event | {"time": then + 30}])["stored"] == 1


def order(user, item, moment, form):
    return pd.DataFrame({"user": user, "item": item, "time": in_words(pd.Series([moment]), form)})


def export(form):
    return ORDERS.assign(time=in_words(ORDERS.time, form))


def test_each_row_is_judged_by_its_own_zone(in_tokyo):
    served, now = shop(export(ZONED)), int(time.time())
    served.forget("person-7")
    old, new = (
        order("person-7", "1", now - 9 * 3600 + 60, LOCAL),
        order("person-7", "2", now + 60, ZONED),
    )
    last = order("person-8", "3", now, LOCAL)
    for rows in ([old, new, export(ZONED)], [export(ZONED), old, new, last]):
        assert not night(pd.concat(rows), None, "--force").failed
        assert history("person-7") == {"2": 1}
    assert Recommender(LINK).add(pd.concat([old, new.assign(item="4"), last]))["stored"] == 1


@pytest.mark.parametrize(("sent", "exported"), [(LOCAL, ZONED), (ZONED, LOCAL)])
def test_an_event_that_was_dated_ahead_stays_out_in_another_spelling(in_tokyo, sent, exported):
    served, soon = shop(), int(time.time()) + 100
    assert served.add(order("early", "1", soon, sent))["stored"] == 1
    served.forget("early")
    assert served.add(order("early", "1", soon + 1, exported))["stored"] == 0
    assert served.add(order("early", "1", soon + 5, exported))["stored"] == 1


def test_a_slip_of_the_machine_s_zone_loses_no_order_for_good(in_tokyo):
    served = shop()
    served.forget("person-7")
    new = order("person-7", "2", int(time.time()) + 60, LOCAL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        assert served.add(new)["stored"] == 0
    time.tzset()
    assert served.add(new)["stored"] == 1


def test_spaces_around_an_id_do_not_hide_a_user_from_forgetting():
    served = shop()
    served.add([{"user": " person-7", "item": "1"}])
    with served.members.stores[0].transaction() as connection:  # as format 4 could store it
        put_events(connection, [Event("old", "spaced ", "1", 1, 1.7e9)])
    assert served.forget("person-7 ") and served.forget("spaced ")
    assert not any(store.users() for store in served.members.stores)
    assert "fallback" in served.recommend("person-7")
