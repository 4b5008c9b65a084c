"""Ratings, events and pairs from a table."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from fedrec import limits
from fedrec.compute.arrays import Array
from fedrec.data.ids import renumbered
from fedrec.data.interactions import Interactions, in_order
from fedrec.data.odd_rows import far_off_note, guests, guests_note
from fedrec.data.readers import names as forms
from fedrec.data.readers.cells import Cells
from fedrec.data.readers.columns import find_roles
from fedrec.data.readers.files import File
from fedrec.data.readers.names import Form, named_columns, plain_name
from fedrec.data.readers.table import AS_LISTS, read_parts, read_table
from fedrec.data.readers.times import read_times
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions, Settings
from fedrec.settings.files import parse_event_weights

if TYPE_CHECKING:
    import pandas as pd

    Source: TypeAlias = Sequence[File] | pd.DataFrame

ByTitle = Callable[[list[str], list[str]], list[str]]  # from titles and years to ids
log = logging.getLogger("fedrec")


def _with_columns_of(
    reading: Mapping[str, Any], options: FileOptions, header: list[str]
) -> FileOptions:
    """A column that a run was trained by has the same meaning in a later table that has it."""
    present = set(map(plain_name, header))
    columns = {
        name: value
        for name, value in reading.items()
        if name.endswith("_column") and present.issuperset(map(plain_name, value.split(",")))
    }
    merged = columns | options.model_dump(exclude_none=True)
    if "event_column" in merged:
        merged.setdefault("event_weights", reading.get("event_weights"))
    return Settings.model_construct(**merged)  # only these can name a column of members


def _cells(
    source: Source,
    form: Form,
    options: FileOptions,
    by_title: ByTitle | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Cells:
    read = read_parts if isinstance(source, Sequence) else read_table
    table = read(source, form, options)  # type: ignore[arg-type]
    options = _with_columns_of(reading, options, table.names) if reading else options
    named = named_columns(table.names, Form(("item", "title", "year")), FileOptions())
    if by_title and not options.item_column and "title" in named and "item" not in named:
        titles = table.columns[named["title"]].to_pylist()
        years = table.columns[named["year"]].to_pylist() if "year" in named else [""] * len(titles)
        ids = by_title(titles, years)
        table.names.append("item")
        table.columns.append(pa.chunked_array([ids], pa.string()))
    cells = Cells(table, find_roles(table, form, options), options)
    log.info(cells.summary())
    return cells


def read_interactions(
    source: Source,
    options: FileOptions,
    reading: Mapping[str, Any] | None = None,
    beside: Interactions | None = None,
) -> Interactions:
    """`reading` holds the `meanings()` of the run that the rows are for. A test file is read in the
    form of the training rows `beside` it."""
    as_lists = beside is not None and beside.understanding.get("format") == AS_LISTS
    raw = _interactions(
        _cells(source, forms.LISTS if as_lists else forms.INTERACTIONS, options, reading=reading)
    )
    pa.default_memory_pool().release_unused()  # the text is larger than all that is made of it
    if isinstance(options, Settings) and options.orders_by_file and raw.times is None:
        raw = replace(raw, times=_steps(raw.users))
    return in_order(raw, not isinstance(options, Settings) or options.ties == "file")


def _steps(users: Array) -> Array:
    """Each row's place among its user's, from 1."""
    order, steps = np.argsort(users, kind="stable"), np.empty(len(users))
    steps[order] = np.arange(1, len(users) + 1) - np.searchsorted(users[order], users[order])
    return steps


def read_newcomer(
    source: Source, options: FileOptions, by_title: ByTitle | None = None
) -> Interactions:
    cells = _cells(source, forms.NEWCOMER, options, by_title)
    found = in_order(_interactions(cells))
    if len(found.user_ids) > 1:
        raise FedrecError(
            f"{cells.table.source} holds {len(found.user_ids)} users' rows, not one's."
        )
    return found


def read_pairs(
    source: Source, options: FileOptions, timed: bool = False
) -> tuple[list[str], list[str], Array | None]:
    cells = _cells(source, forms.TIMED_PAIRS if timed else forms.PAIRS, options)
    times = read_times(cells)[0] if "time" in cells.roles else None
    (user_ids, users), (item_ids, items) = cells.ids("user"), cells.ids("item")
    for note in cells.notes():
        log.warning(note)
    return (
        [user_ids[c] for c in users[cells.good]],
        [item_ids[c] for c in items[cells.good]],
        None if times is None else times[cells.good],
    )


def read_item_ids(source: Source, options: FileOptions) -> list[str]:
    """One id a line, or a table with an item column."""
    return _cells(source, forms.ITEM_IDS, options).ids("item")[0]


def _interactions(cells: Cells) -> Interactions:
    roles, options, source = cells.roles, cells.options, cells.table.source
    item_ids, items = cells.ids("item")
    limits.require_within(
        len(item_ids), limits.CATALOGUE_ITEMS, f"{source}: the number of items",
        "Check --item-column, or leave out the rarest items.",
    )  # fmt: skip
    user_ids, users = cells.ids("user") if "user" in roles else ([""], items * 0)
    rated = "rating" in roles
    values = _ratings(cells) if rated else _event_weights(cells)
    raw = Interactions(user_ids, item_ids, users, items, values, is_events=not rated)
    if "client" in roles:
        names, codes = renumbered(*cells.ids("client"))
        raw = replace(raw, client_names=names, clients=codes)
    if "basket" in roles:
        if rated:
            raise FedrecError(f"--basket-column needs events, and {source} holds ratings.")
        raw = replace(raw, baskets=renumbered(*cells.ids("basket"))[1])
    notes = []
    if "time" in roles:
        try:
            times, local = read_times(cells)
            raw = replace(raw, times=times, local=local)
        except FedrecError as error:
            if not rated:  # events are split by time
                raise
            # Most runs on ratings never look at times, so the complaint waits until one does.
            notes.append(f"Times were not used: {error}")
            raw = replace(raw, no_times=f"they could not be read: {error}")
    notes, keep = cells.notes() + notes, cells.good
    notes += [] if raw.times is None else far_off_note(raw.times[keep])
    if (nobody := guests(user_ids, users)).any():
        keep = keep & ~nobody[users]
        notes.append(guests_note(user_ids[nobody.argmax()], nobody[users], cells.table.names))
    if options.unrated is not None:
        if not rated:
            raise FedrecError(f"--unrated needs ratings, and {source} holds events.")
        unrated = keep & (values == options.unrated)
        notes.append(f"{unrated.sum():,} row(s) hold {options.unrated:g}, and were left out.")
        if not (keep := keep & ~unrated).any():
            raise FedrecError(f"{source}: every rating is {options.unrated:g}. Check --unrated.")
    titles = _titles(cells, item_ids, items) if "title" in roles else {}
    raw = replace(raw, titles=titles, notes=notes, understanding=cells.understanding())
    return raw if keep.all() else raw.where(keep)


def _ratings(cells: Cells) -> Array:
    values = cells.numbers("rating")
    others = values[:-1]
    # Read as a rating, a spreadsheet's total would stretch the scale and spoil the model.
    if len(others) >= 5 and values[-1] > 4 * others.max() and np.isclose(values[-1], others.sum()):
        if not cells.options.skip_bad_rows:
            raise FedrecError(
                f"{cells.table.source}: the last rating, {values[-1]:g}, is the sum of all the "
                "others. Delete that row of totals."
            )
        cells.skip(np.arange(len(values)) == len(values) - 1, "a row of totals")
    return values


def _event_weights(cells: Cells) -> Array:
    roles, given = cells.roles, cells.options.event_weights
    weights = cells.numbers("weight") if "weight" in roles else np.ones(len(cells.table))
    if "event" not in roles:
        if given:
            raise FedrecError("--event-weights needs the column of kinds. Give --event-column.")
        return weights
    kinds, codes = cells.distinct("event")
    if given is None:
        example = ",".join(f"{kind}=1" for kind in kinds[:5])
        raise FedrecError(f"--event-column needs a weight for each kind: --event-weights {example}")
    known = parse_event_weights(given)
    faults = {
        code: f"the kind {kind!r} has no weight (0 leaves a kind out)"
        for code, kind in enumerate(kinds)
        if kind not in known
    }
    cells.reject("event", codes, faults, "--event-weights")
    return np.asarray(weights * np.array([known.get(kind, 0.0) for kind in kinds])[codes])


def _titles(cells: Cells, item_ids: list[str], items: Array) -> dict[str, str]:
    """Each item's commonest title."""
    texts, codes = renumbered(*cells.distinct("title"))
    pairs, counts = np.unique(
        (items.astype(np.int64) * len(texts) + codes)[cells.good], return_counts=True
    )
    rarest_first = (divmod(pair, len(texts)) for pair in pairs[np.argsort(counts, kind="stable")])
    return {item_ids[item]: texts[code] for item, code in rarest_first if texts[code]}
