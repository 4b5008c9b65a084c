"""Forgetting a user: in the live data, and in the files of every run that shares it."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from fedrec.data.shard import Shard
from fedrec.errors import FedrecError, WriteFailed
from fedrec.store.client import ClientStore
from fedrec.store.forgotten import Forgotten
from fedrec.store.lineage import RUNS, live_data, owners, sharing_runs
from fedrec.store.live import forgotten_in
from fedrec.store.live_data import OWNER
from fedrec.store.run import RunFolder
from fedrec.store.trained_events import TrainedEvents


def _clients(run: RunFolder) -> list[tuple[ClientStore, str]]:
    """With the name of each one's live store. An unfinished run may lack some."""
    stores = zip(map(ClientStore, run.clients()), owners(run), strict=True)
    return [(store, name) for store, name in stores if store.has("ratings")]


def _times_of(client: ClientStore, user: str) -> set[float]:
    shard = Shard.from_arrays(client.read("ratings"))
    own = shard.take(np.array([shard.users.index(user)]))
    parts = (part.times for part in (own.events, own.later) if part)
    return {moment for times in parts if times is not None for moment in times.tolist()}


def forget(run: RunFolder, user: str) -> bool:
    """Says whether anything was held of the user. Raises if a run's files may still hold them.

    It is recorded either way, since an export that no run has read yet may have them.
    """
    runs, unreachable = sharing_runs(run)
    failures, members, times = dict[RunFolder, Exception](), set[str](), set[float]()
    for each in runs:
        try:
            live_data(each)  # a run of an earlier format may bring further stores
            for client, name in _clients(each):
                if user in client.user_ids():
                    members.add(name)
                    times |= _times_of(client, user)
        except (FedrecError, OSError) as error:
            failures[each] = error

    data = live_data(run)
    stores = {data.store(name) for name in members}
    stores |= {store for store in data.stores() if store.mentions(user)}
    was_held = bool(stores)
    stores |= {store for store in data.stores() if store.forgotten().among([user])}
    # First, so that no later training brings them back if this is cut short.
    for store in stores or [data.store(OWNER)]:
        store.forget(user, times)
    forgotten = forgotten_in(data.stores())
    for each in runs:
        try:
            if (gone := _still_held(each, forgotten)) or stores or _has_leftovers(each):
                _clear_files(each, {user} | gone)
        except (FedrecError, OSError) as error:
            failures[each] = error

    problems = [f"{each.path}: {str(error).rstrip('.')}" for each, error in failures.items()]
    problems += [
        f"{path}: it cannot be reached; if it was deleted, take it out of {data.folder / RUNS}"
        for path in unreachable
    ]
    if problems:
        done = "The user is served no more, but" if was_held else "The user was not found, but"
        raise WriteFailed(
            f"{done} these runs may still hold them. {'. '.join(problems)}. Put that right, and "
            "forget the user again."
        )
    return was_held


def forgotten_since_training(store: ClientStore, forgotten: Forgotten) -> set[str]:
    pending = forgotten.unless_in(TrainedEvents.of(store).forgettings.tolist())
    return pending.among(store.user_ids()) if pending else set()


def _still_held(run: RunFolder, forgotten: Forgotten) -> set[str]:
    return {u for store, _ in _clients(run) for u in forgotten_since_training(store, forgotten)}


def clear_forgotten(run: RunFolder) -> None:
    """Those who were forgotten before this run shared the live data."""
    whole = run.whole()
    if gone := _still_held(whole, forgotten_in(live_data(whole).stores())):
        with suppress(FedrecError, OSError):  # on a read-only disk they stay hidden
            _clear_files(whole, gone)


def _has_leftovers(run: RunFolder) -> bool:
    """Of a write that was killed."""
    return not run.is_busy() and any(any(each.path.glob(".*.partial")) for each in run.clients())


def _clear_files(run: RunFolder, users: Collection[str]) -> None:
    with run.waiting_lock(".forgetting"), run.locked():
        run.remove_studies()
        for folder in dict.fromkeys([run, *run.clients()]):
            if folder.has("run"):
                folder.remove_mentions(users)
        for client in run.clients():
            ClientStore(client).forget(users)
