"""Moving a link to a new run, if its data and its lists pass beside those of the served one."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypedDict

import pandas as pd

from fedrec.errors import FedrecError
from fedrec.retraining import data_checks, item_checks, list_checks, rollback
from fedrec.retraining.again import dated_run
from fedrec.retraining.rows import Keys
from fedrec.serving.recommender import Recommender
from fedrec.store import backup, forgetting, lineage
from fedrec.store.copies import copy_run
from fedrec.store.link import Link
from fedrec.store.live import forgotten_in
from fedrec.store.migration import LIVE
from fedrec.store.node import OWN, NodeFolder
from fedrec.store.run import DOCUMENTS, RunFolder

LEAST_SHARED = 0.1


class Promotion(TypedDict):
    promoted: bool
    faults: list[str]
    users: int  # on whom the lists' quality was measured
    unseen: bool  # whether neither run was trained on their rows
    new: float | None  # NDCG@10
    current: float | None
    interval: list[float] | None  # 98%, of the first less the second
    overlap: float | None  # the share of a list's items that stay
    verdict: str


def unmeasured(verdict: str, *faults: str) -> Promotion:
    return Promotion(
        promoted=False, faults=list(faults), users=0, unseen=False, new=None, current=None,
        interval=None, overlap=None, verdict=verdict,
    )  # fmt: skip


class DataCheck:
    """Of new rows, against those of the run that is served."""

    def __init__(self, current: Recommender) -> None:
        self.current, self.keys = current, Keys()
        self.before = self.keys.of_members(current.members.require_any())
        self._live = self.keys.of_events([e for s in current.members.stores for e in s.events()])

    def _fault(self, old: pd.DataFrame, new: pd.DataFrame) -> str | None:
        """Live events are in both, whatever became of the export, and would hide its faults."""
        same = ["pair"] if old.time.isna().any() or new.time.isna().any() else ["pair", "time"]
        live = pd.MultiIndex.from_frame(self._live[same])
        old, new = (rows[~pd.MultiIndex.from_frame(rows[same]).isin(live)] for rows in (old, new))
        return data_checks.fault_in(old, new, self.keys)

    def fault_in(self, rows: pd.DataFrame, by_member: dict[str, pd.DataFrame]) -> str | None:
        """A member with a file of its own is checked on its own, since that file may fail alone."""
        current = self.current
        if not (current.trained.settings.client_files and by_member):
            return self._fault(self.before, rows)
        for member in (each for each in current.members if each.name in by_member):
            before = self.keys.of_members([member])
            if fault := self._fault(before, by_member[member.name]):
                return f"Member {member.name}: {fault}"
        return None

    def has_nothing_new(self, rows: pd.DataFrame) -> bool:
        """A user who was forgotten since is new too: their trace lasts until a training."""
        members = self.current.members
        heard = {
            moment for member in members for moment in member.trained_events.forgettings.tolist()
        }
        unheard = forgotten_in(members.data.stores()).unless_in(heard)
        return not unheard and data_checks.are_same(self.before, rows)


def _checked(new: Recommender, current: Recommender) -> Promotion:
    before, after = current.trained.settings, new.trained.settings
    if before.feedback != after.feedback:
        raise FedrecError(
            f"One of {new.path} and {current.path} holds ratings, and the other events."
        )
    check, faults = DataCheck(current), []
    by_member = {
        member.name: check.keys.of_members([member]) for member in new.members.require_any()
    }
    rows = pd.concat(by_member.values(), ignore_index=True)
    if fault := check.fault_in(rows, by_member if new.members.are_named else {}):
        faults.append(fault)
    if before.repeats == "yes" != after.repeats:
        faults.append(
            "The served run lists re-orders, and the new one does not: --repeats yes is gone."
        )
    ours, theirs = (float(each.trained.counts.sum()) for each in (new, current))
    if before.epsilon and after.epsilon and ours < LEAST_SHARED * theirs:
        faults.append(
            f"The new shared tables stand on about {ours / theirs:.0%} as many rows as the served "
            "ones: the members may have too few rows left in their privacy budgets."
        )
    faults += filter(None, [item_checks.fault_in(new, current)])
    lists = list_checks.compared(new, current)
    faults += filter(None, [lists.fault])
    return Promotion(
        promoted=not faults, faults=faults, users=lists.users, unseen=lists.unseen, new=lists.new,
        current=lists.current, interval=lists.interval, overlap=lists.overlap,
        verdict=" ".join([*faults, data_checks.described(check.before, rows), lists.words]),
    )  # fmt: skip


@contextmanager
def candidate_for(link: Link, folder: Path, on_node: bool) -> Iterator[RunFolder]:
    """The place of a new run of this link. It is deleted again unless the link is moved to it."""
    link.own(run := dated_run(folder, link.path.name, OWN if on_node else ""))
    try:
        yield run
    finally:
        link.discard(run)


def promote_locked(
    new: RunFolder, link: Link, force: bool, remedy: str = "--force moves it."
) -> Promotion:
    served = link.run()
    new.read("metrics")  # it has finished
    candidate = Recommender(new.path)
    if served is None:
        result = unmeasured("Nothing was served before, so there is nothing to compare it with.")
    else:
        result = _checked(candidate, Recommender(served.path))
    result["promoted"] = force or not result["faults"]
    if result["promoted"]:
        if served:
            lineage.follow(served, RunFolder(new.path.resolve()))
            for each in (served, new):
                forgetting.clear_forgotten(RunFolder(each.path.resolve()))
            rollback.keep_later_values(Recommender(new.path), Recommender(served.path))
        link.move_to(new)
        forced = ", as its owner asks" * bool(result["faults"])
        result["verdict"] += f" {link.path} now leads to {new.path}{forced}."
    else:
        result["verdict"] += f" {link.path} stays; {remedy}"
    link.note_check(result["promoted"], result["verdict"])
    return result


def _began(run: RunFolder) -> float:
    return (run.path / DOCUMENTS["run"]).stat().st_mtime


def _is_backup(new: RunFolder, link: Link, served: RunFolder | None) -> bool:
    """One that has no mark was behind this link, and has live data of its own now."""
    if backup.is_backup(new.path, link.path):
        return True
    if not (served and link.has_led_to(new)):
        return False
    return lineage.live_data(new).folder.resolve() != lineage.live_data(served).folder.resolve()


def _is_rollback(new: RunFolder, served: RunFolder | None) -> bool:
    if new.takes_requests:
        shared = (run for run in NodeFolder(new.path.resolve().parent).runs() if run.takes_requests)
        return any(_began(each) > _began(new) for each in shared)
    return bool(served and _began(new) < _began(served))


def promote(path: Path, link_path: Path, force: bool = False) -> Promotion:
    """By its owner. After a rollback, nothing that a server sends moves the link."""
    new, link = RunFolder(path), Link(link_path)
    new.read("metrics")  # it has finished
    with link.locked(), ExitStack() as copies:
        served = link.run()
        is_back, place = _is_rollback(new, served), (served or new).whole().path.resolve().parent
        if _is_backup(new, link, served):
            place = place if served else link.path.parent
            copy = copies.enter_context(candidate_for(link, place, new.is_a_nodes))
            backup.restore(new.path, copy.path)
            copies.callback(_unless_served, copy, link)
            new = copy
        if new.takes_requests:
            copy = copies.enter_context(candidate_for(link, new.path.resolve().parent, True))
            copy_run(new, copy)
            new = copy
        result = promote_locked(new, link, force)
        if result["promoted"]:
            link.note(rolled_back=is_back)
        return result


def _unless_served(copy: RunFolder, link: Link) -> None:
    """`Link.discard` spares a run that has live data of its own, as a refused copy does."""
    if not (copy.path / LIVE).is_symlink() and link.path.resolve() != copy.path.resolve():
        shutil.rmtree(copy.path)
