import functools
import hashlib
import http.server
import threading
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import requests

from fedrec import FedrecError, inspect
from fedrec.data import download
from fedrec.data.catalogue import Catalogue
from fedrec.data.dataset import Simulation
from fedrec.data.generate import generate
from fedrec.data.partition import assign_users
from fedrec.data.split import split, validation_rows
from fedrec.settings import Settings

RATINGS = generate(6000, 150, 160)


def pairs(part):
    return {
        (part.user_ids[u], part.item_ids[i]) for u, i in zip(part.users, part.items, strict=True)
    }


def test_the_sample_is_the_published_one():
    facts = inspect("sample")
    assert (facts["ratings"], facts["users"], facts["items"]) == (100_004, 671, 9066)
    assert facts["mean"] == pytest.approx(3.543608, abs=1e-6)


def test_generated_data_is_seeded_exact_and_labelled():
    assert len(pairs(RATINGS)) == 6000 and set(RATINGS.values * 2) <= set(range(1, 11))
    assert RATINGS.fingerprint() == generate(6000, 150, 160).fingerprint()
    assert RATINGS.fingerprint() != generate(6000, 150, 160, seed=1).fingerprint()
    assert "generated" in RATINGS.notes[0]


def test_a_held_out_rating_stays_held_out_when_data_grows():
    earlier = RATINGS.where(RATINGS.times < np.median(RATINGS.times))
    test = split(RATINGS, None, Settings())[1]
    assert len(test) == pytest.approx(1200, abs=100)
    assert pairs(split(earlier, None, Settings())[1]) == pairs(test) & pairs(earlier)


def test_folds_cover_each_rating_once_and_time_holds_out_the_newest():
    folds = [pairs(split(RATINGS, None, Settings(split="kfold", fold=n))[1]) for n in range(1, 6)]
    assert sum(map(len, folds)) == len(set().union(*folds)) == 6000
    train, test = split(RATINGS, None, Settings(split="time"))
    assert train.times.max() <= test.times.min() and len(test) == 1200


def test_validation_never_touches_the_test_part():
    train, validation = split(RATINGS, None, Settings(validation=0.1))
    assert pairs(train) | pairs(validation) == pairs(split(RATINGS, None, Settings())[0])


def test_partitions():
    sizes = {
        how: np.bincount(assign_users(RATINGS, Settings(partition=how)))
        for how in ("even", "uneven")
    }
    assert set(sizes["even"]) == {30} and sizes["uneven"][0] > 4 * sizes["uneven"][-1]
    camps = RATINGS.where(RATINGS.users % 2 == RATINGS.items % 2)
    owners = assign_users(camps, Settings(partition="taste", clients=2))
    assert abs(np.corrcoef(owners, np.arange(150) % 2)[0, 1]) > 0.95


def test_client_files_may_not_share_a_user():
    for name in "ab":
        Path(f"{name}.csv").write_text("1,x,3\n2,y,4\n")
    with pytest.raises(FedrecError, match="--prefix-users"):
        Simulation(Settings(clients=2, client_files="a.csv,b.csv"))
    both = Simulation(
        Settings(clients=2, client_files="a.csv,b.csv", prefix_users=True, test_size=0)
    )
    assert both.dataset.train.user_ids == ["a/1", "a/2", "b/1", "b/2"]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    for name in ("ml-1m", "ml-latest-small"):
        with zipfile.ZipFile(f"{name}.zip", "w") as archive:
            archive.writestr(f"{name}/ratings.dat", "1::2::3::4\n5::2::4.5::6")
            archive.writestr(f"{name}/README", "Made up for a test.")
    sums = {path.stem: hashlib.md5(path.read_bytes()).hexdigest() for path in Path().glob("*.zip")}
    Path("ml-latest-small.zip.md5").write_text(f"MD5 (x) = {sums['ml-latest-small']}")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("FEDREC_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("FEDREC_CACHE", str(tmp_path / "cache"))
        monkeypatch.setitem(download.CHECKSUMS, "ml-1m", sums["ml-1m"])
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["ml-1m", "ml-latest-small"])
def test_a_download_happens_once_and_is_checked(mirror, name):
    assert inspect(name)["mean"] == 3.75
    Path(f"{name}.zip").write_bytes(b"cut short")
    assert inspect(name)["ratings"] == 2
    Path(f"cache/{name}.zip").write_bytes(b"cut short")
    with pytest.raises(FedrecError, match=f"{name}.zip is damaged"):
        inspect(name)
    Path(f"cache/{name}.zip").unlink()
    with pytest.raises(FedrecError, match="wrong checksum"):
        inspect(name)
    assert not list(Path("cache").iterdir())


def test_a_download_is_tried_again_and_a_bad_certificate_is_named(mirror, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    get, failures = requests.get, [requests.ConnectionError()] * 2

    def flaky(*arguments, **options):
        if failures:
            raise failures.pop()
        return get(*arguments, **options)

    monkeypatch.setattr(requests, "get", flaky)
    assert inspect("ml-1m")["ratings"] == 2
    failures += [requests.exceptions.SSLError()] * 3
    with pytest.raises(FedrecError, match="ml-25m.zip: the host's certificate"):
        inspect("ml-25m")


def test_without_a_network_the_message_says_what_to_put_where(mirror):
    mirror.shutdown()
    mirror.server_close()
    with pytest.raises(FedrecError, match=r"Get http.*ml-10m.zip .* put it at .*cache/ml-10m.zip"):
        inspect("ml-10m")


def test_last_holds_out_one_event_of_each_user_and_validation_is_cut_the_same_way():
    settings = Settings(split="last")
    train, test = split(RATINGS, None, settings)
    assert len(test) == len(test.user_ids) == 150
    newest = np.array([RATINGS.times[RATINGS.users == user].max() for user in range(150)])
    assert (test.times == newest).all()
    marks = validation_rows(train, settings)
    assert (train.times[marks] == [train.times[train.users == u].max() for u in range(150)]).all()
    marks = validation_rows(RATINGS, Settings(split="time", test_size=0))
    assert RATINGS.times[marks].min() >= RATINGS.times[~marks].max() and marks.sum() == 900


def test_equal_times_are_in_a_seeded_order():
    tied = replace(RATINGS, times=RATINGS.times * 0)
    held = [pairs(split(tied, None, Settings(split="last", seed=seed))[1]) for seed in (0, 0, 1)]
    assert held[0] == held[1] and len(held[0] & held[2]) < 30


def test_a_shop_adds_repeats_up_drops_returns_and_places_each_user_once():
    Path("shop.csv").write_text(
        "CustomerID,StockCode,Description,Quantity,InvoiceDate,Country\n"
        "a,1,MUG,2,2024-01-01,UK\na,1,MUG,3,2024-01-03,UK\na,2,PEN,1,2024-01-02,FR\n"
        "a,2,PEN,-1,2024-01-04,UK\nb,2,PEN,5000,2024-01-05,FR\n,3,CUP,1,2024-01-06,DE\n"
    )
    found = inspect("shop.csv", skip_bad_rows=True)
    assert (found["feedback"], found["ratings"], found["events"]) == ("events", 2, 5)
    given = {
        "dataset": "shop.csv",
        "skip_bad_rows": True,
        "client_column": "Country",
        "test_size": 0,
    }
    simulation = Simulation(Settings(**given))
    assert (simulation.names, simulation.homes) == (["FR", "UK"], {"a": 1, "b": 0})
    train = simulation.dataset.train
    catalogue = Catalogue.empty().including(train.item_ids, train.titles)
    french, british = (simulation.shard(k, catalogue, None).histories for k in range(2))
    assert catalogue.titles == ["MUG", "PEN"] and simulation.dataset.settings.split == "time"
    assert british.rows.values.tolist() == [5] and british.times.tolist() == [1_704_240_000]
    assert 1 < british.strengths.values[0] < french.strengths.values[0] <= 2
