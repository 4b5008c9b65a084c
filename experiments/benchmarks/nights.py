"""A shop's last 60 days, replayed through `fedrec retrain`. `--dataset` is Online Retail's file.

On the first day a best seller is sold out, prices are loaded, and a customer is forgotten.
"""

from pathlib import Path

import pandas as pd

from experiments.benchmarks.harness import Given, trained
from experiments.retraining import retrain
from fedrec.cli.tables import Table
from fedrec.errors import quiet
from fedrec.retraining.promotion import promote
from fedrec.serving.recommender import Recommender

NIGHTS, YEAR = 60, pd.Timedelta(days=365)
COLUMNS = {"CustomerID": "customer", "StockCode": "sku", "Quantity": "quantity"}
COLUMNS |= {"InvoiceNo": "invoice", "InvoiceDate": "date"}


def _megabytes(folder: Path) -> float:
    files = {(s := p.lstat()).st_ino: s.st_size for p in folder.rglob("*") if p.is_file()}
    return sum(files.values()) / 1e6


def _replay(rows: pd.DataFrame, folder: Path, nights: int) -> list[str]:
    days, export, link = rows.date.dt.normalize(), folder / "export.csv", folder / "current"
    first, *later = days.drop_duplicates().sort_values().iloc[-nights - 1 :]
    folder.mkdir()
    rows[days <= first].to_csv(export, index=False)
    settings = {"clients": 2, "repeats": "yes", "basket_column": "invoice"}
    trained(folder / "first", dataset=export, **settings)
    promote(folder / "first", link)
    early, served = rows[days <= first], Recommender(link)
    (sold_out, *others), (gone, *users) = (
        early[n].value_counts().index for n in ("sku", "customer")
    )
    served.put_items([{"item": item, "attributes": {"price": n}} for n, item in enumerate(others)])
    served.put_item(sold_out, available=False)
    served.forget(gone)
    moved, held, sizes = 0, 0, []
    for day in later:
        rows[(days <= day) & (days > day - YEAR)].to_csv(export, index=False)
        moved += (night := retrain(link))["promoted"]
        if not night["promoted"]:
            print(f"{day:%Y-%m-%d}: {night['verdict']}")
        served = Recommender(link)
        lists = (served.recommend(user, where="price<30")["items"] for user in users[:20])
        listed = {entry["item"] for each in lists for entry in each}
        offered = {entry["item"] for entry in served.recommend("nobody", n=50)["items"]}
        holds = listed and listed <= set(others[:30]) and sold_out not in offered
        held += bool(holds) and "fallback" in served.recommend(gone)
        sizes.append(_megabytes(folder))
    disk = (f"{sizes[min(night, len(sizes)) - 1]:,.0f}" for night in (1, 10, nights))
    return [f"{rows.customer.nunique():,}", f"{moved} of {len(later)}", str(held), *disk]


def nights(given: Given, scratch: Path) -> Table:
    """A night is a day on which the shop had an invoice. `shop=small` leaves the whole one out."""
    rows = pd.read_csv(given["dataset"], dtype=str, usecols=list(COLUMNS)).rename(columns=COLUMNS)
    rows = rows.dropna().assign(date=lambda table: pd.to_datetime(table.date))
    few = rows.customer.drop_duplicates().sample(frac=1 / 20, random_state=0)
    shops = {"small": rows[rows.customer.isin(few)], "whole": rows}
    with quiet():
        table = [
            [name, *_replay(shops[name], scratch / name, int(given.get("nights", NIGHTS)))]
            for name in given.get("shop", "small,whole").split(",")
        ]
    columns = [
        "Shop",
        "Customers",
        "Nights that moved the link",
        "Stock, prices and forgetting held",
    ]
    return Table(
        "Nightly retraining", [*columns, "MB after night 1", "night 10", "the last"], table
    )
