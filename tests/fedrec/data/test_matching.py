"""Links from a member's own ids to a shared catalogue."""

import csv
import io
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fedrec.cli import matching as commands
from fedrec.data.catalogue import Catalogue, year_in
from fedrec.data.matching import Link, match, read_links, same_ids, shared_catalogue, summary
from fedrec.data.matching.barcodes import gtins
from fedrec.data.readers.files import File
from fedrec.data.readers.items import read_items
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

EAN, OTHER_EAN = "4006381333931", "5901234123457"
FILMS = ["Harbour, The (1990)", "Night Train (1984)", "Paper Moons (2001)", "Winter Salt (1977)"]
SEEDED = settings(derandomize=True, deadline=None, max_examples=40)


def listed(titles, barcodes=None):
    years = [year_in(title) for title in titles.values()]
    names = [title or item for item, title in titles.items()]
    return Catalogue(list(titles), names, [[] for _ in titles], years, barcodes or {})


def numbered(titles, prefix=""):
    return listed({f"{prefix}{n}": title for n, title in enumerate(titles)})


def targets(links):
    return {item: link.shared for item, link in links.items()}


def with_check_digit(body):
    total = sum(int(digit) * (3, 1)[n % 2] for n, digit in enumerate(reversed(body)))
    return body + str(-total % 10)


@SEEDED
@given(st.integers(10**8, 10**11 - 1))
def test_a_upc_is_one_code_however_it_is_written(number):
    upc = with_check_digit(f"{number:011}")
    assume(upc[0] not in "245")  # a shop's own codes, and coupons
    for text in (upc, "0" + upc, "00" + upc, str(int(upc)), f"{int(upc)}.0", f"{upc[0]}-{upc[1:]}"):
        assert "0" + upc in gtins(text)


@SEEDED
@given(st.integers(10**11, 10**12 - 1), st.integers(0, 12), st.integers(1, 9))
def test_one_wrong_digit_is_never_trusted(number, place, step):
    digits = list(with_check_digit(str(number)))
    digits[place] = str((int(digits[place]) + step) % 10)
    assert gtins("".join(digits)) == []


@pytest.mark.parametrize("text", ["0-8044-2957-X", "80442957x", "ISBN 978-0-8044-2957-3"])
def test_an_isbn_of_either_length(text):
    assert gtins(text) == ["9780804429573"]


@pytest.mark.parametrize("text", ["0000000000000", "n/a", "4.00638E+12", "0", "0-8044-2957-1"])
def test_what_is_no_barcode(text):
    assert gtins(text) == []


def test_a_barcode_comes_before_title_and_id():
    own = listed({"1": "Kettle", "2": "Wasserkocher"}, {"1": OTHER_EAN, "2": f"x|{EAN}"})
    shared = listed({"1": "Kettle", "9": "Boiler"}, {"1": EAN, "9": OTHER_EAN})
    assert match(own, shared) == {"1": Link("9", 1, "barcode"), "2": Link("1", 1, "barcode")}


def test_a_code_on_many_unlike_items_is_a_placeholder():
    shared, codes = listed({"s": "Boiler"}, {"s": EAN}), dict.fromkeys("abc", EAN)
    unlike = listed({"a": "Kettle", "b": "Garden hose", "c": "Pillow"}, codes)
    assert match(unlike, shared) == {}
    assert "Barcodes not trusted: 3" in summary("shop", unlike, shared, {})
    sizes = listed({"a": "Kettle 1 l", "b": "Kettle 2 l", "c": "Kettle 3 l"}, codes)
    assert targets(match(sizes, shared)) == dict.fromkeys("abc", "s")


@pytest.mark.parametrize(
    ("own", "shared"),
    [
        ("Harbour, The (1990)", "The Harbour (1991)"),
        ("Café Noir II (1995)", "Cafe noir 2 (1995)"),
        ("Haven (1990)", "Harbour, The (a.k.a. Haven) (1990)"),
        ("Sky Wars (1977)", "Sky Wars: Episode IV - A New Dawn (1977)"),
        ("Adventures of Bill Bonzo (1984)", "Adventures of Bill Banzo, The (1984)"),
        ("Acme Black Cordless Phone - KXTG1033B", "Acme KX-TG1033B Phone with 3 Handsets"),
        ("Linen shirt - XL", "Linen Shirt"),
        ("Olive soap 250 g", "Olive Soap"),
        ("Зимняя соль", "ЗИМНЯЯ СОЛЬ"),
    ],
)
def test_one_item_in_two_spellings(own, shared):
    assert targets(match(listed({"a": own}), listed({"b": shared}))) == {"a": "b"}


@pytest.mark.parametrize(
    ("own", "shared"),
    [
        ("The Long Harbour Road (1990)", "The Long Harbour Road II (1990)"),
        ("Harbour (1950)", "Harbour (1990)"),
        ("Acme Cordless Phone KX100", "Acme Cordless Phone KX200"),
        ("Acme Player MP500 8GB", "Acme Player MP500 16GB"),
        ("Acme Player MP500 Red", "Acme Player MP500 Blue"),
        ("Hanging glass heart candle holder", "Hanging glass star candle holder"),
        ("Olive soap 1.5 kg", "Olive soap 15 kg"),
        ("Shield 360 v5.0", "Shield 360 v6.0"),
        ("Desk OS 8.1 Pro", "Desk OS 8 Pro"),
        ("DVD+R 50 pack", "DVD-R 50 pack"),
        ("Gamebox One S", "Gamebox One X"),
        ("Learning C#", "Learning C"),
    ],
)
def test_look_alikes_stay_apart(own, shared):
    assert match(listed({"a": own}), listed({"b": shared})) == {}


def test_a_title_without_a_year_does_not_choose_between_remakes():
    assert match(listed({"a": "Harbour"}), numbered(["Harbour (1950)", "Harbour (1990)"])) == {}


def test_an_equal_id_with_another_title_is_no_match():
    own, shared = numbered([*FILMS, "Red Kite (1999)", ""]), numbered([*FILMS, "Ox (1960)", "Elk"])
    links = match(own, shared)
    assert links == {item: Link(item, 1, "id") for item in "01235"}
    told = summary("site", own, shared, links)
    assert "5 by id" in told
    assert "Left private: 1 ('Red Kite (1999)')" in told
    assert "Equal ids not trusted: 1 (4 is 'Red Kite (1999)' here and 'Ox (1960)'" in told
    assert len(match(own, shared, "ids")) == 6
    assert "5" not in match(own, shared, "titles")


def test_under_another_numbering_equal_ids_count_for_nothing():
    own, shared = numbered([*FILMS, ""]), numbered([*FILMS[::-1], ""])
    assert targets(match(own, shared)) == {"0": "3", "1": "2", "2": "1", "3": "0"}
    assert not same_ids([own, shared])


def test_like_titles_do_not_hide_another_numbering():
    titles = [f"Organic cotton {name}" for name in ("shirt", "socks", "scarf", "towel")]
    own, shared = numbered(titles), numbered(titles[::-1])
    assert targets(match(own, shared)) == {"0": "3", "1": "2", "2": "1", "3": "0"}
    assert not same_ids([own, shared])


def test_agreeing_ids_need_no_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.feature_extraction.text", None)
    assert same_ids([numbered(FILMS), numbered(FILMS[:3]), numbered([""] * 9)])
    assert len(match(numbered(FILMS), numbered(FILMS[:3]))) == 3


def test_own_skus_for_the_same_titles_are_not_the_same_ids():
    assert not same_ids([numbered(FILMS, "a"), numbered(FILMS, "b")])


ROWS = [*FILMS, "Night Train (1984)", "Acme Phone KX100", "Acme KX-100 Phone Set", "Cap - S"]


@pytest.mark.slow(8)
@SEEDED
@given(st.permutations(range(len(ROWS))), st.permutations(range(len(ROWS))))
def test_the_order_of_rows_does_not_matter(first, second):
    def made(own_rows, shared_rows):
        own = listed({f"a{n}": ROWS[n] for n in own_rows})
        shared = listed({f"b{n}": ROWS[n].replace("Phone", "Telephone") for n in shared_rows})
        return list(match(own, shared).items()), shared_catalogue({"a": own, "b": shared})

    assert made(first, second) == made(range(len(ROWS)), range(len(ROWS)))


def shops():
    return {
        "a": listed({"a1": "Kettle", "a2": "Cap - S", "a3": "Cap - M", "a4": "Jam"}, {"a1": EAN}),
        "b": listed({"b1": "Wasserkocher", "b2": "CAP", "b3": FILMS[0]}, {"b1": "0" + EAN}),
        "c": listed({"c1": "The Harbour (1990)", "c2": "Own-brand tea"}),
    }


def test_a_shared_catalogue_holds_what_two_sell_under_ids_of_its_own():
    lists = shops()
    shared, links = shared_catalogue(lists)
    assert sorted(shared.titles) == ["Cap", FILMS[0], "Kettle"]
    assert shared.barcodes == {EAN: EAN}
    assert links["a"]["a2"].shared == links["a"]["a3"].shared == links["b"]["b2"].shared
    for name, own in lists.items():
        assert not set(own.ids) & set(shared.ids)
        assert targets(match(own, shared)) == targets(links[name])
    without_a, _ = shared_catalogue({"z": lists["b"], "c": lists["c"]})
    assert without_a.ids == [links["b"]["b3"].shared]


def test_members_with_the_same_ids_keep_them():
    assert shared_catalogue({"a": numbered(FILMS), "b": numbered(FILMS[:2])})[0].ids == ["0", "1"]


@pytest.mark.parametrize(
    "text",
    [
        "item,shared\n1,s1\n-a,\n",
        "\ufeffShared;Item\r\ns1;1\r\n;'-a\r\n;\r\ns1;1\r\n",
        "Our links\n\nitem,shared\n1,s1\n-a,\n",
        'item,title,shared,shared_title,score,how\n1,"A, b",s1,A,0.9,title\n\'-a,C,,,,\n',
    ],
)
def test_a_links_file_as_spreadsheets_save_it(tmp_path, text):
    (path := tmp_path / "links.csv").write_bytes(text.encode())
    assert read_links(str(path), ["1", "-a"], ["s1"]) == {"1": "s1", "-a": ""}


@pytest.mark.parametrize(
    ("line", "cause"),
    [("7,s1", "'7' is in neither"), ("2,s9", "'s9' is not in"), ("1,", "'1' has two links")],
)
def test_a_bad_link_is_refused_with_its_line(tmp_path, line, cause):
    (path := tmp_path / "links.csv").write_text(f"item,shared\n1,s1\n\n{line}\n")
    with pytest.raises(FedrecError, match=f"links.csv, line 4: {cause}"):
        read_links(str(path), ["1", "2"], ["s1"])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(
        "sku,name,description,price,Variant Barcode,category,year\n"
        f'a1,"Kettle, ""steel""",Boils water fast,9.5,{EAN},"Home, Garden|",2020\n'
        "a2,Plum jam,Made of our own plums,3,,Food,\n"
    )
    (tmp_path / "b.csv").write_text(f"id;title;ean\nb1;Wasserkocher;{EAN}.0\nb2;Green tea;\n")
    (tmp_path / "c.csv").write_text("id,title\nc1,Garden hose\n")
    return tmp_path


def test_the_catalogue_is_read_back_whole_and_matched(files):
    made = CliRunner().invoke(commands.catalogue, ["a.csv", "b.csv", "c.csv", "--out", "all.csv"])
    assert "a.csv and c.csv share almost nothing" in made.stderr
    assert "a.csv and b.csv" not in made.stderr
    assert read_items(File(files / "all.csv"), FileOptions()) == Catalogue(
        [EAN], ['Kettle, "steel"'], [["Home, Garden"]], [2020], {EAN: EAN}
    )
    printed = CliRunner().invoke(commands.match, ["b.csv", "all.csv"])
    assert list(csv.reader(io.StringIO(printed.stdout))) == [
        ["item", "title", "shared", "shared_title", "score", "how"],
        ["b1", "Wasserkocher", EAN, 'Kettle, "steel"', "1.000", "barcode"],
        ["b2", "Green tea", "", "", "", ""],
    ]
    assert "1 of 2 items are linked: 1 by barcode" in printed.stderr


def test_the_catalogue_never_overwrites_a_list(files):
    before = (files / "a.csv").read_text()
    result = CliRunner().invoke(commands.catalogue, ["a.csv", "b.csv", "--out", "./a.csv"])
    assert "one of the product lists" in str(result.exception)
    assert (files / "a.csv").read_text() == before


def test_a_shop_that_stocks_one_size_links_it_like_a_shop_that_stocks_two():
    one, two = (
        {"a": "Heart of wicker large"},
        {"b": "Heart of wicker small", "c": "Heart of wicker large"},
    )
    shared, links = shared_catalogue({"one": listed(one), "two": listed(two)})
    assert shared.titles == ["Heart of wicker"]
    assert targets(links["two"]) == targets(match(listed(two), shared))
    assert len(links["one"]) == 1 and len(links["two"]) == 2


def matched(own, shared, *flags, encoding="utf-8"):
    Path("own.csv").write_bytes(own.encode(encoding))
    Path("shared.csv").write_text(shared)
    done = CliRunner().invoke(commands.match, ["own.csv", "shared.csv", *flags])
    rows = csv.DictReader(io.StringIO(done.stdout))
    return {row["item"]: row["shared"] for row in rows if row["shared"]}, done.stderr


@pytest.mark.parametrize(
    "body", ["211234500000", "021234500000", "041234567890", "991234567890", "2123456"]
)
def test_a_shops_own_code_and_a_coupon_link_nothing(body):
    code = with_check_digit(body)
    assert (
        matched(f"sku,title,ean\na,Rye bread,{code}", f"item,title,ean\nb,Bird seed,{code}")[0]
        == {}
    )


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("04252614", "042100005264"),
        ("01234531", "012300000451"),
        ("01234543", "012340000053"),
        ("01234565", "012345000065"),
    ],
)
def test_upc_e_is_expanded(short, long):
    assert gtins(short) == gtins(long) == ["0" + long]


@pytest.mark.parametrize(
    "cell",
    [
        '"=""9780804429573"""',
        "080442957X (hardback)",
        "9780804429573 :",
        f'"{EAN}, 9780804429573"',
        f"9780804429573; {EAN}",
        "\u200e978-0804429573",
        "978080442957/3",
        "080442957X 9780804429573",
    ],
)
def test_an_isbn_as_libraries_write_it(cell):
    links = matched(f"sku,title,isbn\na,Ulme,{cell}", "item,title,isbn\nb,Amber,9780804429573")[0]
    assert links == {"a": "b"}


def test_another_author_or_maker_speaks_against_a_link():
    own = 'sku,title,Author\n1,Poems,Ann Lee\n2,Untitled,\n3,Tides: A Novel,"Roe, Jo"\n4,Elm,N/A\n'
    shared = "item,title,author\na,Poems,Max Orr\nb,Untitled,\nc,Tides,Jo Roe\nd,Elm,Al Fox\n"
    shared += "e,Poems,A. Lee\n"
    assert matched(own, shared)[0] == {"1": "e", "3": "c", "4": "d"}
    own, shared = (
        f"item,title,ean,brand\n{row}" for row in (f"a,Milk,{EAN},", f"b,Milk,{OTHER_EAN},")
    )
    assert matched(own, shared)[0] == {}
    assert matched(own + "Dale", shared + "Dale")[0] == {"a": "b"}


def test_a_column_of_model_numbers_tells_equal_titles_apart():
    rows = "item,title,model\n{0}1,Ink cartridge,TX1000\n{0}2,Ink cartridge,QB7700\n"
    assert matched(rows.format("a"), rows.format("b"))[0] == {"a1": "b1", "a2": "b2"}
    assert not matched(*(f"item,title,model\n{n},Mouse,M{n}" for n in (185, 705)))[0]


def test_a_spoilt_catalogue_is_named_and_the_flags_describe_the_own_list():
    own = f"id%title%ean\n1%Чай%\n2%Kettle%{EAN}\n"
    shared = "item,title,ean\nt,Чай,\nk,Boiler,4.00638E+12\n"
    links, said = matched(
        own, shared, "--delimiter", "%", "--encoding", "cp1251", encoding="cp1251"
    )
    assert links == {"1": "t"} and "spoilt 1 barcode(s) of the catalogue" in said


def test_the_catalogue_keeps_the_columns_that_two_lists_have():
    Path("a.csv").write_text(
        "sku,title,author,supplier\na1,Poems,Ann Lee,Acme\na2,Poems,Max Orr,Acme\n"
    )
    Path("b.csv").write_text("id,title,author\nb1,Poems,Max Orr\nb2,Poems,Ann Lee\n")
    CliRunner().invoke(commands.catalogue, ["a.csv", "b.csv", "--out", "all.csv"])
    shared = Path("all.csv").read_text()
    authors = {row["item"]: row["author"] for row in csv.DictReader(io.StringIO(shared))}
    links = matched(Path("b.csv").read_text(), shared)[0]
    assert [authors[links[item]] for item in ("b1", "b2")] == ["Max Orr", "Ann Lee"]
    assert "Acme" not in shared
