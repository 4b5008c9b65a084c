"""Other tools' SVD++, each as a process of its own: NAME TRAIN.csv TEST.csv. Prints JSON."""

import json
import sys
import time

import numpy as np
import pandas as pd

from fedrec.compute.arrays import Array


def surprise(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, Array]:
    from surprise import Dataset, Reader, SVDpp

    reader = Reader(rating_scale=(train.rating.min(), train.rating.max()))
    trainset = Dataset.load_from_df(train, reader).build_full_trainset()
    started = time.perf_counter()
    model = SVDpp(cache_ratings=True, random_state=0).fit(trainset)
    seconds = time.perf_counter() - started
    return seconds, np.array(
        [model.predict(u, i).est for u, i in zip(test.user, test.item, strict=True)]
    )


def myfm(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, Array]:
    """Bayesian SVD++ as a factorisation machine: user, item, and the user's rated items.

    Rank 32 and 512 iterations are those of myFM's own ML-1M example. By default it keeps all
    draws but the first five.
    """
    from myfm import MyFMRegressor, RelationBlock
    from scipy import sparse

    both = pd.concat([train, test])
    users, items = (pd.factorize(both[name])[0] for name in ("user", "item"))
    count, shape = len(train), (users.max() + 1, items.max() + 1)
    rated = sparse.csr_matrix((np.ones(count), (users[:count], items[:count])), shape)
    implicit = sparse.diags(np.maximum(rated.getnnz(1), 1) ** -0.5) @ rated
    tables = sparse.hstack([sparse.eye(shape[0]), implicit]).tocsr(), sparse.eye(shape[1]).tocsr()

    def relations(rows: slice) -> list[RelationBlock]:
        return [RelationBlock(users[rows], tables[0]), RelationBlock(items[rows], tables[1])]

    started = time.perf_counter()
    model = MyFMRegressor(rank=32, random_seed=0)
    model.fit(
        None, train.rating.to_numpy(float), X_rel=relations(slice(count)), n_iter=512,
        group_shapes=[shape[0], shape[1], shape[1]],
    )  # fmt: skip
    return time.perf_counter() - started, model.predict(None, relations(slice(count, None)))


if __name__ == "__main__":
    training, held_out = (pd.read_csv(path) for path in sys.argv[2:4])
    taken, predicted = {"surprise": surprise, "myfm": myfm}[sys.argv[1]](training, held_out)
    errors = predicted.clip(training.rating.min(), training.rating.max()) - held_out.rating
    print(json.dumps({"train": taken, "rmse": float(np.sqrt(np.mean(errors**2)))}))
