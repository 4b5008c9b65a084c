"""A member's own items, and the way between its rows and those of the shared catalogue."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Catalogue
from fedrec.data.histories import Events, Histories
from fedrec.data.shard import Shard


@dataclass(frozen=True, eq=False)
class OwnItems:
    """`links` holds each item's row in the `shared` catalogue, or -1 for a private item.

    Several items, such as the sizes of one product, may have the same link.
    """

    catalogue: Catalogue
    links: Array
    shared: Catalogue

    @classmethod
    def all_of(cls, shared: Catalogue) -> OwnItems:
        return cls(shared, np.arange(len(shared), dtype=np.int32), shared)

    @classmethod
    def linked(cls, own: Catalogue, links: Mapping[str, str], shared: Catalogue) -> OwnItems:
        """A member that uses the catalogue's ids knows all of it, and so can take up more of it
        without training. Any other knows its own items alone."""
        rows = {item: shared.rows.get(links.get(item, ""), -1) for item in own.ids}
        if _are_shared_ids(rows, shared):
            rows = shared.rows | rows
        titles, genres, years = [], [], []
        for item, link in rows.items():
            row = own.rows.get(item, -1)
            title, kinds, year = _traits(own, row)
            theirs = _traits(shared, link)
            titles.append(title or (theirs[0] if link >= 0 else "") or item)
            genres.append(kinds or theirs[1])
            years.append(year or theirs[2])
        catalogue = Catalogue(list(rows), titles, genres, years)
        return cls(catalogue, np.array(list(rows.values()), np.int32), shared)

    @cached_property
    def are_shared(self) -> bool:
        """Whether its rows are the catalogue's, so that nothing needs translating."""
        return np.array_equal(self.links, np.arange(len(self.shared)))

    @property
    def have_own_ids(self) -> bool:
        return self.catalogue.ids[: len(self.shared)] != self.shared.ids

    @cached_property
    def private(self) -> Array:
        return np.asarray(self.links < 0)

    @cached_property
    def own_rows(self) -> Array:
        """For each shared item, one of its own that links to it; else the number of its items."""
        rows, linked = np.full(len(self.shared), len(self.links), np.int32), ~self.private
        rows[self.links[linked]] = np.flatnonzero(linked)
        return rows

    def unlinking(self, items: Array) -> OwnItems:
        return replace(self, links=np.where(items, np.int32(-1), self.links))

    def from_shared(self, table: Array, private: Any = 0, axis: int = 0) -> Array:
        """A table with an entry for each shared item, as one for each of its own."""
        found = table.take(self.links, axis)
        found[(slice(None),) * (axis % found.ndim) + (self.private,)] = private
        return found

    def to_shared(self, values: Array) -> Array:
        """A number for each of its items, summed by shared item. Private ones are left out."""
        linked = ~self.private
        return np.bincount(self.links[linked], values[linked], len(self.shared)).astype(np.float64)

    def shared_rows(self, items: Array) -> Array:
        return np.asarray(np.append(self.links, np.int32(-1))[items])

    def _shared_events(self, events: Events, rated: bool) -> tuple[Events, Array]:
        """With the place that each had. Of a user's ratings of one shared item, the last stays."""
        rows = events.rows._replace(items=self.shared_rows(events.rows.items))
        kept = (rows.items >= 0) | (events.rows.items < 0)
        places = np.flatnonzero(kept)
        events = events._replace(rows=rows).where(kept)
        if rated:
            # Of two at one time the higher, so that no other user's items have a say in it.
            columns = (events.rows.values, events.times, events.rows.items)
            keys = [key for key in columns if key is not None]
            places = places[np.lexsort((*keys, events.rows.owners))]
            events = events.sorted_by(*keys)
            items, last = events.rows.items, np.ones(len(places), bool)
            last[:-1] = (np.diff(items) != 0) | (np.diff(events.rows.owners) != 0) | (items[1:] < 0)
            events, places = events.where(last), places[last]
        return events, places

    def shared_shard(self, shard: Shard) -> Shard:
        """All that a sum may be made of: the same users, without any row of a private item."""
        if self.are_shared:
            return shard
        rated = shard.scale is not None
        (train, times, baskets), places = self._shared_events(shard.events, rated)
        test = self._shared_events(Events(shard.test, shard.test_times), rated)[0]
        return replace(
            shard,
            train=train,
            times=times,
            baskets=baskets,
            validation=None if shard.validation is None else shard.validation[places],
            test=test.rows,
            test_times=test.times,
            later=shard.later and self._shared_events(shard.later, rated)[0],
        )

    def shared_histories(self, histories: Histories) -> Histories:
        def translate() -> Histories:
            log = histories.log or Events(histories.rows, histories.times)
            log = self._shared_events(log, histories.scale is not None)[0]
            return replace(Histories.of(log, histories.scale), client_rows=histories.client_rows)

        return histories if self.are_shared else histories.once((self, "shared"), translate)


def _traits(catalogue: Catalogue, row: int) -> tuple[str, list[str], int | None]:
    if row < 0:
        return "", [], None
    title = catalogue.titles[row]
    return title * (title != catalogue.ids[row]), catalogue.genres[row], catalogue.years[row]


def _are_shared_ids(links: Mapping[str, int], shared: Catalogue) -> bool:
    """A few links may lead elsewhere, as after a correction."""
    same = sum(row >= 0 and shared.ids[row] == item for item, row in links.items())
    return not links or same > sum(row >= 0 for row in links.values()) / 2


class OwnData(NamedTuple):
    """A member's data as it is at home. `assortment` marks the items that it may list."""

    items: OwnItems
    shard: Shard
    assortment: Array | None = None

    @property
    def counts(self) -> Array:
        return self.shard.histories.rows.item_sums(None, len(self.items.catalogue))
