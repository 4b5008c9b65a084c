"""Made-up rows in the layout of each of GroupLens's folders."""

from pathlib import Path

import pytest

from experiments.report.tags import commonest_tags
from fedrec.data.readers.files import File
from tests.support import cli, generated_frame

ROWS = [
    (row.user.removeprefix("person-"), row.item, round(row.rating), 900_000_000 + row.Index)
    for row in generated_frame(1500, 50, 60).itertuples()
]
ITEMS = range(1, 61)
TITLES = ("Café, The", "Harbour", "Comet")
RATINGS_DAT = "".join("{}::{}::{}::{}\n".format(*row) for row in ROWS)
MOVIES_DAT = "".join(f"{n}::{TITLES[n % 3]} {n} (1995)::Drama|Crime\n" for n in ITEMS)
CSV = {
    "ratings.csv": "userId,movieId,rating,timestamp\r\n"
    + "".join("{},{},{}.0,{}\r\n".format(*row) for row in ROWS),
    "movies.csv": "movieId,title,genres\r\n"
    + "".join(f'{n},"{TITLES[n % 3]} {n} (1995)",Drama|Crime\r\n' for n in ITEMS),
    "tags.csv": "userId,movieId,tag,timestamp\r\n2,6,slow,1400000000\r\n"
    '2,7,"""odd"", long",1400000001\r\n3,6,Slow,1400000002\r\n',
    "links.csv": "movieId,imdbId,tmdbId\r\n1,0000001,5\r\n",
    "README.txt": "Made up.",
}
FOLDERS = {
    "ml-100k": {
        "u.data": RATINGS_DAT.replace("::", "\t"),
        "u.item": "".join(
            f"{n}|{TITLES[n % 3]} {n} (1995)|01-Jan-1995||http://example.org/{n}|0|1{'|0' * 17}\n"
            for n in ITEMS
        ),
        "u.user": "1|30|F|writer|00000\n",
        "u1.test": "1\t1\t3\t900000000\n",
    },
    "ml-1m": {
        "ratings.dat": RATINGS_DAT,
        "movies.dat": MOVIES_DAT,
        "users.dat": "1::F::25::3::00000\n",
    },
    "ml-10m": {
        "ratings.dat": RATINGS_DAT,
        "movies.dat": MOVIES_DAT,
        "tags.dat": '2::6::slow::1100000000\n2::7::"odd", long::1100000001\n'
        "3::6::Slow::1100000002\n",
    },
    "ml-latest-small": CSV,
    "ml-32m": CSV | {"checksums.txt": "0  ratings.csv\n"},
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_ends_in_a_report(name):
    folder = Path(name)
    folder.mkdir()
    encoding = "latin-1" if name in ("ml-100k", "ml-1m") else "utf-8"
    for file, text in FOLDERS[name].items():
        (folder / file).write_bytes(text.encode(encoding))
    done = cli("experiment", "--dataset", folder.resolve(), "--out", "run", "--rounds", 1)
    assert not done.failed, done.err
    page = Path("run/report.html").read_text()
    tags = list(folder.glob("tags.*"))
    assert "Café, The" in page and ("Commonest tags" in page) == bool(tags)
    for file in tags:
        assert commonest_tags(File(file)) == [("slow", 2), ('"odd", long', 1)]


def test_a_file_without_a_tag_column_has_no_tags():
    Path("tags.csv").write_text("user,item,label,time\n1,2,slow,3\n")
    assert commonest_tags(File(Path("tags.csv"))) == []
