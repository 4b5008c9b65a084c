"""A client's data for a new run: its files, with what has happened live since they were made."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clients.context import by_session
from clients.node import Node
from fedrec.data.dataset import Dataset, Simulation, Update, read_dataset
from fedrec.data.interactions import Interactions, joined
from fedrec.errors import FedrecError
from fedrec.settings import Settings
from fedrec.store.client import ClientStore
from fedrec.store.live import Changes, LiveStore
from fedrec.store.run import RunFolder

log = logging.getLogger("fedrec")


@dataclass
class Loaded:
    dataset: Dataset
    changes: Changes
    simulation: Simulation | None = None


def _changes(run: RunFolder, earlier: list[RunFolder]) -> Changes:
    """A run that has begun keeps to the events that it began with."""
    if run.has("run") and run.live_file.exists():
        return LiveStore(run.live_file).changes(trained_only=True)
    if run.has("run") and any(client.has("run") for client in run.clients()):
        return Changes()
    stores = [LiveStore(folder.live_file).changes() for folder in earlier]
    merged = Changes(forgotten={entry for each in stores for entry in each.forgotten})
    events: dict[str, Any] = {}
    for each in stores:
        # A store that has not heard of a forgetting still holds that user's events.
        unheard = Changes(forgotten=merged.forgotten - each.forgotten)
        gone = unheard.forgotten_among({event.user for event in each.events})
        events |= {event.id: event for event in each.events if event.user not in gone}
        merged.items |= each.items
    merged.events = list(events.values())
    return merged


def _update(changes: Changes) -> Update | None:
    def update(data: Interactions, is_training: bool) -> Interactions:
        gone = changes.forgotten_among(data.user_ids)
        data = data.where(np.array([user not in gone for user in data.user_ids])[data.users])
        if not (is_training and changes.events):
            return data
        _, users, items, values, times = map(list, zip(*changes.events, strict=True))
        rows = np.arange(len(users))
        live = Interactions(
            users, items, rows, rows, np.array(values), np.array(times), data.is_events
        )
        if data.times is not None:  # a later export may hold some of these events already
            live = live.where(~_repeats(live, data))
        log.info(
            "Took in %s live event(s), and left out %d forgotten user(s).",
            f"{len(live):,}",
            len(gone),
        )
        return joined([data, live])

    return update if changes.events or changes.forgotten else None


def _repeats(live: Interactions, data: Interactions) -> np.ndarray:
    def keys(part: Interactions) -> list[tuple[str, str, int]]:
        rows = zip(part.users, part.items, part.required_times("This"), strict=True)
        return [(part.user_ids[u], part.item_ids[i], int(time)) for u, i, time in rows]

    recent = set(
        keys(data.where(data.required_times("This") >= live.required_times("This").min() - 1))
    )
    return np.array([key in recent for key in keys(live)], bool)


def _note_missing_users(dataset: Dataset, earlier: RunFolder) -> None:
    before = {user for client in earlier.clients() for user in ClientStore(client).shard.users}
    missing = before.difference(dataset.train.user_ids, dataset.test.user_ids)
    if len(missing) > len(before) / 2:
        dataset.notes.append(
            f"{len(missing):,} of the {len(before):,} users of {earlier.path} are not in this "
            "data, so the new run will not know them. --init-from takes the weights, not the old "
            "rows: give the old and the new rows together."
        )


def load_simulation(settings: Settings, run: RunFolder, session: str) -> Loaded:
    """The clients that share a process share one copy of the data."""

    def load() -> Loaded:
        served = None if run.has("metrics") else settings.live_from or settings.init_from
        changes = _changes(run, [RunFolder(Path(served))] if served else [])
        simulation = Simulation(settings, _update(changes))
        if settings.init_from and not run.has("run"):
            _note_missing_users(simulation.dataset, RunFolder(Path(settings.init_from)))
        return Loaded(simulation.dataset, changes, simulation)

    return by_session.get(session, "simulation", load)


def load_node(node: Node, settings: Settings, run: RunFolder, session: str) -> Loaded:
    """A node takes in the live events of all its earlier runs."""

    def load() -> Loaded:
        own = node.own_settings(settings)
        data, kind = read_dataset(own.dataset, own), settings.feedback
        if kind and data.feedback != kind:
            raise FedrecError(f"{own.dataset} holds {data.feedback}, and the run needs {kind}.")
        earlier = [each for each in node.home.runs() if each.settings().feedback == data.feedback]
        changes = _changes(run, earlier)
        dataset = Dataset.of(data, own, _update(changes))
        if settings.init_from and (before := node.home.run(Path(settings.init_from).name)).has(
            "run"
        ):
            _note_missing_users(dataset, before)
        return Loaded(dataset, changes)

    return by_session.get(session, ("data", run), load)
