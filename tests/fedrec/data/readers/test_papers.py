"""The files of the papers' repositories, and others that were once misread."""

from pathlib import Path

import numpy as np
import pytest

from fedrec import FedrecError, Recommender
from fedrec.data.dataset import Simulation, read_dataset
from fedrec.strategies import resolve
from tests.support import train

RANDOM = np.random.default_rng(0)
LISTS = {str(user): RANDOM.permutation(40)[: 4 + user % 5].tolist() for user in range(60)}


def written(name, rows, mark=" "):
    Path(name).write_text("".join(mark.join(map(str, row)) + "\n" for row in rows))
    return name


def read(name, **flags):
    return read_dataset(name, resolve(flags))


def pairs(data):
    return {
        (data.user_ids[u], int(data.item_ids[i]))
        for u, i in zip(data.users, data.items, strict=True)
    }


def test_a_user_and_their_items_on_each_line():
    first = written("train.txt", ([user, *items[:-2]] for user, items in LISTS.items()))
    rest = written(
        "test.txt", ([user, *items[-2:][: int(user) % 7]] for user, items in LISTS.items())
    )
    dataset = Simulation(resolve({"dataset": first, "test": rest})).dataset
    assert pairs(dataset.train) == {(u, i) for u, items in LISTS.items() for i in items[:-2]}
    assert pairs(dataset.test) == {
        (u, i) for u, own in LISTS.items() for i in own[-2:][: int(u) % 7]
    }


@pytest.mark.parametrize("as_lists", [True, False])
def test_the_files_order_stands_for_times(as_lists):
    lists = ([user, *items] for user, items in LISTS.items())
    name = written("rows.txt", lists if as_lists else ((u, i) for u in LISTS for i in LISTS[u]))
    with pytest.raises(FedrecError, match="or else --ties file"):
        train("run", name, split="last")
    test = Simulation(resolve({"dataset": name, "split": "last", "ties": "file"})).dataset.test
    assert pairs(test) == {(user, items[-1]) for user, items in LISTS.items()}
    signals = Recommender(train("run", name, split="last", ties="file")).trained.signals
    assert signals.has("times") and signals.has("graph_last")


def test_a_test_file_beside_lists_is_lists_though_its_lines_are_of_one_length():
    first = written("train.txt", ([user, *items[:-2]] for user, items in LISTS.items()))
    rest = written("test.txt", ([user, *items[-2:]] for user, items in LISTS.items()))
    assert len(Simulation(resolve({"dataset": first, "test": rest})).dataset.test) == 2 * len(LISTS)


def test_a_live_event_takes_the_next_place_in_a_sequence_without_times():
    name = written("rows.txt", ((user, item) for user in LISTS for item in LISTS[user]))
    same = {"split": "last", "ties": "file", "test_size": 0}
    Recommender(train("run", name, **same)).add([{"user": "0", "item": LISTS["1"][0]}])
    rows = Recommender(train("next", name, **same, live_from="run")).export("0")["rows"]
    assert sorted(row["time"] for row in rows) == [1, 2, 3, 4, 5]


def test_one_last_rating_for_each_user():
    rows = [
        (user, own[0], 1 + own[1] % 5, 978_000_000 + 999 * own[2]) for user, own in LISTS.items()
    ]
    data = read(written("ncf.test.rating", rows, "\t"))
    assert pairs(data) == {row[:2] for row in rows} and data.values.max() == 5
    assert data.times.min() >= 978_000_000


def test_the_book_is_offered_in_place_of_its_copies():
    rows = [
        (100 + int(user), 39000 + 10 * book + int(user) % 3, book, f"Book {book}", "2024-03-01")
        for user, books in LISTS.items()
        for book in books
    ]
    header = ("Borrower number", "Item barcode", "Biblionumber", "Title", "Checkout date")
    name = written("loans.csv", [header, *rows], ",")
    assert "--item-column Biblionumber" in " ".join(read(name, user_column="Borrower number").notes)


def test_a_matrix_without_a_header_is_named():
    rows = [[10 + user % 4, *RANDOM.uniform(-10, 10, 20).round(2)] for user in range(30)]
    with pytest.raises(FedrecError, match="user-by-item matrix"):
        read(written("wide.csv", rows, ","))


def test_leaving_out_guests_is_offered_before_the_invoice():
    rows = [(5000 + int(u), item, u * (int(u) % 3 > 0)) for u in LISTS for item in LISTS[u]]
    name = written("invoices.csv", [("InvoiceNo", "StockCode", "CustomerID"), *rows], ",")
    with pytest.raises(FedrecError, match=r"Give --skip-bad-rows"):
        read(name)
