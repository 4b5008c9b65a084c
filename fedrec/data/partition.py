"""Assigning the users of a simulation to its clients. Only training rows have a say."""

import numpy as np

from fedrec.compute.arrays import Array, Rows
from fedrec.data.ids import positions
from fedrec.data.interactions import Interactions
from fedrec.data.split import id_hashes
from fedrec.errors import FedrecError
from fedrec.settings import Settings

CLUSTERS = 10


def assign_users(train: Interactions, settings: Settings) -> Array:
    """The client of each user. Every client gets at least one."""
    users, clients = len(train.user_ids), settings.clients
    if clients > users:
        raise FedrecError(
            f"--clients {clients} is more than the {users} user(s) with training rows. "
            "A user lives on one client: lower --clients."
        )
    if settings.partition == "dirichlet":
        return _by_dirichlet(train, settings)
    if settings.partition == "taste":
        order = np.lexsort(_tastes(train, settings, min(clients, 50)))
    else:
        order = np.argsort(id_hashes(train.user_ids, settings.seed, "client"))
    shares = 1 / np.arange(1, clients + 1) if settings.partition == "uneven" else np.ones(clients)
    ends = np.round(np.cumsum(shares) / shares.sum() * (users - clients)).astype(int)
    owners = np.empty(users, np.int32)
    owners[order] = np.repeat(np.arange(clients), np.diff(ends, prepend=0) + 1)
    return owners


def _by_dirichlet(train: Interactions, settings: Settings) -> Array:
    """Each cluster of taste is shared out among the clients by a draw of its own."""
    random, clients = np.random.default_rng([settings.seed, 1]), settings.clients
    labels, owners = _tastes(train, settings, CLUSTERS)[1], np.empty(len(train.user_ids), np.int32)
    for label in np.unique(labels):
        shares = random.dirichlet(np.full(clients, settings.concentration or 0.5))
        owners[labels == label] = random.choice(clients, np.sum(labels == label), p=shares)
    for empty in np.setdiff1d(np.arange(clients), owners):
        owners[random.choice(np.flatnonzero(owners == np.bincount(owners).argmax()))] = empty
    return owners


def _tastes(train: Interactions, settings: Settings, clusters: int) -> tuple[Array, Array]:
    """Each user's place along one taste, and their cluster: k-means on what they rated, and how."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    liking = (train.values - train.values.min()) * (not train.is_events)
    liking = 0.25 + liking / (liking.max() or 1)
    rows = Rows.group(train.users, train.items, liking, len(train.user_ids))
    matrix = normalize(rows.matrix(len(train.item_ids)))
    seed = settings.seed % 2**32
    with threadpool_limits(
        1
    ):  # every client must arrive at the same assignment, whatever its cores
        left, strengths, _ = randomized_svd(matrix, min(10, *matrix.shape), random_state=seed)
        tastes = normalize(left * strengths)
        groups = min(clusters, len(np.unique(tastes.round(4), axis=0)))
        labels = KMeans(groups, random_state=seed, n_init=1).fit_predict(tastes)
    return tastes[:, -1 if tastes.shape[1] == 1 else 1], labels


def clients_by_column(
    data: Interactions, train: Interactions, keep_order: bool
) -> tuple[list[str], dict[str, int]]:
    """The clients' names, and each user's client: the one with most of their rows.

    A user with training rows is placed by those alone.
    """
    names, homes = data.client_names, dict[str, str]()
    for part in (data, train):
        if part.clients is None:  # live events name no client
            continue
        cells = part.users.astype(np.int64) * len(part.client_names) + part.clients
        cells, counts = np.unique(cells, return_counts=True)
        for cell in cells[np.argsort(counts, kind="stable")].tolist():
            user, client = divmod(cell, len(part.client_names))
            homes[part.user_ids[user]] = part.client_names[client]
    if not keep_order:
        names = sorted(set(homes.values()))
    return names, dict(zip(homes, positions(homes.values(), names).tolist(), strict=True))
