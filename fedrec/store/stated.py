"""What a member's items files said of each item, and when. Of two values, the later holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import positions
from fedrec.store.client import ClientStore
from fedrec.store.live import ItemChanges, TimedChanges

LISTED = "listed"  # the field that every item of a file has
ARRAYS = "times", "sources", "filled", "unavailable"


@dataclass(frozen=True)
class Stated:
    catalogue: Catalogue
    fields: list[str]
    times: Array  # of the files, in nanoseconds; the first is 0, and stands for none
    sources: Array  # [fields, items]: the place in `times` of the last file that gave the value
    filled: Array  # [fields, items]: whether the files of this run gave it
    unavailable: Array  # marks the items that a file calls sold out, or no longer has
    gone: Mapping[str, int]  # when items left a file that are not in the catalogue any more

    @classmethod
    def of_files(cls, catalogue: Catalogue, files: Iterable[tuple[int, ItemChanges]]) -> "Stated":
        """Each file is its time and its values. Where two speak, the second counts."""
        times, by_field = [0], dict[str, Array]()
        unavailable = np.zeros(len(catalogue), bool)
        for time, values in files:
            times.append(time)
            for row, own in zip(positions(values, catalogue.ids), values.values(), strict=True):
                for field in own if row >= 0 else ():
                    if field not in by_field:
                        by_field[field] = np.zeros(len(catalogue), np.uint16)
                    by_field[field][row] = len(times) - 1
                if row >= 0 and "available" in own:
                    unavailable[row] = not own["available"]
        sources = np.array(list(by_field.values()), np.uint16).reshape(-1, len(catalogue))
        moments = np.array(times, np.int64)
        return cls(catalogue, list(by_field), moments, sources, sources > 0, unavailable, {})

    def after(self, before: "Stated") -> "Stated":
        """A value that a file once overruled does not come back when its cell is left blank."""
        fields = list(dict.fromkeys(self.fields + before.fields))
        more = (0, len(fields) - len(self.fields)), (0, 0)
        when, filled = np.pad(self.times[self.sources], more), np.pad(self.filled, more)
        rows = positions(before.catalogue.ids, self.catalogue.ids)
        cells = np.ix_(positions(before.fields, fields), rows[rows >= 0])
        earlier = before.times[before.sources][:, rows >= 0]
        when[cells] = np.where(filled[cells], when[cells], earlier)
        times = np.union1d(when, [0])
        sources = np.searchsorted(times, when).astype(np.uint16)
        return replace(self, fields=fields, times=times, sources=sources, filled=filled)

    @classmethod
    def of(cls, store: ClientStore | None, catalogue: Catalogue) -> "Stated":
        """Runs of formats 1 to 4 did not say, and so every live change holds in them."""
        if not (store and store.has("stated")):
            return cls.of_files(catalogue, [])
        arrays = store.read("stated")
        times, sources, filled, unavailable = (arrays[name] for name in ARRAYS)
        gone = dict(zip(arrays["gone"].tolist(), arrays["gone_times"].tolist(), strict=True))
        return cls(catalogue, arrays["fields"].tolist(), times, sources, filled, unavailable, gone)

    def as_arrays(self) -> Arrays:
        arrays = {name: getattr(self, name) for name in ARRAYS}
        arrays["gone_times"] = np.array(list(self.gone.values()), np.int64)
        return arrays | {"fields": np.array(self.fields, str), "gone": np.array([*self.gone], str)}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {field: place for place, field in enumerate(self.fields)}

    def marks(self, field: str) -> Array:
        """The items of which a file gave this field."""
        place = self._places.get(field)
        return np.zeros(len(self.catalogue), bool) if place is None else self.filled[place]

    def time_of(self, item: str, field: str) -> int:
        """When a file gave this value. 0 if none did."""
        row, place = self.catalogue.rows.get(item), self._places.get(field)
        if row is None:
            return self.gone.get(item, 0)
        return 0 if place is None else int(self.times[self.sources[place, row]])

    def never_listed(self, item: str) -> bool:
        """Whether it is in the catalogue only because some row names it."""
        row = self.catalogue.rows.get(item)
        return row is not None and self.unavailable[row] and not self.time_of(item, "available")

    def holding(self, changes: TimedChanges) -> ItemChanges:
        """Those of the live changes that no file has overruled since."""
        held = ItemChanges()
        for item, field, value, time in changes:
            if time >= self.time_of(item, field):
                held.setdefault(item, {})[field] = value
        return held
