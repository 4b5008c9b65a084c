"""A generated shop's nights: what `retrain` and `promote` refuse, and what they leave on disk."""

import json
import re
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from experiments.retraining import retrain
from fedrec import FedrecError, Recommender
from fedrec.retraining import list_checks
from fedrec.retraining.promotion import promote
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from fedrec.store.link import Link
from fedrec.store.run import RunFolder
from tests.support import PROJECT, cli, holds, listed, train

START = pd.Timestamp("2025-01-01")
SETTINGS = {"clients": 2, "repeats": "yes", "basket_column": "invoice"}


def invoices(customers):
    """Four hundred days. Each customer has a taste, and orders some things again."""
    random, rows = np.random.default_rng(customers), []
    for invoice, day in enumerate(np.sort(random.uniform(0, 400, customers * 6))):
        customer = random.integers(customers)
        near = customer % 12 * 10 + random.choice(14, 4, replace=False)
        time = (START + pd.Timedelta(days=day)).floor("min")
        rows += [(invoice, f"c{customer}", f"S{sku:03}a", 1, time) for sku in near]
    table = pd.DataFrame(rows, columns=["invoice", "customer", "sku", "quantity", "date"])
    return table.replace("c27", "leaver")  # an id that no hash in a file can hold by chance


def until(rows, day, days=9999):
    age = (START + pd.Timedelta(days=day) - rows.date).dt.days
    return rows[(age >= 0) & (age < days)]


def opened_shop(customers=60):
    rows = invoices(customers)
    until(rows, 365).to_csv("export.csv", index=False)
    train("first", "export.csv", **SETTINGS, test_size=0)
    promote(Path("first"), Path("current"))
    return rows


def night(rows, *flags):
    rows.to_csv("export.csv", index=False)
    return cli("fedrec", "retrain", "current", *flags)


def behind():
    return Path("current").resolve().name


def spoilt(rows):
    some = rows.customer.drop_duplicates().sample(frac=0.5, random_state=0)
    later = rows.assign(date=rows.date.max())
    return {
        r"Only \d+ of the \d+ users": rows[rows.customer.isin(some)],
        "ends on 2025-0.*cut off": rows[: len(rows) * 2 // 3],
        "ends on 2025-12.*cut off": rows[: len(rows) * 19 // 20],
        r"of the \d+ users of last": rows.sort_values("customer")[: len(rows) * 2 // 3],
        "items of last time.*S0": rows.assign(sku=rows.sku.str.upper()),
        "out of step": rows.assign(sku=np.roll(rows.sku, 40)),
        "not there before": pd.concat([rows, later.assign(sku=later.invoice)]),
        "rows each": pd.concat([rows, later]),
        "twice": pd.concat([rows, rows]),
        "Repeats may be left out": rows.drop_duplicates(["customer", "sku"]),
    }


@pytest.mark.slow(14)
@pytest.mark.parametrize("customers", [40, 600])
def test_a_bad_night_is_refused_and_can_be_tried_again(customers):
    rows = until(opened_shop(customers), 368)
    Recommender("current").add([{"user": f"c{n}", "item": "S001a"} for n in range(30)])
    train("with-events", "export.csv", **SETTINGS, test_size=0, live_from="first")
    assert promote(Path("with-events"), Path("current"))["promoted"]
    before = Recommender("current").recommend("c1")
    for words, bad in spoilt(rows).items():
        done = night(bad, "--json")
        assert done.failed and re.search(words, json.loads(done.out)["verdict"]), (words, done)
    rows.to_csv("export.csv", index=False)
    train("forgetful", "export.csv", clients=2, test_size=0)
    done = cli("fedrec", "promote", "forgetful", "current")
    assert done.failed and "re-orders" in done.out
    train("half", spoilt(rows)[r"Only \d+ of the \d+ users"], **SETTINGS, test_size=0)
    assert "users of last time" in promote(Path("half"), Path("current"))["faults"][0]
    assert behind() == "with-events" and Recommender("current").recommend("c1") == before
    assert not list(Path().glob("current-*"))

    assert not night(rows).failed and behind().startswith("current-")
    settings = RunFolder(Path("current")).settings()
    assert {name: getattr(settings, name) for name in SETTINGS} == SETTINGS
    moved, done = behind(), night(rows)
    assert not done.failed and "Nothing is new" in done.out and behind() == moved


def test_a_window_slides_and_old_runs_go_but_live_data_holds():
    rows, served = opened_shop(), Recommender("current")
    sold_out, cheap = listed(served.recommend("c1"))[:2]
    served.put_item(sold_out, available=False)
    served.put_item(cheap, attributes={"price": 3})
    served.forget("leaver")
    made = []
    for day in range(370, 400, 6):
        assert not night(until(rows, day, days=365), "--keep", 2).failed
        made.append(behind())
        if len(made) == 1:
            Path("elsewhere").mkdir()
            promote(Path(made[0]), Path("elsewhere/pinned"))
        served = Recommender("current")
        assert sold_out not in listed(served.recommend("c1"))
        assert listed(served.recommend("c1", where="price<4")) == [cheap]
        assert "fallback" in served.recommend("leaver") and not holds(Path(made[-1]), "leaver")
    assert len(set(made)) == 5 and Path("first").exists()
    assert {path.name for path in Path().glob("current-*")} == {made[0], *made[-2:]}


def test_force_passes_a_change_that_is_meant_and_two_nights_never_overlap():
    rows = opened_shop()
    assert not night(rows.assign(sku=rows.sku.str.upper()), "--force").failed
    assert behind() != "first"
    with Link(Path("current")).locked(), pytest.raises(FedrecError, match="Another process"):
        retrain(Path("current"))
    with pytest.raises(FedrecError, match="not a symbolic link"):
        retrain(Path("first"))


def test_the_figures_tell_of_the_run_its_last_check_and_fallbacks():
    rows = opened_shop()
    with TestClient(create_app(Service(Path("current"))), base_url="http://127.0.0.1") as web:

        def figures():
            found = re.findall(r"^fedrec_(\w+) (\S+)$", web.get("/metrics").text, re.M)
            return {name: float(value) for name, value in found}

        for user in ("c1", "c2", "c3", "nobody"):
            web.get(f"/v1/users/{user}/recommendations").raise_for_status()
        assert figures()["fallback_ratio"] == 0.25 and figures()["check_passed"] == 1
        night(rows[:100])
        assert figures()["check_passed"] == 0
        assert figures()["run_age_seconds"] > figures()["check_age_seconds"] >= 0
    today = datetime.now(UTC).date()
    for days, lists in ((-1, [4]), (2, [])):
        done = cli("fedrec", "results", "current", "--json", "--since", today + timedelta(days))
        assert [arm["lists"] for arm in json.loads(done.out)["arms"]] == lists


def test_a_backup_under_traffic_ends_and_restores_every_acknowledged_event(monkeypatch):
    Path("shop").mkdir()
    monkeypatch.chdir("shop")
    night(until(opened_shop(), 380))
    Path("ledger.json").write_text('{"releases": [1]}')
    monkeypatch.chdir("..")
    served, acknowledged = Recommender("shop/current"), []
    going, stop = threading.Event(), threading.Event()

    def traffic():
        while not stop.is_set():
            served.add([{"user": (user := f"new-{len(acknowledged)}"), "item": "S001a"}])
            acknowledged.append(user)
            if len(acknowledged) > 20:
                going.set()

    (writer := threading.Thread(target=traffic)).start()
    try:
        assert going.wait(120)
        before = set(acknowledged)
        done = [
            cli("fedrec", "backup", *each) for each in (("shop", "all"), ("shop/current", "one"))
        ]
    finally:
        stop.set()
        writer.join()
    assert not any(each.failed for each in done) and cli("fedrec", "backup", "shop", "all").failed
    shutil.rmtree("shop")
    for run in (Path("all").rename("restored") / "current", "one"):
        assert before <= set(Recommender(run).users("new-", 10**6))
    assert not cli("fedrec", "retrain", "restored/current").failed
    assert Path("restored/ledger.json").read_text() == '{"releases": [1]}'


def test_an_old_sqlite_is_named_before_any_write():
    code = "import sqlite3; sqlite3.sqlite_version_info = (3, 31)"
    code += "; import fedrec.store.connections as c"
    done = subprocess.run([sys.executable, "-c", f"{code}; c.Connections()"], capture_output=True)
    assert b"needs 3.35" in done.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_manuals_units_are_sound():
    page = (PROJECT / "docs/operating.md").read_text().replace("/srv/fedrec", sys.prefix)
    units = dict(re.findall(r"^```ini (\S+)\n(.*?)^```", page, re.M | re.S))
    for name, text in units.items():
        Path(name).write_text(text)
    verify = ["systemd-analyze", "verify", *(f"./{name}" for name in units)]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert len(units) == 5 and not done.returncode and "fedrec" not in done.stderr, done.stderr


def test_a_model_that_never_hits_is_refused_though_its_data_is_sound(monkeypatch):
    train("broken", until(opened_shop(200), 368), **SETTINGS, test_size=0)
    lists = list_checks._lists

    def useless(run, histories, ranker=None):
        is_broken = run.path.name == "broken" and not ranker
        return (
            dict.fromkeys(histories, ["none"] * 10) if is_broken else lists(run, histories, ranker)
        )

    monkeypatch.setattr(list_checks, "_lists", useless)
    assert "fell significantly" in promote(Path("broken"), Path("current"))["faults"][0]
    monkeypatch.setattr(list_checks, "_lists", lists)
    assert promote(Path("broken"), Path("current"))["promoted"]
