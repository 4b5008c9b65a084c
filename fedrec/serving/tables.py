"""The tables that a caller hands to a `Recommender`: as a path, a DataFrame or a list of dicts."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from fedrec import limits
from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import report_join
from fedrec.errors import FedrecError
from fedrec.serving import checks
from fedrec.serving.members import Members
from fedrec.settings import FileOptions, Settings
from fedrec.settings.files import parse_event_weights
from fedrec.store.events import Event
from fedrec.store.live import ItemChanges

if TYPE_CHECKING:
    import pandas as pd

    from fedrec.data.interactions import Interactions

    Table: TypeAlias = pd.DataFrame | str | Path
    Rows: TypeAlias = Table | Sequence[Mapping[str, Any]]

log = logging.getLogger("fedrec")


class Tables:
    """The readers are imported on first use: a service may never need them."""

    def __init__(self, options: FileOptions, settings: Settings, members: Members) -> None:
        self.settings, self.scale, self.reading = settings, members.scale, members.reading
        self.options = options.changed(numeric_ids=True) if members.numeric_ids else options
        weights = self.reading.get("event_weights")
        self.kinds = parse_event_weights(weights) if weights else {}  # by type of event

    def _source(self, table: Table) -> Any:
        from fedrec.data.sources import table_files

        return table_files(table) if isinstance(table, str | Path) else table

    @staticmethod
    def _warn(what: str, ids: list[str], catalogue: Catalogue) -> None:
        for note in report_join(what, ids, catalogue.ids, "the catalogue", 1):
            log.warning(note)

    def interactions(
        self, table: Table, catalogue: Catalogue, newcomer: bool = False
    ) -> Interactions:
        from fedrec.data.matching.diary import items_by_title
        from fedrec.data.readers.interactions import read_interactions, read_newcomer
        from fedrec.data.ties import with_ties_settled

        options = self.options.changed(feedback="ratings" if self.scale else "events")
        source = self._source(table)
        data = (
            read_newcomer(source, options, partial(items_by_title, catalogue))
            if newcomer
            else read_interactions(source, options, self.reading)
        )
        for note in data.notes:
            log.warning(note)
        self._warn("item(s)", data.item_ids, catalogue)
        # Rows without times happen as they arrive.
        return data if data.times is None else with_ties_settled(data, self.settings)

    def history(self, rows: Rows, catalogue: Catalogue) -> list[Event]:
        """A newcomer's."""
        if isinstance(rows, list | tuple):
            return checks.as_events(rows, self.scale, self.kinds, with_users=False)
        return checks.from_interactions(self.interactions(rows, catalogue, True), self.scale)

    def item_ids(self, file: str | Path, catalogue: Catalogue) -> list[str]:
        from fedrec.data.readers.interactions import read_item_ids

        ids = read_item_ids(self._source(file), self.options)
        self._warn(f"item(s) of {file}", ids, catalogue)
        return ids

    def pairs(self, table: Table, timed: bool) -> tuple[list[str], list[str], Array | None]:
        from fedrec.data.readers.interactions import read_pairs

        return read_pairs(self._source(table), self.options, timed)

    def item_changes(self, rows: Rows, **flags: str | None) -> ItemChanges:
        options = self.options.changed(**{name: value for name, value in flags.items() if value})
        if not isinstance(rows, list | tuple):
            from fedrec.data.readers.files import only_file
            from fedrec.data.readers.items import read_item_table

            source = only_file(str(rows)) if isinstance(rows, str | Path) else rows
            return read_item_table(source, options, updating=True).fields()
        changes = ItemChanges()
        for number, each in enumerate(rows, 1):
            if unknown := each.keys() - {"item", "title", "genres", "available", "attributes"}:
                raise FedrecError(f"Item {number}: it has no field {min(unknown)!r}.")
            fields = dict(each)
            item = checks.require_text(
                str(fields.pop("item", "")), "An item id", limits.ID_CHARACTERS
            )
            changes[item] = changes.get(item, {}) | checks.item_change(**fields)
        return checks.with_types(changes, options)
