"""The page and the report, in a real browser at a phone's width."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import experiments
from experiments.report.page import write_report
from fedrec import Recommender
from fedrec.store.run import RunFolder
from tests.support import generated_items, serving, train


@pytest.fixture
def page():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        flags = [
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        expect.set_options(timeout=30_000)
        yield browser.new_page(viewport={"width": 375, "height": 700})


def enter(page, field, text):
    page.fill(field, text)
    page.press(field, "Enter")


def test_the_page_by_keyboard_with_html_in_its_titles(page, ratings_file):
    items = generated_items().assign(
        title=lambda t: "<img src=x onerror=alert(1)>" + t.title, price=lambda t: t.item
    )
    run, requests, names = (
        train("run", ratings_file, items=items, rounds=3),
        [],
        page.locator("#list .name"),
    )
    Path("key").write_text("secret\n")

    def titles(**options):
        return [
            each["title"] for each in Recommender(run).recommend("person-1", **options)["items"]
        ]

    with serving(run, "--api-key-file", "key") as url:
        page.on("request", lambda request: requests.append(request))
        page.goto(url)
        enter(page, "#key", "secret")
        enter(page, "#user", "person-1")
        expect(names).to_have_text(usual := titles())
        assert page.locator("#history li").count() == 8

        page.locator("#list button").nth(1).press("Enter")
        expect(page.locator("#details h2")).to_have_text(usual[1])
        expect(page.locator("#details h2")).to_be_in_viewport()
        expect(page.locator("#details .share").first).to_contain_text(re.compile(r"\d%"))
        page.reload()
        expect(page.locator("#details h2")).to_have_text(usual[1])
        assert page.locator("img").count() == 0

        box, count = (
            page.locator("#history input").first,
            len(Recommender(run).export("person-1")["history"]),
        )
        before = box.input_value()
        box.fill("")
        box.press("Tab")
        expect(box).to_have_value(before)
        page.locator("#history button").first.dblclick(delay=150)
        expect(page.locator("#status")).to_contain_text("not stored")
        expect(page.locator("#history-title")).to_contain_text(f" {count - 1} item")
        page.fill("#search", usual[0][28:])
        page.locator("#found button").first.press("Enter")
        expect(names.filter(has_text=usual[0])).to_have_count(0)
        body = next(
            each.post_data_json
            for each in reversed(requests)
            if each.url.endswith("v1/recommendations")
        )
        assert body["as_user"] == "person-1" and max(each["time"] for each in body["events"]) < 100
        page.go_back()
        page.go_back()
        expect(names).to_have_text(usual)

        page.click("#rules summary")
        enter(page, "#where", "price<50")
        expect(names).to_have_text(titles(where="price<50"))
        enter(page, "#user", "nobody")
        expect(page.locator("#problem")).to_contain_text("There is no user")
        expect(page.locator("#list li, #history li, #details h2")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        experiments.guard(run, generations=1, population=4, relevant=4)
        for _ in range(100):  # until the service has loaded it
            page.click("#visitor")
            page.wait_for_timeout(200)
            if page.locator("#ranker option[value=guard]").count():
                break
        expect(page.locator("#ranker option[value=guard]")).to_have_count(1)
    assert all(each.url.startswith(url) for each in requests) and not list(run.rglob("*.sqlite"))


def test_the_report_opens_with_every_members_gain_and_cuts_no_table_off(page, ratings_file):
    run = RunFolder(train("run", ratings_file, clients=14, rounds=1))
    page.goto(write_report(run).resolve().as_uri())
    assert page.locator("table").first.locator("tr").count() == 15
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(
        "[...document.querySelectorAll('td')]"
        ".every(cell => cell.getBoundingClientRect().right <= innerWidth)"
    )
