"""One night of a simulation that is served: read, check, train, check, move the link, prune."""

import logging
from collections.abc import Callable
from pathlib import Path

from clients.context import clear_caches
from clients.data import load_simulation
from experiments.simulation.driver import run_training
from fedrec.data.member_files import name_and_path
from fedrec.data.sources import items_file
from fedrec.errors import FedrecError
from fedrec.limits import KEEP
from fedrec.nights import data_checks
from fedrec.nights.again import dated_run, on_everything, same_settings, with_moved_files
from fedrec.nights.promotion import DataCheck, Promotion, promote_locked, unmeasured
from fedrec.serving.recommender import Recommender
from fedrec.settings import Settings
from fedrec.store.link import Link
from fedrec.store.run import RunFolder
from server.job import TrainingJob

log = logging.getLogger("fedrec")


class Night(Promotion):
    run: str | None  # the new run, if the link now leads to one
    pruned: list[str]


def _job(served: RunFolder, link: Link, on_step: Callable[[str], None]) -> TrainingJob:
    settings = served.settings()
    given = with_moved_files(on_everything(same_settings(settings)), served)
    given |= {"live_from": str(served.path)}
    if settings.client_column:  # tonight's data says how many there are
        given.pop("clients", None)
    run = dated_run(served.path.parent, link.path.name)
    return TrainingJob(run, given, on_step=on_step, formula_from=served)


def _items_have_changed(settings: Settings, served: RunFolder) -> bool:
    trained = served.server.catalogue_file.stat().st_mtime
    lists = filter(None, (settings.client_items, settings.client_links))
    files = [Path(name_and_path(entry)[1]) for text in lists for entry in text.split(",")]
    files += [file.path] if (file := items_file(settings, deployed=False)) else []
    return any(each.exists() and each.stat().st_mtime > trained for each in files)


def _before_training(job: TrainingJob, served: RunFolder) -> Promotion | None:
    """The end of the night, if the data is bad or there is nothing new."""
    try:
        loaded = load_simulation(job.settings(), job.run, job.session)
    except FedrecError as error:
        cure = "The flags are the served run's, so mend the source. It may be cut off."
        raise FedrecError(f"{error} {cure}") from None
    assert loaded.simulation
    check = DataCheck(Recommender(served.path))
    train, test = loaded.dataset.train, loaded.dataset.test
    rows, by_member = check.keys.of_export(train, test), {}
    for client, name in enumerate(loaded.simulation.names if loaded.simulation.products else ()):
        own = train.marks_of(loaded.simulation.users_of(client))
        by_member[name] = check.keys.of_export(train.where(own))
    if fault := check.fault_in(rows, by_member):
        return unmeasured(f"{fault} {data_checks.described(check.before, rows)}", fault)
    if check.has_nothing_new(rows) and not _items_have_changed(job.settings(), served):
        return unmeasured("Nothing is new since the served run was trained.")
    return None


def _night(served: RunFolder, link: Link, force: bool, on_step: Callable[[str], None]) -> Promotion:
    job, result = _job(served, link, on_step), None
    try:
        on_step("Reading the data")
        if not force and (result := _before_training(job, served)):
            result["verdict"] += f" {link.path} stays" + (
                "; --force trains all the same." if result["faults"] else "."
            )
            link.note_check(not result["faults"], result["verdict"])
            return result
        if served.settings().epsilon is not None:
            log.warning("Each training spends epsilon %g anew.", served.settings().epsilon)
        link.own(job.run)
        run_training(job)
        on_step("Checking the new lists")
        return (result := promote_locked(job.run, link, force))
    except BaseException as error:
        link.note_check(False, str(error) or "The night was interrupted.")
        raise
    finally:
        clear_caches()
        if not (result and result["promoted"]):
            link.discard(job.run)


def retrain(
    path: Path, keep: int = KEEP, force: bool = False, on_step: Callable[[str], None] = log.info
) -> Night:
    link = Link(path)
    if not link.run():
        raise FedrecError(f"There is no link {path}. Make it with `fedrec promote RUN {path}`.")
    with link.locked():
        served = link.run()
        assert served
        if served.record()["deployed"]:
            raise FedrecError(
                f"{path} leads to a federation's run. Its night is `fedrec federation train "
                "--again`, on the server."
            )
        if "client" in served.record():
            raise FedrecError(f"{path} leads to one member's folder. Name a link to the whole run.")
        result = _night(served, link, force, on_step)
        pruned = link.prune(keep) if result["promoted"] else []
    return {**result, "run": str(path.resolve()) if result["promoted"] else None, "pruned": pruned}
