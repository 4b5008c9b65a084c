"""The item statistics behind the paper's terminals: what clients sum, and what the server makes
of it.
"""

from collections.abc import Callable

import numpy as np

from fedrec.compute import pair_tables
from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, Federation, SumTask
from fedrec.guard.paper.evaluator import ListMeasures
from fedrec.settings import GuardSettings

NEIGHBOURS = 30
PURESVD_FACTORS = 50


def user_means(stars: Rows, otherwise: float = 0.0) -> Array:
    sums = stars.user_sums(stars.values)
    return np.where(stars.lengths > 0, sums / np.maximum(stars.lengths, 1), otherwise)


def ease_weights(stars: Array) -> Array:
    return np.asarray((stars / 5) ** 3)


# What is multiplied, for each kind of item-by-item sum.
PRODUCT_VALUES: dict[str, Callable[[Rows], Array]] = {
    "ratings": lambda stars: stars.values,
    "centred": lambda stars: stars.values - user_means(stars)[stars.owners],
    "ease": lambda stars: ease_weights(stars.values),
    "liked": lambda stars: stars.values >= 5 - 1e-4,
}


def _item_sums(client: Client, request: Packet) -> Arrays:
    stars = client.shard.stars
    return {
        "counts": stars.item_sums(None, request["items"]),
        "sums": stars.item_sums(stars.values, request["items"]),
        "users": np.array([np.count_nonzero(stars.lengths)], np.float64),
    }


def _products(client: Client, request: Packet) -> Arrays:
    stars = client.shard.stars
    rows = stars.with_values(PRODUCT_VALUES[request["kind"]](stars))
    return {"products": pair_tables.products(rows, request.arrays["core"], request["items"])}


ITEM_SUMS = SumTask(
    "guard.items",
    lambda request: {"counts": (request["items"],), "sums": (request["items"],), "users": (1,)},
    _item_sums,
    reveals="how many users rated each item, and how well; its number of users",
    receives=(checks.item_count,),
)
PRODUCTS = SumTask(
    "guard.products",
    lambda request: {"products": (pair_tables.triangle_size(len(request.arrays["core"])),)},
    _products,
    reveals="which of the most rated items were rated by the same users, and how",
    item_pairs=True,
    receives=(checks.core, checks.item_count),
)
TASKS = (ITEM_SUMS, PRODUCTS)


def build_tables(
    federation: Federation, items: int, settings: GuardSettings, pairs: bool = True
) -> Arrays:
    """Without `pairs`, no item-by-item sum is asked for, and those tables are one empty cell."""
    from sklearn.utils.extmath import randomized_svd

    sums = federation.sum(ITEM_SUMS, everyone=True, items=items)
    counts = sums["counts"].round()
    core = pair_tables.core_items(counts, settings.table_items if pairs else 1)
    tables = {"counts": counts, "sums": sums["sums"], "users": sums["users"].round(), "core": core}

    def gram(kind: str) -> Array:
        if not pairs:
            return np.zeros((1, 1), np.float32)
        total = federation.sum(PRODUCTS, {"core": core}, everyone=True, items=items, kind=kind)
        return pair_tables.unpack(total["products"])

    square = gram("ratings")
    factors = min(PURESVD_FACTORS, len(core))
    tables["puresvd"] = randomized_svd(
        square, factors, n_oversamples=30, n_iter=10, random_state=0
    )[0]
    if settings.item_similarity == "adjusted":
        square = gram("centred")
    nearest = pair_tables.nearest_items(square, core, len(counts), NEIGHBOURS)
    tables["item_neighbours"], tables["item_similarities"] = nearest
    tables["ease"] = pair_tables.pack(
        pair_tables.ridge_inverse(gram("ease"), settings.ease_penalty)
    )
    tables["distances"] = pair_tables.pack(1 - pair_tables.cosines(gram("liked")))
    return tables


def list_measures(tables: Arrays) -> ListMeasures:
    counts, core = tables["counts"], tables["core"]
    places = pair_tables.core_places(core, len(counts))
    return ListMeasures(
        (1 - counts / tables["users"]).astype(np.float32),
        np.where(places < 0, len(core), places).astype(np.int32),
        np.pad(pair_tables.unpack(tables["distances"]), (0, 1), constant_values=1),
    )
