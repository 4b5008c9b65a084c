import csv
import gzip
import io
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.benchmarks.harness import frame
from fedrec import FedrecError, inspect
from fedrec.data.readers.files import only_file
from fedrec.data.readers.interactions import read_interactions, read_newcomer, read_pairs
from fedrec.data.readers.items import read_items
from fedrec.data.values import read_dates
from fedrec.settings import FileOptions

ROWS = {("7", "é1", 3.5), ("007", "b", 4.0), ("NA", "b", 1.0)}
CLEAN = "user,item,rating\n7,é1,3.5\n007,b,4\nNA,b,1\n"


def saved(content, name="ratings.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return only_file(name)


def rows_of(file, **options):
    source = file if isinstance(file, pd.DataFrame) else [file]
    return set(
        frame(read_interactions(source, FileOptions(**options))).itertuples(index=False, name=None)
    )


FORMS = {
    "header": CLEAN,
    "no header": CLEAN.split("\n", 1)[1],
    "no final newline": CLEAN.strip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": "7;é1;3,5\n007;b;4,0\nNA;b;1,0\n",
    "tab": CLEAN.replace(",", "\t"),
    "space": CLEAN.replace(",", " "),
    "aligned": "  7   é1 3.5\n007   b  4\n NA   b  1 \n",
    "pipe": CLEAN.replace(",", "|"),
    "double colon": CLEAN.replace(",", "::").split("\n", 1)[1],
    "other order and names": "score,ISBN,User-ID\n3.5,é1,7\n4,b,007\n1,b,NA\n",
    "unusual names": CLEAN.replace("user,item,rating", "wer,was,note"),
    "quoted breaks": 'userId,text,movie_id,rating\n7,"a,\nb",é1,3.5\n007,,b,4\nNA,"""",b,1\n',
    "index": ",user,item,rating\n0,7,é1,3.5\n1,007,b,4\n2,NA,b,1\n",
    "row names of R": "user,item,rating\n1,7,é1,3.5\n2,007,b,4\n3,NA,b,1\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Ratings export, May 2024\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n007", "\n\n,,\n  \n007") + "\n\n",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_text_form_gives_the_clean_table(form):
    assert rows_of(saved(FORMS[form])) == ROWS


def test_packed_and_binary_forms():
    table = pd.DataFrame(sorted(ROWS), columns=["userId", "movieId", "rating"])
    table.to_parquet("r.parquet")
    table.to_excel("r.xlsx", startrow=2)
    with zipfile.ZipFile("r.zip", "w") as archive:
        archive.writestr("export/any.csv", CLEAN)
    saved(gzip.compress(CLEAN.encode()), "r.csv.gz")
    for name in ("r.parquet", "r.xlsx", "r.zip", "r.csv.gz"):
        assert rows_of(only_file(name)) == ROWS
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:40])
        with pytest.raises(FedrecError, match=f"cut-{name}"):
            rows_of(only_file(f"cut-{name}"))
    assert rows_of(table) == ROWS


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        ("a,b,c,d\nx,7,é1,3.5\nx,007,b,4\nx,NA,b,1\n", "--user-column",
         {"user_column": "b", "item_column": "c", "rating_column": "4"}),
        (CLEAN.replace(",", ";").replace("3.5", "3,500"), "--decimal", {"decimal": ","}),
        (CLEAN.replace(",", "~"), "--delimiter", {"delimiter": "~"}),
    ],
)  # fmt: skip
def test_doubt_names_the_flag_that_settles_it(content, flag, options):
    with pytest.raises(FedrecError, match=flag):
        rows_of(saved(content))
    assert rows_of(saved(content), **options) == ROWS


@pytest.mark.parametrize("bad", ["", "good", "nan", "inf"])
def test_a_bad_rating_names_file_line_and_column(bad):
    with pytest.raises(FedrecError, match=r"ratings.csv, line 3, column 3 \(rating\)"):
        rows_of(saved(f"user,item,rating\n1,2,3\n1,3,{bad}\n"))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "empty"),
        ("user,item,rating\n", "no rows"),
        ("1,2,oops\n1,3,4\n2,3,4\n", "line 1"),
        ("1,2,3\n1,3\n2,3,4\n", "line 2"),
        ("1,2,3\n\n1,3,4,5\n2,3,4\n", "line 3"),
        ('user,item,rating,note\n1,2,3,"open\n1,3,4,x\n2,3,4,y\n', "quote"),
        ("0,5,6,3\n1,5,7,3\n2,6,6,3\n3,6,7,3\n", "row numbers"),
    ],
)
def test_no_row_is_dropped_in_silence(content, complaint):
    with pytest.raises(FedrecError, match=complaint):
        rows_of(saved(content))


@pytest.mark.parametrize(
    "times", [("200", "100"), ("2024-02-01", "2024-01-31 23:00"), ("01/02/2024", "31/01/2024")]
)
def test_a_repeated_pair_keeps_its_latest_rating(times):
    file = saved(f"user,item,rating,date\n1,2,5,{times[0]}\n1,2,3,{times[1]}\n")
    assert rows_of(file) == {("1", "2", 5.0)}
    assert "1 rating(s) repeat" in inspect(file.path)["warnings"][0]


def test_a_row_of_totals_is_not_a_rating():
    rows = "user,item,rating\n" + "".join(f"{n},1,4\n" for n in range(6))
    with pytest.raises(FedrecError, match="row of totals"):
        rows_of(saved(rows + "Total,6,24\n"))
    assert len(rows_of(saved(rows + "7,6,25\n"))) == 7


def test_an_ambiguous_date_is_not_guessed():
    file = saved("user,item,rating,date\n1,2,5,01/02/2024\n1,2,3,02/01/2024\n")
    with pytest.raises(FedrecError, match="--date-format"):
        rows_of(file)
    assert rows_of(file, date_format="%m/%d/%Y") == {("1", "2", 3.0)}


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ([1] * 9, "Every rating"),
        ([1] * 8 + [660], "counts"),
        ([-900] + [1, 2] * 3 + [3, 660], "counts"),
    ],
)
def test_values_that_are_not_ratings_get_a_warning(values, word):
    table = pd.DataFrame({"user": range(9), "item": 1, "rating": values})
    assert word in inspect(table)["warnings"][-1]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_titles_in_either_encoding(encoding):
    lines = '73::Misérables, Les (1995)::Drama|War\n74::"Quoted" Title (1989)::Drama\n'
    items = read_items(saved(lines.encode(encoding), "movies.dat"), FileOptions())
    assert items.titles == ["Misérables, Les (1995)", '"Quoted" Title (1989)']
    assert (items.genres[0], items.years) == (["Drama", "War"], [1995, 1989])


def test_flagged_genres():
    line = "1|Made Up (1995)|01-Jan-1995||x|0|1" + "|0" * 16 + "|1\n"
    assert read_items(saved(line, "u.item"), FileOptions()).genres == [["Action", "Western"]]


def test_pairs_and_newcomers_use_the_same_reader():
    pairs = saved("movieId;userId\r\nb;007\r\n\r\nb;007\r\n".encode("utf-16"))
    assert read_pairs([pairs], FileOptions()) == (["007", "007"], ["b", "b"], None)
    assert read_newcomer([saved("7;3,5\n8;4\n")], FileOptions()).values.tolist() == [3.5, 4]


ids = st.text('01aZé€ ,;|"', min_size=1, max_size=6).filter(lambda text: text == text.strip())


@settings(max_examples=150)
@given(
    table=st.dictionaries(st.tuples(ids, ids), st.integers(1, 10), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;\t| "),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    order=st.permutations(range(4)),
    title=st.booleans(),
    packed=st.booleans(),
)
def test_random_tables_read_back(table, delimiter, encoding, order, title, packed):
    text = io.StringIO("An export\n" * title)
    text.seek(0, io.SEEK_END)
    mark = "," if delimiter == ";" else "."
    lines = [(u, i, str(r / 2).replace(".", mark), "two\nlines") for (u, i), r in table.items()]
    lines.insert(0, ("User-ID", "movie_id", "score", "remark"))
    csv.writer(text, delimiter=delimiter).writerows([line[n] for n in order] for line in lines)
    data = text.getvalue().encode(encoding)
    file = saved(gzip.compress(data), "r.csv.gz") if packed else saved(data)
    assert rows_of(file) == {(user, item, rating / 2) for (user, item), rating in table.items()}


@settings(max_examples=300)
@given(
    st.binary(max_size=200) | st.text('12a,;:\t\n\r" ', max_size=40).map(str.encode),
    st.sampled_from(["csv", "csv", "csv", "gz", "zip", "xlsx", "parquet", "jsonl"]),
)
def test_random_bytes_give_ratings_or_a_message(content, suffix):
    try:
        assert rows_of(saved(content, f"noise.{suffix}"))
    except FedrecError as error:
        assert f"noise.{suffix}" in str(error) or "needs times" in str(error)


@pytest.mark.parametrize(
    ("clock", "hours"), [("1:30 PM", 13.5), ("12:30:00 am", 0.5), ("12:00PM", 12)]
)
def test_a_twelve_hour_clock_is_read_whatever_the_first_hour(clock, hours):
    assert read_dates([f"01/13/1970 {clock}"], None).tolist() == [12 * 86_400 + hours * 3600]
