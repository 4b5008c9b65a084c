"""Exports in the shapes that shops and analysts bring. All data here is generated."""

import logging
import re
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec import FedrecError, Recommender, inspect
from fedrec.data.dataset import read_dataset
from fedrec.data.moments import parse_time
from fedrec.data.readers.files import only_file
from fedrec.data.readers.items import read_items
from fedrec.settings import FileOptions
from fedrec.store.run import RunFolder
from tests.fedrec.data.readers.test_columns import (
    ITEM,
    ITEMS,
    PRICE,
    RATING,
    ROW,
    TITLES,
    USER,
    advice,
    csv,
)
from tests.support import metrics, train

WHEN = pd.Series(pd.date_range("2024-03-07 02:56", periods=60, freq="30h"))
SECONDS = (WHEN - pd.Timestamp(0)).dt.total_seconds().astype(int)
NAME = ITEM.map(dict(zip(ITEMS.item, TITLES, strict=True)))
HALF = USER.astype(str).where(ROW % 2 == 0, "")


def read(text, name="f.csv", **options):
    Path(name).write_text(text)
    return read_dataset(name, FileOptions.of(options))


def sizes(data):
    return len(data), len(data.user_ids), len(data.item_ids)


def refusal(text, name="f.csv", **options):
    with pytest.raises(FedrecError) as error:
        read(text, name, **options)
    return str(error.value)


def test_an_id_that_never_repeats_is_not_the_item():
    columns = {
        "Order ID": ROW // 3,
        "Order Date": WHEN,
        "Customer ID": USER,
        "Item ID": 7000 + ROW,
        "Product ID": ITEM,
    }
    assert sizes(read(csv(**columns))) == (60, 12, 8)


def test_a_fuller_user_column_is_named_and_a_view_needs_no_quantity():
    bought = ROW % 3 == 0
    text = csv(
        event_date=WHEN.dt.strftime("%Y%m%d"),
        event_timestamp=SECONDS * 10**6,
        event_name=np.where(bought, "purchase", "view"),
        user_id=HALF,
        user_pseudo_id=USER.astype(str) + ".17000107",
        item_id=ITEM,
        quantity=np.where(bought, "2", ""),
    )
    data = read(text, **advice(refusal(text)))
    assert (
        sizes(data) == (60, 12, 8) and data.values.sum() == 80 and set(data.times) == set(SECONDS)
    )
    assert "2 kinds of event" in " ".join(data.notes)
    assert "--user-column 5" in " ".join(read(text, skip_bad_rows=True).notes)


def test_an_items_file_that_matches_nothing_stops_the_run_and_names_the_cure():
    variant = ITEM.astype(str) + "V" + (ROW % 2).astype(str)
    pd.DataFrame(
        {"rating": RATING, "asin": variant, "parent_asin": "P" + ITEM.astype(str), "user_id": USER}
    ).to_json("r.jsonl", orient="records", lines=True)
    pd.DataFrame(
        {"main_category": "Kitchen", "title": TITLES, "parent_asin": "P" + ITEMS.item.astype(str)}
    ).to_json("p.jsonl", orient="records", lines=True)
    with pytest.raises(FedrecError, match="--item-column parent_asin"):
        train("run", "r.jsonl", items="p.jsonl")
    run = train("run", "r.jsonl", items="p.jsonl", item_column="parent_asin", rounds=1, lists="off")
    assert RunFolder(run).server.catalogue().titles == TITLES


def test_tracks_of_one_name_are_told_apart():
    text = csv(
        user=USER,
        artist="Band " + (ITEM % 4).astype(str),
        track=np.where(ITEM > 504, "Home", "Away"),
    )
    assert "--item-column artist,track" in read(text).notes[0]
    assert sizes(read(text, item_column="artist,track")) == (60, 12, 8)


def test_recboles_genres_are_read_and_unused_columns_are_named(caplog):
    Path("i.item").write_text(
        "item_id:token\tmovie_title:token_seq\tclass:token_seq\n1\tLow Tide\tDrama Crime\n"
    )
    assert read_items(only_file("i.item"), FileOptions()).genres == [["Drama", "Crime"]]
    with caplog.at_level("INFO", "fedrec"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("fedrec"), "propagate", True)
        read(csv(user=USER, item=ITEM, price=PRICE))
    assert "Not used: price." in caplog.text


def test_dates_that_look_like_numbers():
    assert (
        parse_time("20240501")
        == parse_time("2024-05-01")
        == parse_time("20240501000000")
        == parse_time("1714521600000")
    )
    Path("f.csv").write_text(csv(user=USER, item=ITEM, time=WHEN.dt.strftime("%Y%m%d%H%M%S")))
    run = train("run", "f.csv", split_at="20240501", rounds=1)
    assert metrics(run)["test_ratings"] == (WHEN >= "2024-05-01").sum()
    served = Recommender(run)
    served.add([{"user": "new", "item": "501", "time": 20240501}])
    assert served.export("new")["history"][0]["time"] == parse_time("2024-05-01")


def test_advice_offers_only_what_the_values_bear_out():
    columns = {
        "Name": "#" + ROW.astype(str),
        "Email": USER.astype(str) + "@example.org",
        "Financial Status": "paid",
    }
    columns |= {
        "Created at": WHEN,
        "Lineitem quantity": ROW % 3 + 1,
        "Lineitem name": NAME,
        "Lineitem sku": "S" + ITEM.astype(str),
        "Id": ROW,
    }
    data = read(csv(**columns))
    assert sizes(data) == (60, 12, 8) and data.titles["S501"] == TITLES[0]
    text = csv(
        False,
        "\t",
        a="u" + USER.astype(str),
        b=WHEN,
        c="a" + (ITEM % 4).astype(str),
        d="t" + ITEM.astype(str),
    )
    offered = re.findall(
        r"--user-column 1 --item-column (\d) --feedback events", refusal(text, "f.tsv")
    )
    assert offered == ["3", "4"]
    assert sizes(read(text, "f.tsv", user_column=1, item_column=4, feedback="events")) == (
        60,
        12,
        8,
    )


def test_a_diary_is_matched_by_title_and_year():
    run = train(
        "run", pd.DataFrame({"user": USER, "item": ITEM, "rating": RATING}), items=ITEMS, rounds=1
    )
    Path("diary.csv").write_text(
        csv(
            Date="2024-03-01",
            Name=["low tide", "Ninth, The", "Five"],
            Year=[1990, 1992, 1950],
            Rating=[5, 4, 1],
        )
    )
    shares = Recommender(run).explain(ratings="diary.csv", item="508")["contributions"]
    assert {each["item"] for each in shares} == {"501", "502"}


def test_a_database_file_says_how_to_read_it():
    pd.DataFrame({"user": USER, "item": ITEM}).to_sql("orders", sqlite3.connect("shop.db"))
    with pytest.raises(FedrecError, match="SQLite database.*sqlite:///shop.db.*--query"):
        inspect("shop.db")


def test_rows_are_not_lost_in_silence():
    assert (
        "--unrated 0"
        in inspect(pd.DataFrame({"user": USER, "item": ITEM, "rating": RATING * (ROW % 8 > 0)}))[
            "warnings"
        ][0]
    )
    Path("f.csv").write_text(
        csv(user=USER, item=ITEM, date=np.where(ROW > 20, "2024-03-02", "2024-03-01"))
    )
    assert "--split random" in RunFolder(train("run", "f.csv", rounds=1)).record()["notes"][0]
    text = csv(
        user=USER.where(ROW > 40).astype("Int64"),
        item=ITEM,
        rating=RATING.where(ROW != 60, "x"),
        title=NAME.where(ROW > 40, NAME + "!"),
    )
    note = (data := read(text, skip_bad_rows=True)).notes[0]
    assert note.startswith("WARNING") and "40 for column 1" in note and "1 for column 3" in note
    assert not any("!" in title for title in data.titles.values())


SPELLINGS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M",
    "%d %b %Y %H:%M",
    "%Y/%m/%d %H:%M",
    1,
    1000,
]
RIVALS = {
    "line": (90_000 + ROW, ["item_id", "id", "line_item_id", "line"]),
    "half": (HALF, ["user_id", "customer_id", "account"]),
    "parent": (ITEM // 3, ["parent_id", "parent_product_id", "item_group_id"]),
}


@pytest.mark.slow(14)
@settings(max_examples=300)
@given(st.data())
def test_a_log_with_rivals_and_any_time_is_read_right_or_refused(data):
    def name(*names):
        return data.draw(st.sampled_from(names))

    spelling = name(*SPELLINGS)
    columns = {
        name("user", "visitor_id", "client_user"): USER,
        name("item", "product_id", "sku", "recipe_id"): ITEM,
        name("time", "t_dat", "seen", "x"): WHEN.dt.strftime(spelling)
        if isinstance(spelling, str)
        else SECONDS * spelling,
    }
    for kind in data.draw(st.sets(st.sampled_from(list(RIVALS)))):
        columns.setdefault(name(*RIVALS[kind][1]), RIVALS[kind][0])
    text = csv(**{key: columns[key] for key in data.draw(st.permutations(list(columns)))})
    options = {}
    for _ in range(4):
        try:
            found = read(text, **options)
            break
        except FedrecError as error:
            options |= (
                advice(error)
                if "rating" not in str(error).split("It begins")[0]
                else {"feedback": "events"}
            )
    if options:  # the values bear it out: no row is lost, and ids repeat
        assert len(found) == 60 and 1 < len(found.user_ids) < 60 and 1 < len(found.item_ids) < 60
    else:
        assert sizes(found) == (60, 12, 8) and found.is_events and set(found.times) == set(SECONDS)
