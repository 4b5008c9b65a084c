import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from experiments.report.page import write_report
from fedrec.store.run import RunFolder
from tests.support import cli, generated_frame, train

PROBE = """<script>onload = () => { document.body.dataset.found = btoa(JSON.stringify({
  drawn: [...document.images].map(image => image.complete && image.naturalWidth > 0),
  requests: performance.getEntriesByType("resource").map(entry => entry.name),
  scripts: document.scripts.length, text: document.body.innerText.includes("<script>[red]"),
  overflow: document.documentElement.scrollWidth > innerWidth })) }</script>"""


def test_a_browser_draws_every_figure_and_asks_for_nothing():
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    Path("data").mkdir()
    generated_frame().to_csv("data/ratings.csv", index=False)
    numbers = range(1, 161)
    films = {
        "title": [f"<script>[red] {n} ({1900 + n % 50})" for n in numbers],
        "genres": [f"<b>{n % 3}|$x^${n % 2}" for n in numbers],
    }
    pd.DataFrame({"item": numbers} | films).to_csv("data/movies.csv", index=False)
    Path("data/tags.csv").write_text("user,item,tag\n1,1,</svg>\n")
    page = write_report(RunFolder(train("run", "data", rounds=3))).read_text()
    Path("probed.html").write_text(page + PROBE)
    flags = (
        [
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-sync",
            "--disable-component-update",
            "--window-size=500,900",
            "--user-data-dir=profile",
            "--dump-dom",
        ]
        + ["--host-resolver-rules=MAP * ~NOTFOUND"]
        + ["--no-sandbox"] * (os.geteuid() == 0)
    )
    dom = subprocess.run(
        [browser, *flags, Path("probed.html").resolve().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    found = json.loads(base64.b64decode(re.search('data-found="(.*?)"', dom)[1]))
    assert page.count("<img") > 5
    assert found == {
        "drawn": [True] * page.count("<img"),
        "requests": [],
        "scripts": 1,
        "text": True,
        "overflow": False,
    }
    assert not re.search(r'(src|href)="(?!data:)|url\(|@import', page)


def test_user_data_is_labelled_and_can_be_left_out(own_run):
    page = write_report(RunFolder(own_run)).read_text()
    assert "person-" in page and "holds user data" in page and "by genre" not in page
    assert "person-" not in write_report(RunFolder(own_run), user_data=False).read_text()
    assert not cli("fedrec", "guard", own_run, "--generations", 1, "--population", 4).failed
    assert "person-" not in (own_run / "report.html").read_text()


def test_the_reports_command_repeats_the_run_and_it_opens_with_the_lists(ratings_file):
    page = write_report(RunFolder(train("run", ratings_file, epsilon=5, factors=32))).read_text()
    assert "--factors 32" in re.search("<code>experiment .*?</code>", page)[0]
    assert page.index("most popular items") < page.index("An example") < page.index("RMSE")


def test_a_report_of_events_speaks_of_no_ratings(events_run):
    page = write_report(RunFolder(Path(shutil.copytree(events_run, "run")))).read_text()
    text = re.sub('src=".*?"', "", page)
    assert "GUARD" in text and not re.search(
        r"RMSE|\bstars?\b|[Ff]ilm|\b[Rr]at(ing|ed)|liked", text
    )
