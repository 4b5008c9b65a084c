"""A service under writes, a change of model, rules and bulk changes. The data is generated."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from experiments.benchmarks.generated import generate_events
from experiments.benchmarks.harness import Given, fastest, frame, trained
from fedrec.cli.tables import Table
from fedrec.data.readers.files import only_file
from fedrec.data.readers.items import read_item_table
from fedrec.deployment.processes import PROGRAMS, Processes, free_port
from fedrec.retraining.promotion import promote
from fedrec.serving.recommender import Recommender
from fedrec.settings import FileOptions
from fedrec.store.events import Event
from fedrec.store.live import put_events

EVENTS, WRITERS, FORGETS, ITEMS = 1_000_000, 4, 200, 100_000


def _writes(url: str, writer: int, stop: list[bool]) -> list[tuple[float, float]]:
    """When each began, and how long it took."""
    found = []
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        while not stop:
            started = time.perf_counter()
            http.post("/v1/events", json=[{"user": f"w{writer}", "item": "1"}]).raise_for_status()
            found.append((started, time.perf_counter() - started))
    return found


def model_change(given: Given, scratch: Path) -> Table:
    data, link, port = (
        frame(generate_events(20_000, 1000, 500, 0)),
        scratch / "current",
        free_port(),
    )
    trained(scratch / "first", dataset=data, clients=1)
    trained(scratch / "second", dataset=data, clients=1, live_from=scratch / "first")
    promote(scratch / "first", link)
    with Recommender(link).members.stores[0].transaction() as connection:
        put_events(
            connection,
            (Event(str(n), f"live-{n % 50_000}-", str(n % 499), 1.0, 1e9) for n in range(EVENTS)),
        )
    url, stop = f"http://127.0.0.1:{port}", list[bool]()
    with Processes() as processes, ThreadPoolExecutor(WRITERS) as pool:
        processes.start(
            scratch, [str(PROGRAMS / "fedrec"), "serve", str(link), "--port", str(port)]
        )
        processes.await_port(port)
        http = httpx.Client(base_url=url, timeout=60, trust_env=False)
        writers = [pool.submit(_writes, url, n, stop) for n in range(WRITERS)]
        time.sleep(4)
        moved = time.perf_counter()
        (scratch / "next").symlink_to("second")
        (scratch / "next").replace(link)
        while http.get("/health/ready").json()["models"] < 2:
            time.sleep(0.05)
        loaded = time.perf_counter()
        forgotten = sum(http.delete(f"/v1/users/live-{n}-").is_success for n in range(FORGETS))
        stop.append(True)
        began, took = np.array([each for writer in writers for each in writer.result()]).T
    usual, during = (
        took[(began > moved - 3) & (began < moved)],
        took[(began + took > moved) & (began < loaded)],
    )
    rows = [
        ["a usual write, median (ms)", f"{1000 * np.median(usual):.1f}"],
        ["the longest before the change, in usual writes", f"{usual.max() / np.median(usual):.1f}"],
        [
            "the longest during the change, in usual writes",
            f"{during.max() / np.median(usual):.1f}",
        ],
        [f"forgets that succeeded, of {FORGETS}", str(forgotten)],
    ]
    return Table(f"{EVENTS:,} live events and {WRITERS} writers", ["Measure", "Value"], rows)


def large_shop(given: Given, scratch: Path) -> Table:
    ids = np.arange(1, ITEMS + 1)
    items = pd.DataFrame(
        {"item": ids, "title": [f"Thing {n}" for n in ids], "price": ids % 977 / 10}
    )
    data = frame(generate_events(300_000, 10_000, ITEMS, 0))
    trained(scratch / "run", dataset=data, items=items, clients=1, test_size=0, rounds=1, rank=64)
    served, stock = Recommender(scratch / "run"), scratch / "stock.csv"
    users = served.users(n=100)

    def lists(**rules: str) -> float:
        return fastest(lambda: [served.recommend(user, **rules) for user in users])  # type: ignore[arg-type]

    plain, conditioned = lists(), lists(where="price<50")
    pd.DataFrame({"item": ids, "available": ids % 3}).to_csv(stock, index=False)
    reading = fastest(lambda: read_item_table(only_file(stock), FileOptions()))
    rows = [
        ["a list with a condition, against one without", f"{conditioned / plain:.2f}"],
        [
            "storing all stock, against reading its file",
            f"{fastest(lambda: served.put_items(stock)) / reading:.1f}",
        ],
    ]
    return Table(f"{ITEMS:,} items", ["Time of", "Ratio"], rows)
