"""One client's users and ratings, with items as rows of the catalogue."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedrec.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.ids import ordered, positions
from fedrec.errors import FedrecError

if TYPE_CHECKING:
    from fedrec.data.ratings import Ratings


@dataclass(frozen=True)
class Shard:
    """Ratings are in the data's units. A held-out item outside the catalogue is row -1."""

    users: list[str]
    train: Rows
    test: Rows
    scale: Scale

    @cached_property
    def stars(self) -> Rows:
        return self.train.with_values(self.scale.to_stars(self.train.values))

    @cached_property
    def test_stars(self) -> Rows:
        return self.test.with_values(self.scale.to_stars(self.test.values))

    @classmethod
    def build(cls, train: Ratings, test: Ratings, catalogue: Catalogue, scale: Scale) -> Shard:
        # Users with held-out ratings alone come last, where they cannot disturb training.
        users = train.user_ids + ordered(set(test.user_ids) - set(train.user_ids))

        def rows(part: Ratings) -> Rows:
            items = positions(part.item_ids, catalogue.ids)[part.items]
            owners = positions(part.user_ids, users)[part.users]
            return Rows.group(owners, items, part.values, len(users))

        shard = cls(users, rows(train), rows(test), scale)
        if (shard.train.items < 0).any():
            unlisted = ordered(set(train.item_ids) - set(catalogue.ids))
            raise FedrecError(
                f"{len(unlisted)} rated item(s), such as {unlisted[0]!r}, are not in the "
                "catalogue. Add them to the --items file, or remove their ratings."
            )
        check_scale(train.values, scale)
        return shard

    def take(self, users: Array) -> Shard:
        ids = [self.users[user] for user in users]
        return Shard(ids, self.train.take(users), self.test.take(users), self.scale)

    def as_arrays(self) -> Arrays:
        arrays = {"users": np.array(self.users, str), "scale": np.array(self.scale)}
        for part, rows in (("train", self.train), ("test", self.test)):
            arrays |= {f"{part}_{name}": array for name, array in rows._asdict().items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Shard:
        train, test = (
            Rows(*(arrays[f"{part}_{name}"] for name in Rows._fields)) for part in ("train", "test")
        )
        return cls(arrays["users"].tolist(), train, test, Scale(*arrays["scale"].tolist()))


def check_scale(values: Array, scale: Scale) -> None:
    outside = values[(values < np.float32(scale.low)) | (values > np.float32(scale.high))]
    if len(outside):
        raise FedrecError(
            f"The rating {outside[0]:g} is outside the scale {scale.low:g} to {scale.high:g}. "
            "Correct it, or train with a wider --scale."
        )
