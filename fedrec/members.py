"""The users that a run folder holds on this machine, client by client."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedrec.arrays import Array, Rows
from fedrec.data.shard import Shard
from fedrec.errors import FedrecError
from fedrec.model.scoring import Population
from fedrec.model.shared import SharedModel
from fedrec.model.user import User
from fedrec.runs import RunFolder
from fedrec.storage import read_arrays


@dataclass(frozen=True)
class Member:
    """One client. Its files are read when first needed."""

    folder: RunFolder
    model: SharedModel

    @cached_property
    def shard(self) -> Shard:
        return Shard.from_arrays(read_arrays(self.folder.path / "ratings.npz"))

    @cached_property
    def rows(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.shard.users)}

    @cached_property
    def population(self) -> Population:
        path = self.folder.path / "users.npz"
        saved = read_arrays(path)
        if saved["round"] != self.model["round"]:
            raise FedrecError(f"{path} is from another round. Finish the run with --resume.")
        return Population(self.model, self.shard.stars, saved["vectors"])

    def person(self, row: int) -> Person:
        ratings, held_out = self.shard.train.of(row)[1], self.shard.test.of(row)[0]
        return Person(User(self.model, *self.shard.stars.of(row)), ratings, held_out, self, row)


@dataclass(frozen=True)
class Person:
    """Someone to serve: a client's user, or a newcomer (row -1) who has come to that client."""

    user: User
    ratings: Array  # in the data's units
    held_out: Array
    home: Member | None
    row: int = -1


def together(model: SharedModel, members: list[Member]) -> tuple[Population, list[str]]:
    """Several clients' users as one population, and their ids."""
    parts = [member.population for member in members]
    none = Rows.single(np.zeros(0, np.int32), np.zeros(0))
    stars = Rows(
        np.cumsum(np.concatenate([[0], *(part.stars.lengths for part in parts)])),
        np.concatenate([none.items, *(part.stars.items for part in parts)]),
        np.concatenate([none.values, *(part.stars.values for part in parts)]),
    )
    vectors = [np.zeros((0, model.factors + 1), np.float32), *(part.vectors for part in parts)]
    ids = [user for member in members for user in member.shard.users]
    return Population(model, stars, np.concatenate(vectors)), ids
