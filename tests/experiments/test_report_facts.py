"""What a report says is worked out again here, from the input files and the served lists."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import experiments
from experiments.report import summary
from experiments.report.page import write_report
from fedrec import Recommender
from fedrec.evaluation.gains import gain_of
from fedrec.store.run import RunFolder
from tests.clients.deployed import noised, write_node_json
from tests.support import cli, generated_events, generated_frame, generated_items, train

EVENTS = generated_events(5000, 240, 150).assign(
    shop=lambda rows: np.where(rows.user.str[7:].astype(int) % 3, "north", "south")
)
CUT, AT = int(EVENTS.time.quantile(0.8)), 5
TRAINING, HELD = EVENTS[EVENTS.time < CUT], EVENTS[EVENTS.time >= CUT]


def words(run):
    page = write_report(RunFolder(Path(run))).read_text()
    return html.unescape(
        re.sub(r"\s+", " ", re.sub("<style.*?</style>|<[^>]*>", " ", page, flags=re.S))
    )


def ndcg(served, ranker, held):
    found = []
    for user, wanted in held.groupby("user").item:
        entries = served.recommend(user, n=AT, ranker=ranker, with_held_out=True)["items"]
        hits = [entry["item"] in set(wanted) for entry in entries]
        gains = 1 / np.log2(np.arange(AT) + 2)
        found.append(gains[: len(hits)] @ hits / gains[: len(wanted)].sum())
    return np.mean(found)


def assert_counts(text, rows, training):
    assert (
        f"{len(training):,} pairs of a user and an item, from {training.user.nunique()} users"
        in text
    )
    first, last = pd.to_datetime([rows.time.min(), rows.time.max()], unit="s")
    assert f"from {first:%B %Y} to {last:%B %Y}" in text


def assert_gain(text, served, name, held):
    row = re.search(
        rf"{name} (?:gains|no gain shown|loses|too few|serves).*? (\d+)((?: 0\.\d+){{3}})", text
    )
    joined, alone, sellers = (ndcg(served, each, held) for each in (None, "alone", "best_sellers"))
    assert int(row[1]) == held.user.nunique() and f"NDCG@{AT} on its held-out rows" in text
    # A held-out item loses its ties when it is measured, and need not in a list.
    np.testing.assert_allclose(
        list(map(float, row[2].split())), [joined, alone, sellers], atol=0.012
    )
    if gain := re.search(r"([+-][\d.]+)%", row[0]):
        assert float(gain[1]) / 100 == pytest.approx(joined / max(alone, sellers) - 1, abs=0.03)


@pytest.mark.slow(12)
@pytest.mark.parametrize("kind", ["simulation", "noise", "keras", "guard"])
def test_counts_dates_and_gains_are_those_of_the_files_and_the_lists(kind):
    own = {"noise": {"epsilon": 10}, "keras": {"model": "mf", "rounds": 3, "factors": 4}}
    same = {"client_column": "shop", "clients": "", "split_at": str(CUT), "at": AT}
    run = train("run", EVENTS, **same, **own.get(kind, {}))
    if kind == "guard":
        experiments.guard(run, generations=2, population=8)
    text, served = words(run), Recommender(run)
    assert_counts(text, EVENTS, TRAINING)
    for name, held in HELD.groupby("shop"):
        assert_gain(text, served, name, held)
    assert ("&& fedrec guard --" in text) == (kind == "guard") and text.count("Coverage") == 2
    assert ("The model's loss by round" in text) == (kind == "keras")
    north = words(run / "clients/0")
    assert_counts(north, EVENTS[EVENTS.shop == "north"], TRAINING[TRAINING.shop == "north"])
    assert ("in 3 rounds" in north) == (kind == "keras") and "0 rounds" not in north
    assert "client_column" not in north and "To repeat this run" not in north
    own = RunFolder(run / "clients/0").read("metrics")
    assert own["gain"]["popularity"] == pytest.approx(own["rankers"]["best_sellers"]["ndcg"])
    assert ("differentially private" in north) == (kind == "noise") and " MB" in north


def test_own_ids_and_scales_are_named_and_never_averaged():
    titles = generated_items().set_index("item").title
    rows = generated_frame().assign(title=lambda table: table.item.astype(int).map(titles))
    north, south = (part for _, part in rows.groupby(rows.user.str[7:].astype(int) % 2))
    north = north[north.item.astype(int) <= 120]
    north.assign(item="n" + north.item).to_csv("north.csv", index=False)
    south.assign(item="s" + south.item, rating=2 * south.rating).to_csv("south.csv", index=False)
    held = pd.DataFrame({"user": south.user[:1], "item": "elsewhere", "rating": 8})
    files = {"client_files": "north.csv,south.csv", "clients": 2, "rounds": 2}
    text = words(train("run", "sample", **files, test=held))
    both, own = len(set(north.item) & set(south.item)), south.item.nunique()
    low, high = 2 * south.rating.min(), 2 * south.rating.max()
    assert f"south {south.user.nunique()} {own} {both} {own - both} {low:g} to {high:g}" in text
    assert not any(titles[item] in text for item in range(121, 161))  # south's private ones
    assert "scale of its own" in text and "of the shared items only" in text
    assert " Mean " not in text.split("The data")[0] and "Error by member" not in text


def test_a_node_says_what_it_sent_and_spent_and_its_server_claims_nothing(node_files):
    for node in range(3):
        own = EVENTS[EVENTS.user.str[7:].astype(int) % 3 == node]
        own.drop(columns="shop").to_csv(f"{node}.csv", index=False)
    write_node_json(0)
    server = words(noised("run", split_at=str(CUT), at=AT))
    assert "the server is not told" in server and "Training had" not in server
    rows, text = EVENTS[EVENTS.shop == "south"], words("node-0/runs/run")
    assert_counts(text, rows, rows[rows.time < CUT])
    assert_gain(text, Recommender("node-0/runs/run"), "0", rows[rows.time >= CUT])
    uploads = Path("node-0/runs/.uploads.jsonl").read_text().count('"task"')
    assert f"sent {uploads} uploads" in text and "on any row is epsilon 10" in text
    assert "differentially private" in text


def test_a_gain_is_against_the_better_rival_and_stands_beside_its_name():
    random = np.random.default_rng(0)
    joined, weak, strong = (mean + 0.1 * random.random(200) for mean in (0.55, 0.15, 0.35))
    gains = [gain_of("near", joined, weak, strong), gain_of("far", joined, weak, weak / 2)]
    assert gains[0]["gain"] == pytest.approx(joined.mean() / strong.mean() - 1)
    served = type("Served", (), {"members": type("Members", (), {"all": [1]})})
    assert re.search(r"far \(\+19\d.*near \(\+[45]\d", summary.joining(gains, served, True))
    behind = gain_of("west", weak, weak, strong, uses_federation=False)
    assert "own best sellers scored above" in summary.joining([behind], served, True)
    assert "own best sellers scored above" not in summary.joining(gains, served, True)


def test_members_on_unlike_scales_are_not_taken_for_counts():
    rows = generated_frame()
    south = rows.user.str[7:].astype(int) % 3 == 0
    rows[~south].to_csv("north.csv", index=False)
    rows[south].assign(rating=20 * rows.rating).to_csv("south.csv", index=False)
    files = {"client_files": "north.csv,south.csv", "clients": 2, "rounds": 1, "lists": "off"}
    assert "look like counts" not in words(train("run", "sample", **files))


def test_tables_and_figures_are_files_that_go_with_a_forgotten_user(own_run):
    assert not cli("fedrec", "report", own_run, "--user-data").failed
    parts = own_run / "report"
    assert (parts / "rating-counts.pdf").read_bytes().startswith(b"%PDF")
    assert r"\label{tab:by-member}" in (parts / "by-member.tex").read_text()
    user = pd.read_csv(parts / "the-distance-of-each-pair-by-ratings.csv").User[0]
    Recommender(own_run).forget(user)
    assert not any(parts.iterdir())


def test_chosen_users_are_graded_by_their_rank_among_themselves(small_run):
    users = [word for n in range(1, 6) for word in ("--user", f"person-{n}")]
    assert not cli(
        "fedrec", "neighbors", small_run, *users, "--distance", "ratings", "--out", "t"
    ).failed
    grades = pd.read_csv("t/influence.csv").iloc[:, 1:].map(lambda cell: cell.split("(")[1][:-1])
    assert grades.to_numpy().tolist() == [["very strong", "strong", "medium", "weak"]] * 5


@pytest.mark.slow(16)
def test_compare_names_unlike_methods_and_claims_no_spread_of_one_seed():
    EVENTS.drop(columns="shop").to_csv("events.csv", index=False)
    flags = "--dataset events.csv --models svdpp,mf --feedback events --clients 2 --seeds 0"
    done = cli("fedrec", "compare", *flags.split(), "--batch-size", 512, "--factors", 32)
    tex = Path("comparison/table.tex").read_text()
    assert "default lists" in tex and "model = " not in tex and "tuned popularity" in tex
    assert "512" in tex and "--test" not in done.err
    assert "(0.0000)" not in Path("comparison/rankers.md").read_text()
