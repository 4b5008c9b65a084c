"""A shop's files mean what they say: stock, attributes, rules, and rows that are not sales."""

import csv
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedrec import FedrecError, Recommender
from fedrec.data.catalogue import Catalogue
from fedrec.data.odd_rows import fees
from fedrec.data.values import Doubt, read_numbers
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from tests.conftest import shared
from tests.support import cli, listed, train

STOCK = """sku,title,genre,price,brand,available
S0,Copper pan,Cook,1299.00,Acme,yes
S1,Wool scarf,Wear,12.50,Bolt,yes
S2,Clay mug,Cook,9.99,Acme,yes
"""
THREE = ["S0", "S1", "S2"]


def sales():
    random = np.random.default_rng(0)
    rows = [
        (f"c{n % 40}", f"S{(n % 8 * 3 + step) % 24}", 1, str(np.datetime64("2025-01-01") + n))
        for n in range(300)
        for step in random.choice(6, 2, replace=False)
    ]
    return pd.DataFrame(rows, columns=["customer", "sku", "quantity", "date"])


@shared
def stocked(path, _):
    Recommender(train(path, sales(), clients=2, test_size=0)).put_items(
        pd.read_csv(io.StringIO(STOCK))
    )
    return path


@pytest.fixture
def shop(stocked):
    return Recommender(shutil.copytree(stocked, "run"))


def load(text, *flags):
    Path("update.csv").write_text(text)
    return cli("fedrec", "items", "run", "update.csv", *flags)


def meeting(shop, *rules):
    return sorted(listed(shop.recommend("nobody", only=THREE, where=rules)))


def described(shop):
    return {each["item"]: each for each in shop.search("", 9, only=THREE)["items"]}


def cure(done):
    """The first flags that a message offers."""
    return shlex.split(re.search(r"[Gg]ive (--.*?)(;|, with|\.?$)", done.err, re.M)[1])


@pytest.mark.parametrize("name", ["brand", "brand_name", "description", "category", "colour"])
def test_an_update_changes_only_the_columns_that_it_names(shop, name):
    before, done = described(shop), load(f"sku,Price,{name}\nS1,3,Core\nS2,9.99,Core\n")
    assert f"Changed: title of 0, available of 0, price of 1, {name} of 2." in done.out
    before["S1"]["attributes"] |= {"price": 3, name: "Core"}
    before["S2"]["attributes"] |= {name: "Core"}
    assert described(shop) == before
    assert len(listed(shop.recommend("nobody", only=["S1", "S2"], at_most=f"{name}:1"))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "S1,Core\nS2,Bolt\n",
        "price,brand\n3,Core\n4,Bolt\n",
        "title,price\nMug,3\n",
        "customer,sku,quantity\nc1,S1,0\n",
        "ID,SKU,stock\n11,S1,0\n12,,0\n",
    ],
)
def test_a_file_that_does_not_name_its_ids_is_refused(shop, text):
    before = described(shop)
    assert load(text).failed and described(shop) == before


@pytest.mark.parametrize(
    "name, gone, there",
    [
        ("availability", "out of stock", "in stock"),
        ("available", "Sold out", "https://schema.org/InStock"),
        ("stock", "0", '"1,200"'),
        ("Qty on hand", "-2", "3"),
        ("In stock?", "FALSCH", "WAHR"),
        ("sold_out", "yes", "no"),
    ],
)
def test_the_usual_names_and_words_for_stock(shop, name, gone, there):
    done = load(f"sku,{name}\nS1,{gone}\nS2,{there}\n", "--decimal", ".")
    assert "available of 1" in done.out and meeting(shop) == ["S0", "S2"]


def test_a_partial_update_keeps_to_what_is_stored(shop):
    load('sku,occasion\nS0,"gift, sale"\nS1,sale\nS2,gift\n')
    before = described(shop)
    assert not load("sku,title,price,brand,available\nS0,#N/A,#N/A,NULL,#N/A\nS1,,-,,\n").failed
    assert described(shop) == before
    load('sku,occasion\nS1,"sale, new"\n')
    load("sku,price,stock\nS0,10,5\nS0,30,0\n")
    load("sku,due\nS0,2027-01-31\nS1,01.03.2027\nS2,30.06.2027\n")
    assert meeting(shop, "occasion=sale", "price<20", "due>2027-01-01") == ["S0", "S1"]


def test_other_names_and_words_for_stock_are_named(shop):
    assert "'soon' is not yes" in load("sku,stock\nS1,soon\nS2,0\n").err
    text = "sku,stock_berlin\nS1,0\n"
    assert not load(text, *cure(load(text))).failed and meeting(shop) == ["S0", "S2"]


@pytest.mark.parametrize(
    "cells, numbers",
    [
        (["145,00", "12,50"], [145, 12.5]),
        (["€145.00", "-$3", "12,- €", "9.90 CHF", "R$ 5"], [145, -3, 12, 9.9, 5]),
        (["1,299.00", "1,299", "1,23,456.5"], [1299, 1299, 123456.5]),
        (["1.299", "12,50", "1.234.567"], [1299, 12.5, 1234567]),
        (["1\u202f299,5", "1'299.5", "0,125", "1e-3"], [1299.5, 1299.5, 0.125, 0.001]),
        (["1.2.3", "12 kg", "1,2,3", "31.01.2025", "12€50", ""], [np.nan] * 6),
    ],
)
def test_numbers_as_they_are_written(cells, numbers):
    np.testing.assert_array_equal(read_numbers(cells, None), numbers)


@pytest.mark.parametrize("cells", [["1,299", "45"], ["1.299 €"], ["1,299", "1,5", "2.5"]])
def test_a_number_with_two_readings_is_in_doubt(cells):
    with pytest.raises(Doubt, match="--decimal"):
        read_numbers(cells, None)


def test_lists_dates_and_rules_in_other_spellings(shop):
    load(
        'sku,tags,expires,new\nS0,"gift, sale",31/01/2025,yes\n'
        "S1,sale,01/03/2027,no\nS2,gift,30/06/2027,\n"
    )
    for rule, items in {
        "expires>29/12/2026": "S1 S2",
        "expires<=2027-03-01": "S0 S1",
        "tags=sale": "S0 S1",
        "new=true": "S0",
        "price<€20": "S1 S2",
        "price = 12,50": "S1",
        'brand="Acme"': "S0 S2",
        "brand==Acme": "S0 S2",
        "price=<10": "S2",
        "genres=cook": "S0 S2",
    }.items():
        assert meeting(shop, rule) == items.split(), rule
    for rule in (
        "brand<B",
        "new>no",
        "price<cheap",
        "price<1,299",
        "expires>01/02/2026",
        "price<<3",
        "brand=",
    ):
        with pytest.raises(FedrecError, match=re.escape(repr(rule))):
            meeting(shop, rule)
    assert shop.recommend("c1", where="brand=Acmee")["unmet"] == ["brand=Acmee"]
    with pytest.raises(FedrecError, match="No item meets"):
        shop.recommend("c1", boost="brand=Acmee:2")


def test_http_and_python_read_attributes_as_files_do(shop):
    web = TestClient(create_app(Service(Path("run"))), base_url="http://localhost")
    given = {
        "price": "1.299 €",
        "tags": ["a", "b"],
        "new": False,
        "due": "01/02/2026",
        "zip": "01234",
    }
    flags = {"decimal": ",", "date_format": "%d/%m/%Y"}
    read = given | {"price": 1299, "due": "2026-02-01", "brand": "Acme"}
    assert web.put("/v1/items/S0", json={"attributes": given}).status_code == 422
    assert (
        web.put("/v1/items/S0", params=flags, json={"attributes": given}).json()["attributes"]
        == read
    )
    assert shop.put_item("S2", attributes=given, **flags)["attributes"] == read
    assert not shop.put_item("S2", available="no")["available"]


TRUTH = {
    "title": ["Pan, large", "Écharpe", "Mug"],
    "price": [1450.5, 7, 19.99],
    "brand": ["Core", "Smith, Jones & Co", "Core"],
    "expires": ["2027-01-31", "2026-03-01", "2026-12-24"],
    "tags": [["gift", "sale"], ["sale"], ["home"]],
    "available": [True, False, True],
}
SPELLINGS = {
    "title": [str],
    "brand": [str],
    "price": [
        str,
        "{:,.2f}".format,
        "€{:,.2f}".format,
        lambda n: f"{n:,.2f} EUR".translate(str.maketrans(",.", ".,")),
        lambda n: f"{n:,.2f}".translate(str.maketrans(",.", "\xa0,")),
    ],
    "expires": [
        lambda day, form=form: f"{pd.Timestamp(day):{form}}"
        for form in ("%F", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%F %T", "%d-%m-%y")
    ],
    "tags": ["|".join, ", ".join, ";".join, str, json.dumps],
    "available": [str, int, {True: "in stock", False: "Out of Stock"}.get],
}


def test_one_stock_table_in_any_spelling_and_any_subset_of_its_columns(shop):
    refusals = []

    @settings(max_examples=60, suppress_health_check=list(HealthCheck))
    @given(
        st.permutations(["sku", *TRUTH]), st.integers(1, 7), st.sampled_from(",;\t"),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), st.data(),
    )  # fmt: skip
    def check(names, count, delimiter, encoding, data):
        blank = {
            "title": "Old",
            "available": True,
            "attributes": dict.fromkeys(list(TRUTH)[1:5], "old"),
        }
        shop.put_items([{"item": item, **blank} for item in THREE])
        expected, columns = described(shop), {"sku": THREE}
        for name in [each for each in names[:count] if each != "sku"]:
            columns[name] = list(map(data.draw(st.sampled_from(SPELLINGS[name])), TRUTH[name]))
        text = io.StringIO()
        rows = zip(*(columns[name] for name in names[:count]), strict=True)
        csv.writer(text, delimiter=delimiter).writerows([names[:count], *rows])
        Path("any.csv").write_bytes(text.getvalue().encode(encoding))
        try:
            shop.put_items("any.csv")
        except FedrecError as error:
            assert "sku" not in names[:count] or "two-digit year" in str(error)
            refusals.append(True)
        else:
            refusals.append(False)
            for name in columns.keys() - {"sku"}:
                for item, value in zip(THREE, TRUTH[name], strict=True):
                    (expected[item] if name in blank else expected[item]["attributes"])[name] = (
                        value
                    )
        assert described(shop) == expected

    check()
    assert set(refusals) == {True, False}


@pytest.mark.parametrize("same_day", [True, False])
def test_a_return_cancels_the_purchase_and_leaves_the_item_out(shop, same_day):
    rows = sales().drop_duplicates(["customer", "sku"], keep=False)
    back = (
        rows[:1].assign(quantity=-1)
        if same_day
        else rows[:1].assign(quantity=-1, date="2025-12-28")
    )
    user, item = back.customer.item(), back.sku.item()
    assert shop.add(back)["stored"] == 1 and shop.add(back)["stored"] == 0
    sales().to_csv("sales.csv", index=False)
    for served in (shop, Recommender(train("next", "sales.csv", live_from="run", test_size=0))):
        assert item not in [each["item"] for each in served.export(user)["history"]]
        for repeats in ("no", "yes"):
            assert item not in listed(served.recommend(user, n=99, repeats=repeats))


def inspected(rows, *flags):
    rows.to_csv("rows.csv", index=False, header="0" not in map(str, rows.columns))
    return cli("fedrec", "inspect", "rows.csv", *flags)


@pytest.mark.parametrize("nobody", ["NA", "guest", "0"])
def test_guests_are_not_one_user(nobody):
    rows = sales().assign(session_id=np.arange(600) // 2)
    rows.loc[rows.session_id % 3 > 0, "customer"] = nobody
    done = inspected(rows)
    assert (
        "400 row(s) of guests" in done.err + done.out
        and "--user-column session_id" in done.err + done.out
    )
    assert nobody not in Recommender(train("run", "rows.csv")).users(n=99)
    assert nobody in Recommender(train("other", sales().replace("c1", nobody))).users(n=99)


def test_a_far_off_time_does_not_move_now(shop):
    rows = sales()
    rows.loc[599, "date"] = "2205-10-27"
    done = inspected(rows)
    assert "far-off time, such as 2205-10-27" in done.err + done.out
    spoilt = Recommender(train("spoilt", rows, clients=2, test_size=0))
    assert spoilt.describe()["latest"] == shop.describe()["latest"]
    rows.loc[599, "date"] = "9999-12-31"
    assert "line 601" in inspected(rows).err


def test_fees_are_told_from_products():
    titles = {"POST": "POSTAGE", "C2": "CARRIAGE", "M": "Manual", "9": "Next Day Carriage"}
    titles |= {"1": "Baby carriage", "2": "Special Delivery", "3": "Manual", "PADS": "Pads"}
    catalogue = Catalogue.empty().including([*titles, *map(str, range(100, 300))], titles)
    assert {catalogue.ids[row] for row in fees(catalogue)} == {"POST", "C2", "M", "9"}


def test_an_id_in_another_spelling_is_named():
    train("run", sales().assign(customer=lambda rows: rows.customer.str[1:] + ".0"))
    for command in ("recommend", "explain", "export"):
        assert "'12' is not '12.0'" in cli("fedrec", command, "run", "--user", 12).err


def test_the_advice_is_what_a_person_would_choose(shop):
    kinds = sales().assign(quantity=["view", "buy", "view"] * 200).set_axis(range(4), axis=1)
    done = inspected(kinds, "--feedback", "events")
    assert "--event-column 3 --event-weights view=1,buy=1" in done.err + done.out
    assert not inspected(kinds, *cure(inspected(kinds))).failed

    clock = [f"00:{n % 9:02}:10" for n in range(600)]
    plays = (
        sales().drop(columns="quantity").set_axis(["Profile Name", "Title", "Start Time"], axis=1)
    )
    assert cure(inspected(plays.assign(Duration=clock, Bookmark=clock)))[1::2] == [
        "Profile Name",
        "Title",
    ]

    variants = "Handle,Title,Variant SKU,Variant Inventory Qty\nS1,Scarf,,4\nS1,,,0\nS2,Mug,,0\n"
    assert cure(load(variants)) == ["--item-column", "Handle"]
    assert not load(variants, "--item-column", "Handle").failed and meeting(shop) == ["S0", "S1"]

    days = pd.to_datetime(sales().date)
    dates = {"Ship Date": days + pd.to_timedelta(np.arange(600) % 7, "D"), "Order Date": days}
    orders = (
        sales()
        .drop(columns="date")
        .assign(**{n: d.dt.strftime("%d-%m-%y") for n, d in dates.items()})
    )
    assert re.search("Order Date.*two-digit year.*such as %d-%m-%y", inspected(orders).err)
    assert not inspected(orders, "--date-format", "%d-%m-%y").failed

    Path("books.csv").write_text("isbn,book_id,title\n111,S1,Salt\n,S2,Barn\n")
    served = Recommender(train("books", sales(), items="books.csv"))
    assert described(served)["S2"]["title"] == "Barn"
