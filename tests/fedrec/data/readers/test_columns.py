"""A table is read right or refused, and a refusal's advice works. All data here is generated."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.benchmarks.harness import frame
from fedrec import FedrecError, Recommender, inspect
from fedrec.data.dataset import read_dataset
from fedrec.data.readers.files import only_file
from fedrec.data.readers.items import read_items
from fedrec.settings import FileOptions
from tests.support import cli, train

RANDOM = np.random.default_rng(0)
PLAIN = pd.DataFrame(
    [
        (user, item, RANDOM.integers(1, 6))
        for user in range(101, 113)
        for item in sorted(RANDOM.choice(range(501, 509), 5, replace=False))
    ],
    columns=["user", "item", "rating"],
)
USER, ITEM, RATING = (PLAIN[name] for name in PLAIN)
ROW, TIME, PRICE = PLAIN.index + 1, 1_600_000_000 + 8641 * PLAIN.index, (ITEM - 497) * 3.99
AVERAGE = RATING.groupby(ITEM).transform("mean").round(2)
MATRIX = PLAIN.pivot(index="user", columns="item", values="rating")
TITLES = ["Low Tide", "The Ninth", "Café Marée", '"Hello" Again', "Five", "Six", "Seven", "Eight"]
ITEMS = pd.DataFrame(
    {
        "item": range(501, 509),
        "title": TITLES,
        "genres": ["Drama", "Drama|Crime"] * 4,
        "year": range(1990, 1998),
    }
)


def rows(table):
    return sorted(table.astype(float).itertuples(index=False, name=None))


def csv(header=True, sep=",", **columns):
    return pd.DataFrame(columns).to_csv(index=False, header=header, sep=sep)


def with_empty_cells(code):
    return MATRIX.fillna(code).reset_index().melt("user", value_name="rating").to_csv(index=False)


def read(name, **options):
    return frame(read_dataset(name, FileOptions.of(options)))


def advice(error):
    """The first reading that a refusal offers, as options."""
    offered = re.search(r"[Gg]ive (--.*?)(;|,|\.$)", str(error))[1]
    return dict(re.findall(r"--([\w-]+) (\w+)", offered))


TRUE = {
    "row-id.csv": csv(id=ROW, user_id=USER, recipe_id=ITEM, rating=RATING),
    "time-third.csv": csv(False, a=USER, b=ITEM, c=TIME, d=RATING),
    "german-names.csv": csv(sep=";", Artikel=ITEM, Kunde=USER, Bewertung=RATING),
    "two-ratings.csv": csv(user_id=USER, item_id=ITEM, my_rating=RATING, rating=AVERAGE),
    "typed-header.inter": csv(
        sep="\t", **{"user_id:token": USER, "item_id:token": ITEM, "rating:float": RATING}
    ),
    "reviews.jsonl": "\n".join(
        json.dumps(
            {"overall": float(r), "reviewerID": str(u), "asin": i, "reviewText": 'Fine, "mostly".'}
        )
        for u, i, r in PLAIN.to_numpy().tolist()
    ),
}
REFUSED = {
    "index-column.csv": (PLAIN[["user", "rating"]].to_csv(), "has no item column"),
    "six-columns.txt": (
        csv(False, " ", a=USER, b=ITEM, c=11 + ITEM % 3, d=RATING, e=ROW % 5, f=TIME),
        "--rating-column 4",
    ),
    "wide.csv": (MATRIX.fillna(99).to_csv(header=False), "user-by-item matrix.*melt"),
    "pivot.csv": (MATRIX.fillna(0).to_csv(), "user-by-item matrix.*melt"),
    "average-only.csv": (csv(user=USER, item=ITEM, rating=AVERAGE), "the same for each item"),
    "one-column.csv": (csv(user=USER), r"has 1 column\(s\)"),
}


@pytest.mark.parametrize("name", TRUE)
def test_files_that_were_misread_give_the_truth(name):
    Path(name).write_text(TRUE[name])
    assert rows(read(name)) == rows(PLAIN)


@pytest.mark.parametrize("name", REFUSED)
def test_files_that_cannot_be_told_are_refused_by_name(name):
    Path(name).write_text(REFUSED[name][0])
    with pytest.raises(FedrecError, match=REFUSED[name][1]):
        read(name)


def test_the_advice_on_a_matrix_works_and_a_dataframe_gets_the_same_checks():
    table = MATRIX.reset_index()
    with pytest.raises(FedrecError, match="matrix"):
        inspect(table)
    assert inspect(table.melt(table.columns[0], var_name="item", value_name="rating").dropna())[
        "mean"
    ] == pytest.approx(RATING.mean())
    assert (
        inspect(pd.DataFrame({"user_id": USER, "item_id": ITEM, "price": PRICE}))["feedback"]
        == "events"
    )
    Path("two.csv").write_text(csv(False, a=USER, b=ITEM))
    assert (inspect("two.csv")["feedback"], inspect("two.csv")["ratings"]) == ("events", 60)


@pytest.mark.parametrize("code", [0, -1, 99])
def test_a_code_for_not_rated_is_named_and_can_be_left_out(code):
    Path("r.csv").write_text(with_empty_cells(code))
    assert f"--unrated {code}." in inspect("r.csv")["warnings"][0]
    assert rows(read("r.csv", unrated=code)) == rows(PLAIN) and not inspect(PLAIN)["warnings"]


def test_bad_rows_are_named_or_skipped_with_their_count():
    Path("r.csv").write_text(with_empty_cells(np.nan) + "1,2,3,4\n")
    with pytest.raises(FedrecError, match="--skip-bad-rows"):
        read("r.csv")
    assert rows(read("r.csv", skip_bad_rows=True)) == rows(PLAIN)
    assert (
        "skipped 37 bad row(s), first line 98; line "
        in inspect("r.csv", skip_bad_rows=True)["warnings"][0]
    )


@pytest.mark.parametrize("spelling", ["%.1f", "%.18e"])
@pytest.mark.parametrize("other", ["--test", "--items"])
def test_one_id_in_two_spellings_is_named_and_cured(spelling, other):
    np.savetxt("floats.txt", PLAIN.to_numpy(), spelling)
    (PLAIN[::7] if other == "--test" else ITEMS).to_csv("other.csv", index=False)
    words = ("--dataset", "floats.txt", other, "other.csv", "--out", "run")
    done = cli("experiment", *words)
    assert (
        done.failed
        and re.search(r"0 of \d+ .*'\d+'.*--numeric-ids", done.err)
        and not Path("run").exists()
    )
    served = Recommender(
        train("run", "floats.txt", numeric_ids=True, rounds=1, **{other[2:]: "other.csv"})
    )
    assert served.explain("101", "504")["title"] == (TITLES[3] if other == "--items" else "504")


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        (ITEMS[["item", "year", "title"]].to_csv(index=False, header=False), None),
        (csv(item_id=ITEMS.item, primaryTitle=ITEMS.title, runtime=90, genres=ITEMS.genres), None),
        (
            csv(item_id=ITEMS.item, name=ITEMS.title, genre=ITEMS.genres.str.replace("|", ", ")),
            None,
        ),
        (ITEMS[["genres", "title", "item"]].to_csv(index=False), None),
        (
            "item_id\ttitle\n"
            + "".join(f"{i}\t{t}\n" for i, t in zip(ITEMS.item, TITLES, strict=True)),
            "none",
        ),
        (
            ITEMS[["item", "title"]].to_csv(
                index=False, quoting=1, doublequote=False, escapechar="\\"
            ),
            "backslash",
        ),
    ],
)
def test_item_files_give_their_titles_and_genres(content, flag):
    Path("items.csv").write_text(content)
    if flag:
        with pytest.raises(FedrecError, match=f"--items-quoting {flag}"):
            read_items(only_file("items.csv"), FileOptions())
    items = read_items(only_file("items.csv"), FileOptions.of({"items_quoting": flag or ""}))
    assert items.titles == TITLES and items.genres[1] == (
        ["Drama", "Crime"] if "Crime" in content else []
    )


def test_a_folder_of_parts_and_client_files_of_one_name():
    for folder in ("parts", "north", "south"):
        Path(folder).mkdir()
    Path("parts/_SUCCESS").touch()
    for number, (name, part) in enumerate({"north": PLAIN[:30], "south": PLAIN[30:]}.items()):
        part.iloc[:, :: 1 - 2 * number].to_csv(f"parts/part-0000{number}.csv", index=False)
        part.assign(user=part.user % 6).to_csv(f"{name}/ratings.csv", index=False)
    assert rows(read("parts")) == rows(PLAIN)
    run = train(
        "run",
        "sample",
        client_files="north/ratings.csv,south/ratings.csv",
        prefix_users=True,
        clients=2,
        rounds=1,
    )
    assert [(each["name"], each["users"]) for each in Recommender(run).metrics["clients"]] == [
        ("north/ratings", 6),
        ("south/ratings", 6),
    ]
    PLAIN.to_csv("parts/test.csv")
    with pytest.raises(FedrecError, match="not parts of one table"):
        read("parts")


def test_kinds_of_event_have_weights():
    Path("log.csv").write_text("visitor,item,what\na,1,view\na,1,buy\nb,1,view\nb,2,hover\n")
    with pytest.raises(FedrecError, match="line 5.*'hover' has no weight"):
        inspect("log.csv", event_column="what", event_weights="view=1,buy=5")
    found = inspect("log.csv", event_column="what", event_weights="view=1,buy=5,hover=0")
    assert (found["ratings"], found["highest"], found["lowest"]) == (2, 6, 1)


NAMES = {
    "user": ["user", "User-ID", "customer_no", "who"],
    "item": ["item", "movieId", "recipe_id", "thing"],
    "rating": ["rating", "Stars", "my_score", "verdict"],
}
DISTRACTORS = {
    "row": (ROW, ["id", "", "index", "line"]),
    "price": (PRICE, ["price", "value", "eur"]),
    "average": (AVERAGE, ["avg_rating", "rating", "score", "overall"]),
    "time": (TIME, ["timestamp", "seen"]),
}


@pytest.mark.slow(20)
@settings(max_examples=400)
@given(st.data())
def test_a_shuffled_renamed_table_with_distractors_is_never_read_wrong(data):
    columns = {data.draw(st.sampled_from(names)): PLAIN[role] for role, names in NAMES.items()}
    flags = {f"{role}_column": name for role, name in zip(NAMES, columns, strict=True)}
    for kind in data.draw(st.sets(st.sampled_from(list(DISTRACTORS)))):
        columns.setdefault(data.draw(st.sampled_from(DISTRACTORS[kind][1])), DISTRACTORS[kind][0])
    order = data.draw(st.permutations(list(columns)))
    Path("r.csv").write_text(csv(**{name: columns[name] for name in order}))
    try:
        found = read("r.csv")
    except FedrecError as error:
        assert "It begins" in str(error) and "-column" in str(error)
        found = read("r.csv", **flags)
    assert rows(found) == rows(PLAIN)


def test_the_first_reading_of_a_refusal_works():
    Path("r.csv").write_text(csv(False, a=ROW, b=USER, c=ITEM, d=RATING))
    with pytest.raises(FedrecError, match="row numbers") as refusal:
        read("r.csv")
    assert rows(read("r.csv", **advice(refusal.value))) == rows(PLAIN)
