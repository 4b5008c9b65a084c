"""The page and the report, in a real browser at a phone's width."""

import re
import shutil
from collections import Counter
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import experiments
from experiments.report.page import write_report
from fedrec import Recommender
from fedrec.serving.arms import Arms
from fedrec.store.run import RunFolder
from tests.clients.test_own_items import shops, trained
from tests.support import generated_items, serving, train

ARMS = Arms("blend=50,alone=50")


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 375, "height": 700}) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def shop(shop_run, tmp_path_factory):
    """A served shop with prices and an A/B test. Each test keeps to users of its own."""
    folder = tmp_path_factory.mktemp("shop")
    served = Recommender(shutil.copytree(shop_run, folder / "run"))
    brands = ["Acme", "B; C=D", "Oak"]
    served.put_items(
        [
            {"item": n, "attributes": {"price": n + 0.5, "brand": brands[n % 3], "stock": 2 * n}}
            for n in range(1, 61)
        ]
    )
    served.put_item("comet", title="Comet, The (2020)", available=False)
    with chdir(folder), serving(served.path, "--arms", ARMS.text) as url:
        yield served, url


def titles_of(result):
    return [each["title"] for each in result["items"]]


def expect_plain_and_narrow(page):
    assert not re.search(r"(?i)client|\(s\)|undefined|null|NaN\b", page.inner_text("body"))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def add_rule(page, **fields):
    for name, value in fields.items():
        (page.fill if name in ("value", "factor", "most") else page.select_option)(
            f"#{name}", value
        )
    page.click("#rules-form button")


def enter(page, field, text):
    page.fill(field, text)
    page.press(field, "Enter")


@pytest.mark.slow(9)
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
        held_out = len(Recommender(run).export("person-1")["held_out"])
        expect(page.locator("#held-out")).to_contain_text(f"leaves out {held_out} rating")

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
        add_rule(page, attribute="price", sign="is under", value="50")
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


def test_a_what_if_on_orders_keeps_every_order_and_undo_keeps_the_focus(page, shop):
    (served, url), user, names = shop, "person-3", page.locator("#list .name")
    stored, rows = served.recommend(user, ranker=ARMS.of(user)), served.export(user)["rows"]
    page.goto(f"{url}/#user={user}")
    expect(names).to_have_text(titles_of(stored))
    page.click("#more")
    item, count = Counter(row["title"] for row in rows).most_common(1)[0]
    last = datetime.fromtimestamp(max(row["time"] for row in rows if row["title"] == item), UTC)
    expect(page.locator("#history li", has_text=item)).to_contain_text(
        f"{count} times, last on {last.day} {last:%B %Y}"
    )

    # It takes out an item that the user never had, so the history is sent, but is unchanged.
    with page.expect_response("**/v1/recommendations") as reply:
        page.goto(f'{url}/#user={user}&edits=[{{"item":"comet","removed":true}}]')
    assert len(reply.value.request.post_data_json["events"]) == len(rows)
    assert reply.value.json()["items"] == stored["items"]

    page.locator("#undo").press("Enter")
    expect(page.locator("#undo")).to_be_hidden()
    expect(page.locator("#history-title")).to_be_focused()
    expect_plain_and_narrow(page)


def test_search_leads_with_the_title_itself_marks_the_stock_and_shows_more(page, shop):
    page.goto(shop[1])
    page.fill("#search", "comet")
    found = page.locator("#found button")
    expect(found).to_have_count(6)
    expect(found.first).to_have_text("Add Comet, The (2020)Unavailable. id comet")
    expect(found.nth(1)).to_contain_text(re.compile("^Add Comet .*price: "))
    page.click("#more-found")
    expect(found).to_have_count(len(shop[0].search("comet", 100)["items"]))
    expect(found.nth(6)).to_be_focused()
    expect(page.locator("#more-found")).to_be_hidden()
    expect_plain_and_narrow(page)


def test_the_ab_result_is_on_top_and_fresh_and_a_user_gets_their_arms_list(page, shop):
    served, url = shop
    users = {ARMS.of(f"person-{n}"): f"person-{n}" for n in range(20, 40)}
    alone = titles_of(served.recommend(users["alone"], ranker="alone"))
    assert alone != titles_of(served.recommend(users["alone"], ranker="blend"))
    page.clock.install()
    page.goto(f"{url}/#user={users['alone']}")
    expect(page.locator("#list .name")).to_have_text(alone)
    expect(page.locator("#results")).to_contain_text("No list has been served yet")

    for arm in ("alone", "blend", "blend"):
        given = httpx.get(f"{url}/v1/users/{users[arm]}/recommendations").json()
    served.add([{"user": users["blend"], "item": "1", "list_id": given["list_id"]}])
    page.clock.run_for(5000)
    expect(page.locator("#results")).to_contain_text(
        re.compile(r"3 lists served from \d+ \w+ \d{4}.* until .* UTC")
    )
    expect(page.locator("#results tr").last.locator("td")).to_contain_text(["1", "2", "1", "50.0%"])
    expect(page.locator("#results")).to_be_in_viewport(ratio=1)
    expect_plain_and_narrow(page)


def test_rules_are_picked_from_lists_outlast_a_genre_and_are_seen_to_hold(page, shop):
    (served, url), user, names = shop, "person-5", page.locator("#list .name")

    def titles(**options):
        return titles_of(served.recommend(user, ranker=ARMS.of(user), **options))

    page.goto(f"{url}/#user={user}")
    page.click("#rules summary")
    page.select_option("#attribute", "price")
    page.select_option("#sign", "is under")
    page.fill("#value", "40")
    page.select_option("#genre", "Drama")
    expect(names).to_have_text(titles(genre="Drama"))
    add_rule(page)
    expect(names).to_have_text(titles(genre="Drama", where="price<40"))
    page.select_option("#genre", "any")
    add_rule(page, kind="boost", attribute="brand", sign="is", choice="B; C=D", factor="9")
    add_rule(page, kind="at_most", most="4")
    rules = {"boost": "brand=B; C=D:9", "at_most": "brand:4"}
    expect(names).to_have_text(titles(where="price<40", **rules))
    expect(page.locator("#applied span")).to_have_text(
        [
            "Only items where price is under 40",
            "Boost items where brand is B; C=D, by a factor of 9",
            "At most 4 with the same brand",
        ]
    )
    shown = re.findall(r"price: ([\d.]+)", page.inner_text("#list"))
    assert len(shown) == 10 and max(map(float, shown)) < 40
    for fact in ("price: ", "brand: ", "stock: "):
        expect(page.locator("#details .facts").first).to_contain_text(fact)
    expect_plain_and_narrow(page)
    page.locator("#applied button").first.click()
    expect(names).to_have_text(titles(**rules))


def test_a_forgotten_user_leaves_the_screen_and_a_visitor_hears_of_no_similar_people(page, shop):
    served, url = shop
    sentence = "Like you, they keep ordering lanterns."
    page.route(
        "**/explanations/*",
        lambda route: route.fulfill(json=route.fetch().json() | {"in_common": sentence}),
    )
    page.goto(f"{url}/#user=person-7")
    expect(page.locator("#details")).to_contain_text(f"Similar people{sentence}")
    served.forget("person-7")
    page.locator("#list button").nth(1).click()
    expect(page.locator("#problem")).to_contain_text("There is no user")
    expect(page.locator("#history li, #list li, #details h2, #more:visible")).to_have_count(0)
    page.click("#visitor")
    expect(page.locator("#details")).to_contain_text("Similar items")
    assert "similar people" not in page.inner_text("#details").lower()


@pytest.mark.slow(7)
def test_the_page_has_the_scale_and_the_items_of_the_users_member(page):
    tables = shops()
    tables["south"] = tables["south"].assign(rating=2 * tables["south"].rating)
    served = trained("run", tables)
    with serving(served.path) as url:
        for member, top in (("south", "10"), ("north", "5")):
            user = tables[member].user.iloc[0]
            page.goto(f"{url}/#user={user}")
            expect(page.locator("#who")).to_contain_text(f"of the member {member}")
            expect(page.locator("#history input").first).to_have_attribute("max", top)
            own = served.search("Comet", 6, client=member)["items"]
            page.fill("#search", "Comet")
            expect(page.locator("#found button").first).to_have_attribute(
                "data-item", own[0]["item"]
            )
            page.locator("#found button").first.click()
            expect(page.locator("#status")).to_contain_text("not stored")
            expect(page.locator("#history input").first).to_have_value(top)
        page.click("#visitor")
        page.select_option("#member", "south")
        first = served.recommend(ratings=[], client="south")["items"][0]["item"]
        expect(page.locator("#list button").first).to_have_attribute("data-item", first)
        expect_plain_and_narrow(page)


def test_the_report_opens_with_every_members_gain_and_cuts_no_table_off(page, ratings_file):
    run = RunFolder(train("run", ratings_file, clients=14, rounds=1))
    page.goto(write_report(run).resolve().as_uri())
    assert page.locator("table").first.locator("tr").count() == 15
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(
        "[...document.querySelectorAll('td')]"
        ".every(cell => cell.getBoundingClientRect().right <= innerWidth)"
    )


def test_a_history_line_says_what_the_lists_reason_says(page, shop):
    (served, url), user, item = shop, "person-21", "7"
    lines = [(1_630_000_000, 1), (1_630_000_000, 2), (1_631_000_000, 1), (1_632_000_000, -1)]
    served.add([{"user": user, "item": item, "time": t, "weight": w} for t, w in lines])
    [entry] = served.recommend(user, only=[item])["items"]
    page.goto(f"{url}/#user={user}")
    expect(page.locator("#history li").first).to_contain_text(entry["reason"].split("had it ")[1])


def test_dates_are_compared_and_a_service_that_is_back_is_not_said_to_be_away(page, shop):
    served, url = shop
    served.put_items(
        [{"item": n, "attributes": {"added": f"2024-01-{n:02}"}} for n in range(1, 29)]
    )
    page.goto(url)
    page.click("#rules summary")
    add_rule(page, attribute="added", sign="<", value="2024-01-04")
    expect(page.locator("#list li")).to_have_count(3)
    page.route("**/v1/**", lambda route: route.abort())
    page.fill("#search", "comet")
    expect(page.locator("#problem")).to_contain_text("does not answer")
    page.unroute("**/v1/**")
    page.evaluate("import('./page-service.js').then((service) => service.ask('results'))")
    expect(page.locator("#problem")).to_be_hidden()


def test_a_slow_reply_leaves_a_rating_that_is_being_typed(page, own_run):
    with serving(own_run) as url:
        page.goto(f"{url}/#user=person-1")
        field = page.locator("#history input").first
        field.fill("2")
        page.evaluate("import('./page-address.js').then((address) => address.go({}))")
        expect(field).to_have_value("2")


def test_a_visitor_keeps_the_member_and_anothers_rule_blanks_no_list(page, members_run):
    served = Recommender(shutil.copytree(members_run, "run"))
    served.put_item("3", attributes={"brand": "Oak"}, client="north")
    rule = '[{"kind":"where","name":"brand","sign":"=","value":"Oak","member":"north"}]'
    with serving(served.path) as url:
        page.goto(f"{url}/#user=south-5&rules={rule}")
        expect(page.locator("#list li")).to_have_count(10)
        expect(page.locator("#set-aside")).to_be_visible()
        page.click("#visitor")
        expect(page.locator("#who")).to_have_text("A visitor")
        expect(page.locator("#member")).to_have_value("south")
