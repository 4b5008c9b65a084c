"""Live data outlives its runs: a run that follows another shares that one's.

It begins inside its run, as `live`. When a later run follows, it moves to `live-data` beside the
runs, and each holds a link to it. Members find their stores in it by name, and by nothing else.
"""

import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

from fedrec.errors import FedrecError, WriteFailed
from fedrec.store.batches import finish_pending
from fedrec.store.files import read_json, write_json
from fedrec.store.live_data import OWNER, LiveData
from fedrec.store.migration import LIVE, SHARED, earlier_links, migrated
from fedrec.store.moving import move
from fedrec.store.run import MOST_COPIES, RunFolder

log = logging.getLogger("fedrec")
RUNS = "runs.json"  # in live data: the runs that share it, so that forgetting finds them


def owners(run: RunFolder) -> list[str]:
    """For each of the run's clients on this machine, the name of its store."""
    return run.member_names() if run.has_named_members else [OWNER] * len(run.clients())


def live_data(run: RunFolder) -> LiveData:
    """Of a run, or of the simulation that a client's folder is in."""
    whole = run.whole()
    clients = [each for each in whole.clients() if each != whole]
    links = {each.path / LIVE: name for each, name in zip(clients, owners(whole), strict=False)}
    data = LiveData(whole.path / LIVE, links if len(clients) <= MOST_COPIES else {})
    data.require_present()
    data = migrated(whole, data)
    finish_pending(data)
    return data


def require_same_members(earlier: RunFolder, names: list[str], prefix_users: bool) -> None:
    """`names` are those of a run that is to follow; none for numbered clients or a node."""
    data, before = live_data(earlier), earlier.whole().record().get("client_names") or []
    is_respelt = earlier.settings().prefix_users != prefix_users
    if is_respelt and any(store.users(most=1) or store.forgotten() for store in data.stores()):
        raise FedrecError(
            f"The live events and forgettings of {earlier.path} name their users "
            f"{'without' if prefix_users else 'with'} --prefix-users, and would miss them. Keep "
            "that setting. Or train without following that run, promote it to a new link, and "
            "repeat each `fedrec forget` there."
        )
    if bool(before) != bool(names):
        if data.stores():
            raise FedrecError(
                f"The live data of {earlier.path} is that of {_spelt(before)}, and cannot pass to "
                f"{_spelt(names)}. Keep that run's kind of clients, or do not follow it."
            )
        return
    gone = [name for name in before if name not in names]
    new = [name for name in names if name not in before and not data.store(name).folder.exists()]
    if gone and new:
        raise FedrecError(
            f"{earlier.path} has {_spelt(before)}, and the run after it {_spelt(names)}. fedrec "
            f"does not guess whether {new[0]} is {gone[0]} under another name. If so, give its "
            f"file that name, as in --client-files {gone[0]}=FILE. If not, let the one leave in "
            "one run, and the other join in the next; or leave out --init-from and --live-from."
        )


def _spelt(names: list[str]) -> str:
    return f"the members {', '.join(names)}" if names else "one owner"


def follow(earlier: RunFolder, later: RunFolder) -> None:
    """From now on the two runs have the same live data, with all that either had."""
    one, other = (each.record().get("name") for each in (earlier, later))
    if one and other and one != other:  # two members' own folders
        raise FedrecError(f"{earlier.path} is the folder of {one}, and {later.path} of {other}.")
    earlier, later = earlier.whole(), later.whole()
    names = later.record().get("client_names") or []
    require_same_members(earlier, names, later.settings().prefix_users)
    if earlier.has_named_members != later.has_named_members:
        return
    theirs, ours = live_data(earlier), live_data(later)
    # What more runs lead to stays where it is, since that is what people back up.
    staying, joining = sorted((theirs, ours), key=_runs_leading_to, reverse=True)
    try:
        with staying.locked():
            if not staying.folder.is_symlink():
                (shared := earlier.path.resolve().parent / SHARED).mkdir(exist_ok=True)
                move(staying.folder, shared / secrets.token_hex(8))
            _record_runs(staying, [*recorded_runs(joining), earlier.path, later.path])
        joining.join(staying)
    except WriteFailed as error:
        log.warning("%s So the live data of %s was copied as it is now.", error, earlier.path)
        ours.absorb(theirs)


def _runs_leading_to(data: LiveData) -> int:
    return 1 + len(recorded_runs(data)) if data.folder.is_symlink() else 0


def recorded_runs(data: LiveData) -> list[Path]:
    file, beside = data.folder / RUNS, data.folder.resolve().parents[1]
    return [beside / path for path in read_json(file)["runs"]] if file.exists() else []


def _record_runs(data: LiveData, runs: list[Path]) -> None:
    """Those beside `live-data` go by name, so that all can be moved together."""
    beside = data.folder.resolve().parents[1]
    paths = dict.fromkeys(path.resolve() for path in (*recorded_runs(data), *runs))
    there = [path for path in paths if path.exists() or not path.parent.exists()]
    names = [path.name if path.parent == beside else str(path) for path in there]
    write_json(data.folder / RUNS, {"runs": names}, 0o600)


def sharing_runs(run: RunFolder) -> tuple[list[RunFolder], list[Path]]:
    """Every run that has this one's live data; and those on record that cannot be reached."""
    whole, data = run.whole(), live_data(run)
    found, unreachable, folder = {whole.path.resolve(): whole}, [], data.folder.resolve()
    if not data.folder.is_symlink():
        return [whole], []
    recorded = recorded_runs(data)
    # A copy of a run that kept its link is on no record.
    beside = [*folder.parents[1].iterdir(), *whole.path.resolve().parent.iterdir()]
    for path in (*recorded, *beside):
        with suppress(NotADirectoryError):
            if not os.access(path if os.path.lexists(path) else path.parent, os.R_OK | os.X_OK):
                unreachable += [path] * (path in recorded)
            elif any(each.resolve().is_relative_to(folder) for each in earlier_links(path)):
                found.setdefault(path.resolve(), RunFolder(path.resolve()))
    return list(found.values()), list(dict.fromkeys(unreachable))
