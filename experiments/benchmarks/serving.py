"""Serving: the time of one list, throughput over HTTP, and items with no history."""

import asyncio
import json
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from experiments.api import guard
from experiments.benchmarks.harness import Given, frame, require_peer, trained, whole_dataset
from experiments.benchmarks.lists import fitted_als
from experiments.simulation.pooled import pooled_data
from fedrec.cli.tables import Table, number
from fedrec.compute.arrays import Array, Rows
from fedrec.compute.top_n import top_items
from fedrec.data.sources import listed_items
from fedrec.deployment.processes import PROGRAMS, Processes, free_port
from fedrec.evaluation.lists import user_measures
from fedrec.serving.recommender import Recommender
from fedrec.strategies import resolve

CONNECTIONS, SECONDS, MEMORY_REQUESTS = 4, 4, 20_000


def latency(given: Given, scratch: Path) -> Table:
    """Each side folds the history in on request. Ours also gives ten reasons."""
    from scipy.sparse import csr_matrix

    require_peer("implicit")
    rank = trained(scratch, **given)["graph"]["rank"]
    pooled, recommender = pooled_data(**given), Recommender(scratch)
    matrix = csr_matrix(pooled.shard.histories.strengths.matrix(len(pooled.catalogue)))
    model = fitted_als(matrix, rank, iterations=1)  # a request's time does not depend on the fit
    calls = {
        "implicit, recalculate_user": lambda u: model.recommend(
            u, matrix[u], recalculate_user=True
        ),
        "fedrec": lambda u: recommender.recommend(pooled.shard.users[u]),
    }
    rows = []
    for name, call in calls.items():
        times = []
        for user in np.random.default_rng(0).integers(matrix.shape[0], size=300).tolist():
            started = time.perf_counter()
            call(user)
            times.append(1000 * (time.perf_counter() - started))
        rows.append([name, *(f"{ms:.1f}" for ms in np.percentile(times[20:], [50, 99]))])
    return Table(f"One list at rank {rank}", ["Tool", "p50 (ms)", "p99 (ms)"], rows)


async def _requests(
    port: int, messages: list[bytes], seconds: float, most: int, pause: float = 0
) -> list[float]:
    """One connection. A client library would cost more than the service does."""
    (reader, writer), times = await asyncio.open_connection("127.0.0.1", port), list[float]()
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end and len(times) < most:
        writer.write(messages[len(times) % len(messages)])
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        await reader.readexactly(int(head.split(b"content-length: ")[1].split(b"\r")[0]))
        times.append(time.perf_counter() - started)
        await asyncio.sleep(pause)
    writer.close()
    return times


def _message(path: str, body: object = None) -> bytes:
    content = b"" if body is None else json.dumps(body).encode()
    head = f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\nhost: localhost\r\n"
    return (
        f"{head}content-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n".encode()
        + content
    )


def _load(
    port: int,
    reads: list[bytes],
    writes: list[bytes],
    connections: int,
    seconds: float = SECONDS,
    most: int = 10**6,
) -> Array:
    async def run() -> Array:
        readers = [
            _requests(port, reads[n::connections] or reads, seconds, most)
            for n in range(connections)
        ]
        done = await asyncio.gather(
            *readers, *([_requests(port, writes, seconds, most, 0.02)] if writes else [])
        )
        return np.concatenate(done[:connections])

    return asyncio.run(run())


def http(given: Given, scratch: Path) -> Table:
    """Throughput is over four connections, and latency over one. Writes are up to 50 a second."""
    run, port, rows = scratch / "run", free_port(), []
    trained(run, **given)
    guard(run, generations=5)
    recommender = Recommender(run)
    users, item = recommender.users(n=2000), recommender.search("", 1)["items"][0]["item"]
    event = {"item": item} | ({"rating": 4} if recommender.trained.scale else {})
    writes = [_message("/v1/events", [event | {"user": user}]) for user in users]
    with Processes() as processes:
        processes.start(scratch, [str(PROGRAMS / "fedrec"), "serve", str(run), "--port", str(port)])
        processes.await_port(port)
        probe = len(_load(port, [_message("/health/live")], [], CONNECTIONS)) / SECONDS
        for ranker in ("popularity", "graph", "blend", "guard"):
            reads = [
                _message(f"/v1/users/{user}/recommendations?ranker={ranker}") for user in users
            ]
            rate = len(_load(port, reads, [], CONNECTIONS)) / SECONDS
            times = [
                np.percentile(1000 * _load(port, reads, each, 1), [50, 99]) for each in ([], writes)
            ]
            rows.append(
                [
                    ranker,
                    f"{rate:.0f}",
                    f"1/{probe / rate:.1f}",
                    *(f"{a:.1f} / {b:.1f}" for a, b in times),
                ]
            )
        server, sizes = psutil.Process(processes.running[scratch].pid), []
        reads = [_message(f"/v1/users/{user}/recommendations") for user in users]
        for share in (0.05, 0.95):
            _load(port, reads, [], CONNECTIONS, 900, int(share * MEMORY_REQUESTS / CONNECTIONS))
            with suppress(psutil.Error):
                sizes.append(f"{server.memory_info().rss / 1e6:.0f} MB")
    title = (
        f"/health/live: {probe:.0f} a second. Memory after 1,000 and 20,000 lists: "
        f"{' and '.join(sizes)}"
    )
    return Table(
        title,
        ["Ranker", "Lists a second", "Of /health/live", "p50 / p99 (ms)", "With writes"],
        rows,
    )


def new_items(given: Given, scratch: Path) -> Table:
    """A tenth of the items are withheld, and added by title and genres. Each user's list is of
    those alone, and should hold the ones that they rated 4 or 5."""
    data = {"dataset": given["dataset"]}
    table, catalogue = frame(whole_dataset(data)), listed_items(resolve(data))
    random = np.random.default_rng(int(given.get("seed", 0)))
    withheld = sorted(
        random.choice(sorted(set(table.item)), table.item.nunique() // 10, replace=False).tolist()
    )
    rows, known = [catalogue.rows[item] for item in withheld], table[~table.item.isin(withheld)]
    listed = {
        "item": catalogue.ids,
        "title": catalogue.titles,
        "genres": list(map("|".join, catalogue.genres)),
    }
    items = pd.DataFrame(listed)
    trained(scratch / "usual", dataset=known, items=items[~items.item.isin(withheld)], test_size=0)
    recommender, places = (
        Recommender(scratch / "usual"),
        {item: n for n, item in enumerate(withheld)},
    )
    for item, row in zip(withheld, rows, strict=True):
        recommender.put_item(item, title=catalogue.titles[row], genres=catalogue.genres[row])
    liked = table[table.item.isin(withheld) & (table.rating >= 4)].groupby("user").item.agg(list)
    users = liked.index[random.permutation(len(liked))[:1000]]
    relevant = Rows.stacked(
        [
            Rows.single(np.array([places[i] for i in liked[u]]), np.ones(len(liked[u])))
            for u in users
        ]
    )
    genres = catalogue.genre_table()[1]
    genres /= np.maximum(np.linalg.norm(genres, axis=1, keepdims=True), 1)
    own = (
        known[known.rating >= 4]
        .groupby("user")
        .item.agg(lambda ids: [catalogue.rows[i] for i in ids])
    )
    tastes = np.array([genres[own.get(user, [])].sum(0) for user in users])
    lists = {
        "at random": top_items(random.random((len(users), len(rows))), None, None, 10),
        "genre matching": top_items(tastes @ genres[rows].T, None, None, 10),
        "fedrec": np.array(
            [
                [places[e["item"]] for e in recommender.recommend(u, only=withheld)["items"]]
                for u in users
            ]
        ),
    }
    if name := given.get("model"):  # it has them in its catalogue, with no rows
        trained(scratch / name, **given | {"dataset": known, "items": items, "test_size": 0})
        model = partial(Recommender(scratch / name).recommend, only=withheld, ranker="model")
        lists[name] = np.array([[places[e["item"]] for e in model(u)["items"]] for u in users])
    found = [
        [name, *map(number, user_measures(each, relevant, 10).mean(0))]
        for name, each in lists.items()
    ]
    return Table(
        f"{len(withheld)} new items, {len(users)} users",
        ["Ranker", "Recall@10", "NDCG@10", "Hit rate"],
        found,
    )
