"""One night of a run that is served: read, check, train, check, move the link, prune."""

import logging
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Protocol

import pandas as pd

from clients.config import node_of
from clients.context import clear_caches
from clients.data import load_simulation
from clients.retraining import read_tonight, train_at_home
from experiments.simulation.driver import run_training
from fedrec.data.member_files import name_and_path
from fedrec.data.sources import items_file
from fedrec.errors import FedrecError
from fedrec.limits import KEEP
from fedrec.retraining import data_checks
from fedrec.retraining.again import on_everything, same_settings, with_moved_files
from fedrec.retraining.promotion import (
    DataCheck,
    Promotion,
    candidate_for,
    promote_locked,
    unmeasured,
)
from fedrec.retraining.rows import Keys
from fedrec.serving.recommender import Recommender
from fedrec.settings.run import FEATURES
from fedrec.store.link import Link
from fedrec.store.run import RunFolder
from server.job import TrainingJob

log = logging.getLogger("fedrec")
OnStep = Callable[[str], None]
Rows = tuple[pd.DataFrame, dict[str, pd.DataFrame]]  # all, and those of each member with a file


class Night(Promotion):
    run: str | None  # the new run, if the link now leads to one
    pruned: list[str]


class Training(Protocol):
    """Of a new run, in the way of the served one."""

    def read(self, keys: Keys) -> Rows: ...

    def item_files(self) -> list[Path]: ...

    def train(self) -> None: ...


class Simulated:
    """All members' rows are here, so everything is trained again."""

    def __init__(self, served: RunFolder, run: RunFolder, on_step: OnStep) -> None:
        settings = served.settings()
        given = with_moved_files(on_everything(same_settings(settings)), served)
        given |= {"live_from": str(served.path)}
        if settings.client_column:  # tonight's data says how many there are
            given.pop("clients", None)
        self.job = TrainingJob(run, given, on_step=on_step, formula_from=served)

    def read(self, keys: Keys) -> Rows:
        loaded = load_simulation(self.job.settings(), self.job.run, self.job.session)
        simulation, train = loaded.simulation, loaded.dataset.train
        assert simulation
        by_member = {
            name: keys.of_export(train.where(train.marks_of(simulation.users_of(client))))
            for client, name in enumerate(simulation.names if simulation.products else ())
        }
        return keys.of_export(train, loaded.dataset.test), by_member

    def item_files(self) -> list[Path]:
        settings = self.job.settings()
        lists = filter(None, (settings.client_items, settings.client_links))
        files = [Path(name_and_path(entry)[1]) for text in lists for entry in text.split(",")]
        files += [Path(getattr(settings, name)) for name in FEATURES if getattr(settings, name)]
        return files + ([file.path] if (file := items_file(settings)) else [])

    def train(self) -> None:
        if (epsilon := self.job.settings().epsilon) is not None:
            log.warning("Each training of a simulation spends epsilon %g anew.", epsilon)
        run_training(self.job)


class AtHome:
    """On a node. The shared tables stay, and nothing is uploaded."""

    def __init__(self, served: RunFolder, run: RunFolder, link: Link, on_step: OnStep) -> None:
        self.served, self.run, self.on_step = served, run, on_step
        self.node = node_of(link.path)

    def read(self, keys: Keys) -> Rows:
        with chdir(self.node.root):  # where the paths of node.json start
            self.tonight = read_tonight(self.node, self.served, self.run)
        dataset = self.tonight[0].dataset
        return keys.of_export(dataset.train, dataset.test), {}

    def item_files(self) -> list[Path]:
        names = filter(
            None, map(self.node.config.get, ("assortment-path", "links-path", "user-features-path"))
        )
        return [self.node.root / name for name in (*names, "node.json")]

    def train(self) -> None:
        self.on_step("Training at home")
        with chdir(self.node.root):
            train_at_home(self.node, self.served, self.run, self.tonight)


def _before_training(training: Training, served: RunFolder, force: bool) -> Promotion | None:
    """The end of the night, if the data is bad or there is nothing new."""
    check = DataCheck(Recommender(served.path))
    try:
        rows, by_member = training.read(check.keys)
    except FedrecError as error:
        cure = "The flags are the served run's, so mend the source."
        raise FedrecError(f"{error} {cure}") from None
    if force:
        return None
    if fault := check.fault_in(rows, by_member):
        return unmeasured(f"{fault} {data_checks.described(check.before, rows)}", fault)
    trained = served.public().catalogue_file.stat().st_mtime
    changed = any(f.exists() and f.stat().st_mtime > trained for f in training.item_files())
    if check.has_nothing_new(rows) and not changed:
        return unmeasured("Nothing is new since the served run was trained.")
    return None


def _night(served: RunFolder, link: Link, force: bool, on_step: OnStep) -> Promotion:
    with candidate_for(link, served.path.parent, served.is_a_nodes) as run:
        training: Training = (
            AtHome(served, run, link, on_step)
            if served.is_a_nodes
            else Simulated(served, run, on_step)
        )
        on_step("Reading the data")
        if result := _before_training(training, served, force):
            remedy = "; --force trains all the same." if result["faults"] else "."
            result["verdict"] += f" {link.path} stays{remedy}"
            link.note_check(not result["faults"], result["verdict"])
            return result
        training.train()
        on_step("Checking the new lists")
        return promote_locked(run, link, force)


def retrain(
    path: Path, keep: int | None = None, force: bool = False, on_step: OnStep = log.info
) -> Night:
    link = Link(path)
    if not link.run():
        raise FedrecError(f"There is no link {path}. Make it with `fedrec promote RUN {path}`.")
    with link.locked():
        served = link.run()
        assert served
        if served.record()["deployed"] and not served.is_a_nodes:
            raise FedrecError(
                f"{path} leads to a server's run. Nights are at home: on each node, run "
                "`fedrec retrain NODE_FOLDER/current`."
            )
        if "client" in served.record() and not served.is_a_nodes:
            raise FedrecError(f"{path} leads to one member's folder. Name a link to the whole run.")
        try:
            result = _night(served, link, force, on_step)
        except BaseException as error:
            link.note_check(False, str(error) or "The night was interrupted.")
            raise
        finally:
            clear_caches()
        usual = node_of(path).keep if served.is_a_nodes else KEEP
        pruned = link.prune(keep or usual) if result["promoted"] else []
    return {**result, "run": str(path.resolve()) if result["promoted"] else None, "pruned": pruned}
