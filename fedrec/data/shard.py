"""A shard is one client's part of the data, with items as rows of the catalogue."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fedrec.compute.arrays import Array, Arrays, Rows
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.histories import Events, Histories
from fedrec.data.ids import ordered, positions
from fedrec.data.interactions import Interactions
from fedrec.data.odd_rows import may_be_nobody
from fedrec.data.split import Window, pair_draws, within
from fedrec.errors import FedrecError

SAMPLED_SHARE = 0.1
HELD_OUT = ("test", "validation", "unshared", "sampled")


@dataclass(frozen=True)
class Shard:
    """Rows as they were read, in the data's units. A held-out item outside the catalogue is -1.

    A user's training events are in the order in which they happened, repeats included.
    """

    users: list[str]
    train: Rows
    test: Rows
    scale: Scale | None  # None for events
    times: Array | None = None  # of the training rows
    validation: Array | None = None  # marks training rows, cut the way the test rows were
    baskets: Array | None = None  # of the training rows
    later: Events | None = None  # the held-out events one by one, less those that are still live
    repeats: bool = False  # whether a list may hold what its user has
    test_times: Array | None = None  # of held-out ratings
    in_shared: Array | None = None  # after a night at home: marks the rows in the shared tables

    @property
    def events(self) -> Events:
        return Events(self.train, self.times, self.baskets)

    @cached_property
    def histories(self) -> Histories:
        return replace(
            Histories.of(self.events, self.scale), client_rows=np.arange(len(self.users))
        )

    @cached_property
    def all_held_out(self) -> Histories:
        return Histories.of(Events(self.test, None), self.scale)

    @cached_property
    def repeated(self) -> Array:
        """For each entry of `all_held_out`, whether its user had the item already."""
        return self.all_held_out.rows.shares_pair_with(self.histories.rows)

    @cached_property
    def held_out(self) -> Histories:
        """The held-out items that a list could hold."""
        held = self.all_held_out
        return held if self.scale or self.repeats else held.where(~self.repeated)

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

        def events(part: Interactions) -> tuple[Events, Array]:
            """By user, and each row's place in `part`. An item outside the catalogue is past it."""
            listed = positions(part.item_ids, catalogue.ids)
            items = listed[part.items]
            owners = positions(part.user_ids, users)[part.users]
            keys = [part.file_order, part.times] if part.is_events else []
            if not part.is_events and (np.diff(listed[listed >= 0]) < 0).any():
                keys = [items]  # private items stand last in a member's catalogue
            order: Any = slice(None)  # ratings mostly come sorted, and are then not copied
            if keys or (owners[1:] < owners[:-1]).any():
                order = np.lexsort([key for key in (*keys, owners) if key is not None])
            items = np.where(items < 0, len(catalogue) + part.items, items)[order]
            starts = np.searchsorted(owners[order], np.arange(len(users) + 1, dtype=np.int32))
            values = part.values[order].astype(np.float32, copy=False)
            rows = Rows(starts, items.astype(np.int32, copy=False), values)
            marks = (None if each is None else each[order] for each in (part.times, part.baskets))
            return Events(rows, *marks), order

        def known(rows: Rows) -> Rows:
            return rows._replace(items=np.where(rows.items < len(catalogue), rows.items, -1))

        (trained, order), (held, places), later = events(train), events(test), None
        if scale is None:
            exported = True if test.live is None else test.live[places] < 0
            later = held.where((held.rows.items < len(catalogue)) & exported)
            held = Events(Histories.of(held, None).rows, None)  # repeats add up, known or not
        marks = trained.times, validation[order], trained.baskets
        shard = cls(
            users,
            known(trained.rows),
            known(held.rows),
            scale,
            *marks,
            later,
            test_times=held.times,
        )
        if (shard.train.items < 0).any():
            unlisted = ordered(set(train.item_ids) - set(catalogue.ids))
            raise FedrecError(
                f"{len(unlisted)} item(s), such as {unlisted[0]!r}, are not among those that the "
                "run began with. Begin a new run."
            )
        if scale:
            check_scale(train.values, scale)
        return shard

    def take(self, users: Array) -> Shard:
        (train, times, baskets), ids = self.events.take(users), [self.users[u] for u in users]
        validation = None if self.validation is None else self.validation[self.train.places(users)]
        own: dict[str, Any] = {
            "train": train,
            "times": times,
            "baskets": baskets,
            "validation": validation,
        }
        if self.in_shared is not None:
            own["in_shared"] = self.in_shared[self.train.places(users)]
        later = self.later and self.later.take(users)
        own["test_times"] = Events(self.test, self.test_times).take(users).times
        return replace(self, users=ids, test=self.test.take(users), later=later, **own)

    def _holding_out(self, held: Array) -> Shard:
        (train, times, baskets), later = self.events.where(~held), self.events.where(held)
        own: dict[str, Any] = {
            "train": train,
            "times": times,
            "baskets": baskets,
            "validation": None,
            "in_shared": None,
        }
        return replace(self, test=later.rows, test_times=later.times, later=later, **own)

    def releasable(self, window: Window) -> Shard:
        """The training rows that a noised release may hold. An id that may stand for guests is left
        out, since whether the reader keeps it depends on the other users."""
        persons = np.array([not may_be_nobody(user) for user in self.users], bool)
        kept = within(self.times, len(self.train.items), window) & persons[self.train.owners]
        validation = None if self.validation is None else self.validation[kept]
        return replace(self._holding_out(~kept), validation=validation)

    def holding_out(self, rows: str, seed: int) -> Shard:
        """With one of `HELD_OUT` as its test rows. "unshared" are the validation rows that the
        shared tables were not made from, and so cannot have learnt by heart."""
        if rows == "unshared" and self.validation is not None and self.in_shared is not None:
            return self._holding_out(self.validation & ~self.in_shared)
        if rows == "test":
            return self
        return self.for_sampled_cases(seed) if rows == "sampled" else self.for_validation(seed)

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
        marks = {"times": self.times, "validation": self.validation, "baskets": self.baskets}
        marks |= {"test_times": self.test_times, "in_shared": self.in_shared}
        parts = {"train": self.train, "test": self.test}
        if self.later:
            parts["later"], marks["later_times"], marks["later_baskets"] = self.later
        for part, rows in parts.items():
            arrays |= {f"{part}_{name}": array for name, array in rows._asdict().items()}
        arrays["repeats"] = np.array(self.repeats)
        return arrays | {name: array for name, array in marks.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Shard:
        def rows(part: str) -> Rows:
            return Rows(*(arrays[f"{part}_{name}"] for name in Rows._fields))

        scale, later = Scale(*arrays["scale"].tolist()) if len(arrays["scale"]) else None, None
        if "later_items" in arrays:
            later = Events(rows("later"), arrays.get("later_times"), arrays.get("later_baskets"))
        times, validation, baskets = map(arrays.get, ("times", "validation", "baskets"))
        parts = arrays["users"].tolist(), rows("train"), rows("test"), scale
        return cls(
            *parts,
            times,
            validation,
            baskets,
            later,
            bool(arrays.get("repeats", False)),
            arrays.get("test_times"),
            arrays.get("in_shared"),
        )


def check_scale(values: Array, scale: Scale) -> None:
    outside = values[(values < np.float32(scale.low)) | (values > np.float32(scale.high))]
    if len(outside):
        raise FedrecError(
            f"The rating {outside[0]:g} is outside the scale {scale.low:g} to {scale.high:g}. "
            "Correct it, or train with a wider --scale."
        )
