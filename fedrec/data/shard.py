"""A shard is one client's part of the data, with items as rows of the catalogue."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.histories import Histories
from fedrec.data.ids import near_miss, ordered, positions
from fedrec.data.interactions import Interactions
from fedrec.data.split import pair_draws
from fedrec.errors import FedrecError

SAMPLED_SHARE = 0.1


@dataclass(frozen=True)
class Shard:
    """Rows as they were read, in the data's units. A held-out item outside the catalogue is -1."""

    users: list[str]
    train: Rows
    test: Rows
    scale: Scale | None  # None for events
    times: Array | None = None  # of the training rows
    validation: Array | None = None  # marks training rows, cut the way the test rows were

    @cached_property
    def histories(self) -> Histories:
        merged = Histories.of(self.train, self.times, self.scale)
        return replace(merged, client_rows=np.arange(len(self.users)))

    @cached_property
    def held_out(self) -> Histories:
        """The held-out items that are new to their user."""
        held = Histories.of(self.test, None, self.scale)
        return held if self.scale else held.where(~held.rows.shares_pair_with(self.histories.rows))

    @property
    def stars(self) -> Rows:
        return self.histories.stars

    @property
    def test_stars(self) -> Rows:
        return self.held_out.stars

    @classmethod
    def build(
        cls, train: Interactions, validation: Array, test: Interactions,
        catalogue: Catalogue, scale: Scale | None,
    ) -> Shard:  # fmt: skip
        # Users with held-out rows alone come last, where they cannot disturb training.
        users = train.user_ids + ordered(set(test.user_ids) - set(train.user_ids))

        def rows(part: Interactions) -> Rows:
            items = positions(part.item_ids, catalogue.ids)[part.items]
            owners = positions(part.user_ids, users)[part.users]
            if part is test and scale is None:  # repeats of an unknown item must still add up
                items = np.where(items < 0, len(catalogue) + part.items, items)
                grouped = Rows.group(owners, items, part.values, len(users))
                summed = Histories.of(grouped, None, None).rows
                return summed._replace(
                    items=np.where(summed.items < len(catalogue), summed.items, -1)
                )
            return Rows.group(owners, items, part.values, len(users))

        shard = cls(users, rows(train), rows(test), scale, train.times, validation)
        if (shard.train.items < 0).any():
            unlisted = ordered(set(train.item_ids) - set(catalogue.ids))
            raise FedrecError(
                f"{len(unlisted)} item(s), such as {unlisted[0]!r}, are not in the catalogue. Add "
                "them to the --items file, or remove their "
                f"rows.{near_miss(unlisted, catalogue.ids)}"
            )
        if scale:
            check_scale(train.values, scale)
        return shard

    def take(self, users: Array) -> Shard:
        places = self.train.places(users)
        times, validation = (
            None if a is None else a[places] for a in (self.times, self.validation)
        )
        ids = [self.users[user] for user in users]
        return Shard(
            ids, self.train.take(users), self.test.take(users), self.scale, times, validation
        )

    def _holding_out(self, held: Array) -> Shard:
        times = None if self.times is None else self.times[~held]
        return Shard(self.users, self.train.where(~held), self.train.where(held), self.scale, times)

    def for_validation(self, seed: int) -> Shard:
        """The training rows alone, with the validation rows held out."""
        if self.validation is None:  # format 1
            return self.for_sampled_cases(seed)
        return self._holding_out(self.validation)

    def for_sampled_cases(self, seed: int) -> Shard:
        """Likewise with a random tenth held out, as the GUARD paper's protocol has it."""
        train = self.train
        rows = map(str, range(int(train.items.max(initial=0)) + 1))
        draws = pair_draws(self.users, rows, train.owners, train.items, seed, "guard")
        return self._holding_out(draws < SAMPLED_SHARE)

    def as_arrays(self) -> Arrays:
        arrays = {"users": np.array(self.users, str), "scale": np.array(self.scale or ())}
        for part, rows in (("train", self.train), ("test", self.test)):
            arrays |= {f"{part}_{name}": array for name, array in rows._asdict().items()}
        marks = {"times": self.times, "validation": self.validation}
        return arrays | {name: array for name, array in marks.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Shard:
        train, test = (
            Rows(*(arrays[f"{part}_{name}"] for name in Rows._fields)) for part in ("train", "test")
        )
        scale = Scale(*arrays["scale"].tolist()) if len(arrays["scale"]) else None
        users = arrays["users"].tolist()
        return cls(users, train, test, scale, arrays.get("times"), arrays.get("validation"))


def check_scale(values: Array, scale: Scale) -> None:
    outside = values[(values < np.float32(scale.low)) | (values > np.float32(scale.high))]
    if len(outside):
        raise FedrecError(
            f"The rating {outside[0]:g} is outside the scale {scale.low:g} to {scale.high:g}. "
            "Correct it, or train with a wider --scale."
        )
