import base64
import re
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from experiments.report import charts, sections
from experiments.report.page import write_report
from experiments.report.privacy import protection, shows_users
from fedrec.settings import Settings
from fedrec.store.run import RunFolder
from tests.support import cli, generated_frame, member_files, train

# The words of the tables that stand on two lines, and the boxes that are too narrow.
LAYOUT = r"""() => {
  const broken = [];
  for (const cell of document.querySelectorAll(":is(th, td):not(.long)")) {
    for (const word of cell.firstChild?.data.matchAll(/[\w.,%]+/g) ?? []) {
      const range = document.createRange();
      range.setStart(cell.firstChild, word.index);
      range.setEnd(cell.firstChild, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  const boxes = [document.documentElement, ...document.querySelectorAll(".card, .scroll")];
  const scrolling = boxes.filter(box => box.scrollWidth > box.clientWidth + 1);
  return { broken, scrolling: scrolling.map(box => box.innerText.slice(0, 40)) };
}"""


@pytest.mark.parametrize("width", [375, 768, 1280])
def test_the_main_jobs_report_breaks_no_number_and_needs_no_scrolling(sample_run, browser, width):
    with browser.new_context(viewport={"width": width, "height": 900}) as context:
        page = context.new_page()
        page.goto((sample_run / "report.html").as_uri())
        assert page.locator("td").count() > 100
        assert page.evaluate(LAYOUT) == {"broken": [], "scrolling": []}


def test_a_browser_draws_every_figure_and_asks_for_nothing(browser):
    Path("data").mkdir()
    table = generated_frame()
    table.assign(user=table.user + "x" * 150).to_csv("data/ratings.csv", index=False)
    numbers = range(1, 161)
    films = {
        "title": [f"<script>[red] {n} ({1900 + n % 50})" for n in numbers],
        "genres": [f"<b>{n % 3}|$x^${n % 2}" for n in numbers],
    }
    pd.DataFrame({"item": numbers} | films).to_csv("data/movies.csv", index=False)
    Path("data/tags.csv").write_text("userId,movieId,tag,timestamp\n1,1,</svg>,1445714994\n")
    page = write_report(RunFolder(train("run", "data", rounds=3)), True).read_text()
    with browser.new_context(viewport={"width": 500, "height": 900}) as context:
        tab, requests = context.new_page(), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(address := Path("run/report.html").resolve().as_uri())
        drawn = tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert drawn == [True] * page.count("<img") and len(drawn) > 5
        assert requests == [address] and not tab.locator("script").count()
        assert "<script>[red]" in tab.inner_text("body")
        assert tab.evaluate(LAYOUT) == {"broken": [], "scrolling": []}
    assert not re.search(r'(src|href)="(?!data:)|url\(|@import', page)


def test_own_users_are_shown_only_when_asked_for(own_run):
    report = own_run / "report.html"
    assert not cli("fedrec", "report", own_run, "--user-data").failed
    page = report.read_text()
    assert "person-" in page and "holds user data" in page and "by genre" not in page
    assert f"fedrec report {own_run} --no-user-data" in page
    assert not cli("fedrec", "report", own_run).failed
    assert "person-" not in report.read_text() and "made-up visitor" in report.read_text()
    assert not cli("fedrec", "guard", own_run, "--generations", 1, "--population", 4).failed
    assert "person-" not in report.read_text()


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--epsilon", 5],
        ["--test", "strangers.csv"],
        ["--client-column", "user", "--user-column", "user"],
        ["--dataset", "sqlite:///own.db", "--query", "SELECT * FROM r WHERE user <> 'person-1'"],
    ],
)
def test_the_default_report_of_own_data_holds_no_user_id(flags):
    table = generated_frame(400, 8, 100)
    table.to_csv("own.csv", index=False)
    table.to_sql("r", sqlite3.connect("own.db"), index=False)
    table[:30].assign(user="person-new").to_csv("strangers.csv", index=False)
    done = cli("experiment", "--dataset", "own.csv", "--out", "run", "--rounds", 1, *flags)
    assert not done.failed, done.err
    page = Path("run/report.html").read_text()
    figures = [base64.b64decode(each).decode() for each in re.findall('base64,(.*?)"', page)]
    assert figures and not any("person-" in text for text in [page, *figures])
    assert "made-up visitor" in page and "Not protected: " in page


def test_a_public_sets_users_are_shown_until_they_are_left_out(sample_run):
    run = RunFolder(Path(shutil.copytree(sample_run, "run")))
    assert "<h3>User " in run.report_file.read_text()
    record = run.record()
    for own in ("test", "live_from", "init_from"):
        run.write("run", record | {"settings": record["settings"] | {own: "own"}})
        assert not shows_users(run)
    run.write("run", record)
    assert not cli("fedrec", "report", "run", "--no-user-data").failed
    assert "<h3>User " not in run.report_file.read_text() and not shows_users(run)


@pytest.mark.parametrize(
    ("secure", "clients", "against_server", "protected", "exposed"),
    [
        (False, 5, None, "kept its rows", "uploads were plain"),
        (True, 5, None, "masked", "no noise was added"),
        (True, 2, None, "masked", "hide nothing from the partner"),
        (True, 5, 10, "epsilon 10 and delta 1e-05, against the server too", "outside"),
        (False, 5, 28.4, "epsilon 10 and delta 1e-05.", "against the server epsilon is 28.4"),
    ],
)
def test_two_sentences_say_what_was_protected(secure, clients, against_server, protected, exposed):
    settings = Settings().model_copy(update={"secure": secure, "clients": clients})
    spent = {"epsilon": 10, "delta": 1e-5, "epsilon_against_server": against_server}
    text = protection(settings, spent if against_server else None)
    first, second = re.split(r"(?<=\.) ", text)
    assert protected in first and exposed in second
    assert ("partner" in text) == (clients == 2)


def test_the_reports_command_repeats_the_run_and_it_opens_with_a_managers_questions(ratings_file):
    page = write_report(RunFolder(train("run", ratings_file, epsilon=5, factors=32))).read_text()
    assert "--factors 32" in re.search("<code>experiment .*?</code>", page)[0]
    assert page.index("Did joining help?") < page.index("made-up") < page.index("RMSE")
    assert "Biases only, as noised" in page and "Error during training" not in page


def test_a_report_of_events_speaks_of_no_ratings(events_run):
    page = write_report(RunFolder(Path(shutil.copytree(events_run, "run")))).read_text()
    text = re.sub('src=".*?"', "", page)
    assert "GUARD" in text and not re.search(
        r"RMSE|\bstars?\b|[Ff]ilm|\b[Rr]at(ing|ed)|liked", text
    )


def text_of(run):
    return re.sub('src=".*?"', "", write_report(RunFolder(Path(run))).read_text())


def test_a_report_of_members_is_in_sentences_and_claims_no_more_than_is_known():
    page = text_of(train("run", "sample", client_files=member_files(Path())))
    prose = re.sub("<code>.*?</code>|<details>.*?</details>|--client-links", "", page, flags=re.S)
    assert "(s)" not in re.sub('<p class="note">.*', "", prose) and "lient" not in prose
    assert "times the NDCG" not in page and ">dataset<" not in page
    rows = re.findall('"Member">(.*?)<.*?"Result">(.*?)<.*?"Gain">(.*?)<', page)
    assert rows[-1][0] == "tiny" and rows[-1][2] == "-" and rows[-1][1] != "gains"
    sizes = [float(gain[:-1]) for _, _, gain in rows if gain != "-"]
    assert sizes == sorted(sizes, reverse=True)
    assert ("with its 95% interval" in page) == bool(sizes)


def test_the_first_table_is_of_the_formula_that_serves(events_run):
    run = RunFolder(Path(shutil.copytree(events_run, "run")))
    for folder in (run, *run.clients()):
        ranker = folder.public().read("ranker")
        folder.public().write("ranker", ranker | {"serves": True, "formula": "popularity"})
    page = text_of("run")
    first = re.search('"Ranked by">(.*?)</td><td data-name="NDCG">(.*?)<', page)
    assert first[1] == "GUARD&#39;s formula (serves)" and page.count("(serves)") == 1
    assert float(first[2]) != pytest.approx(run.read("metrics")["lists"]["ndcg"], abs=1e-3)


def test_the_curve_leaves_out_the_point_that_is_measured_in_another_way(monkeypatch):
    monkeypatch.setattr(charts, "lines", lambda series, *names: series)
    rounds = [{"round": n + 1, "rmse": rmse} for n, rmse in enumerate((0.9, 0.8, 0.7, 0.3))]
    assert next(sections.training(rounds))[1] == {"held out": ((1, 2, 3), (0.9, 0.8, 0.7))}


def test_a_report_with_users_has_the_thesiss_tables_and_explains_them(sample_run):
    page = RunFolder(sample_run).report_file.read_text()
    assert "distance of each pair, by ratings" in page and "distance of each pair, by taste" in page
    assert "<dt>Distance</dt>" in page and "<dt>Influence</dt>" in page
